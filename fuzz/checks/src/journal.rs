//! Any journal of version 1, taken over by the real hub; and the journal that this leaves, damaged
//! and taken over again.
//!
//! Whatever the records say, their clients can return and close each handle, and then the tables
//! are empty.

use std::fs;
use std::time::Duration;

use mad_engine::Handle;
use mad_engine::protocol::{Cursor, Question, Request, Token};
use serde::Deserialize;

use crate::daemon::bench::Bench;
use crate::frames::take_value;

const HEADER: &[u8] = b"madstack journal 1\n";

/// Panics if a property does not hold. The input is a row of records, which get their lengths and
/// CRCs here. Whatever follows them goes into the file as it is, and chooses the damage.
pub fn run(bytes: &[u8]) {
    let (mut rest, mut bodies) = (bytes, Vec::new());
    let mut tail = rest;
    while let Some(body) = take_value(&mut rest) {
        bodies.push(body);
        tail = rest;
    }
    let mut bench = Bench::new();
    fs::write(bench.dir.path().join(".journal.1"), [sealed(&bodies), tail.into()].concat())
        .unwrap();
    bench.start().unwrap();

    let path = bench.dir.path().join(".journal.2");
    let mut migrated = fs::read(&path).unwrap();
    for &[high, low, bits] in tail.as_chunks().0 {
        let at = usize::from(u16::from_be_bytes([high, low])).max(HEADER.len());
        migrated[at] ^= bits;
    }
    // The daemon has the old file in its memory, so that is not written to.
    fs::remove_file(&path).and_then(|()| fs::write(&path, migrated)).unwrap();
    bench.start().unwrap();
    for token in bodies.iter().filter_map(|record| token_in(record)).take(4) {
        let mut client = bench.client(Some(token));
        for question in [Question::Status, Question::Entries(Cursor::default())] {
            client.send(&Request::Ask { handle: Handle(1), question });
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
