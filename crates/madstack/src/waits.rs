//! What a stack as a whole can be waited for: paths, time, and the end of its work.

use std::time::Duration;

use mad_agent::Path;
use mad_cm::Route;
use mad_engine::protocol::Request;
use mad_engine::{Notice, Target};

use crate::dispatch::Dispatch;
use crate::owned_handle::cause_in;
use crate::{Error, Pending, Result, Stack};

impl Stack {
    /// Finds the path that a connection to `target` would take.
    ///
    /// Paths from the subnet administrator are kept for a minute, or until the port or its subnet
    /// manager changes. Equal questions share one query.
    pub fn find_path(&self, target: impl Into<Target>) -> Pending<Result<Path>> {
        let route = self.find_route(target);
        self.pending(async move { Ok(route.await?.path) })
    }

    /// Like [`Self::find_path`], with the source address that goes with the path.
    pub fn find_route(&self, target: impl Into<Target>) -> Pending<Result<Route>> {
        let target = target.into();
        let mapped = self.mapped(target);
        let owned = self.begin(|handle| Request::FindRoute { handle, target: mapped });
        self.pending(async move {
            match owned.next(|notice| matches!(notice, Notice::Route(_))).await {
                Ok(Notice::Route(route)) => Ok(*route),
                other => Err(Error::new(format_args!("find a path to {target}"), cause_in(other))),
            }
        })
    }

    /// Waits on that clock.
    pub fn sleep(&self, duration: Duration) -> Pending<()> {
        let end = self.now() + duration;
        let owned = self.own(self.0.with(|it| it.sleep_until(end)));
        self.0.scheduler.wake_by(end);
        self.pending(async move { drop(owned.done().await) })
    }

    /// Waits until every message has been sent, and answered or given up.
    pub fn flush(&self) -> Pending<()> {
        let owned = self.own(self.0.with(Dispatch::flush));
        self.pending(async move { drop(owned.done().await) })
    }

    /// Ends the stack's threads, and closes its descriptors if this is its last clone. With no
    /// daemon, the peers first get up to `patience` to confirm the closes.
    ///
    /// This is for our librdmacm, and no part of the API.
    #[doc(hidden)]
    pub fn close(self, patience: Duration) {
        match self.0.with(|it| it.session.as_mut().map(|it| it.is_busy() || it.has_unsent())) {
            Some(false) => {}
            Some(true) => self.sync(),
            None => drop(self.clone().shutdown().wait_timeout(patience)),
        }
        // A leave of a multicast group goes by the stack's own engine.
        if self.daemon().is_some()
            && self.0.with(|it| it.engine.as_ref().is_some_and(|it| it.is_busy()))
        {
            drop(self.flush().wait_timeout(patience));
        }
        self.0.stop();
    }

    /// Closes every handle as dropping it would, [flushes](Self::flush), and gives up the CM class.
    ///
    /// A peer that has gone holds this up until its retries are used up, which with Linux's timers
    /// takes 74 s. [`Pending::wait_timeout`] sets a limit.
    pub fn shutdown(self) -> Pending<()> {
        self.0.with(Dispatch::close_all);
        let (flushed, stack) = (self.flush(), self.clone());
        self.pending(async move {
            flushed.await;
            stack.0.with(|it| it.engine.iter_mut().for_each(|engine| engine.release_cm()));
        })
    }
}
