//! Whatever a client sends ends that client at most.

use std::net::Shutdown;
use std::time::Duration;

use mad_cm::Serves;
use mad_engine::protocol::{Cursor, Question, Request, Response, VERSION};
use mad_engine::{Decision, Handle, Notice};
use madstack::wire::cm::AprStatus;
use madstack::{Connect, Lookup, Path, QKey, Qpn, RejReason, Target};
use serde_json::Value;

use crate::bench::{Bench, connect, offer, own, wait};
use crate::raw::{Raw, frame, listen};
use crate::sharing::{assert_closes_cleanly, assert_serves_another};

#[test]
fn a_bad_frame_ends_that_client_alone_with_a_reason() {
    let bench = Bench::new();
    let client = bench.client();
    let listener = client.listen(own(7001)).unwrap();
    let ends = connect(&client, &listener, 10);

    let too_much = Decision::Establish(vec![1; 225]);
    let cases = [
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "over the limit of 4096"),
        (4097_u32.to_be_bytes().into(), "4097 bytes"),
        (vec![0; 4], "garbled"),
        (vec![0, 0, 0, 2, 0xc1, 0xc1], "garbled"),
        // An array that claims 4,294,967,295 items, and one nested 4,000 deep.
        (vec![0, 0, 0, 5, 0xdd, 0xff, 0xff, 0xff, 0xff], "garbled"),
        (
            [&[0, 0, 15, 170, 0x81, 0xa5][..], b"Close", &[0x81, 0xa1, b'x'], &[0x91; 4000]]
                .concat(),
            "garbled",
        ),
        (frame(&serde_json::json!({"\u{1b}[2J": {}})), "\\u{1b}"),
        (frame(&listen(3, 7002))[..20].into(), "in the middle of a frame"),
        (frame(&listen(2, 7002)), "even handle"),
        (frame(&Request::Hello { version: VERSION, session: None }), "hello twice"),
        (frame(&Request::Decide { handle: Handle(1), decision: too_much }), "private data"),
    ];
    for (bytes, expected) in &cases {
        let (mut raw, _) = Raw::listening(&bench, 7000);
        raw.write(bytes);
        raw.socket.shutdown(Shutdown::Write).unwrap();
        let reason = raw.goodbye();
        assert!(reason.contains(expected), "{reason:?} lacks {expected:?}");
    }
    assert_eq!(bench.status().clients_ended, cases.len() as u64);
    assert_closes_cleanly(ends);
}

#[test]
fn a_hello_comes_first_and_settles_the_version() {
    let bench = Bench::new();
    let opening = |request: &Request| {
        let mut raw = Raw::mute(&bench);
        raw.send(request);
        raw
    };
    assert!(opening(&listen(1, 7000)).goodbye().contains("no hello"));
    let hello = |version| opening(&Request::Hello { version, session: None });
    assert!(hello(0).goodbye().contains("version 0"));
    assert!(matches!(hello(u32::MAX).next(), Some(Response::Welcome { version: VERSION, .. })));
}

#[test]
fn a_hello_has_its_time_and_a_client_that_is_paused_within_a_frame_has_any() {
    let mut bench = Bench::new();
    let idle = bench.client();
    bench.settings.frame_time = Duration::from_secs(2);
    bench.restart();
    bench.await_status(|status| status.clients_away == 0);
    let ((mut paused, _), request) = (Raw::welcomed(&bench), frame(&listen(1, 7000)));
    paused.write(&request[..20]);
    assert_serves_another(&bench);
    assert!(Raw::mute(&bench).goodbye().contains("no hello within 2s"));
    paused.write(&request[20..]);
    assert!(matches!(paused.next(), Some(Response::Listening { .. })));
    assert_eq!(idle.daemon().unwrap().status().unwrap().clients_ended, 1);
}

#[test]
fn a_frame_may_come_a_byte_at_a_time() {
    let bench = Bench::new();
    let ((mut slow, _), (mut other, _)) = (Raw::welcomed(&bench), Raw::welcomed(&bench));
    for byte in frame(&listen(1, 7000)) {
        slow.write(&[byte]);
        other.sync();
    }
    assert!(matches!(slow.next(), Some(Response::Listening { .. })));
}

