//! Reading a journal of version 1, which was a log in one or more files.
//!
//! Each record is a length and a CRC of 32 bits each, big-endian, and then MessagePack with structs
//! as arrays and addresses as text. A later record about the same thing replaces an earlier one.

use std::collections::BTreeMap;
use std::time::SystemTime;

use mad_cm::{Saved, Serves, Service};
use mad_engine::{Handle, Notice, SavedExchange, SessionId};
use mad_stats::Stats;
use mad_wire::CommId;
use serde::Deserialize;

use super::record::{MAX_NUMBER, Progress, Record};
use crate::entry::{Entry, Kind, Owner, Peer};

pub(super) const FIRST_LINE: &[u8] = b"madstack journal 1\n";

#[derive(Deserialize)]
enum Logged {
    Progress(CommId, u64),
    Counters(Stats),
    Session(SessionId, Owner),
    SessionGone(SessionId),
    Entry(SessionId, Handle, Box<About>, Option<Box<(Saved, Option<Service>)>>),
    EntryGone(SessionId, Handle),
}

/// A handle's kind, its start, and its latest notice.
type About = (LoggedKind, SystemTime, Option<(Handle, Notice)>);

#[derive(Deserialize)]
enum LoggedKind {
    Listener(Service, Serves, usize),
    Connection(Option<Service>, Box<str>),
    Lookup(Option<Service>, Box<str>),
    Route,
}

/// What the files so far come to.
#[derive(Default)]
pub(super) struct Log {
    pub(super) progress: Progress,
    /// The counters, each session and each entry.
    records: BTreeMap<(Option<SessionId>, Option<Handle>), Record>,
}

impl Log {
    /// Takes what follows a file's first line, up to any damage. Says whether there was none.
    pub(super) fn read(&mut self, mut bytes: &[u8]) -> bool {
        // A record that is cut short was being written at the kill, so nobody has acted on it.
        while let Some((length, rest)) = bytes.split_first_chunk()
            && let Some((crc, rest)) = rest.split_first_chunk()
            && let Some((body, rest)) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)
        {
            let mut reader = rmp_serde::Deserializer::from_read_ref(body).with_human_readable();
            let is_whole = crc32fast::hash(body) == u32::from_be_bytes(*crc);
            match is_whole.then(|| Logged::deserialize(&mut reader)) {
                Some(Ok(Logged::Progress(_, MAX_NUMBER..)) | Err(_)) | None => return false,
                Some(Ok(logged)) => self.take(logged),
            }
            bytes = rest;
        }
        true
    }

    fn take(&mut self, logged: Logged) {
        let (key, record) = match logged {
            Logged::Progress(id, arrival) => return self.progress.numbers = Some((id, arrival)),
            Logged::Counters(stats) => ((None, None), Some(Record::Counters(stats))),
            Logged::Session(id, owner) => ((Some(id), None), Some(Record::Session(id, owner))),
            Logged::SessionGone(id) => ((Some(id), None), None),
            Logged::Entry(id, handle, about, saved) => {
                let saved = saved.map(|it| Box::new(SavedExchange::Connection(it.0, it.1)));
                ((Some(id), Some(handle)), Some(Record::Entry(id, handle, entry(*about), saved)))
            }
            Logged::EntryGone(id, handle) => ((Some(id), Some(handle)), None),
        };
        match record.filter(Record::is_plausible) {
            Some(record) => self.records.insert(key, record),
            None => self.records.remove(&key),
        };
    }

    pub(super) fn into_records(self) -> impl Iterator<Item = Record> {
        self.records.into_values()
    }
}

fn entry((kind, began, latest): About) -> Box<Entry> {
    let kind = match kind {
        LoggedKind::Listener(service, serves, backlog) => {
            Kind::Listener { service, serves, backlog }
        }
        LoggedKind::Connection(local, peer) => Kind::Connection(local, Peer::Other(peer)),
        LoggedKind::Lookup(local, peer) => Kind::Lookup(local, Peer::Other(peer)),
        LoggedKind::Route => Kind::Route,
    };
    let mut entry = Box::new(Entry::new(kind, began));
    latest.into_iter().for_each(|(handle, notice)| entry.keep(handle, notice));
    entry
}
