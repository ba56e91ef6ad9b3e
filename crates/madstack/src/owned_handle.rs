//! Opening a handle, and holding it.

use std::sync::Arc;

use mad_engine::protocol::Request;
use mad_engine::{Cause, Decision, Engine, Handle, Notice, Target};

use crate::handles::Home;
use crate::mailbox::{Inbox, Mailbox};
use crate::{Pending, Stack};

/// Dropping it closes the handle.
#[derive(Debug)]
pub(crate) struct OwnedHandle {
    pub(crate) stack: Stack,
    pub(crate) handle: Handle,
    pub(crate) mailbox: Arc<Mailbox>,
}

impl Stack {
    pub(crate) fn own(&self, (handle, mailbox): (Handle, Arc<Mailbox>)) -> OwnedHandle {
        OwnedHandle { stack: self.clone(), handle, mailbox }
    }

    /// Gives the CM new work, wherever that runs.
    pub(crate) fn begin(&self, request: impl FnOnce(Handle) -> Request) -> OwnedHandle {
        self.own(self.0.with(|it| it.open(request)))
    }

    /// Gives the stack's own engine new work, of any other class.
    pub(crate) fn try_begin<E>(
        &self,
        work: impl FnOnce(&mut Engine, Handle) -> Result<(), E>,
    ) -> Result<OwnedHandle, E> {
        let opened = self.0.with(|it| {
            let handle = it.handles.next_handle();
            work(it.engine(), handle).map(|()| (handle, it.handles.insert(handle, Home::Engine)))
        });
        opened.map(|opened| self.own(opened))
    }

    /// A daemon does not know its client's address map, so that is applied here.
    pub(crate) fn mapped(&self, target: Target) -> Box<Target> {
        let Some(config) = self.0.client_config.as_ref().filter(|it| !it.address_map.is_empty())
        else {
            return Box::new(target);
        };
        let ports = self.port_statuses();
        let served = ports.iter().filter(|status| status.refusal.is_none());
        Box::new(target.mapped_by(&config.address_map, served.map(|status| &status.port)))
    }

    /// Passes on a decision that has been checked, if the handle still belongs to `mailbox`.
    /// A daemon that has lost its journal gives the numbers of lost handles to new ones.
    pub(crate) fn decide(&self, handle: Handle, mailbox: &Arc<Mailbox>, decision: Decision) {
        self.0.with(|it| {
            if it.handles.get(handle).is_some_and(|entry| Arc::ptr_eq(&entry.mailbox, mailbox)) {
                it.submit(handle, Request::Decide { handle, decision });
            }
        });
    }
}

impl OwnedHandle {
    /// Passes a decision on, unless its private data is too long.
    pub(crate) fn decide(&self, decision: Decision) -> Result<(), Cause> {
        decision.check()?;
        self.stack.decide(self.handle, &self.mailbox, decision);
        Ok(())
    }

    /// Blocks for a notice that needs no network. The stack's own engine has given it already.
    pub(crate) fn wait(&self, wanted: fn(&Notice) -> bool) -> Result<Notice, Cause> {
        let given = next_or_cause(&mut self.mailbox.lock(), wanted);
        given.unwrap_or_else(|| self.stack.block_on(self.next(wanted)))
    }

    /// Waits for the first notice that is `wanted`, or else for the reason that none will come.
    pub(crate) async fn next(&self, wanted: fn(&Notice) -> bool) -> Result<Notice, Cause> {
        self.mailbox.until(|inbox| next_or_cause(inbox, wanted)).await
    }

    /// Waits for work that ends with [`Notice::Done`].
    pub(crate) async fn done(&self) -> Result<(), Cause> {
        let look = |inbox: &mut Inbox| match inbox.take(Notice::is_last) {
            Some(Notice::Failed(cause)) => Some(Err(cause)),
            _ => inbox.is_over.then_some(Ok(())),
        };
        self.mailbox.until(look).await
    }

    /// A wait that does not keep the handle open.
    pub(crate) fn watch<T: 'static>(
        &self,
        look: impl FnMut(&mut Inbox) -> Option<T> + Send + 'static,
    ) -> Pending<T> {
        let mailbox = Arc::clone(&self.mailbox);
        self.stack.pending(async move { mailbox.until(look).await })
    }
}

pub(crate) fn next_or_cause(
    inbox: &mut Inbox,
    wanted: fn(&Notice) -> bool,
) -> Option<Result<Notice, Cause>> {
    if let Some(notice) = inbox.take(wanted) {
        Some(Ok(notice))
    } else if let Some(end) = &inbox.end {
        Some(Err(Cause::Ended(end.clone())))
    } else if let Some(Notice::Failed(cause)) = inbox.take(Notice::is_last) {
        Some(Err(cause))
    } else {
        inbox.is_over.then_some(Err(Cause::Closed))
    }
}

/// Why a wait did not give the notice that it was for.
pub(crate) fn cause_in(outcome: Result<Notice, Cause>) -> Cause {
    outcome.err().unwrap_or(Cause::Closed)
}

impl Drop for OwnedHandle {
    fn drop(&mut self) {
        if !self.mailbox.lock().is_over {
            self.stack.0.close(self.handle);
        }
    }
}
