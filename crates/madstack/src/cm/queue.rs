//! What bindings and both kinds of listener are made of.

use std::sync::Arc;

use mad_cm::{Serves, Service};
use mad_engine::protocol::Request;
use mad_engine::{Cause, Notice};

use crate::owned_handle::{OwnedHandle, cause_in};
use crate::{Error, Pending, Result, Stack};

/// The requests of either kind of listener.
#[derive(Debug)]
pub(super) struct Queue {
    pub(super) owned: OwnedHandle,
    pub(super) service: Service,
}

impl Queue {
    pub(super) fn open(
        stack: &Stack,
        wanted: Service,
        serves: Serves,
        backlog: usize,
    ) -> Result<Self> {
        let owned = Self::ask(stack, wanted, serves, backlog);
        let answer = owned.wait(is_listening);
        Self::answered(owned, wanted, answer)
    }

    pub(super) fn open_async<T>(
        stack: &Stack,
        wanted: Service,
        serves: Serves,
        backlog: usize,
        wrap: fn(Self) -> T,
    ) -> Pending<Result<T>>
    where
        T: 'static,
    {
        let owned = Self::ask(stack, wanted, serves, backlog);
        stack.pending(async move {
            let answer = owned.next(is_listening).await;
            Self::answered(owned, wanted, answer).map(wrap)
        })
    }

    fn ask(stack: &Stack, service: Service, serves: Serves, backlog: usize) -> OwnedHandle {
        stack.begin(|handle| Request::Listen { handle, service, serves, backlog })
    }

    fn answered(
        owned: OwnedHandle,
        wanted: Service,
        answer: Result<Notice, Cause>,
    ) -> Result<Self> {
        match answer {
            Ok(Notice::Listening(service)) => Ok(Self { owned, service }),
            other => Err(Error::new(format_args!("listen on {wanted}"), cause_in(other))),
        }
    }

    /// Puts a service that was only held to use.
    pub(super) fn start(self, serves: Serves, backlog: usize) -> Self {
        let handle = self.owned.handle;
        self.owned
            .stack
            .0
            .with(|it| it.submit(handle, Request::StartServing { handle, serves, backlog }));
        self
    }

    /// Waits for a request, and has `make` put it into its handle.
    pub(super) fn next<H: 'static>(
        &self,
        make: fn(OwnedHandle, Notice) -> Option<H>,
    ) -> Pending<Result<H>> {
        let (stack, service) = (self.owned.stack.clone(), self.service);
        let mailbox = Arc::clone(&self.owned.mailbox);
        self.owned.stack.pending(async move {
            let request = mailbox.until(|inbox| match inbox.take_request() {
                None if !inbox.is_over => None,
                request => Some(request),
            });
            let handle = request.await.and_then(|(notice, mailbox)| {
                make(stack.own((notice.arrival()?, mailbox)), notice)
            });
            handle.ok_or_else(|| Error::new(format_args!("listen on {service}"), Cause::Closed))
        })
    }
}

fn is_listening(notice: &Notice) -> bool {
    matches!(notice, Notice::Listening(_))
}
