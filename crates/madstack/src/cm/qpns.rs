//! Queue pair numbers for connections that carry no data.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use mad_wire::Qpn;

use crate::{Error, Result};

/// Adapters count from the bottom, and none has half of the 2²⁴ numbers. The last is multicast.
const RANGE: Range<u32> = 0x80_0000..0xff_ffff;
const BLOCK_SIZE: u32 = 1 << 14;
const BLOCKS: u32 = (RANGE.end - RANGE.start).div_ceil(BLOCK_SIZE);

/// A source of QPNs for tests and tools that connect without a queue pair.
///
/// A peer closes a live connection whose QPN is used again. So these keep clear of real ones, and
/// of those that other processes in this network namespace hold. They start at a random place,
/// since a peer may still hold the connections of a process that was killed.
#[derive(Debug, Default)]
pub struct MadeUpQpns {
    /// Each block is held by binding a socket's name, which ends with the process.
    blocks: Vec<UnixDatagram>,
    fresh: Range<u32>,
    returned: VecDeque<Qpn>,
}

impl MadeUpQpns {
    /// A source that holds no number yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// A number that nobody else has. The host has about 8 million.
    pub fn take(&mut self) -> Result<Qpn> {
        loop {
            match self.fresh.next().map(Qpn::from_low_bits).or_else(|| self.returned.pop_front()) {
                Some(qpn) => return Ok(qpn),
                None => self.hold_block().map_err(|error| {
                    Error::system("make up a queue pair number", "reserve a block of them", error)
                })?,
            }
        }
    }

    /// Takes back the number of a connection that both sides have closed.
    pub fn give_back(&mut self, qpn: Qpn) {
        self.returned.push_back(qpn);
    }

    fn hold_block(&mut self) -> io::Result<()> {
        let first = fastrand::u32(..BLOCKS);
        for block in (first..BLOCKS).chain(0..first) {
            let name = SocketAddr::from_abstract_name(format!("madstack/qpns/1/{block}"))?;
            match UnixDatagram::bind_addr(&name) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => continue,
                bound => self.blocks.push(bound?),
            }
            let start = RANGE.start + block * BLOCK_SIZE;
            let skipped = if self.blocks.len() == 1 { fastrand::u32(..BLOCK_SIZE) } else { 0 };
            self.fresh = start + skipped..RANGE.end.min(start + BLOCK_SIZE);
            return Ok(());
        }
        Err(io::Error::other("all are in use; close some connections"))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn sources_never_share_a_number_and_keep_clear_of_real_ones() {
        let mut sources: Vec<MadeUpQpns> = (0..40).map(|_| MadeUpQpns::new()).collect();
        let mut seen = HashSet::new();
        for source in &mut sources {
            for _ in 0..20_000 {
                let qpn = source.take().unwrap().get();
                assert!(RANGE.contains(&qpn) && seen.insert(qpn), "{qpn:#x}");
            }
        }
    }
}
