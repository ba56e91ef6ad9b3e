//! Why a piece of work failed, and what to do about it.

mod remedy;
mod serialize;

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use mad_agent::{Failure, Port, Refused, Taken};
use mad_cm::End;
use mad_wire::sa::SaStatus;
use mad_wire::{Attribute, Class, Mad, Qpn, Status};

use self::remedy::remedy;
use crate::{Need, PortChoice};

/// Why something failed. Each message has the cause and, where there is one, the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message describes its fields")]
pub enum Cause {
    /// A local port could not be opened, claimed or used.
    #[error(transparent)]
    Port(#[from] mad_port::Error),

    /// The connection manager refused the call.
    #[error(transparent)]
    Cm(#[from] mad_cm::Error),

    /// The peer rejected the request or stayed silent, or it ended in another way.
    #[error("{}{}", .0, remedy(.0))]
    Ended(End),

    /// A message was not taken for sending.
    #[error(transparent)]
    Refused(#[from] Refused),

    /// A request got no response.
    #[error(transparent)]
    Transaction(#[from] Failure),

    /// Another server of this stack receives the same requests.
    #[error(transparent)]
    Taken(#[from] Taken),

    /// The response's status was not success.
    #[error("the peer answered: {0}")]
    Status(Status),

    /// The subnet administrator refused for a reason of its own.
    #[error("the subnet administrator answered: {0}")]
    SaStatus(SaStatus),

    #[error("the peer's response is not one to this request: {0}")]
    BadResponse(&'static str),

    #[error(
        "the subnet administrator knows no path there; check the address, \
         that its port is active, and that both ports share a partition"
    )]
    NoPath,

    #[error(
        "the subnet administrator did not answer {tries} requests for a path; \
         check that the subnet manager is running"
    )]
    #[non_exhaustive]
    SaSilent { tries: u8 },

    /// What Linux answers in place of a subnet administrator that has stopped.
    #[error(
        "the subnet manager's host does not serve this request; \
         check that the subnet manager is running"
    )]
    SaAbsent,

    #[error("no RDMA port has the address {0}; use one that `madstack ports` lists")]
    NotLocal(IpAddr),

    #[error(
        "this program's network namespace has no interface on that RDMA port or in that partition; \
         move one into it, or run the program in the host's namespace"
    )]
    OutsideNamespace,

    #[error("no path was found before the deadline; allow more time")]
    NoPathInTime,

    #[error("{port} has no subnet manager; start one, such as opensm, on the fabric")]
    NoSubnetManager { port: String },

    #[error("this host has no {wanted}; choose one of {present}")]
    NoSuchPort { wanted: PortChoice, present: String },

    #[error("{port} cannot do that: {reason}")]
    #[non_exhaustive]
    Incapable { port: String, reason: &'static str },

    #[error(
        "queue pair {0} is in another user's connection on this device, which the peer would close; \
         name a queue pair of your own"
    )]
    QpnTaken(Qpn),

    #[error(
        "port {port} is below {first}, which needs root's CAP_NET_BIND_SERVICE; use a higher port"
    )]
    Privileged { port: u16, first: u16 },

    #[error(
        "this user has {limit} {what} at the daemon, which is its quota; \
         close some, or raise the quota in the daemon's configuration"
    )]
    Quota { what: String, limit: usize },

    #[error("no daemon is running in {dir:?}; start one with `madstack daemon`")]
    NoDaemon { dir: PathBuf },

    #[error(
        "the daemon of {dir:?} was killed, left clients behind or hangs, and no successor has \
         answered in {waited:?}; start `madstack daemon`, or to do without one, remove that folder"
    )]
    DaemonAway { dir: PathBuf, waited: Duration },

    /// Any other refusal by the daemon, in its own words.
    #[error("{0}")]
    Daemon(String),

    #[error("its handle, or the whole stack, has been closed")]
    Closed,
}

impl Cause {
    /// What is wrong with a response that should carry an `A`, if anything is.
    #[doc(hidden)]
    pub fn of_response<A: Attribute>(response: &Mad) -> Option<Self> {
        let status = response.header.outcome();
        let is_sa = response.header.class() == Class::SUBNET_ADMIN;
        match SaStatus::of(status).filter(|_| is_sa) {
            Some(refusal) => Some(Self::SaStatus(refusal)),
            None if is_sa && status == Status::BAD_ATTRIBUTE => Some(Self::SaAbsent),
            None if status != Status::SUCCESS => Some(Self::Status(status)),
            None if response.carries::<A>() => None,
            None => Some(Self::BadResponse("it carries another attribute")),
        }
    }

    #[doc(hidden)]
    pub fn incapable(port: &Port, reason: &'static str) -> Self {
        Self::Incapable { port: port.to_string(), reason }
    }

    pub(crate) fn lacks(port: &Port, need: Need) -> Self {
        let reason = match (need, port.is_roce()) {
            (Need::Smi, true) => "RoCE has no SMI; subnet management needs an InfiniBand port",
            (Need::Smi, false) => "it has no SMI, as on a virtual function; use the physical port",
            (Need::Sa, true) => {
                "RoCE has no subnet administrator and no LIDs; use an InfiniBand port"
            }
            (Need::Sa | Need::Gsi, _) => "it has no QP1; use another port",
        };
        Self::incapable(port, reason)
    }
}
