//! What the daemon knows of a handle, beside what the engine does.
//!
//! The journal stores these fields by position. Add one at the end, with `#[serde(default)]`.

use std::fmt::{self, Display};
use std::mem::take;
use std::time::{Duration, SystemTime};

use mad_agent::Namespace;
use mad_cm::{Confirmation, IpEndpoints, Scoped, Serves, Service};
use mad_engine::protocol::Token;
use mad_engine::{GroupQuery, Handle, Notice, Phase, Standing, Target};
use mad_wire::ServiceId;
use serde::{Deserialize, Serialize};

/// Whose a session is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub(crate) uid: u32,
    pub(crate) pid: u32,
    /// `None` once the client has gone for good, and its connections are only being closed.
    pub(crate) token: Option<Token>,
    #[serde(default, skip_serializing_if = "Namespace::is_own")]
    pub(crate) namespace: Namespace,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) kind: Kind,
    /// In milliseconds since 1970.
    began: u64,
    pub(crate) phase: Phase,
    /// The notices that a returning client may lack, each with the handle that it goes to.
    pub(crate) notices: Box<[(Handle, Notice)]>,
    /// How many at the end of those have yet to be written to the client's socket.
    #[serde(skip)]
    pub(crate) unwritten: u8,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Kind {
    Listener {
        service: Service,
        serves: Serves,
        backlog: usize,
    },
    /// Our service, if the request came to us, and the peer.
    Connection(Option<Service>, Peer),
    Lookup(Option<Service>, Peer),
    /// A question for a route or for a group's record.
    Route,
    /// A multicast membership, and how it last stood.
    Group(Box<GroupQuery>, Option<Box<Standing>>),
}

/// The other end, for operators.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Peer {
    Ip(Scoped),
    Other(Box<str>),
}

impl Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(Scoped(address)) => address.fmt(f),
            Self::Other(text) => text.fmt(f),
        }
    }
}

impl From<&Target> for Peer {
    fn from(target: &Target) -> Self {
        target
            .peer()
            .map_or_else(|| Self::Other(target.to_string().into()), |it| Self::Ip(Scoped(it)))
    }
}

impl Kind {
    /// That of the handle which `notice` brings to a listener.
    pub(crate) fn of_arrival(notice: &Notice) -> Option<Self> {
        let ends = |id: ServiceId, ip: Option<IpEndpoints>, sender: fmt::Arguments<'_>| {
            let local = id.to_port().zip(ip).map(|((space, _), ip)| Service::Ip(space, ip.local));
            let peer = ip.map(|ip| Peer::Ip(Scoped(ip.remote)));
            (
                local.or(Some(id.into())),
                peer.unwrap_or_else(|| Peer::Other(sender.to_string().into())),
            )
        };
        match notice {
            Notice::Requested(_, arrival) => {
                let it = &arrival.request;
                let (local, peer) =
                    ends(it.service_id, it.ip, format_args!("GID {}", it.path.remote_gid));
                Some(Self::Connection(local, peer))
            }
            Notice::LookupRequested(_, it) => {
                let (local, peer) = ends(it.service_id, it.ip, format_args!("{}", it.from));
                Some(Self::Lookup(local, peer))
            }
            _ => None,
        }
    }

    pub(crate) const fn is_group(&self) -> bool {
        matches!(self, Self::Group(..))
    }

    pub(crate) const fn is_listener(&self) -> bool {
        matches!(self, Self::Listener { .. })
    }
}

pub(crate) fn since_1970(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

impl Entry {
    pub(crate) fn new(kind: Kind, began: SystemTime) -> Self {
        let began = since_1970(began).as_millis() as u64;
        Self { kind, began, phase: Phase::default(), notices: Box::default(), unwritten: 0 }
    }

    pub(crate) fn age(&self) -> Duration {
        since_1970(SystemTime::now()).saturating_sub(Duration::from_millis(self.began))
    }

    /// Whether the engine has finished with it.
    pub(crate) fn is_over(&self) -> bool {
        self.notices.last().is_some_and(|(_, notice)| notice.is_last())
    }

    /// Keeps a notice that is on its way to the client. Those that it has had are forgotten.
    pub(crate) fn keep(&mut self, handle: Handle, notice: Notice) {
        self.phase = notice.phase().unwrap_or(self.phase);
        self.forget_written();
        self.notices = take(&mut self.notices).into_iter().chain([(handle, notice)]).collect();
        self.unwritten += 1;
    }

    pub(crate) fn forget_written(&mut self) {
        let written = self.notices.len() - usize::from(self.unwritten);
        if written > 0 {
            self.notices = take(&mut self.notices).into_iter().skip(written).collect();
        }
    }

    /// The oldest unwritten notice is now in the client's socket, which a successor need not refill.
    pub(crate) fn on_written(&mut self) {
        self.unwritten = self.unwritten.saturating_sub(1);
        // This is where connections stay, so it is where memory counts.
        if self.phase == Phase::Established && !self.is_over() {
            self.forget_written();
        }
    }

    /// Has all its notices count as unwritten, for a client that has returned. An open connection
    /// always has one, so that a client which has given it up will close it.
    pub(crate) fn rewind(&mut self, handle: Handle) {
        if self.notices.is_empty() && self.phase == Phase::Established {
            self.notices = Box::new([(handle, Notice::Established(Confirmation::Implied))]);
        }
        self.unwritten = self.notices.len() as u8;
    }
}
