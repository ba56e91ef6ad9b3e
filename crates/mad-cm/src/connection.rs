//! One connection's record.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use mad_agent::{Address, Instant};
use mad_wire::cm::PortSpace;
use mad_wire::{CommId, Guid, Lid, Mtu, Oui, PKey, Psn, Qpn, ServiceId, TimeoutExp};
use serde::{Deserialize, Serialize};

use crate::exchange::migrate::Migration;
use crate::outbox::Schedule;
use crate::private_data::padded;
use crate::{Error, Init, ListenerId, PrivateData, QpAttributes, QpPath, QpType, Remote, Rtr, Rts};

/// Where a connection stands. The specification's MRA states are a flag on these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum State {
    /// We wait for a REP.
    ReqSent,
    /// Our user is to establish or reject.
    RepReceived,
    /// Our user is to accept or reject.
    ReqReceived,
    /// We wait for an RTU.
    RepSent,
    /// Data may flow.
    Established,
    /// We wait for a DREP.
    DreqSent,
    /// Our user is to stop the queue pair, after which we send the DREP.
    DreqReceived,
    /// Packets of the closed connection may still be in the fabric.
    Timewait,
}

impl State {
    /// Every state.
    pub const ALL: &[Self] = &[
        Self::ReqSent,
        Self::RepReceived,
        Self::ReqReceived,
        Self::RepSent,
        Self::Established,
        Self::DreqSent,
        Self::DreqReceived,
        Self::Timewait,
    ];
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::ReqSent => "REQ_SENT",
            Self::RepReceived => "REP_RCVD",
            Self::ReqReceived => "REQ_RCVD",
            Self::RepSent => "REP_SENT",
            Self::Established => "ESTABLISHED",
            Self::DreqSent => "DREQ_SENT",
            Self::DreqReceived => "DREQ_RCVD",
            Self::Timewait => "TIMEWAIT",
        })
    }
}

/// What an operator wants to know of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Where it stands.
    pub state: State,
    /// The peer, and the local port.
    pub peer: Address,
    /// Our source address and port, if we asked for it by IP address.
    pub source: Option<SocketAddr>,
    /// Our queue pair, once it is named.
    pub local_qpn: Option<Qpn>,
    /// The peer's.
    pub remote_qpn: Option<Qpn>,
    /// How many of our messages were repeats.
    pub repeats: u16,
    /// Whether it has ended for its user.
    pub is_closed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    Active { source: Option<(PortSpace, SocketAddr)> },
    Passive { listener: ListenerId, service_id: ServiceId },
}

/// What one side put into its REQ or REP.
#[derive(Clone, Copy, Debug, Default, Hash, Serialize, Deserialize)]
pub(crate) struct Side {
    pub(crate) id: CommId,
    pub(crate) guid: Guid,
    pub(crate) qpn: Qpn,
    pub(crate) psn: Psn,
    pub(crate) responder_resources: u8,
    pub(crate) initiator_depth: u8,
    pub(crate) rnr_retry_count: u8,
    pub(crate) ece_vendor: Oui,
}

impl Side {
    /// The peer's offer as far as we keep it, for the user.
    pub(crate) fn offer(&self, private_data: PrivateData) -> Remote {
        Remote {
            guid: self.guid,
            qpn: self.qpn,
            responder_resources: self.responder_resources,
            initiator_depth: self.initiator_depth,
            rnr_retry_count: self.rnr_retry_count,
            flow_control: false,
            srq: false,
            ece: None,
            private_data,
        }
    }
}

#[derive(Clone, Debug, Hash)]
pub(crate) struct Connection {
    /// Only [`Cm::enter`](crate::Cm::enter) changes it.
    pub(crate) state: State,
    pub(crate) role: Role,
    pub(crate) local: Side,
    /// All zeroes until the REP comes.
    pub(crate) remote: Side,
    /// Where our MADs go, in the rare case that this is not the address of the primary path.
    pub(crate) off_path: Option<Box<Address>>,
    /// The lower half of the peer's GID, by which it is found when its LID has changed.
    pub(crate) peer_port: Guid,
    pub(crate) transport: QpType,
    pub(crate) retry_count: u8,
    pub(crate) pkey: PKey,
    pub(crate) mtu: Mtu,
    /// The queue pair's present path.
    pub(crate) primary: QpPath,
    pub(crate) migration: Option<Box<Migration>>,
    /// Our adapter's delay, for the timeouts that we tell the peer.
    pub(crate) ack_delay: TimeoutExp,
    /// The peer's, for our own.
    pub(crate) remote_ack_delay: TimeoutExp,
    /// How we repeat our messages.
    pub(crate) schedule: Schedule,
    /// How the peer repeats its REQ or REP.
    pub(crate) peer_schedule: Schedule,
    /// After this, no repeat of the peer's REQ or REP can come.
    pub(crate) peer_gives_up: Instant,
    pub(crate) began: Instant,
    /// How many of its messages were repeats.
    pub(crate) repeats: u16,
    pub(crate) sent_mra: bool,
    pub(crate) told_closed: bool,
    /// The private data of our RTU, and later of our DREP, for when they must be repeated.
    pub(crate) private_data: Box<[u8]>,
}

impl QpPath {
    pub(crate) fn off_path(&self, peer: Address) -> Option<Box<Address>> {
        (peer != self.address).then(|| Box::new(peer))
    }
}

impl Connection {
    /// Where our MADs go.
    pub(crate) fn peer(&self) -> Address {
        self.off_path.as_deref().copied().unwrap_or(self.primary.address)
    }

    pub(crate) fn set_peer_lid(&mut self, lid: Lid) {
        let mut peer = self.peer();
        peer.lid = lid;
        self.off_path = self.primary.off_path(peer);
    }

    /// The refusal of a user's call that only `state` allows.
    pub(crate) fn require(&self, state: State) -> Result<(), Error> {
        match self.state {
            now if now == state => Ok(()),
            _ if self.told_closed => Err(Error::Ended),
            now => Err(Error::WrongState(now)),
        }
    }

    pub(crate) fn is_active(&self) -> bool {
        matches!(self.role, Role::Active { .. })
    }

    pub(crate) fn private_data(&self) -> [u8; 224] {
        padded(&self.private_data)
    }

    /// A packet may be in the fabric for as long as its sender waits for the acknowledgement.
    pub(crate) fn timewait(&self) -> Duration {
        self.primary.timeout.duration()
    }

    /// The attributes that follow if our side is `local`.
    pub(crate) fn qp_attributes(&self, local: &Side) -> QpAttributes {
        let (remote, address) = (&self.remote, self.primary.address);
        // The REP has the last word on the depths, for both sides.
        let (max_dest_rd_atomic, max_rd_atomic) = match self.role {
            Role::Active { .. } => (remote.initiator_depth, remote.responder_resources),
            Role::Passive { .. } => (local.responder_resources, local.initiator_depth),
        };
        QpAttributes {
            transport: self.transport,
            init: Init {
                port: address.port,
                pkey_index: address.pkey_index,
                remote_read_and_atomic: remote.initiator_depth > 0,
            },
            rtr: Rtr {
                address,
                rate: self.primary.rate,
                path_mtu: self.mtu,
                dest_qpn: remote.qpn,
                rq_psn: local.psn,
                max_dest_rd_atomic,
                min_rnr_timer: 0,
            },
            rts: Rts {
                sq_psn: remote.psn,
                max_rd_atomic,
                retry_count: self.retry_count,
                rnr_retry: remote.rnr_retry_count,
                timeout: self.primary.timeout,
            },
            alternate: self.migration.as_ref().and_then(|migration| migration.alternate),
        }
    }
}
