//! A mapped file of blocks, in which each record is a chain.
//!
//! The process can be killed between any two stores. So a chain counts only once its first block
//! is marked, which is done last, and the record that it replaces is erased after that.

use std::fs::File;
use std::io;
use std::num::NonZeroU32;
use std::sync::atomic::{Ordering, compiler_fence};

use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::memory::MappedFile;

pub(super) const FIRST_LINE: &[u8; 19] = b"madstack journal 2\n";
const BLOCK_SIZE: usize = 128;
const DATA_SIZE: usize = BLOCK_SIZE - 4;
/// The file grows and shrinks by multiples of this many blocks, which are 64 KiB.
const STEP: usize = 512;
// A block's link is zero if it is free. Otherwise it has these marks, and the next block or zero.
const FIRST: u32 = 1 << 31;
const USED: u32 = 1 << 30;

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Block {
    link: U32,
    data: [u8; DATA_SIZE],
}

/// The start of block 0.
#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct Header {
    pub(super) first_line: [u8; 19],
    pub(super) is_behind: u8,
    blocks: U32,
    pub(super) last_arrival: U64,
    pub(super) last_comm_id: U32,
}

/// The start of a chain's data.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Prefix {
    length: U32,
    /// Of all that follows it.
    crc: U32,
    /// Of two records about one thing, the later one counts.
    sequence: U64,
}

/// The room that [`BlockFile::write`] needs before a record's body.
pub(super) const PREFIX_SIZE: usize = size_of::<Prefix>();

/// Where a record is: its first block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot(NonZeroU32);

fn blocks(bytes: &[u8]) -> &[Block] {
    <[Block]>::ref_from_prefix(bytes).map_or(&[], |(blocks, _)| blocks)
}

fn chain(blocks: &[Block], slot: Slot) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(slot.0.get() as usize), |&at| {
        let next = (blocks[at].link.get() & !(FIRST | USED)) as usize;
        (1..blocks.len()).contains(&next).then_some(next)
    })
}

/// What a file holds.
pub(super) struct Contents {
    pub(super) header: Header,
    /// The body of each record that is whole, the oldest first.
    pub(super) records: Vec<(u64, Slot, Vec<u8>)>,
    /// Whether the file was cut, or a record is not whole.
    pub(super) is_damaged: bool,
}

pub(super) fn read(bytes: &[u8]) -> Option<Contents> {
    let (header, blocks) = (Header::read_from_prefix(bytes).ok()?.0, blocks(bytes));
    let mut is_damaged = blocks.len() < header.blocks.get() as usize;
    let (mut records, mut is_seen) = (Vec::new(), vec![false; blocks.len()]);
    let firsts = (1..blocks.len()).filter(|&at| blocks[at].link.get() & FIRST != 0);
    for slot in firsts.filter_map(|at| NonZeroU32::new(at as u32)).map(Slot) {
        // A damaged link may lead in a circle, or into another chain.
        let (mut data, mut is_own) = (Vec::new(), true);
        for at in chain(blocks, slot) {
            is_own = !std::mem::replace(&mut is_seen[at], true);
            if !is_own {
                break;
            }
            data.extend(blocks[at].data);
        }
        let whole = Prefix::read_from_prefix(&data).ok().and_then(|(prefix, rest)| {
            let body = rest.get(..prefix.length.get() as usize)?;
            let crc = crc32fast::hash(&data[8..PREFIX_SIZE + body.len()]);
            (is_own && crc == prefix.crc.get()).then(|| (prefix.sequence.get(), slot, body.into()))
        });
        is_damaged |= whole.is_none();
        records.extend(whole);
    }
    records.sort_unstable_by_key(|&(sequence, ..)| sequence);
    Some(Contents { header, records, is_damaged })
}

#[derive(Debug)]
pub(super) struct BlockFile {
    map: MappedFile,
    /// The free blocks below `limit`. The last is used first.
    free: Vec<u32>,
    limit: usize,
    sequence: u64,
}

impl BlockFile {
    /// Takes a file on, with those of its records that are to be `kept`.
    pub(super) fn open(file: File, kept: &[(u64, Slot)]) -> io::Result<Self> {
        let count = (file.metadata()?.len() as usize / BLOCK_SIZE).max(STEP);
        let map = MappedFile::new(file, count * BLOCK_SIZE)?;
        let sequence = kept.last().map_or(0, |&(sequence, _)| sequence);
        let mut this = Self { map, free: Vec::new(), limit: count, sequence };
        let mut is_kept = vec![false; count];
        let chains = kept.iter().flat_map(|&(_, slot)| chain(this.blocks(), slot));
        chains.for_each(|at| is_kept[at] = true);
        (1..count).filter(|&at| !is_kept[at]).for_each(|at| this.block_mut(at).link.set(0));
        this.find_free_blocks();
        Ok(this)
    }

