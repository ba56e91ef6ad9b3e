//! The file from which a successor takes over.
//!
//! It holds one record for each thing that is alive, so its size follows the daemon's. A record that
//! cannot be brought up to date is erased: a successor may lack something, but is never misled.
//! Nothing is synced. The journal must outlast its process, and when the host goes, so do the
//! connections.

mod blocks;
mod record;
#[cfg(test)]
mod tests;
mod version_1;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use mad_engine::SavedExchange;
use mad_wire::CommId;

pub(crate) use self::blocks::Slot;
use self::blocks::{BlockFile, Contents, FIRST_LINE, PREFIX_SIZE};
use self::record::MAX_NUMBER;
pub(crate) use self::record::{Progress, Record};
use crate::Error;
use crate::entry::Entry;

const PREFIX: &str = ".journal.";

#[derive(Debug)]
pub(crate) struct Journal {
    /// The file's name, whether or not it could be had.
    path: PathBuf,
    file: Option<BlockFile>,
    /// The files that it replaces, until [`Self::commit`] has removed them.
    replaced: Vec<PathBuf>,
    buffer: Vec<u8>,
    /// Why no more room can be had. Until [`Self::try_again`], none is asked for.
    error: Option<io::Error>,
    /// Whether a record has found no room since then.
    is_behind: bool,
}

/// A predecessor's records, the oldest first. Each has a slot if it is in the file that goes on.
pub(crate) type Records = Vec<(Record, Option<Slot>)>;

impl Journal {
    /// Opens the journal in `dir`, or begins one.
    pub(crate) fn open(dir: &Path) -> Result<(Self, Records, Progress), Error> {
        let names = fs::read_dir(dir).map_err(Error::folder("read", dir))?.flatten();
        let number = |it: fs::DirEntry| it.file_name().to_str()?.strip_prefix(PREFIX)?.parse().ok();
        let mut numbers: Vec<u64> = names.filter_map(number).collect();
        numbers.sort_unstable();
        let path_of = |number: u64| dir.join(format!("{PREFIX}{number}"));

        let (mut log, mut latest) = (version_1::Log::default(), None);
        for path in numbers.iter().copied().map(path_of) {
            let bytes = fs::read(&path).map_err(Error::folder("read", &path))?;
            let line = &bytes[..bytes.len().min(FIRST_LINE.len())];
            if line == FIRST_LINE {
                latest = blocks::read(&bytes).map(|contents| (path, contents));
            } else if line == version_1::FIRST_LINE {
                log.progress.is_behind |= !log.read(&bytes[line.len()..]);
            // A file gets its first line last, so this one was being made at the kill.
            } else if line.iter().zip(FIRST_LINE).any(|(byte, ours)| ![0, *ours].contains(byte)) {
                return Err(Error::Journal { path });
            }
        }
        let mut journal = Self {
            path: path_of(numbers.last().map_or(1, |last| last.wrapping_add(1))),
            file: None,
            replaced: numbers.into_iter().map(path_of).collect(),
            buffer: Vec::new(),
            error: None,
            is_behind: false,
        };
        let (records, progress) = match latest {
            Some((path, contents)) => journal.go_on_with(path, contents),
            None => {
                let progress = log.progress;
                (log.into_records().map(|record| (record, None)).collect(), progress)
            }
        };
        if progress.is_behind {
            tracing::warn!(
                "the journal in {dir:?} is damaged or incomplete; some connections may be lost"
            );
        }
        Ok((journal, records, progress))
    }

