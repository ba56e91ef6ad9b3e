//! Service ID resolution (SIDR): finding the datagram queue pair of a service.

use mad_cm::{Found, Lookup, LookupRequest, Serves, Service};
use mad_engine::protocol::Request;
use mad_engine::{Cause, Decision, Notice, Target};
use mad_wire::{QKey, Qpn};

use super::queue::Queue;
use crate::owned_handle::{OwnedHandle, cause_in};
use crate::{Error, Listener, Pending, Result, Returned, Stack};

impl Stack {
    /// Asks where to send datagrams for a service.
    ///
    /// A [`SocketAddr`](std::net::SocketAddr) is taken to be in rdma_cm's UDP port space.
    ///
    /// # Errors
    ///
    /// As for [`Self::connect`]. A refusal is [`End::LookupRefused`](crate::End::LookupRefused).
    pub fn lookup(&self, target: impl Into<Target>, lookup: Lookup) -> Pending<Result<Found>> {
        let target = target.into();
        let owned = lookup.check(target.service()).map_err(Cause::from).map(|()| {
            let target = self.mapped(target);
            self.begin(|handle| Request::Lookup { handle, target, lookup })
        });
        self.pending(async move {
            let failed = |cause| Error::new(format_args!("look up {target}"), cause);
            let owned = owned.map_err(failed)?;
            match owned.next(|notice| matches!(notice, Notice::Found(_))).await {
                Ok(Notice::Found(found)) => Ok(*found),
                other => Err(failed(cause_in(other))),
            }
        })
    }

    /// Like [`Self::listen`], for lookups, and so in the UDP port space.
    pub fn listen_for_lookups(&self, service: impl Into<Service>) -> Result<LookupListener> {
        Queue::open(self, service.into(), Serves::Lookups, Listener::DEFAULT_BACKLOG)
            .map(LookupListener)
    }
}

/// A datagram service that takes lookups.
#[derive(Debug)]
#[must_use = "dropping this closes the listener"]
pub struct LookupListener(pub(super) Queue);

impl LookupListener {
    /// The next lookup, as with [`Listener::next`].
    pub fn next(&self) -> Pending<Result<IncomingLookup>> {
        self.0.next(|owned, notice| match notice {
            Notice::LookupRequested(_, request) => Some(IncomingLookup { owned, request }),
            _ => None,
        })
    }

    /// The service, with the port that was chosen in place of port 0.
    pub fn service(&self) -> Service {
        self.0.service
    }
}

/// A lookup, to be answered or refused. Either takes up to 136 bytes of private data.
#[derive(Debug)]
pub struct IncomingLookup {
    owned: OwnedHandle,
    request: Box<LookupRequest>,
}

impl IncomingLookup {
    /// What is asked, and by whom.
    pub fn request(&self) -> &LookupRequest {
        &self.request
    }

    /// Names the service's queue pair and its key.
    pub fn answer(self, qpn: Qpn, qkey: QKey, private_data: &[u8]) -> Result<(), Returned<Self>> {
        self.decide(Decision::AnswerLookup(qpn, qkey, private_data.into()))
    }

    /// Refuses.
    pub fn refuse(self, private_data: &[u8]) -> Result<(), Returned<Self>> {
        self.decide(Decision::RefuseLookup(private_data.into()))
    }

    fn decide(self, decision: Decision) -> Result<(), Returned<Self>> {
        self.owned.decide(decision).map_err(|cause| Returned {
            error: Error::new(format_args!("answer the lookup from {}", self.request.from), cause),
            handle: self,
        })
    }
}