    fn blocks(&self) -> &[Block] {
        blocks(&self.map.bytes)
    }

    fn block_mut(&mut self, at: usize) -> &mut Block {
        let bytes = &mut self.map.bytes[at * BLOCK_SIZE..][..BLOCK_SIZE];
        Block::mut_from_bytes(bytes).expect("it has the size of a block")
    }

    pub(super) fn header(&mut self) -> &mut Header {
        Header::mut_from_prefix(&mut self.map.bytes).expect("the file has blocks").0
    }

    fn find_free_blocks(&mut self) {
        let blocks = self.blocks();
        let free = (1..blocks.len() as u32).rev().filter(|&at| blocks[at as usize].link == 0);
        (self.free, self.limit) = (free.collect(), blocks.len());
        self.header().blocks = U32::new(self.limit as u32);
    }

    pub(super) const fn has_room_for(&self, size: usize) -> bool {
        self.free.len() >= size.div_ceil(DATA_SIZE)
    }

    /// Adds an eighth, or as much as a record of `size` needs.
    pub(super) fn grow(&mut self, size: usize) -> io::Result<()> {
        let more = (self.limit / 8).max(size.div_ceil(DATA_SIZE)).next_multiple_of(STEP);
        let (old, new) = (self.limit, self.limit + more);
        if new >= USED as usize {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.map.resize(new * BLOCK_SIZE)?;
        self.free.extend((old as u32..new as u32).rev());
        (self.limit, self.header().blocks) = (new, U32::new(new as u32));
        Ok(())
    }

    /// Stores a record, whose body follows [`PREFIX_SIZE`] bytes of room. `None` if it does not fit.
    pub(super) fn write(&mut self, record: &mut [u8]) -> Option<Slot> {
        self.sequence = self.sequence.wrapping_add(1);
        let (prefix, body) = Prefix::mut_from_prefix(record).ok()?;
        (prefix.length, prefix.sequence) = ((body.len() as u32).into(), self.sequence.into());
        let crc = crc32fast::hash(&record[8..]);
        record[4..8].copy_from_slice(&crc.to_be_bytes());
        self.write_chain(record)
    }

    fn write_chain(&mut self, bytes: &[u8]) -> Option<Slot> {
        self.has_room_for(bytes.len()).then_some(())?;
        let mut next = 0;
        for (index, part) in bytes.chunks(DATA_SIZE).enumerate().rev() {
            let at = self.free.pop()?;
            let block = self.block_mut(at as usize);
            block.data[..part.len()].copy_from_slice(part);
            compiler_fence(Ordering::SeqCst);
            block.link.set(if index == 0 { FIRST | USED } else { USED } | next);
            next = at;
        }
        compiler_fence(Ordering::SeqCst);
        NonZeroU32::new(next).map(Slot)
    }

    pub(super) fn erase(&mut self, slot: Slot) {
        let mut at = slot.0.get();
        while (1..self.blocks().len()).contains(&(at as usize)) {
            let link = std::mem::take(&mut self.block_mut(at as usize).link).get();
            compiler_fence(Ordering::SeqCst);
            self.free.extend(((at as usize) < self.limit).then_some(at));
            at = link & !(FIRST | USED);
        }
    }

    /// If most of the file is free, moves the records in `slots`, which are all that it has, to its
    /// start and cuts the rest off.
    pub(super) fn shrink<'a>(&mut self, slots: impl Iterator<Item = &'a mut Slot>) {
        let used = self.limit - self.free.len();
        let limit = (used + used / 8).next_multiple_of(STEP);
        if self.limit < 2 * limit + STEP {
            return;
        }
        self.limit = limit;
        self.free.retain(|&at| (at as usize) < limit);
        for slot in slots {
            if chain(self.blocks(), *slot).any(|at| at >= limit) {
                let parts = chain(self.blocks(), *slot).map(|at| self.blocks()[at].data);
                let bytes = parts.collect::<Vec<_>>();
                if let Some(moved) = self.write_chain(bytes.as_flattened()) {
                    self.erase(std::mem::replace(slot, moved));
                }
            }
        }
        if self.blocks()[limit..].iter().all(|block| block.link == 0) {
            self.header().blocks = U32::new(limit as u32);
            if let Err(error) = self.map.resize(limit * BLOCK_SIZE) {
                tracing::debug!(%error, "cannot shorten the journal");
            }
        }
        self.find_free_blocks();
    }
}
