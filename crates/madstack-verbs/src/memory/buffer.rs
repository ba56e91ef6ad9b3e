//! The local end of a work request.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::{fmt, slice};

use super::Registered;
use crate::error::within;
use crate::{Device, Result, sys};

/// The largest message that InfiniBand has.
const MAX_MESSAGE: u64 = 1 << 31;
/// What a datagram's receiver gets before the payload.
pub(crate) const GRH_SIZE: usize = size_of::<sys::ibv_grh>();
/// Each buffer begins on a cache line, and the line before it has the room for a GRH.
const LINE: usize = 64;

/// Registered bytes to send, write, receive or read with. Peers cannot address them.
///
/// It derefs to its message. Registering is slow, so use a buffer again when it comes back.
pub struct Buffer {
    memory: Arc<Registered>,
    /// Where its part of `memory` begins. No other buffer ever gets that part, even once this one is
    /// dropped, so work that is still posted then harms nobody.
    offset: usize,
    capacity: usize,
    length: usize,
}

impl Buffer {
    /// A message of `capacity` zeroes, at most 2 GiB.
    pub fn new(device: &Device, capacity: usize) -> Result<Self> {
        Ok(Self::many(device, 1, capacity)?.remove(0))
    }

    /// `count` such buffers from one registration, which lasts until all of them are dropped.
    ///
    /// Keep the vector as a free list: pop a buffer to post it, and push it when it comes back. The
    /// data path then neither registers nor allocates.
    pub fn many(device: &Device, count: usize, capacity: usize) -> Result<Vec<Self>> {
        within("bytes in a buffer", capacity as u64, MAX_MESSAGE)?;
        let stride = LINE + capacity.next_multiple_of(LINE);
        let size = stride.saturating_mul(count).saturating_add(LINE);
        let memory = Arc::new(Registered::new(device, size, sys::IBV_ACCESS_LOCAL_WRITE)?);
        let first = memory.start.addr().wrapping_neg() % LINE + LINE;
        let buffer = |index: usize| Self {
            memory: Arc::clone(&memory),
            offset: first + index * stride,
            capacity,
            length: capacity,
        };
        Ok((0..count).map(buffer).collect())
    }

    /// A buffer that just holds `message`.
    pub fn copy_of(device: &Device, message: &[u8]) -> Result<Self> {
        let mut buffer = Self::new(device, message.len())?;
        buffer.copy_from_slice(message);
        Ok(buffer)
    }

    /// The longest message that it can hold or receive.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Sets the length of the message. What is added holds the bytes of earlier ones.
    pub fn resize(&mut self, length: usize) -> Result<()> {
        within("bytes in this buffer", length as u64, self.capacity as u64)?;
        self.length = length;
        Ok(())
    }

    /// Makes it hold `message`.
    pub fn fill_from(&mut self, message: &[u8]) -> Result<()> {
        self.resize(message.len()).map(|()| self.copy_from_slice(message))
    }

    pub(crate) fn device(&self) -> &Device {
        &self.memory.device
    }

    pub(crate) fn set_received(&mut self, length: usize) {
        self.length = length.min(self.capacity);
    }

    pub(crate) fn grh(&self) -> &[u8] {
        // SAFETY: these bytes are this buffer's alone, and no work is posted while it can be borrowed.
        unsafe { slice::from_raw_parts(self.memory.start.add(self.offset - GRH_SIZE), GRH_SIZE) }
    }

    pub(crate) fn to_send(&self) -> sys::ibv_sge {
        self.span(self.offset, self.length)
    }

    pub(crate) fn to_receive(&self, header_size: usize) -> sys::ibv_sge {
        self.span(self.offset - header_size, header_size + self.capacity)
    }

    fn span(&self, offset: usize, length: usize) -> sys::ibv_sge {
        let addr = self.memory.remote.address + offset as u64;
        sys::ibv_sge { addr, length: length as u32, lkey: self.memory.local_key }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: these bytes are this buffer's alone, and no work is posted while it can be borrowed.
        unsafe { slice::from_raw_parts(self.memory.start.add(self.offset), self.length) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { slice::from_raw_parts_mut(self.memory.start.add(self.offset), self.length) }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} of {} bytes)", self.length, self.capacity)
    }
}
