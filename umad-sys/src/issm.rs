//! The device that marks a port as a subnet manager's.

use std::io;
use std::path::Path;

use crate::descriptor::Descriptor;

/// An open `/dev/infiniband/issmN`. While it is held, the port tells the fabric that it runs a
/// subnet manager.
#[derive(Debug)]
pub struct Issm {
    _held: Descriptor,
}

impl Issm {
    /// Opens the device. Fails with [`io::ErrorKind::WouldBlock`] if another process holds it.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        Ok(Self { _held: Descriptor::open(path.as_ref())? })
    }
}
