//! Holding a port without listening on it.

use std::net::SocketAddr;

use mad_cm::{Serves, Service};
use mad_engine::protocol::{Answer, Question};
use mad_wire::cm::PortSpace;

use super::lookup::LookupListener;
use super::passive::Listener;
use super::queue::Queue;
use crate::owned_handle::next_or_cause;
use crate::{Error, Pending, Result, Returned, Stack};

impl Stack {
    /// Holds a service, to listen on later or to [connect from](crate::Target::with_source).
    /// Port 0 asks for a free port. Until then, requests are told that there is no listener.
    ///
    /// # Errors
    ///
    /// As for [`Self::listen`].
    pub fn bind(&self, service: impl Into<Service>) -> Result<Binding> {
        self.bind_as(service.into(), false)
    }

    /// Like [`Self::bind`], which blocks until a daemon has answered. This never blocks, and nor do
    /// the methods of the [`Binding`].
    pub fn bind_async(&self, service: impl Into<Service>) -> Pending<Result<Binding>> {
        let wrap = |queue| Binding { queue, is_reusable: false };
        Queue::open_async(self, service.into(), Serves::Nothing, 1, wrap)
    }

    /// Like [`Self::bind`]. If it `is_reusable`, others that say so too may hold the service, and
    /// listening fails and frees it unless they have gone by then.
    ///
    /// This is for our librdmacm, and no part of the API.
    #[doc(hidden)]
    pub fn bind_as(&self, service: Service, is_reusable: bool) -> Result<Binding> {
        let is_reusable =
            is_reusable && self.0.with(|it| it.session.as_ref().is_none_or(|it| it.revision > 0));
        let serves = if is_reusable { Serves::Reusable } else { Serves::Nothing };
        Ok(Binding { queue: Queue::open(self, service, serves, 1)?, is_reusable })
    }

    /// The next ephemeral ports in turn, to [connect from](crate::Target::with_source). They are not
    /// held. There are none if none can be had, and then the CM picks one for each request.
    ///
    /// This is for our librdmacm, and no part of the API.
    #[doc(hidden)]
    pub fn source_ports(&self, space: PortSpace, count: u16) -> Vec<u16> {
        let local = self.0.with(|it| match &it.session {
            Some(session) => (session.revision == 0).then(Vec::new),
            None => Some(it.engine().source_ports(space, count)),
        });
        local.unwrap_or_else(|| match self.ask(Question::SourcePorts(space, count)) {
            Ok(Answer::SourcePorts(ports)) => ports,
            _ => Vec::new(),
        })
    }
}

/// A service that nobody else can take.
#[derive(Debug)]
#[must_use = "dropping this frees the service"]
pub struct Binding {
    queue: Queue,
    is_reusable: bool,
}

impl Binding {
    /// The service, with the port that was chosen in place of port 0.
    pub fn service(&self) -> Service {
        self.queue.service
    }

    /// Its address and port, if it has them.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.queue.service.socket_addr()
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
        let queue = self.queue.start(serves, backlog);
        if self.is_reusable {
            queue.owned.stack.sync();
        }
        let refusal = next_or_cause(&mut queue.owned.mailbox.lock(), |_| false);
        let Some(Err(cause)) = refusal else { return Ok(queue) };
        let error = Error::new(format_args!("listen on {}", queue.service), cause);
        Err(Returned { error, handle: Self { queue, ..self } })
    }
}