    fn go_on_with(&mut self, path: PathBuf, contents: Contents) -> (Records, Progress) {
        let Contents { header, records: bodies, mut is_damaged } = contents;
        let (mut records, mut kept) = (Vec::new(), Vec::new());
        for (sequence, slot, body) in bodies {
            match rmp_serde::from_slice(&body).ok().filter(Record::is_plausible) {
                Some(record) => {
                    records.push((record, Some(slot)));
                    kept.push((sequence, slot));
                }
                None => is_damaged = true,
            }
        }
        let is_behind = is_damaged || header.is_behind != 0;
        let file = File::options().read(true).write(true).open(&path);
        match file.and_then(|file| BlockFile::open(file, &kept)) {
            Ok(mut file) => {
                file.header().is_behind = is_behind.into();
                self.replaced.retain(|other| *other != path);
                (self.file, self.path) = (Some(file), path);
            }
            Err(_) => records.iter_mut().for_each(|(_, slot)| *slot = None),
        }
        let arrival = Some(header.last_arrival.get()).filter(|&it| it < MAX_NUMBER).unwrap_or(0);
        (
            records,
            Progress { numbers: Some((CommId(header.last_comm_id.get()), arrival)), is_behind },
        )
    }

    /// Why it lacks something, if it does.
    pub(crate) fn failure(&self) -> Option<&io::Error> {
        self.error.as_ref().filter(|_| self.is_behind)
    }

    /// Lets it ask for room again. The caller then writes each record that has no slot.
    pub(crate) fn try_again(&mut self) {
        (self.error, self.is_behind) = (None, false);
    }

    /// Whether there is room for a record of `size`, after making some if need be.
    fn make_room(&mut self, size: usize) -> bool {
        let has_room =
            |file: &Option<BlockFile>| file.as_ref().is_some_and(|it| it.has_room_for(size));
        while !has_room(&self.file) && self.error.is_none() {
            self.error = match &mut self.file {
                Some(file) => file.grow(size).err(),
                None => create(&self.path).map(|file| self.file = Some(file)).err(),
            };
        }
        has_room(&self.file)
    }

    /// Stores a record in place of the one in `slot`, if there is one.
    pub(crate) fn write(
        &mut self,
        slot: &mut Option<Slot>,
        record: &Record<&Entry, &SavedExchange>,
    ) {
        self.buffer.clear();
        self.buffer.resize(PREFIX_SIZE, 0);
        if let Err(error) = rmp_serde::encode::write(&mut self.buffer, record) {
            tracing::warn!("cannot put a record into the journal: {error}");
            return self.erase(slot.take());
        }
        if !self.make_room(self.buffer.len()) {
            self.is_behind = true;
            self.file.iter_mut().for_each(|file| file.header().is_behind = 1);
            // The old record's room may do.
            self.erase(slot.take());
        }
        let new = self.file.as_mut().and_then(|file| file.write(&mut self.buffer));
        self.erase(std::mem::replace(slot, new));
    }

    pub(crate) fn erase(&mut self, slot: Option<Slot>) {
        if let Some((file, slot)) = self.file.as_mut().zip(slot) {
            file.erase(slot);
        }
    }

    /// Ends a batch of changes. A new file counts from then on, and those that it replaces go.
    pub(crate) fn commit(&mut self, (comm_id, arrival): (CommId, u64), has_inherited_gap: bool) {
        if let Some(header) = self.file.as_mut().map(BlockFile::header) {
            (header.last_comm_id, header.last_arrival) = (comm_id.0.into(), arrival.into());
            header.is_behind = (self.is_behind || has_inherited_gap).into();
            header.first_line = *FIRST_LINE;
        }
        // They go even if there is no new file, since they are about to be out of date.
        for path in std::mem::take(&mut self.replaced) {
            if let Err(error) = fs::remove_file(&path) {
                tracing::debug!(%error, "cannot remove {path:?}");
            }
        }
    }

    /// Gives back the room that a burst has left unused. `slots` are those of all its records.
    pub(crate) fn shrink<'a>(&mut self, slots: impl Iterator<Item = &'a mut Option<Slot>>) {
        if let Some(file) = &mut self.file {
            file.shrink(slots.flatten());
        }
    }
}

fn create(path: &Path) -> io::Result<BlockFile> {
    let mut options = File::options();
    // It holds the clients' tokens.
    options.read(true).write(true).create(true).truncate(true).mode(0o600);
    BlockFile::open(options.open(path)?, &[])
}
