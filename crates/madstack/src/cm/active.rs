//! Asking for a connection, and deciding on the reply.

use std::net::SocketAddr;

use mad_cm::{Confirmation, Connect, End, QpAttributes, Remote};
use mad_engine::protocol::Request;
use mad_engine::{Cause, Decision, Notice, Target, Terms};
use mad_wire::cm::RejReason;

use crate::owned_handle::{OwnedHandle, cause_in};
use crate::{Connection, Error, Pending, Result, Returned, Stack};

impl Stack {
    /// Asks for a connection.
    ///
    /// The target is a [`SocketAddr`] or a [`Target`]. The request is an
    /// [`Offer`](crate::Offer), or a [`Connect`] to set timers, a deadline or the transport.
    ///
    /// # Errors
    ///
    /// [`Cause::Ended`] if the peer is silent or rejects the request: see [`Error::rejection`].
    /// [`Cause::Port`] or [`Cause::NoPath`] if there is no way there, and [`Cause::Cm`] for too
    /// much private data.
    pub fn connect(
        &self,
        target: impl Into<Target>,
        request: impl Into<Connect>,
    ) -> Pending<Result<Reply>> {
        let (target, request) = (target.into(), Into::<Connect>::into(request));
        // The daemon would end a client whose private data overran the frame.
        let owned = request.check(target.service()).map_err(Cause::from).map(|()| {
            let (target, connect) = (self.mapped(target), Box::new(request));
            self.begin(|handle| Request::Connect { handle, target, connect })
        });
        self.pending(async move {
            let failed = |cause| Error::new(format_args!("connect to {target}"), cause);
            let owned = owned.map_err(failed)?;
            match owned.next(|notice| matches!(notice, Notice::Replied(_))).await {
                Ok(Notice::Replied(terms)) => Ok(Reply { owned, terms }),
                other => Err(failed(cause_in(other))),
            }
        })
    }
}

/// The listener has accepted. Ready the queue pair and establish the connection, or reject it.
#[derive(Debug)]
pub struct Reply {
    owned: OwnedHandle,
    terms: Box<Terms>,
}

impl Reply {
    /// What the listener offers.
    pub fn remote(&self) -> &Remote {
        &self.terms.remote
    }

    /// The attributes of our queue pair. Take it to RTS before establishing.
    pub fn qp_attributes(&self) -> &QpAttributes {
        &self.terms.attributes
    }

    /// Our address and port, if the connection was asked for by those.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.terms.addresses.map(|(local, _)| local.0)
    }

    /// The listener's.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.terms.addresses.map(|(_, peer)| peer.0)
    }

    /// Waits until the listener gives up, or the connection that comes of this is over.
    pub fn closed(&self) -> Pending<End> {
        self.owned.watch(|inbox| inbox.end.clone())
    }

    /// Sends the RTU, with up to 224 bytes of private data. It fails if the listener is known to
    /// have given up meanwhile.
    pub fn establish(self, private_data: &[u8]) -> Result<Connection, Returned<Self>> {
        let end = self.owned.mailbox.lock().end.clone();
        let decided = match end {
            Some(end) => Err(Cause::Ended(end)),
            None => self.owned.decide(Decision::Establish(private_data.into())),
        };
        match decided {
            Ok(()) => Ok(Connection::new(self.owned, self.terms, Confirmation::RtuSent)),
            Err(cause) => Err(self.returned("establish", cause)),
        }
    }

    /// Sends a REJ, with up to 148 bytes of private data.
    pub fn reject(self, reason: RejReason, private_data: &[u8]) -> Result<(), Returned<Self>> {
        let decided = self.owned.decide(Decision::Reject(reason, private_data.into()));
        decided.map_err(|cause| self.returned("reject", cause))
    }

    fn returned(self, verb: &str, cause: Cause) -> Returned<Self> {
        let peer = self.terms.attributes.rtr.address;
        let error = Error::new(format_args!("{verb} the connection to {peer}"), cause);
        Returned { error, handle: self }
    }
}
