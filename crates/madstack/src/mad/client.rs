//! Sending requests.

use std::fmt;
use std::net::SocketAddr;

use mad_agent::{Address, Patience, Port};
use mad_engine::{Cause, Engine, Handle, Message, Need, Notice, PortChoice, Target};
use mad_wire::{
    Attribute, Class, DirectedRoute, Gid, Lid, MKey, Mad, MadHeader, Method, PKey, PortId, Qpn,
    ServiceId,
};

use crate::owned_handle::OwnedHandle;
use crate::{Error, Pending, Result, Stack};

impl Stack {
    /// A client on a port that has QP0, for SMPs and any other class.
    ///
    /// Among the ports that `choice` allows, it takes an active one, or else one whose link is up.
    ///
    /// # Errors
    ///
    /// [`Cause::NoSuchPort`] if `choice` allows no port, and [`Cause::Incapable`] if none of them
    /// has QP0, as on RoCE.
    pub fn smi(&self, choice: &PortChoice) -> Result<Client> {
        self.client(choice, Need::Smi, "send subnet management packets")
    }

    /// A client on a port that has QP1, for any class but subnet management. It takes an active
    /// port if there is one, and InfiniBand before RoCE.
    pub fn gsi(&self, choice: &PortChoice) -> Result<Client> {
        self.client(choice, Need::Gsi, "send management datagrams")
    }

    pub(crate) fn client(&self, choice: &PortChoice, need: Need, asked: &str) -> Result<Client> {
        self.0.open_engine().map_err(|cause| Error::new(asked, cause))?;
        let port = self.with_engine(|engine| choice.pick(engine.ports(), need).map(|port| port.id));
        Ok(self.client_on(port.map_err(|cause| Error::new(asked, cause))?))
    }

    pub(crate) fn client_on(&self, port: PortId) -> Client {
        Client { stack: self.clone(), port, patience: Patience::default(), m_key: MKey(0) }
    }
}

/// Whom a [`Client`] asks. Each variant's contents convert into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Peer {
    /// A port in this subnet, by service level 0 in the default partition. From a port that
    /// [requires a GRH](Port::requires_grh), by the path that [`Stack::find_path`] gives.
    Lid(Lid),
    /// A node, for SMPs alone. This needs no subnet manager and no LIDs.
    Route(DirectedRoute),
    /// A port, by the path that [`Stack::find_path`] gives. On RoCE a GID is an IP address.
    Gid(Gid),
    /// An IP address. Its port number is ignored.
    Ip(SocketAddr),
    /// An address in full, such as that of a MAD that was received.
    Address(Address),
}

macro_rules! peer_from {
    ($($variant:ident($type:ty)),*) => {$(
        impl From<$type> for Peer {
            fn from(value: $type) -> Self {
                Self::$variant(value)
            }
        }
    )*};
}

peer_from!(Lid(Lid), Route(DirectedRoute), Gid(Gid), Ip(SocketAddr), Address(Address));

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lid(lid) => write!(f, "LID {lid}"),
            Self::Route(route) => write!(f, "route {route}"),
            Self::Gid(gid) => write!(f, "GID {gid}"),
            Self::Ip(address) => write!(f, "{}", address.ip()),
            Self::Address(address) => write!(f, "{address}"),
        }
    }
}

/// Sends requests of any class from one port.
///
/// To pipeline, make many requests and then wait for them. The stack's [`Limits`](crate::Limits)
/// say how many are in flight, and the rest queue. A request is repeated while unanswered, backs
/// off on Busy, and follows redirection.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) stack: Stack,
    pub(crate) port: PortId,
    pub(crate) patience: Patience,
    m_key: MKey,
}

impl Client {
    /// The stack.
    pub const fn stack(&self) -> &Stack {
        &self.stack
    }

    /// The port as it is now.
    pub fn port(&self) -> Result<Port> {
        let port = self.stack.with_engine(|engine| {
            engine.need_status();
            engine.port(self.port).cloned()
        });
        port.map_err(|cause| Error::new("read the local port", cause))
    }

    /// Sets how long each request waits.
    #[must_use]
    pub fn with_patience(self, patience: Patience) -> Self {
        Self { patience, ..self }
    }

    /// Sets the key that SMPs carry, unless they have one of their own.
    #[must_use]
    pub fn with_m_key(self, m_key: MKey) -> Self {
        Self { m_key, ..self }
    }

