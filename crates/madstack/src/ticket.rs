//! A handle's hold on one key of the engine.

use std::sync::Arc;

use mad_engine::{Cause, Decision, Key, Notice};

use crate::mailbox::{Inbox, Mailbox};
use crate::{Pending, Stack};

/// Dropping it closes the key.
#[derive(Debug)]
pub(crate) struct Ticket {
    pub(crate) stack: Stack,
    pub(crate) key: Key,
    pub(crate) mailbox: Arc<Mailbox>,
    pub(crate) home: Home,
}

/// Whose key it is.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Home {
    Engine,
    Daemon,
    /// The daemon's, which need not hear of its close before the next request.
    DaemonUnhurried,
}

impl Ticket {
    /// Passes a decision on, unless its private data is too long.
    pub(crate) fn decide(&self, decision: &Decision) -> Result<(), Cause> {
        decision.check()?;
        self.stack.decide(self.key, decision);
        Ok(())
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

    /// A wait that does not keep the key open.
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

impl Drop for Ticket {
    fn drop(&mut self) {
        let (key, is_over) = (self.key, self.mailbox.lock().is_over);
        match self.stack.link().filter(|_| self.home != Home::Engine) {
            _ if is_over => {}
            Some(link) if self.home == Home::DaemonUnhurried => link.close_with_next(key),
            Some(link) => link.close(key),
            None => self.stack.shared().without_waiting(move |engine| engine.close(key)),
        }
    }
}
