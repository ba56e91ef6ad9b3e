//! The files from which a successor takes over.
//!
//! `.journal.N` begins with a line that has its version. Each record follows as a length and a
//! CRC of 32 bits each, big-endian, and MessagePack. The files are read in the order of their
//! numbers. Nothing is synced: the journal must outlast its process, and when the host goes, so do
//! the connections.

mod record;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use mad_engine::SavedExchange;
use nix::fcntl::{FallocateFlags, fallocate};
use serde::{Deserialize, Serialize};

pub(crate) use self::record::{About, Kind, Owner, Record};
use crate::Error;

const PREFIX: &str = ".journal.";
const HEADER: &[u8] = b"madstack journal 1\n";
/// The length and the CRC.
const RECORD_HEAD: usize = 8;
/// The counters of 256 ports fit.
const MAX_RECORD: usize = 1 << 20;
/// Room that is taken ahead, so that a disk that fills leaves us some thousands of records.
const RESERVE: u64 = 2 << 20;

#[derive(Debug)]
pub(crate) struct Journal {
    dir: PathBuf,
    /// The numbers of the files. The last is being written, if `file` is open.
    numbers: Vec<u64>,
    file: Option<File>,
    length: u64,
    reserved: u64,
    batch: Vec<u8>,
}

impl Journal {
    /// Opens a predecessor's journal, and passes its records to `take`.
    pub(crate) fn open(dir: &Path, mut take: impl FnMut(Record)) -> Result<Self, Error> {
        let names = fs::read_dir(dir).map_err(Error::folder("read", dir))?.flatten();
        let number =
            |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix(PREFIX)?.parse().ok();
        let mut numbers: Vec<u64> = names.filter_map(number).collect();
        numbers.sort_unstable();
        let journal = Self {
            dir: dir.into(),
            numbers,
            file: None,
            length: 0,
            reserved: 0,
            batch: Vec::new(),
        };
        for &number in &journal.numbers {
            read(&journal.path(number), &mut take)?;
        }
        Ok(journal)
    }

    fn path(&self, number: u64) -> PathBuf {
        self.dir.join(format!("{PREFIX}{number}"))
    }

    /// The bytes in the file that is being written. `None` before [`Self::begin_file`].
    pub(crate) fn length(&self) -> Option<u64> {
        self.file.as_ref().map(|_| self.length)
    }

    /// Goes on in a new file. Once that has all that is alive, call [`Self::drop_older_files`].
    pub(crate) fn begin_file(&mut self) -> io::Result<()> {
        let number = self.numbers.last().map_or(1, |last| last.saturating_add(1));
        // It holds the clients' tokens.
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(self.path(number))?;
        file.write_all_at(HEADER, 0)?;
        self.numbers.push(number);
        (self.file, self.length, self.reserved) = (Some(file), HEADER.len() as u64, 0);
        Ok(())
    }

    pub(crate) fn drop_older_files(&mut self) -> io::Result<()> {
        // The oldest goes first: on its own, it would bring back what has ended.
        while self.numbers.len() > 1 {
            match fs::remove_file(self.path(self.numbers[0])) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => self.numbers.remove(0),
            };
        }
        Ok(())
    }

    /// Adds a record to the batch.
    pub(crate) fn add(&mut self, record: &Record<&About, &SavedExchange>) {
        let start = self.batch.len();
        self.batch.extend([0; RECORD_HEAD]);
        // Only as text does an IPv6 address keep its scope.
        match record
            .serialize(&mut rmp_serde::Serializer::new(&mut self.batch).with_human_readable())
        {
            Ok(()) => {
                let (head, body) = self.batch[start..].split_at_mut(RECORD_HEAD);
                head[..4].copy_from_slice(&(body.len() as u32).to_be_bytes());
                head[4..].copy_from_slice(&crc32fast::hash(body).to_be_bytes());
            }
            Err(error) => {
                self.batch.truncate(start);
                tracing::warn!("cannot put a record into the journal: {error}");
            }
        }
    }

    /// Writes the batch in one call. If that fails, none of it counts.
    pub(crate) fn commit(&mut self) -> io::Result<()> {
        let file = self.file.as_ref().ok_or(io::ErrorKind::NotFound);
        let end = self.length + self.batch.len() as u64;
        let written = file.map_err(io::Error::from).and_then(|file| {
            if end + RESERVE / 2 > self.reserved {
                // Where this fails, the write says whether it matters.
                let _ =
                    fallocate(file, FallocateFlags::FALLOC_FL_KEEP_SIZE, end as _, RESERVE as _);
                self.reserved = end + RESERVE;
            }
            file.write_all_at(&self.batch, self.length)
                .inspect_err(|_| drop(file.set_len(self.length)))
        });
        self.batch.clear();
        self.batch.shrink_to(64 << 10);
        written.map(|()| self.length = end)
    }
}

fn read(path: &Path, take: &mut impl FnMut(Record)) -> Result<(), Error> {
    let mut file = BufReader::new(File::open(path).map_err(Error::folder("read", path))?);
    let mut bytes = Vec::new();
    let mut next = |bytes: &mut Vec<u8>, count: usize| {
        bytes.clear();
        file.by_ref().take(count as u64).read_to_end(bytes).map_err(Error::folder("read", path))
    };
    next(&mut bytes, HEADER.len())?;
    if !HEADER.starts_with(&bytes) {
        return Err(Error::Journal { path: path.into() });
    }
    // A record that is cut short was being written at the kill, so nobody has acted on it.
    while next(&mut bytes, RECORD_HEAD)? == RECORD_HEAD {
        let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, &byte| sum << 8 | u32::from(byte));
        let (length, crc) = (number(&bytes[..4]) as usize, number(&bytes[4..]));
        if length <= MAX_RECORD && next(&mut bytes, length)? < length {
            break;
        }
        let mut deserializer = rmp_serde::Deserializer::from_read_ref(&bytes).with_human_readable();
        let is_whole = length <= MAX_RECORD && crc32fast::hash(&bytes) == crc;
        match is_whole.then(|| Record::deserialize(&mut deserializer)) {
            Some(Ok(record)) if record.is_plausible() => take(record),
            _ => {
                tracing::warn!("{path:?} is damaged; connections after that point are lost");
                break;
            }
        }
    }
    Ok(())
}
