//! Memory that the adapter can reach.

use std::ffi::c_uint;
use std::fmt;
use std::io::ErrorKind;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use crate::error::{done, failed, made, within};
use crate::{Device, Result, sys};

/// The largest message that InfiniBand has.
const MAX_MESSAGE: u64 = 1 << 31;
/// What a datagram's receiver gets before the payload.
pub(crate) const GRH_SIZE: usize = size_of::<sys::ibv_grh>();

struct Registered {
    bytes: Vec<u8>,
    /// `None` once the adapter has let go.
    mr: Option<NonNull<sys::ibv_mr>>,
    local_key: u32,
    remote: RemoteMemory,
    device: Device,
}

// SAFETY: a memory region belongs to no thread, and is touched only through `&mut self`.
unsafe impl Send for Registered {}
// SAFETY: as above.
unsafe impl Sync for Registered {}

impl Registered {
    fn new(device: &Device, size: usize, access: c_uint) -> Result<Self> {
        within("bytes of registered memory", size as u64, device.limits().max_mr_size)?;
        // Nothing of no length can be registered.
        let (mut bytes, room) = (Vec::new(), size.max(1));
        let reserved = bytes.try_reserve_exact(room).map_err(|_| ErrorKind::OutOfMemory);
        reserved.map_err(failed("allocate memory to register"))?;
        bytes.resize(room, 0u8);
        let (start, access) = (bytes.as_mut_ptr(), access.cast_signed());
        // SAFETY: the bytes stay where they are until they have been deregistered.
        let mr = unsafe { sys::ibv_reg_mr(device.pd(), start.cast(), room, access) };
        let mr = made("register memory", mr)?;
        // SAFETY: it has just been made.
        let sys::ibv_mr { lkey, rkey, .. } = unsafe { mr.read() };
        let remote = RemoteMemory { address: start.expose_provenance() as u64, key: rkey };
        bytes.truncate(size);
        Ok(Self { bytes, mr: Some(mr), local_key: lkey, remote, device: device.clone() })
    }

    fn deregister(&mut self) -> Result<()> {
        if let Some(mr) = self.mr {
            // SAFETY: the region is live, and is forgotten if this succeeds.
            done("deregister memory", unsafe { sys::ibv_dereg_mr(mr.as_ptr()) })?;
            self.mr = None;
        }
        Ok(())
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        if self.deregister().is_err() {
            // The adapter may still write there.
            std::mem::forget(std::mem::take(&mut self.bytes));
        }
    }
}

/// Registered bytes to send from or to receive into. Peers cannot address them.
///
/// It derefs to its message. Registering is slow, so use a buffer again when it comes back.
pub struct Buffer {
    memory: Registered,
    length: usize,
}

impl Buffer {
    /// A message of `capacity` zeroes, at most 2 GiB.
    pub fn new(device: &Device, capacity: usize) -> Result<Self> {
        within("bytes in a buffer", capacity as u64, MAX_MESSAGE)?;
        let memory = Registered::new(device, GRH_SIZE + capacity, sys::IBV_ACCESS_LOCAL_WRITE)?;
        Ok(Self { memory, length: capacity })
    }

    /// A buffer that just holds `message`.
    pub fn copy_of(device: &Device, message: &[u8]) -> Result<Self> {
        let mut buffer = Self::new(device, message.len())?;
        buffer.copy_from_slice(message);
        Ok(buffer)
    }

    /// The longest message that it can hold or receive.
    pub fn capacity(&self) -> usize {
        self.memory.bytes.len() - GRH_SIZE
    }

    /// Sets the length of the message. What is added holds the bytes of earlier ones.
    pub fn resize(&mut self, length: usize) -> Result<()> {
        within("bytes in this buffer", length as u64, self.capacity() as u64)?;
        self.length = length;
        Ok(())
    }

    pub(crate) fn device(&self) -> &Device {
        &self.memory.device
    }

    pub(crate) fn set_received(&mut self, length: usize) {
        self.length = length.min(self.capacity());
    }

    pub(crate) fn grh(&self) -> &[u8] {
        &self.memory.bytes[..GRH_SIZE]
    }

    pub(crate) fn to_send(&self) -> sys::ibv_sge {
        self.span(GRH_SIZE, self.length)
    }

    pub(crate) fn to_receive(&self, header_size: usize) -> sys::ibv_sge {
        self.span(GRH_SIZE - header_size, header_size + self.capacity())
    }

    fn span(&self, offset: usize, length: usize) -> sys::ibv_sge {
        let addr = self.memory.remote.address + offset as u64;
        sys::ibv_sge { addr, length: length as u32, lkey: self.memory.local_key }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory.bytes[GRH_SIZE..][..self.length]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory.bytes[GRH_SIZE..][..self.length]
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} of {} bytes)", self.length, self.capacity())
    }
}

/// Memory that peers write by RDMA. Any peer of the [`Device`] that has its key can.
pub struct Region(Registered);

impl Region {
    /// `size` zeroes.
    pub fn new(device: &Device, size: usize) -> Result<Self> {
        let access = sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_REMOTE_WRITE;
        Registered::new(device, size, access).map(Self)
    }

    /// What a peer needs to write there.
    pub const fn remote(&self) -> RemoteMemory {
        self.0.remote
    }

    /// Ends the peers' access, and gives what they wrote. Nothing is copied.
    pub fn into_bytes(mut self) -> Result<Vec<u8>> {
        self.0.deregister()?;
        Ok(std::mem::take(&mut self.0.bytes))
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Region({} bytes)", self.0.bytes.len())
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
}
