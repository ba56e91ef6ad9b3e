//! The bounds on all that a caller or a peer can make a dispatcher hold.

use std::time::Duration;

use mad_wire::Qpn;

/// The bounds of a [`Dispatcher`](crate::Dispatcher).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Limits {
    /// Transactions in flight on a port's QP0. 2 by default, since SMPs have no flow control.
    pub smi_window: usize,
    /// Transactions in flight on a port's QP1: 64 by default.
    pub gsi_window: usize,
    /// Transactions that wait behind each window: 65,536 by default. One destination gets at
    /// most half of a window, and half of its queue.
    pub queue: usize,
    /// The bytes in one RMPP message. The default, 64 MiB, holds the NodeRecords of 50,000 nodes
    /// eleven times.
    pub body_size: usize,
    /// The bytes held for all messages being received and responses being sent: 256 MiB by
    /// default.
    pub memory: usize,
    /// RMPP transfers in progress for the requests of peers: 1,024 by default, of which one peer
    /// gets at most a quarter. The windows bound those for our own requests.
    pub transfers: usize,
    /// The wait for an ACK, which doubles up to 2 s while none comes. The default is 100 ms,
    /// because Linux reports no lost segment and gives a whole message only 40 s.
    pub ack_timeout: Duration,
    /// How long a transfer may make no progress: 10 s by default.
    pub stall_time: Duration,
    /// How long a transfer may take: 5 minutes by default.
    pub transfer_time: Duration,
}

impl Limits {
    /// The largest window; more counts as this. A port's two windows thus hold 256 transactions
    /// at most, which is all that ibsim can bear.
    pub const MAX_WINDOW: usize = 128;

    pub(crate) fn window(&self, qpn: Qpn) -> usize {
        let wanted = if qpn == Qpn::SMI { self.smi_window } else { self.gsi_window };
        wanted.clamp(1, Self::MAX_WINDOW)
    }

    /// RMPP counts bytes in 32 bits, headers included.
    pub(crate) fn max_body(&self) -> usize {
        self.body_size.min(1 << 30)
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            smi_window: 2,
            gsi_window: 64,
            queue: 65_536,
            body_size: 64 << 20,
            memory: 256 << 20,
            transfers: 1024,
            ack_timeout: Duration::from_millis(100),
            stall_time: Duration::from_secs(10),
            transfer_time: Duration::from_secs(300),
        }
    }
}
