//! Memory that peers read and write.

use std::fmt;
use std::sync::atomic::{Ordering, fence};

use super::Registered;
use crate::error::within;
use crate::{Device, Result, sys};

const WORD: usize = size_of::<usize>();

/// What peers may do with a [`Region`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RemoteAccess {
    /// RDMA reads.
    Read,
    /// RDMA writes.
    Write,
    /// Both.
    ReadWrite,
}

/// Memory that peers reach by RDMA. Any peer of the [`Device`] that has its key can, at any time.
///
/// # While peers have access
///
/// A peer's write can land at any moment, so Rust never holds a reference into a region.
/// [`Self::copy_in`] and [`Self::copy_out`] copy by volatile accesses, and are sound whatever peers
/// do. But a copy that overlaps a peer's operation may have old and new bytes in any mix.
///
/// Your protocol must keep the two apart. A peer reads what was copied in before you posted the
/// message that tells it to. You see its write once you have received a message that it sent
/// afterwards, or the write's own immediate data. Check what you have copied out, and not the
/// region twice: a peer may have changed it in between.
pub struct Region(Registered);

impl Region {
    /// `size` zeroes that peers may write.
    pub fn new(device: &Device, size: usize) -> Result<Self> {
        Self::with_access(device, size, RemoteAccess::Write)
    }

    /// `size` zeroes.
    pub fn with_access(device: &Device, size: usize, access: RemoteAccess) -> Result<Self> {
        let write = sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_REMOTE_WRITE;
        let flags = match access {
            // Without local write, the kernel may pin pages that our own writes later replace.
            RemoteAccess::Read => sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_REMOTE_READ,
            RemoteAccess::Write => write,
            RemoteAccess::ReadWrite => write | sys::IBV_ACCESS_REMOTE_READ,
        };
        Registered::new(device, size, flags).map(Self)
    }

    /// What a peer needs to reach it.
    pub const fn remote(&self) -> RemoteMemory {
        self.0.remote
    }

    /// Its length in bytes.
    pub const fn size(&self) -> usize {
        self.0.bytes.len()
    }

    /// Copies `bytes` into it, from `offset` on.
    ///
    /// # Errors
    ///
    /// [`Error::Limit`](crate::Error::Limit) if they do not fit.
    pub fn copy_in(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        let to = self.place(offset, bytes.len())?;
        for (at, is_word) in steps(to, bytes.len()) {
            // SAFETY: the place is within the region, and a word's is aligned.
            unsafe {
                match bytes[at..].first_chunk().filter(|_| is_word) {
                    Some(&word) => {
                        to.add(at).cast::<usize>().write_volatile(usize::from_ne_bytes(word))
                    }
                    None => to.add(at).write_volatile(bytes[at]),
                }
            }
        }
        fence(Ordering::Release);
        Ok(())
    }

    /// Fills `bytes` with what it holds from `offset` on.
    ///
    /// # Errors
    ///
    /// [`Error::Limit`](crate::Error::Limit) if it ends before that.
    pub fn copy_out(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let from = self.place(offset, bytes.len())?;
        fence(Ordering::Acquire);
        for (at, is_word) in steps(from, bytes.len()) {
            // SAFETY: the place is within the region, and a word's is aligned. Any bytes will do.
            unsafe {
                match bytes[at..].first_chunk_mut().filter(|_| is_word) {
                    Some(word) => {
                        *word = from.add(at).cast::<usize>().read_volatile().to_ne_bytes()
                    }
                    None => bytes[at] = from.add(at).read_volatile(),
                }
            }
        }
        Ok(())
    }

    fn place(&self, offset: usize, length: usize) -> Result<*mut u8> {
        within("bytes of this region", offset.saturating_add(length) as u64, self.size() as u64)?;
        Ok(self.0.start.wrapping_add(offset))
    }

    /// Ends the peers' access, and gives what they wrote. Nothing is copied.
    pub fn into_bytes(mut self) -> Result<Vec<u8>> {
        self.0.deregister()?;
        Ok(std::mem::take(&mut self.0.bytes))
    }
}

/// The offsets of the accesses that cover `length` bytes at `start`, and which are of whole words.
fn steps(start: *mut u8, length: usize) -> impl Iterator<Item = (usize, bool)> {
    let step =
        move |at: usize| (at, (start.addr() + at).is_multiple_of(WORD) && at + WORD <= length);
    let after =
        move |&(at, is_word): &(usize, bool)| Some(step(at + if is_word { WORD } else { 1 }));
    std::iter::successors(Some(step(0)), after).take_while(move |&(at, _)| at < length)
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Region({} bytes)", self.size())
    }
}

/// A place in a peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RemoteMemory {
    /// Its address.
    pub address: u64,
    /// The R_Key that opens it.
    pub key: u32,
}

impl RemoteMemory {
    /// The place that lies `offset` bytes further on. The peer's adapter checks the bounds.
    #[must_use]
    pub const fn at(self, offset: u64) -> Self {
        Self { address: self.address.wrapping_add(offset), ..self }
    }

    /// The address and then the key, in network byte order, for a message or for private data.
    pub fn to_bytes(self) -> [u8; 12] {
        let mut bytes = [0; 12];
        bytes[..8].copy_from_slice(&self.address.to_be_bytes());
        bytes[8..].copy_from_slice(&self.key.to_be_bytes());
        bytes
    }

    /// Reads that form from the start of `bytes`. `None` if there are too few.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (address, rest) = bytes.split_first_chunk()?;
        Some(Self {
            address: u64::from_be_bytes(*address),
            key: u32::from_be_bytes(*rest.first_chunk()?),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_touches_each_byte_once_and_only_aligned_words() {
        for (start, length) in (0..WORD).flat_map(|start| (0..3 * WORD).map(move |it| (start, it)))
        {
            let steps = steps(std::ptr::without_provenance_mut(64 + start), length);
            let covered = steps.flat_map(|(at, is_word)| {
                assert!(!is_word || (start + at).is_multiple_of(WORD));
                at..at + if is_word { WORD } else { 1 }
            });
            assert!(covered.eq(0..length), "{length} at {start}");
        }
    }
}
