//! Any journal: read, cut, and taken over by the real hub.
//!
//! A journal that is cut anywhere gives the records before the cut, and a record survives being
//! written again. Whatever the records say, their clients can return and close each handle, and
//! then the tables are empty.

use std::fs;
use std::time::Duration;

use mad_engine::Key;
use madstack_daemon::fuzzing::records;
use madstack_protocol::{Cursor, Question, Request, Token};
use serde::Deserialize;

use crate::daemon::bench::Bench;
use crate::frames::take_value;

const HEADER: &[u8] = b"madstack journal 1\n";

/// Panics if a property does not hold. The input is a row of records, which get their lengths and
/// CRCs here. Whatever follows them goes into the file as it is.
pub fn run(bytes: &[u8]) {
    let (mut rest, mut bodies) = (bytes, Vec::new());
    let mut tail = rest;
    while let Some(body) = take_value(&mut rest) {
        bodies.push(body);
        tail = rest;
    }
    let mut bench = Bench::new();
    let read = |file: &[u8]| {
        fs::write(bench.dir.path().join(".journal.1"), file).unwrap();
        records(bench.dir.path())
    };
    let file = [sealed(&bodies), tail.into()].concat();
    let all = read(&file).unwrap();
    assert!(read(&sealed(&all)).unwrap() == all, "a record does not survive");

    let cut = crc32fast::hash(bytes) as usize % file.len();
    let ends = bodies.iter().scan(HEADER.len(), |end, body| {
        *end += 8 + body.len();
        Some(*end)
    });
    let (whole, before) = (ends.take_while(|&end| end <= cut).count(), read(&file[..cut]).unwrap());
    assert!(all.starts_with(&before) && before.len() >= whole.min(all.len()));

    read(&file).unwrap();
    bench.start().unwrap();
    for token in all.iter().filter_map(|record| token_in(record)).take(4) {
        let mut client = bench.client(Some(token));
        for question in [Question::Status, Question::Entries(Cursor::default())] {
            client.send(&Request::Ask { handle: Key(1), question });
        }
        bench.clients.push(client);
    }
    bench.run_for(Duration::from_millis(1));
    bench.clients.iter_mut().for_each(|client| crate::daemon::agree(client, 1));
    bench.run_for(Duration::from_secs(5));
    bench.finish();
}

fn sealed(bodies: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut file = HEADER.to_vec();
    for body in bodies.iter().map(AsRef::as_ref) {
        file.extend([body.len() as u32, crc32fast::hash(body)].map(u32::to_be_bytes).concat());
        file.extend(body);
    }
    file
}

fn token_in(record: &[u8]) -> Option<Token> {
    #[derive(Deserialize)]
    enum Record {
        Session(#[expect(dead_code)] u64, (u32, u32, Option<Token>)),
    }
    rmp_serde::from_slice(record).ok().and_then(|Record::Session(_, (.., token))| token)
}
