//! One NVMe queue on one RDMA connection, with one command at a time.
//!
//! A command travels as a send. It names our region, which the target reads or writes by RDMA, and
//! the target's answer comes as a send too.

use std::net::SocketAddr;
use std::time::Duration;

use madstack::{Connect, End, Timing};
use madstack_verbs::{
    Buffer, Connection, Depth, Device, QueuePair, Rc, Region, RemoteAccess, Work,
};

use crate::Result;
use crate::command::{Command, le};

/// The most data of one command.
pub(crate) const MAX_DATA: usize = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(30);

/// The reasons of a reject, from 1 on, as the NVMe RDMA transport specification has them.
const REJECT_REASONS: [&str; 9] = [
    "invalid length of the private data",
    "invalid record format",
    "invalid queue ID",
    "invalid host send queue size",
    "invalid host receive queue size",
    "no resources",
    "invalid inbound RDMA read depth",
    "invalid outbound RDMA read depth",
    "invalid controller ID",
];

pub(crate) struct Queue {
    connection: Connection,
    qp: QueuePair<Rc>,
    free: Vec<Buffer>,
    region: Region,
    last_id: u16,
}

impl Queue {
    /// Connects queue `id`, which has `size` entries. Queue 0 is the admin queue.
    pub(crate) fn open(device: &Device, target: SocketAddr, id: u16, size: u16) -> Result<Self> {
        let qp = QueuePair::rc(device, Depth::new(1, 1))?;
        // The record format, the queue, and its two sizes, of which the second counts from zero.
        let mut private_data = [0, id, size, size.saturating_sub(1)].map(u16::to_le_bytes).concat();
        private_data.resize(32, 0);
        let request = Connect::new(qp.offer().private_data(private_data))
            .timing(Timing::default().deadline(PATIENCE));
        let connection = qp.connect(target, request).wait().map_err(|error| {
            let status = error.rejection().map_or(0, |it| le(&it.private_data[2..4]) as usize);
            match REJECT_REASONS.get(status.wrapping_sub(1)) {
                Some(reason) => format!("the target at {target} rejects queue {id}: {reason}"),
                None => error.to_string(),
            }
        })?;
        let region = Region::with_access(device, MAX_DATA, RemoteAccess::ReadWrite)?;
        Ok(Self {
            connection,
            qp,
            free: Buffer::many(device, 2, Command::SIZE)?,
            region,
            last_id: 0,
        })
    }

    /// Runs a command that brings `data` to the target, or none, and returns its result.
    pub(crate) fn send(&mut self, command: Command, data: &[u8]) -> Result<u64> {
        self.region.copy_in(0, data)?;
        self.run(command, data.len())
    }

    /// Runs a command that fetches `length` bytes.
    pub(crate) fn fetch(&mut self, command: Command, length: usize) -> Result<Vec<u8>> {
        let mut data = vec![0; length];
        self.run(command, length)?;
        // The answer came after the target's writes, so they have all landed.
        self.region.copy_out(0, &mut data)?;
        Ok(data)
    }

    fn run(&mut self, command: Command, length: usize) -> Result<u64> {
        let (answer, mut capsule) =
            self.free.pop().zip(self.free.pop()).ok_or("an earlier command failed")?;
        self.last_id = self.last_id.wrapping_add(1);
        capsule.fill_from(&command.capsule(self.last_id, self.region.remote(), length))?;
        self.qp.receive(0, answer)?;
        self.qp.send(0, capsule)?;

        let mut entry = [0; 16];
        while self.free.len() < 2 {
            let done = self.qp.wait(PATIENCE)?.ok_or("the target does not answer")?.successful()?;
            if done.work == Work::Receive {
                entry = *done.buffer.first_chunk().ok_or("the target's answer is too short")?;
            }
            self.free.push(done.buffer);
        }
        match le(&entry[14..16]) >> 1 & 0x7ff {
            _ if le(&entry[12..14]) != self.last_id.into() => {
                Err("the target answers another command".into())
            }
            0 => Ok(le(&entry[..8])),
            status => {
                Err(format!("the target refuses {} with status {status:#x}", command.name).into())
            }
        }
    }

    pub(crate) fn close(self) -> Result<()> {
        match self.connection.disconnect_with(&[], Some(PATIENCE))?.wait() {
            End::Disconnected(_) | End::PeerDisconnected(_) => Ok(()),
            other => Err(other.to_string().into()),
        }
    }
}