    /// Reads an attribute. Its type picks the class and the attribute ID.
    ///
    /// # Errors
    ///
    /// [`Cause::Transaction`] if no response came, and [`Cause::Status`] if the peer refused.
    pub fn get<A: Attribute + Send>(
        &self,
        peer: impl Into<Peer>,
        modifier: u32,
    ) -> Pending<Result<A>> {
        self.ask(peer, Method::GET, &A::new_zeroed(), modifier)
    }

    /// Writes an attribute, and returns what the peer made of it.
    pub fn set<A: Attribute + Send>(
        &self,
        peer: impl Into<Peer>,
        attribute: &A,
        modifier: u32,
    ) -> Pending<Result<A>> {
        self.ask(peer, Method::SET, attribute, modifier)
    }

    /// Sends an attribute with any method, and returns the one in the response. A status other
    /// than success is an error. This suits a Get whose attribute selects something.
    pub fn ask<A: Attribute + Send>(
        &self,
        peer: impl Into<Peer>,
        method: Method,
        attribute: &A,
        modifier: u32,
    ) -> Pending<Result<A>> {
        let peer = peer.into();
        let response = self.transact(peer, attribute.to_mad(method, modifier), None);
        self.stack.pending(async move {
            let attribute = response.await.and_then(|response| {
                let mad = response.ok_or(Cause::BadResponse("a Send has none"))?.mad;
                Cause::of_response::<A>(&mad).map_or(Ok(*mad.attribute()), Err)
            });
            attribute.map_err(|cause| failed(method, A::NAME, peer, cause))
        })
    }

    /// Sends any request, and returns the response, whatever its status.
    pub fn request(&self, peer: impl Into<Peer>, mad: Mad) -> Pending<Result<Message>> {
        self.exchange(peer.into(), mad, None, |response| response)
    }

    /// Like [`Self::request`], but sends the headers of `head` and then `body` by RMPP.
    pub fn request_with_body(
        &self,
        peer: impl Into<Peer>,
        head: Mad,
        body: Vec<u8>,
    ) -> Pending<Result<Message>> {
        self.exchange(peer.into(), head, Some(body), |response| response)
    }

    /// Sends a message that has no response, once.
    pub fn send(&self, peer: impl Into<Peer>, mad: Mad) -> Pending<Result<()>> {
        let (peer, header) = (peer.into(), mad.header);
        let sent =
            self.addressed(peer, mad, |engine, _, to, mad| engine.send(to, mad).map(|()| false));
        self.stack.pending(async move {
            sent.await.map(drop).map_err(|cause| failed_mad(&header, peer, cause))
        })
    }

    /// Sends a message with method Send by RMPP, and waits until the peer has acknowledged it all.
    pub fn send_with_body(
        &self,
        peer: impl Into<Peer>,
        head: Mad,
        body: Vec<u8>,
    ) -> Pending<Result<()>> {
        self.exchange(peer.into(), head, Some(body), |_| Some(()))
    }