fn any_request(rng: &mut fastrand::Rng, known: &[Handle], path: Path) -> Request {
    let (fresh, handle) = (Handle(rng.u64(..500) * 2 + 1), known[rng.usize(..known.len())]);
    let (port, qpn) = (rng.u16(7000..7002), rng.u32(2..200));
    let target = Box::new(match rng.u8(..4) {
        0 => Target::path(path, own(port)),
        1 => Target::gid(path.remote_gid, own(port)).with_source(own(5000)),
        _ => own(port).into(),
    });
    let (data, serves) = (vec![7; rng.usize(..40)], [Serves::Lookups, Serves::Nothing]);
    let decide = |decision| Request::Decide { handle, decision };
    match rng.u8(..24) {
        0 => {
            let (service, serves) = (own(port).into(), serves[rng.usize(..2)]);
            Request::Listen { handle: fresh, service, serves, backlog: 4 }
        }
        1 => Request::StartServing { handle, serves: Serves::Connections, backlog: 4 },
        2..=5 => {
            let mut connect = Box::new(Connect::new(offer(qpn).private_data(data)));
            connect.timing.deadline = rng.bool().then_some(Duration::from_secs(60));
            connect.alternate_path = rng.bool().then_some(path);
            Request::Connect { handle: fresh, target, connect }
        }
        6 => Request::Lookup { handle: fresh, target, lookup: Lookup::default() },
        7 => Request::FindRoute { handle: fresh, target },
        8 => Request::Close { handle },
        9 => Request::Ask { handle, question: Question::Entries(Cursor(1, 1)) },
        10 => decide(Decision::Reject(RejReason::CONSUMER, data)),
        11 => decide(Decision::Disconnect(data, Some(Duration::from_secs(1)))),
        12 => decide(Decision::NotifyEstablished),
        13 => decide(Decision::NotifyMigrated),
        14 | 15 => decide(Decision::LoadPath(Box::new(path), data)),
        16 => decide(Decision::AnswerPath(AprStatus(0), data)),
        17 => decide(Decision::AnswerLookup(Qpn::from_low_bits(qpn), QKey(1), data)),
        18..=20 => decide(Decision::Accept(offer(qpn))),
        _ => decide(Decision::Establish(data)),
    }
}

/// Puts values from the edges of each width in the place of a few numbers.
fn make_odd(value: &mut Value, rng: &mut fastrand::Rng) {
    match value {
        Value::Number(_) if rng.u8(..16) == 0 => {
            let widths = [0, 1, 3, 4, 5, 8, 8, 8, 16, 24, 32, 64];
            *value = (((1_u128 << widths[rng.usize(..widths.len())]) - 1) as u64).into();
        }
        Value::Array(items) => items.iter_mut().take(2).for_each(|item| make_odd(item, rng)),
        Value::Object(fields) => fields.values_mut().for_each(|field| make_odd(field, rng)),
        _ => {}
    }
}

#[test]
fn random_requests_and_frames_harm_nobody_else_even_across_restarts() {
    let mut bench = Bench::with(|it| it.stack.cm.window = 4096);
    let client = bench.client();
    let listener = client.listen(own(6000)).unwrap();
    let (ends, path) = (connect(&client, &listener, 0x50_0000), wait(client.find_path(own(1))));
    let (path, mut established) = (path.unwrap(), 0);
    for seed in 0..12 {
        println!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let ((mut raw, token), mut known) = (Raw::listening(&bench, 7000), vec![Handle(1)]);
        for step in 0..300 {
            if step == 200 {
                bench.restart();
                raw = Raw::claiming(&bench, Some(token));
            }
            let latest = &known[known.len().saturating_sub(5)..];
            let request = any_request(&mut rng, latest, path);
            let mut odd = serde_json::to_value(&request).unwrap();
            make_odd(&mut odd, &mut rng);
            match serde_json::from_value::<Request>(odd.clone()) {
                Ok(_) if !odd.to_string().contains("\"handle\":0") => raw.write(&frame(&odd)),
                _ => raw.send(&request),
            }
            for response in raw.sync() {
                match response {
                    Response::Notice { handle, notice } => match notice {
                        Notice::Requested(new, _) | Notice::LookupRequested(new, _) => {
                            known.push(new)
                        }
                        Notice::Replied(_) | Notice::PathProposed(_) => known.push(handle),
                        Notice::Established(_) => established += 1,
                        _ => {}
                    },
                    Response::Goodbye { reason } => panic!("{odd}: {reason}"),
                    _ => {}
                }
            }
        }
        drop(raw);
        for _ in 0..25 {
            let mut bytes = frame(&any_request(&mut rng, &known, path));
            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(..bytes.len());
                bytes[at] = rng.u8(..);
            }
            let (mut raw, _) = Raw::welcomed(&bench);
            raw.write(&bytes);
            raw.socket.shutdown(Shutdown::Write).unwrap();
            while raw.next().is_some() {}
        }
        bench.await_status(|status| status.listeners == 1 && status.clients == 1);
    }
    assert!(established > 20, "only {established} connections got far");
    assert_closes_cleanly(ends);
}
