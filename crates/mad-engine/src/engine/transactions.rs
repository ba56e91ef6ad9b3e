//! Clients and servers of every class but the CM's, under keys.

use mad_agent::{Address, Event, Limits, Patience, Registration, TransactionId};
use mad_wire::sa::McMemberRecord;
use mad_wire::{Class, Gid, Guid, Mad, PKey, PortId, Qpn};

use super::{Engine, Job};
use crate::{Cause, Handle, Message, Need, Notice, Standing};

/// In every subnet, the GID with this lower half leads to the subnet administrator.
const SA_GUID: Guid = Guid(0x0200_0000_0000_0002);

impl Engine {
    /// Sends a request, with `body` by RMPP. [`Notice::Response`] or [`Notice::Failed`] follows,
    /// or for a Send with a body, [`Notice::Done`].
    pub fn request(
        &mut self,
        handle: Handle,
        to: Address,
        mad: Mad,
        body: Option<Vec<u8>>,
        patience: Patience,
    ) -> Result<(), Cause> {
        self.call(|engine| {
            engine.ready_to_send(&to, &mad)?;
            let (dispatcher, now) = (&mut engine.dispatcher, engine.now);
            let transaction = match body {
                Some(body) => dispatcher.request_with_body(now, to, mad, body, patience)?,
                None => dispatcher.request(now, to, mad, patience)?,
            };
            engine.track(handle, transaction);
            Ok(())
        })
    }

    /// Sends a request once, and expects nothing back.
    pub fn send(&mut self, to: Address, mad: Mad) -> Result<(), Cause> {
        self.call(|engine| {
            engine.ready_to_send(&to, &mad)?;
            Ok(engine.dispatcher.send(to, mad)?)
        })
    }

    /// Receives requests on a port, as [`Notice::Inbound`], until the handle is closed.
    pub fn serve(
        &mut self,
        handle: Handle,
        id: PortId,
        registration: Registration,
    ) -> Result<(), Cause> {
        self.check_queue_pair(id, registration.class)?;
        let agent = self.claim(id, registration)?;
        self.begin(self.key(handle), Job::Server(Box::new((id, registration)), agent));
        self.by_agent.insert(agent, self.key(handle));
        Ok(())
    }

    /// Answers a request with one MAD.
    pub fn respond(&mut self, request: &Message, response: Mad) -> Result<(), Cause> {
        let Message { from, mad, .. } = request;
        self.call(|engine| Ok(engine.dispatcher.respond(engine.now, *from, mad, response)?))
    }

    /// Answers a request by RMPP. [`Notice::Done`] or [`Notice::Failed`] follows.
    pub fn respond_with_body(
        &mut self,
        handle: Handle,
        request: &Message,
        head: Mad,
        body: Vec<u8>,
    ) -> Result<(), Cause> {
        let Message { from, mad, .. } = request;
        self.call(|engine| {
            let sent = engine.dispatcher.respond_with_body(engine.now, *from, mad, head, body)?;
            engine.track(handle, sent);
            Ok(())
        })
    }

    /// The address of the subnet administrator of a port.
    pub fn sa_address(&self, id: PortId) -> Result<Address, Cause> {
        let port = self.port(id)?;
        if !port.has_sa() {
            return Err(Cause::lacks(port, Need::Sa));
        } else if !port.sm_lid.is_unicast() && port.state != mad_agent::PortState::Down {
            return Err(Cause::NoSubnetManager { port: port.to_string() });
        }
        self.active_port(id)?;
        let mut address = match port.gids.first().filter(|_| port.requires_grh()) {
            Some(&own) => Address::global(id, own, Gid::new(own.gid.prefix(), SA_GUID)),
            None => Address::new(id, port.sm_lid),
        };
        (address.lid, address.sl) = (port.sm_lid, port.sm_sl);
        address.pkey_index = port.pkey_index(PKey::DEFAULT).unwrap_or(0);
        Ok(address)
    }

