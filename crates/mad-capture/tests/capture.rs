//! A capture's limits.

mod common;

use std::io::{self, Read};
use std::time::Duration;

use mad_capture::{Capture, Counts, Envelope};
use mad_wire::Lid;

const PATIENCE: Duration = Duration::from_secs(60);

fn record(capture: &Capture, count: u64) {
    let envelope = Envelope::infiniband(Lid(1), Lid(2));
    (0..count).for_each(|_| capture.record(Duration::ZERO, envelope, &common::mad()));
}

#[test]
fn a_file_stays_under_its_limit_and_whole() {
    let (mut pipe, out) = io::pipe().unwrap();
    let capture = Capture::new(out, 2048).unwrap();
    record(&capture, 20);
    assert!(capture.flush(PATIENCE));
    let Counts { written, over_limit, .. } = capture.counts();
    drop(capture);

    let mut file = Vec::new();
    pipe.read_to_end(&mut file).unwrap();
    let (frames, error) = common::read(&file);
    assert!(file.len() <= 2048 && error.is_none());
    assert_eq!((frames.len(), written, over_limit), (5, 5, 15));
}

#[test]
fn a_stuck_file_holds_nobody_up_and_each_mad_is_counted() {
    let (unread, out) = io::pipe().unwrap();
    let capture = Capture::new(out, u64::MAX).unwrap();
    record(&capture, 30_000);
    assert!(!capture.flush(Duration::from_millis(10)));

    drop(unread);
    assert!(capture.flush(PATIENCE));
    let Counts { written, overrun, failed, .. } = capture.counts();
    assert!(overrun > 0 && failed > 0);
    assert_eq!(written + overrun + failed, 30_000);
}
