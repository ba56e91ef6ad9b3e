//! Receiving requests, and answering them.

use std::ops::Deref;

use mad_agent::Registration;
use mad_engine::{Cause, Message, Notice};
use mad_wire::{Attribute, Mad, Method, Status};

use crate::owned_handle::{OwnedHandle, next_or_cause};
use crate::{Client, Error, Pending, Result, Stack};

impl Client {
    /// Receives the requests of `registration` on this client's port. Each class, version, vendor
    /// and method has one receiver on a port, among all programs and the kernel.
    ///
    /// # Errors
    ///
    /// [`Cause::Taken`] if this stack has such a server already, and
    /// [`PortError::Taken`](crate::PortError::Taken) if another program or the kernel has.
    pub fn serve(&self, registration: Registration) -> Result<Server> {
        let owned =
            self.stack.try_begin(|engine, handle| engine.serve(handle, self.port, registration));
        let owned =
            owned.map_err(|cause| Error::new(format_args!("serve {registration}"), cause))?;
        Ok(Server { owned, registration })
    }

    /// Marks this client's port as that of a subnet manager, so that it gets traps and SMInfo.
    ///
    /// Other subnet managers will ask it for SMInfo, and their sweeps stall while it is silent.
    /// So [serve](Self::serve) Get in both SMP classes first.
    pub fn mark_as_sm(&self) -> Result<SmMark> {
        let owned = self.stack.try_begin(|engine, handle| engine.mark_sm(handle, self.port));
        let owned =
            owned.map_err(|cause| Error::new("mark the port as a subnet manager", cause))?;
        Ok(SmMark { _owned: owned })
    }
}

/// A port is marked as a subnet manager's while this lives.
#[derive(Debug)]
#[must_use = "dropping this ends the mark"]
pub struct SmMark {
    _owned: OwnedHandle,
}

/// The receiver of some requests on one port. It serves the port again if that goes and returns.
///
/// Up to 4,096 requests and 256 MiB wait for it. More are dropped, and counted as overload.
#[derive(Debug)]
#[must_use = "dropping this closes the server"]
pub struct Server {
    owned: OwnedHandle,
    registration: Registration,
}

impl Server {
    /// The next request. Several threads may wait, and dropping the wait loses no request. It
    /// fails only when the server or the stack has been closed.
    pub fn next(&self) -> Pending<Result<Inbound>> {
        let (stack, registration) = (self.owned.stack.clone(), self.registration);
        self.owned.watch(move |inbox| {
            Some(match next_or_cause(inbox, |notice| matches!(notice, Notice::Inbound(_)))? {
                Ok(Notice::Inbound(message)) => Ok(Inbound { stack: stack.clone(), message }),
                _ => Err(Error::new(format_args!("serve {registration}"), Cause::Closed)),
            })
        })
    }
}

/// A request that a [`Server`] has received. It dereferences to its [`Message`].
///
/// An answer gets its class, version, vendor, method and TID from the request. Dropping the
/// request sends nothing, and its sender may repeat it.
#[derive(Debug)]
pub struct Inbound {
    stack: Stack,
    message: Box<Message>,
}

impl Inbound {
    /// The attribute, if the request carries an `A`.
    pub fn attribute<A: Attribute>(&self) -> Option<&A> {
        self.mad.carries::<A>().then(|| self.mad.attribute())
    }

    /// Answers with an attribute, and success.
    pub fn answer<A: Attribute>(&self, attribute: &A) -> Result<()> {
        let mut response = attribute.to_mad(Method::GET_RESP, self.mad.header.attribute_modifier());
        if self.mad.header.class().qpn() == mad_wire::Qpn::SMI {
            // An SMP finds its way back by the fields around its attribute.
            response = self.mad;
            response.payload_mut().fill(0);
            *response.attribute_mut() = *attribute;
        }
        self.respond(response)
    }

    /// Answers with the request's own data and `status`. With success, that is the answer that a
    /// Trap or a Report wants.
    pub fn echo(&self, status: Status) -> Result<()> {
        let mut response = self.mad;
        response.header.set_status(status);
        self.respond(response)
    }

    /// Answers with any MAD.
    pub fn respond(&self, response: Mad) -> Result<()> {
        let sent = self.stack.with_engine(|engine| engine.respond(&self.message, response));
        sent.map_err(self.failed())
    }

    /// Answers with the headers of `head` and then `body`, by RMPP, and waits until the peer has
    /// acknowledged it all.
    pub fn respond_with_body(&self, head: Mad, body: Vec<u8>) -> Pending<Result<()>> {
        let owned = self.stack.try_begin(|engine, handle| {
            engine.respond_with_body(handle, &self.message, head, body)
        });
        let failed = self.failed();
        self.stack.pending(async move { owned.map_err(&failed)?.done().await.map_err(failed) })
    }

    fn failed(&self) -> impl Fn(Cause) -> Error + Send + Sync + use<> {
        let from = self.from;
        move |cause| Error::new(format_args!("answer {from}"), cause)
    }
}

impl Deref for Inbound {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}
