//! What waits in a channel.

use std::ffi::CStr;
use std::net::SocketAddr;

use madstack::wire::Rate;
use madstack::{Address, Cause, End, Error, PrivateData, QKey, Qpn, Remote};

use super::Request;
use crate::errors::{Errno, errno_of};

macro_rules! kinds {
    ($($variant:ident $name:literal,)*) => {
        /// `enum rdma_cm_event_type`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u32)]
        pub(crate) enum EventKind { $($variant),* }

        impl EventKind {
            /// C's names, by number.
            pub(crate) const NAMES: &[&CStr] = &[$($name),*];
        }
    };
}

kinds! {
    AddrResolved c"RDMA_CM_EVENT_ADDR_RESOLVED",
    AddrError c"RDMA_CM_EVENT_ADDR_ERROR",
    RouteResolved c"RDMA_CM_EVENT_ROUTE_RESOLVED",
    RouteError c"RDMA_CM_EVENT_ROUTE_ERROR",
    ConnectRequest c"RDMA_CM_EVENT_CONNECT_REQUEST",
    ConnectResponse c"RDMA_CM_EVENT_CONNECT_RESPONSE",
    ConnectError c"RDMA_CM_EVENT_CONNECT_ERROR",
    Unreachable c"RDMA_CM_EVENT_UNREACHABLE",
    Rejected c"RDMA_CM_EVENT_REJECTED",
    Established c"RDMA_CM_EVENT_ESTABLISHED",
    Disconnected c"RDMA_CM_EVENT_DISCONNECTED",
    DeviceRemoval c"RDMA_CM_EVENT_DEVICE_REMOVAL",
    MulticastJoin c"RDMA_CM_EVENT_MULTICAST_JOIN",
    MulticastError c"RDMA_CM_EVENT_MULTICAST_ERROR",
    AddrChange c"RDMA_CM_EVENT_ADDR_CHANGE",
    TimewaitExit c"RDMA_CM_EVENT_TIMEWAIT_EXIT",
    AddrinfoResolved c"RDMA_CM_EVENT_ADDRINFO_RESOLVED",
    AddrinfoError c"RDMA_CM_EVENT_ADDRINFO_ERROR",
    User c"RDMA_CM_EVENT_USER",
}

#[derive(Debug)]
pub(crate) struct Event {
    pub(crate) kind: EventKind,
    /// A negative errno, or the positive code of a REJ or a SIDR_REP.
    pub(crate) status: i32,
    pub(crate) detail: Detail,
}

#[derive(Debug)]
pub(crate) enum Detail {
    None,
    /// It gets an ID of its own when the program takes the event.
    Request(Request),
    Reply(Remote),
    Refusal(PrivateData),
    Found(Datagrams, PrivateData),
    /// The group's address, the program's context, and the outcome.
    Group(SocketAddr, usize, Option<Datagrams>),
    /// The argument of an event that the program has written.
    User(u64),
}

/// Where to send datagrams.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Datagrams {
    pub(crate) address: Address,
    pub(crate) rate: Rate,
    pub(crate) qpn: Qpn,
    pub(crate) qkey: QKey,
}

impl Event {
    pub(super) const fn new(kind: EventKind, detail: Detail) -> Self {
        Self { kind, status: 0, detail }
    }

    pub(crate) const fn plain(kind: EventKind) -> Self {
        Self::new(kind, Detail::None)
    }

    pub(crate) const fn failure(kind: EventKind, errno: Errno) -> Self {
        Self { kind, status: -(errno as i32), detail: Detail::None }
    }

    /// The end of a handshake that did not come to a connection.
    pub(super) fn of_failed_handshake(error: &Error) -> Self {
        let errno = errno_of(error);
        match error.kind() {
            Cause::Ended(end) => Self::of_refusal(end),
            _ => None,
        }
        .unwrap_or(Self::failure(EventKind::Unreachable, errno))
    }

    /// The event of an end that has one of its own.
    pub(super) fn of_refusal(end: &End) -> Option<Self> {
        let (kind, status, data) = match end {
            End::Rejected(rej) => (EventKind::Rejected, rej.reason.0.into(), &rej.private_data),
            End::LookupRefused(status, data) => (EventKind::Unreachable, status.0.into(), data),
            End::PortGone => return Some(Self::plain(EventKind::DeviceRemoval)),
            _ => return None,
        };
        Some(Self { kind, status, detail: Detail::Refusal(data.clone()) })
    }
}