    fn exchange<T: 'static>(
        &self,
        peer: Peer,
        mad: Mad,
        body: Option<Vec<u8>>,
        result: fn(Option<Message>) -> Option<T>,
    ) -> Pending<Result<T>> {
        let (header, response) = (mad.header, self.transact(peer, mad, body));
        self.stack.pending(async move {
            let outcome = response
                .await
                .and_then(|response| result(response).ok_or(Cause::BadResponse("a Send has none")));
            outcome.map_err(|cause| failed_mad(&header, peer, cause))
        })
    }

    /// Runs a transaction. One that has no response ends with `None`.
    pub(crate) fn transact(
        &self,
        peer: Peer,
        mad: Mad,
        body: Option<Vec<u8>>,
    ) -> impl Future<Output = Result<Option<Message>, Cause>> + Send + use<> {
        let patience = self.patience;
        let begun = self.addressed(peer, mad, move |engine, handle, to, mad| {
            engine.request(handle, to, mad, body, patience).map(|()| true)
        });
        async move {
            let Some(owned) = begun.await? else { return Ok(None) };
            let last =
                owned.mailbox.until(|inbox| inbox.is_over.then(|| inbox.take(Notice::is_last)));
            match last.await {
                Some(Notice::Response(response)) => Ok(Some(*response)),
                Some(Notice::Failed(cause)) => Err(cause),
                _ => Ok(None),
            }
        }
    }

    /// Has `send` run as soon as the peer's address is known, which mostly is at once. It says
    /// whether it has begun work under the handle.
    fn addressed<F>(
        &self,
        peer: Peer,
        mut mad: Mad,
        send: F,
    ) -> impl Future<Output = Result<Option<OwnedHandle>, Cause>> + Send + use<F>
    where
        F: FnOnce(&mut Engine, Handle, Address, Mad) -> Result<bool, Cause> + Send + 'static,
    {
        let (stack, port) = (self.stack.clone(), self.port);
        if mad.header.class().qpn() == Qpn::SMI && mad.smp_header().m_key() == MKey(0) {
            mad.smp_header_mut().set_m_key(self.m_key);
        }
        let begin = move |stack: &Stack, path| {
            let begun = stack.try_begin(|engine, handle| {
                if !matches!(peer, Peer::Route(_)) {
                    engine.recheck_if_down(port);
                }
                let to = address(engine, port, peer, path, &mut mad).map_err(Some)?;
                send(engine, handle, to, mad).map_err(Some)?.then_some(()).ok_or(None)
            });
            begun.map(Some).or_else(|cause| cause.map_or(Ok(None), Err))
        };
        // A GRH names the peer's GID, which only the subnet administrator knows.
        let needs_grh = || {
            mad.header.class().qpn() == Qpn::GSI
                && stack.with_engine(|engine| engine.port(port).is_ok_and(Port::requires_grh))
        };
        let target = match peer {
            Peer::Lid(lid) if needs_grh() => Target::lid(lid, ServiceId(0)).leaving_by(port),
            Peer::Gid(gid) => Target::gid(gid, ServiceId(0)).leaving_by(port),
            Peer::Ip(address) => Target::from(address),
            _ => {
                return futures_util::future::Either::Left(std::future::ready(begin(&stack, None)));
            }
        };
        let path = stack.find_path(target);
        futures_util::future::Either::Right(Box::pin(async move {
            begin(&stack, Some(path.await.map_err(|error| error.kind().clone())?))
        }))
    }
}

/// Where a MAD for `peer` goes. One for a directed route gets that route.
fn address(
    engine: &Engine,
    port: PortId,
    peer: Peer,
    path: Option<mad_agent::Path>,
    mad: &mut Mad,
) -> Result<Address, Cause> {
    let local = engine.port(path.map_or(port, |path| path.port))?;
    let is_smp = mad.header.class().qpn() == Qpn::SMI;
    let incapable = |reason| Cause::incapable(local, reason);
    match (peer, path) {
        (Peer::Address(address), _) => Ok(address),
        (Peer::Route(route), _) if is_smp => {
            mad.set_route(&route);
            Ok(Address::new(port, Lid::PERMISSIVE))
        }
        (Peer::Lid(_), _) if local.is_roce() && !is_smp => {
            Err(incapable("RoCE has no LIDs; name the peer by its IP address"))
        }
        (Peer::Lid(_), _) if local.has_smi() && !local.lid.is_unicast() => {
            Err(Cause::NoSubnetManager { port: local.to_string() })
        }
        (Peer::Lid(lid), _) | (_, Some(mad_agent::Path { remote_lid: lid, .. })) if is_smp => {
            mad.header.set_class(Class::SUBNET_LID_ROUTED);
            Ok(Address::new(port, lid))
        }
        (Peer::Lid(lid), None) => {
            let mut address = Address::new(port, lid);
            address.pkey_index = local.pkey_index(PKey::DEFAULT).unwrap_or(0);
            Ok(address)
        }
        (_, Some(path)) => {
            path.address(local).ok_or(mad_cm::Error::NotInPartition(path.pkey).into())
        }
        (_, None) => Err(incapable("only SMPs follow a directed route; name the peer by its LID")),
    }
}

pub(crate) fn failed(method: Method, what: impl fmt::Display, peer: Peer, cause: Cause) -> Error {
    let method = method.name().unwrap_or("send");
    Error::new(format_args!("{method} {what} at {peer}"), cause)
}

fn failed_mad(header: &MadHeader, peer: Peer, cause: Cause) -> Error {
    let (attribute, class) = (header.attribute_id(), header.class().0);
    failed(
        header.method(),
        format_args!("attribute {attribute} of class {class:#04x}"),
        peer,
        cause,
    )
}
