//! Today's daemon takes over from release 0.1.0, whose clients go on and close cleanly.
//!
//! Both fixtures come from that release, and never change. The journal is what its daemon left when it
//! was killed, with four clients: `listen`, `ping --hold`, and `rate` at both ends on librdmacm. The
//! transcript has each frame that followed, after the client's number and `>` for a request.

use std::collections::BTreeSet;
use std::fs;

use mad_engine::Notice;
use mad_engine::protocol::{Decoder, Response};
use serde_json::Value;

use crate::bench::Bench;
use crate::raw::Raw;

const JOURNAL: &[u8] = include_bytes!("../upgrade.journal");
const TRANSCRIPT: &str = include_str!("../upgrade.transcript");

/// The journal with this process and its user as the owner of each session.
fn journal_of_ours() -> Vec<u8> {
    let (first_line, mut records) = JOURNAL.split_at("madstack journal 1\n".len());
    let mut journal = first_line.to_vec();
    while let Some(length) = records.first_chunk() {
        let (body, rest) = records[8..].split_at(u32::from_be_bytes(*length) as usize);
        let (mut body, record) = (body.to_vec(), rmp_serde::from_slice::<Value>(body).unwrap());
        if let Some(session) = record.get("Session") {
            let owner = (nix::unistd::geteuid().as_raw(), std::process::id(), &session[1][2]);
            body =
                rmp_serde::to_vec(&serde_json::json!({"Session": (&session[0], owner)})).unwrap();
        }
        journal.extend([body.len() as u32, crc32fast::hash(&body)].map(u32::to_be_bytes).concat());
        journal.extend(body);
        records = rest;
    }
    journal
}

/// What a client acts on.
fn gist(response: Response) -> String {
    match response {
        Response::Welcome { session, is_resumed, .. } => format!("{:?} {is_resumed}", session.0),
        Response::Answer { handle, .. } => format!("answer {handle:?}"),
        Response::Notice { handle, notice: Notice::Established(_) } => format!("open {handle:?}"),
        other => format!("{other:?}"),
    }
}

#[test]
fn the_clients_of_the_first_release_hear_what_its_own_daemon_told_them() {
    let mut bench = Bench::new();
    bench.stop();
    fs::remove_file(bench.dir.path().join(".journal.1")).unwrap();
    fs::write(bench.dir.path().join(".journal.1"), journal_of_ours()).unwrap();
    // Once more, so that they meet the journal as it was migrated.
    bench.start();
    bench.restart();
    assert_eq!(bench.status().states["ESTABLISHED"], 8);
    assert!(!bench.dir.path().join(".journal.1").exists());

    let mut clients = [(); 4].map(|()| (Raw::mute(&bench), BTreeSet::new()));
    for line in TRANSCRIPT.lines() {
        let [number, direction, hex] = line.split(' ').collect::<Vec<_>>()[..] else { panic!() };
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        let frame: Vec<u8> = (0..hex.len()).step_by(2).map(byte).collect();
        let (client, heard) = &mut clients[number.parse::<usize>().unwrap()];
        if direction == ">" {
            client.write(&frame);
            continue;
        }
        let mut decoder = Decoder::for_responses();
        decoder.extend(&frame);
        let expected = gist(decoder.take().unwrap().unwrap());
        while !heard.remove(&expected) {
            heard.insert(gist(client.next().unwrap_or_else(|| panic!("{expected}: {heard:?}"))));
        }
    }
    assert!(clients.iter().flat_map(|(_, heard)| heard).all(|more| more.contains("Done")));
    bench.await_status(|status| status.tables.connections == 0);
    assert_eq!((bench.status().failures, bench.status().clients_ended), (0, 0));
}
