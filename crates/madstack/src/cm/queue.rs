//! What bindings and both kinds of listener are made of.

use std::sync::Arc;

use mad_cm::{Serves, Service};
use mad_engine::{Cause, Notice};

use crate::ticket::Ticket;
use crate::{Error, Pending, Result, Stack};

/// The requests of either kind of listener.
#[derive(Debug)]
pub(super) struct Queue {
    pub(super) ticket: Ticket,
    pub(super) service: Service,
}

impl Queue {
    pub(super) fn open(
        stack: &Stack,
        wanted: Service,
        serves: Serves,
        backlog: usize,
    ) -> Result<Self> {
        let opened = stack.begin_listen(wanted, serves, backlog);
        let (ticket, service) =
            opened.map_err(|cause| Error::new(format_args!("listen on {wanted}"), cause))?;
        Ok(Self { ticket, service })
    }

    /// Puts a service that was only held to use.
    pub(super) fn start(self, serves: Serves, backlog: usize) -> Self {
        self.ticket.stack.start_serving(self.ticket.key, serves, backlog);
        self
    }

    /// Waits for a request, and has `make` put it into its handle.
    pub(super) fn next<H: 'static>(
        &self,
        make: fn(Ticket, Notice) -> Option<H>,
    ) -> Pending<Result<H>> {
        let (stack, service) = (self.ticket.stack.clone(), self.service);
        let mailbox = Arc::clone(&self.ticket.mailbox);
        self.ticket.stack.pending(async move {
            let request = mailbox.until(|inbox| match inbox.take_request() {
                None if !inbox.is_over => None,
                request => Some(request),
            });
            let handle = request.await.and_then(|(notice, mailbox)| match notice {
                Notice::Requested(key, _) | Notice::LookupRequested(key, _) => {
                    make(stack.cm_ticket((key, mailbox)), notice)
                }
                _ => None,
            });
            handle.ok_or_else(|| Error::new(format_args!("listen on {service}"), Cause::Closed))
        })
    }
}
