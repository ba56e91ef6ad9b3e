//! Listening, and deciding on requests.

use std::fmt;
use std::net::SocketAddr;

use mad_cm::{End, Offer, QpAttributes, Request, Serves, Service};
use mad_engine::{Arrival, Decision, Notice, Terms};
use mad_wire::cm::RejReason;

use super::queue::Queue;
use crate::owned_handle::{OwnedHandle, cause_in};
use crate::{Connection, Error, Notifier, Pending, Result, Returned, Stack};

impl Stack {
    /// Listens for connections, on every port and with a backlog of [`Listener::DEFAULT_BACKLOG`].
    ///
    /// The service is a [`SocketAddr`] or a [`ServiceId`](crate::ServiceId). `[::]` takes both IP
    /// families, a loopback address stands for any as it does in rdma_cm, and port 0 asks for a
    /// free port. The listener follows its address to another device, and serves one that was
    /// removed again when it returns.
    ///
    /// # Errors
    ///
    /// [`CmError::InUse`](crate::CmError::InUse) if the service is taken,
    /// [`Cause::NotLocal`](crate::Cause::NotLocal) if no port has the address, and
    /// [`PortError::KernelHoldsCm`](crate::PortError::KernelHoldsCm) if the kernel serves each
    /// port that has it. A
    /// daemon also refuses what is over a quota, or needs privilege.
    pub fn listen(&self, service: impl Into<Service>) -> Result<Listener> {
        self.listen_with_backlog(service, Listener::DEFAULT_BACKLOG)
    }

    /// Like [`Self::listen`], which blocks until a daemon has answered. This never blocks.
    ///
    /// For another backlog, use [`Self::bind_async`] and then [`Binding::listen`](crate::Binding::listen).
    pub fn listen_async(&self, service: impl Into<Service>) -> Pending<Result<Listener>> {
        Queue::open_async(
            self,
            service.into(),
            Serves::Connections,
            Listener::DEFAULT_BACKLOG,
            Listener,
        )
    }

    /// Like [`Self::listen`]. While `backlog` requests are undecided, more are dropped, and their
    /// senders repeat them.
    pub fn listen_with_backlog(
        &self,
        service: impl Into<Service>,
        backlog: usize,
    ) -> Result<Listener> {
        Queue::open(self, service.into(), Serves::Connections, backlog).map(Listener)
    }
}

/// A service that takes requests for connections.
#[derive(Debug)]
#[must_use = "dropping this closes the listener"]
pub struct Listener(pub(super) Queue);

impl Listener {
    /// Enough for the start of a large job. Linux allows 1,024.
    pub const DEFAULT_BACKLOG: usize = 16_384;

    /// The next request that its sender has not given up. Several threads may wait, and dropping
    /// the wait loses no request. It fails only when the listener or the stack has been closed.
    pub fn next(&self) -> Pending<Result<Incoming>> {
        self.0.next(|owned, notice| match notice {
            Notice::Requested(_, arrival) => Some(Incoming { owned, arrival }),
            _ => None,
        })
    }

    /// The service, with the port that was chosen in place of port 0.
    pub fn service(&self) -> Service {
        self.0.service
    }

    /// Its address and port, if it has them.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.0.service.socket_addr()
    }
}

/// A request for a connection, to be accepted or rejected.
///
/// If the decision is slow, the stack asks the requester for more time by itself.
#[derive(Debug)]
pub struct Incoming {
    owned: OwnedHandle,
    arrival: Box<Arrival>,
}

impl Incoming {
    /// What is asked, by whom, and what it offers.
    pub fn request(&self) -> &Request {
        &self.arrival.request
    }

    /// The address and port that it was sent to, if it asks by those.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.request().ip.map(|ip| ip.local)
    }

    /// The requester's.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.request().ip.map(|ip| ip.remote)
    }

    /// Waits until the requester takes the request back or must have given up, or else until the
    /// connection that comes of it is over. A slow decision can be cut short by this.
    pub fn closed(&self) -> Pending<End> {
        self.owned.watch(|inbox| inbox.end.clone())
    }

    /// The attributes that will hold if the request is accepted with `offer`. Take the queue pair
    /// to RTS before accepting, since data can overtake the RTU.
    pub fn qp_attributes(&self, offer: &Offer) -> QpAttributes {
        self.arrival.qp_attributes(offer)
    }

    /// The way to pass on the queue pair's events, also while the accept is pending.
    pub fn notifier(&self) -> Notifier {
        Notifier::of(&self.owned)
    }

    /// Sends the REP, with up to 196 bytes of private data. The result comes with the RTU.
    ///
    /// # Errors
    ///
    /// With too much private data nothing is sent, and the request is [`Returned`]. The wait fails
    /// with [`Cause::Ended`](crate::Cause::Ended) if the requester rejects the reply, has given up
    /// or is silent.
    pub fn accept(self, offer: Offer) -> Result<Pending<Result<Connection>>, Returned<Self>> {
        let (terms, asker) = (Terms::accepting(&self.arrival, &offer), self.asker());
        let failed = move |cause| Error::new(format_args!("accept {asker}"), cause);
        if let Err(cause) = self.owned.decide(Decision::Accept(offer)) {
            return Err(Returned { error: failed(cause), handle: self });
        }
        let owned = self.owned;
        Ok(owned.stack.clone().pending(async move {
            match owned.next(|notice| matches!(notice, Notice::Established(_))).await {
                Ok(Notice::Established(by)) => Ok(Connection::new(owned, Box::new(terms), by)),
                other => Err(failed(cause_in(other))),
            }
        }))
    }

    /// Sends a REJ, with up to 148 bytes of private data. An application's own reason is
    /// [`RejReason::CONSUMER`]. It is no error if the requester has given up meanwhile.
    pub fn reject(self, reason: RejReason, private_data: &[u8]) -> Result<(), Returned<Self>> {
        self.owned.decide(Decision::Reject(reason, private_data.into())).map_err(|cause| Returned {
            error: Error::new(format_args!("reject {}", self.asker()), cause),
            handle: self,
        })
    }

    fn asker(&self) -> impl fmt::Display + Send + use<> {
        let (ip, gid) = (self.request().ip, self.request().path.remote_gid);
        fmt::from_fn(move |f| match ip {
            Some(ip) => write!(f, "the request from {}", ip.remote),
            None => write!(f, "the request from GID {gid}"),
        })
    }
}