    /// Sends a request of the engine's own, whose answer goes to no key.
    pub(super) fn request_of_sa(
        &mut self,
        id: PortId,
        mad: Mad,
        patience: Patience,
    ) -> Result<TransactionId, Cause> {
        let sa = self.sa_address(id)?;
        self.ready_to_send(&sa, &mad)?;
        Ok(self.dispatcher.request(self.now, sa, mad, patience)?)
    }

    /// The limits of transactions and transfers.
    pub fn limits(&self) -> Limits {
        self.dispatcher.limits()
    }

    /// Changes them.
    pub fn set_limits(&mut self, limits: Limits) {
        self.call(|engine| engine.dispatcher.set_limits(engine.now, limits));
    }

    fn track(&mut self, handle: Handle, transaction: TransactionId) {
        self.begin(self.key(handle), Job::Transaction(transaction));
        self.by_transaction.insert(transaction, self.key(handle));
    }

    fn check_queue_pair(&self, id: PortId, class: Class) -> Result<(), Cause> {
        match (self.port(id)?, class.qpn()) {
            (port, Qpn::SMI) if !port.has_smi() => Err(Cause::lacks(port, Need::Smi)),
            (port, Qpn::GSI) if !port.has_cm() => Err(Cause::lacks(port, Need::Gsi)),
            _ => Ok(()),
        }
    }

    fn ready_to_send(&mut self, to: &Address, mad: &Mad) -> Result<(), Cause> {
        let mut client = Registration::of(mad);
        client.methods = 0;
        if !self.clients.contains(&(to.port, client)) {
            self.check_queue_pair(to.port, client.class)?;
            self.transport.claim(to.port, client)?;
            self.clients.insert((to.port, client));
        }
        // SMPs pass a link that is not active yet: they are what makes it so.
        if client.class.qpn() == Qpn::GSI {
            self.active_port(to.port)?;
        }
        Ok(())
    }

    pub(super) fn on_dispatcher_event(&mut self, event: Event) {
        let (transaction, last) = match event {
            Event::Request { agent, from, mad, body, .. } => {
                return match self.by_agent.get(&agent) {
                    Some(&key) if self.holdings.is_receiver(from.port, key) => {
                        self.on_report(Message { from, mad, body });
                    }
                    Some(&key) => {
                        let request = Box::new(Message { from, mad, body });
                        self.notices.push_back((key, Notice::Inbound(request)));
                    }
                    None => self.on_cm_mad(&from, &mad),
                };
            }
            Event::Response { transaction, from, mad, body, .. } => {
                if let Some(question) = self.path_queries.remove(&transaction) {
                    return self.on_path_answer(question, Ok(&mad));
                } else if self.holdings.has_asked(transaction) {
                    return self.on_holding_answer(transaction, Ok(&mad));
                }
                (transaction, Notice::Response(Box::new(Message { from, mad, body })))
            }
            Event::Failed { transaction, cause, .. } => {
                if let Some(question) = self.path_queries.remove(&transaction) {
                    return self.on_path_answer(question, Err(cause));
                } else if self.holdings.has_asked(transaction) {
                    return self.on_holding_answer(transaction, Err(cause));
                }
                (transaction, Notice::Failed(cause.into()))
            }
            Event::Delivered { transaction, .. } => (transaction, Notice::Done),
            other => return tracing::debug!(?other, "ignored an event of the dispatcher"),
        };
        let Some(key) = self.by_transaction.remove(&transaction) else { return };
        let last = match (self.jobs.get(&key), last) {
            (Some(Job::GroupQuery(_)), Notice::Response(it)) => {
                let record = || Notice::Group(Box::new(Standing::new(it.mad)));
                Cause::of_response::<McMemberRecord>(&it.mad).map_or_else(record, Notice::Failed)
            }
            (_, last) => last,
        };
        self.end(key, last);
    }
}
