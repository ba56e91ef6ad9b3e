//! Holding a port without listening on it.

use std::net::SocketAddr;

use mad_cm::{Serves, Service};
use mad_engine::Cause;

use super::lookup::LookupListener;
use super::passive::Listener;
use super::queue::Queue;
use crate::ticket::Home;
use crate::{Error, Result, Returned, Stack};

impl Stack {
    /// Holds a service, to listen on later or to [connect from](crate::Target::with_source).
    /// Port 0 asks for a free port. Until then, requests are told that there is no listener.
    ///
    /// # Errors
    ///
    /// As for [`Self::listen`].
    pub fn bind(&self, service: impl Into<Service>) -> Result<Binding> {
        Queue::open(self, service.into(), Serves::Nothing, 1).map(Binding)
    }

    /// Holds `count` free ports, for a service with port 0. With a daemon, that takes no longer than
    /// one [`Self::bind`]. There are fewer if no more can be had, and an error if none can.
    ///
    /// This is for our librdmacm, and no part of the API.
    #[doc(hidden)]
    pub fn bind_many(&self, service: impl Into<Service>, count: usize) -> Result<Vec<Binding>> {
        let wanted = service.into();
        let Some(link) = self.link().filter(|_| count > 1) else {
            let mut each = (0..count).map(|_| self.bind(wanted));
            return Ok(each.next().transpose()?.into_iter().chain(each.flatten()).collect());
        };
        let each = link.bind_many(wanted, count).into_iter().map(|bound| {
            bound
                .map(|(opened, service)| Binding(Queue { ticket: self.cm_ticket(opened), service }))
        });
        let each: Vec<_> = each.collect();
        match each.first() {
            Some(Err(cause)) => Err(Error::new(format_args!("listen on {wanted}"), cause.clone())),
            _ => Ok(each.into_iter().flatten().collect()),
        }
    }
}

/// A service that nobody else can take.
#[derive(Debug)]
#[must_use = "dropping this frees the service"]
pub struct Binding(Queue);

impl Binding {
    /// The service, with the port that was chosen in place of port 0.
    pub fn service(&self) -> Service {
        self.0.service
    }

    /// Its address and port, if it has them.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.0.service.socket_addr()
    }

    /// Like dropping it, but a daemon hears of it with the stack's next request, or else within 2 s.
    /// Just before a [`Stack::connect`], that saves waking the daemon twice.
    ///
    /// This is for our librdmacm, and no part of the API.
    #[doc(hidden)]
    pub fn release_with_next_request(mut self) {
        if self.0.ticket.home == Home::Daemon {
            self.0.ticket.home = Home::DaemonUnhurried;
        }
    }

    /// Listens for connections, as [`Stack::listen_with_backlog`] does.
    pub fn listen(self, backlog: usize) -> Result<Listener, Returned<Self>> {
        self.start(Serves::Connections, backlog).map(Listener)
    }

    /// Listens for lookups, in the port space that was bound.
    pub fn listen_for_lookups(self, backlog: usize) -> Result<LookupListener, Returned<Self>> {
        self.start(Serves::Lookups, backlog).map(LookupListener)
    }

    fn start(self, serves: Serves, backlog: usize) -> Result<Queue, Returned<Self>> {
        if self.0.ticket.mailbox.lock().is_over {
            let error = Error::new(format_args!("listen on {}", self.0.service), Cause::Closed);
            return Err(Returned { error, handle: self });
        }
        Ok(self.0.start(serves, backlog))
    }
}
