//! An established connection.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use mad_agent::Path;
use mad_cm::{Confirmation, End, PathProposal, QpAttributes, QpPath, Remote};
use mad_engine::{Cause, Decision, Handle, Notice, Terms};
use mad_wire::cm::{AprStatus, RejReason};

use crate::mailbox::Mailbox;
use crate::owned_handle::{OwnedHandle, cause_in, next_or_cause};
use crate::{Error, Pending, Result, Stack};

const DISCONNECT: Decision = Decision::Disconnect(Vec::new(), None);

/// Two queue pairs that are ready for each other.
///
/// However it ends, it is first [closed](Self::closed), and then [released](Self::released). Both
/// can be waited for any number of times, also after the handle is dropped, and dropping such a
/// wait cancels nothing.
#[derive(Debug)]
#[must_use = "dropping this disconnects"]
pub struct Connection {
    owned: OwnedHandle,
    terms: Box<Terms>,
    confirmation: Confirmation,
}

impl Connection {
    pub(super) const fn new(
        owned: OwnedHandle,
        terms: Box<Terms>,
        confirmation: Confirmation,
    ) -> Self {
        Self { owned, terms, confirmation }
    }

    /// What the peer offered.
    pub fn remote(&self) -> &Remote {
        &self.terms.remote
    }

    /// The attributes of our queue pair, as they were agreed.
    pub fn qp_attributes(&self) -> &QpAttributes {
        &self.terms.attributes
    }

    /// What established the connection. On the listener's side it has the RTU's private data.
    pub const fn confirmation(&self) -> &Confirmation {
        &self.confirmation
    }

    /// Our address and port, if the connection was asked for by those.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.terms.addresses.map(|(local, _)| local.0)
    }

    /// The peer's.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.terms.addresses.map(|(_, peer)| peer.0)
    }

    /// The way to pass on the queue pair's events.
    pub fn notifier(&self) -> Notifier {
        Notifier::of(&self.owned)
    }

    /// Closes the connection, or confirms the peer's wish to, and returns [`Self::closed`].
    /// Stop the queue pair first. It is no error if the connection is closed already.
    pub fn disconnect(&self) -> Pending<End> {
        self.owned.stack.decide(self.owned.handle, &self.owned.mailbox, DISCONNECT);
        self.closed()
    }

    /// Like [`Self::disconnect`], with up to 220 bytes of private data. If the peer is silent,
    /// [`End::TimedOut`] comes by `deadline`, and not only when the retries are used up.
    pub fn disconnect_with(
        &self,
        private_data: &[u8],
        deadline: Option<Duration>,
    ) -> Result<Pending<End>> {
        self.decide("disconnect from", Decision::Disconnect(private_data.into(), deadline))?;
        Ok(self.closed())
    }

    /// Waits until the connection is over, and says who ended it and why.
    ///
    /// After [`End::PeerDisconnected`], stop the queue pair and disconnect or drop the handle.
    /// If that takes longer than the grace time, 500 ms by default, the stack confirms by itself.
    pub fn closed(&self) -> Pending<End> {
        self.owned.watch(|inbox| inbox.end.clone())
    }

    /// Waits until timewait is over too. Then the queue pair's number can be used again.
    pub fn released(&self) -> Pending<()> {
        self.owned.watch(|inbox| inbox.is_over.then_some(()))
    }

    /// Proposes a path to fail over to, with up to 168 bytes of private data. Only the requester
    /// can, and Linux never answers. The result is to be loaded into the queue pair.
    pub fn load_path(&mut self, path: Path, private_data: &[u8]) -> Pending<Result<QpPath>> {
        let is_outcome: fn(&Notice) -> bool = |notice| matches!(notice, Notice::PathLoaded(_));
        // The outcome of an earlier proposal that nobody waited for.
        while self.owned.mailbox.lock().take(is_outcome).is_some() {}
        let decided = self.owned.decide(Decision::LoadPath(Box::new(path), private_data.into()));
        let (mailbox, peer) = (Arc::clone(&self.owned.mailbox), self.terms.attributes.rtr.address);
        self.owned.stack.pending(async move {
            let failed = |cause| Error::new(format_args!("load another path to {peer}"), cause);
            decided.map_err(failed)?;
            match mailbox.until(|inbox| next_or_cause(inbox, is_outcome)).await {
                Ok(Notice::PathLoaded(outcome)) => outcome.map(|path| *path).map_err(failed),
                other => Err(failed(cause_in(other))),
            }
        })
    }

    /// Waits for the requester to propose a path. `None` once the connection is closed.
    ///
    /// A proposal that is not [answered](Self::answer_path) in half the peer's timeout is refused.
    pub fn path_proposed(&self) -> Pending<Option<PathProposal>> {
        self.owned.watch(|inbox| {
            match next_or_cause(inbox, |notice| matches!(notice, Notice::PathProposed(_)))? {
                Ok(Notice::PathProposed(proposal)) => Some(Some(*proposal)),
                _ => Some(None),
            }
        })
    }

    /// Answers the proposal, with up to 148 bytes of private data. Load the path into the queue
    /// pair before accepting it.
    pub fn answer_path(&self, status: AprStatus, private_data: &[u8]) -> Result<()> {
        self.decide("answer the path from", Decision::AnswerPath(status, private_data.into()))
    }

    fn decide(&self, verb: &str, decision: Decision) -> Result<()> {
        let peer = self.terms.attributes.rtr.address;
        let failed = |cause: Cause| Error::new(format_args!("{verb} {peer}"), cause);
        self.owned.decide(decision).map_err(failed)
    }
}

/// Passes a queue pair's asynchronous events to its connection. It does not keep that open.
#[derive(Clone, Debug)]
pub struct Notifier {
    stack: Stack,
    handle: Handle,
    mailbox: Arc<Mailbox>,
}

impl Notifier {
    pub(super) fn of(owned: &OwnedHandle) -> Self {
        Self {
            stack: owned.stack.clone(),
            handle: owned.handle,
            mailbox: Arc::clone(&owned.mailbox),
        }
    }

    /// "Communication established": a packet came before the RTU, and stands in for it.
    pub fn established(&self) {
        self.stack.decide(self.handle, &self.mailbox, Decision::NotifyEstablished);
    }

    /// Like [`Connection::disconnect`].
    ///
    /// This is for madstack-verbs, and no part of the API.
    #[doc(hidden)]
    pub fn disconnect(&self) {
        self.stack.decide(self.handle, &self.mailbox, DISCONNECT);
    }

    /// Takes an accept back, with up to 148 bytes of private data.
    ///
    /// This is for our librdmacm, and no part of the API.
    #[doc(hidden)]
    pub fn reject(&self, reason: RejReason, private_data: &[u8]) -> Result<(), Cause> {
        let decision = Decision::Reject(reason, private_data.into());
        decision.check()?;
        self.stack.decide(self.handle, &self.mailbox, decision);
        Ok(())
    }

    /// "Path migrated": the alternate path is now the primary one, for CM messages too.
    pub fn migrated(&self) {
        self.stack.decide(self.handle, &self.mailbox, Decision::NotifyMigrated);
    }
}
