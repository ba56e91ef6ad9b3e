//! The CM's tables, and the ways in and out. The protocol itself is in `exchange`.

use std::collections::VecDeque;

use mad_agent::{Address, Instant, Namespace, Port, Timers, Transmit};
use mad_stats::{DropReason, Stats};
use mad_wire::cm::{Message, MessageKind, PortSpace, Rtu};
use mad_wire::{CommId, Mad, PortId, ServiceId};
use serde::{Deserialize, Serialize};

use crate::connections::Connections;
use crate::exchange::Seen;
use crate::exchange::lookup::Lookups;
use crate::expiry::Expiry;
use crate::listeners::Listeners;
use crate::memory::Memory;
use crate::outbox::{Outbox, Timeout};
use crate::source_ports::SourcePorts;
use crate::wire_path::Ports;
use crate::{
    Config, Error, Event, EventKind, Ingress, ListenerId, QpAttributes, Serves, Service, State,
};

/// The most timers that one call works off, so that a mass timeout does not starve the rest.
const TIMEOUT_SLICE: usize = 256;

/// We choose the IDs, so a quick hash will do.
pub(crate) type IdTimers = Timers<CommId, foldhash::fast::RandomState>;

/// The connection manager of one host, for all of its ports.
///
/// After any call, drain [`Self::poll_transmit`] and [`Self::poll_event`], and call
/// [`Self::handle_timeout`] no later than [`Self::poll_timeout`] says.
#[derive(Clone, Debug)]
pub struct Cm {
    pub(crate) config: Config,
    pub(crate) ports: Ports,
    pub(crate) listeners: Listeners,
    pub(crate) connections: Connections,
    pub(crate) lookups: Lookups,
    pub(crate) source_ports: SourcePorts,
    pub(crate) memory: Memory,
    pub(crate) outbox: Outbox,
    /// Waits for our user. The outbox times the waits for the peer.
    pub(crate) timers: IdTimers,
    pub(crate) timewait: Expiry<CommId>,
    pub(crate) stats: Stats,
    pub(crate) rng: fastrand::Rng,
    pub(crate) events: VecDeque<Event>,
    pub(crate) last_id: u32,
}

/// How many entries the CM's tables hold. Once all is closed and quiet, each is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tables {
    /// Connections in any state, and lookups.
    pub connections: usize,
    /// Entries that find a connection by the peer's ID or queue pair.
    pub remote_index: usize,
    /// Source ports in use.
    pub source_ports: usize,
    /// Messages that wait to be sent or answered.
    pub outbox: usize,
    /// Running timers.
    pub timers: usize,
    /// Rejects and closes whose peer might still repeat its message. With Linux's timers they
    /// expire 88 s after that message first came.
    pub remembered: usize,
}

impl Tables {
    /// Stands for tables that could not be read. Each size is `usize::MAX`, so none passes for empty.
    pub const UNKNOWN: Self = Self {
        connections: usize::MAX,
        remote_index: usize::MAX,
        source_ports: usize::MAX,
        outbox: usize::MAX,
        timers: usize::MAX,
        remembered: usize::MAX,
    };

    /// Whether every table is empty.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Cm {
    /// A CM with no ports.
    ///
    /// `seed` must differ from run to run outside tests. It picks the communication IDs, and a
    /// peer takes a REQ whose ID it still knows for a duplicate.
    pub fn new(config: Config, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        Self {
            ports: Ports::new(),
            listeners: Listeners::default(),
            connections: Connections::default(),
            lookups: Lookups::default(),
            source_ports: SourcePorts::new(config.ephemeral_ports.clone(), rng.u16(..).into()),
            memory: Memory::new(config.max_remembered),
            outbox: Outbox::new(&config, rng.fork()),
            timers: IdTimers::default(),
            timewait: Expiry::new(),
            stats: Stats::default(),
            events: VecDeque::new(),
            last_id: rng.u32(..),
            rng,
            config,
        }
    }

    /// Serves a port, or takes note that it has changed. Listeners serve every port.
    pub fn set_port(&mut self, port: Port) {
        self.ports.insert(port.id, port);
    }

    /// Ends all that uses a port that has gone. Its counters stay.
    pub fn remove_port(&mut self, now: Instant, port: PortId) {
        self.ports.remove(&port);
        for id in self.ids_where(|used| used == port) {
            self.drop_with_port(now, id);
        }
        self.timewait.retain(|id| self.connections.get(id).is_some());
        self.outbox.discard_for(port);
    }

    /// Every connection and lookup, in a repeatable order.
    pub fn ids(&self) -> Vec<CommId> {
        self.ids_where(|_| true)
    }

    fn ids_where(&self, wanted: impl Fn(PortId) -> bool) -> Vec<CommId> {
        // A REQ can come to one port of an adapter, and name a path that ends at another.
        let connections = self.connections.iter();
        let connections = connections
            .filter(|entry| wanted(entry.peer().port) || wanted(entry.primary.address.port))
            .map(|entry| entry.local.id);
        let lookups = self.lookups.iter().filter(|(_, peer)| wanted(peer.port)).map(|(id, _)| id);
        let mut ids: Vec<CommId> = connections.chain(lookups).collect();
        ids.sort_unstable();
        ids
    }

    /// Listens, and returns the service with an ephemeral port in place of port 0.
    ///
    /// While `backlog` requests are undecided, more are dropped, and their senders repeat them.
    pub fn listen(
        &mut self,
        service: Service,
        serves: Serves,
        backlog: usize,
    ) -> Result<(ListenerId, Service), Error> {
        self.listen_in(Namespace::OWN, service, serves, backlog)
    }

    /// Like [`Self::listen`], in the port space of a network namespace.
    #[doc(hidden)]
    pub fn listen_in(
        &mut self,
        namespace: Namespace,
        mut service: Service,
        serves: Serves,
        backlog: usize,
    ) -> Result<(ListenerId, Service), Error> {
        let mut pick = |space| self.source_ports.pick(namespace, space, &self.listeners);
        match &mut service {
            Service::Ip(space, address) if address.port() == 0 => address.set_port(pick(*space)?),
            Service::Ipv6Only(space, port @ 0) => *port = pick(*space)?,
            _ => {}
        }
        Ok((self.listeners.add(namespace, service, serves, backlog)?, service))
    }

    /// The next ephemeral port in turn. It is not held, since nothing is matched by a source port.
    #[doc(hidden)]
    pub fn next_source_port(&mut self, of: Namespace, space: PortSpace) -> Option<u16> {
        self.source_ports.pick(of, space, &self.listeners).ok()
    }

    /// Has a listener that served [`Serves::Nothing`] take requests.
    pub fn start_serving(&mut self, listener: ListenerId, serves: Serves, backlog: usize) {
        self.listeners.open(listener, serves, backlog);
    }

    /// What another holds of a [reusable](Serves::Reusable) service, which keeps it from serving.
    #[doc(hidden)]
    pub fn shared_with(&self, listener: ListenerId) -> Option<Service> {
        self.listeners.shared_with(listener)
    }

    /// The service whose requests `listener` takes, if it takes any.
    #[doc(hidden)]
    pub fn served_by(&self, listener: ListenerId) -> Option<(Namespace, ServiceId)> {
        self.listeners.served_by(listener)
    }

    /// The namespace of each listener that takes requests for `service`.
    #[doc(hidden)]
    pub fn serving(&self, service: ServiceId) -> impl Iterator<Item = Namespace> {
        self.listeners.serving(service)
    }

    /// The listeners that hold `service` in a namespace, whether or not they take requests.
    #[doc(hidden)]
    pub fn holding(&self, of: Namespace, service: ServiceId) -> impl Iterator<Item = ListenerId> {
        self.listeners.holding(of, service)
    }

    /// Stops listening. Requests that have come already still need their answer.
    pub fn unlisten(&mut self, listener: ListenerId) {
        self.listeners.remove(listener);
        self.source_ports.search_again();
    }

    /// Makes the calls that follow those of `caller`. Callers take turns in a peer's window, so
    /// one with many messages waiting does not hold up the others.
    #[doc(hidden)]
    pub const fn queue_as(&mut self, caller: u64) {
        self.outbox.queue_as(caller);
    }

    /// Where a connection stands. `None` once it is released.
    pub fn state(&self, id: CommId) -> Option<State> {
        self.connections.get(id).map(|connection| connection.state)
    }

    /// What the two sides agreed. A listener that has yet to accept uses
    /// [`Self::qp_attributes_if_accepted`].
    pub fn qp_attributes(&self, id: CommId) -> Result<QpAttributes, Error> {
        let connection = self.connections.get(id).ok_or(Error::Ended)?;
        match connection.state {
            state @ (State::ReqSent | State::ReqReceived) => Err(Error::WrongState(state)),
            _ => Ok(connection.qp_attributes(&connection.local)),
        }
    }

    /// Takes a MAD that has arrived. One that is malformed is counted, and changes nothing.
    pub fn handle_mad(&mut self, now: Instant, from: &Address, mad: &Mad) {
        self.handle_mad_from(now, from, Ingress::of_packet(from), mad);
    }

    /// Like [`Self::handle_mad`], for a caller that has checked where a request came in.
    #[doc(hidden)]
    pub fn handle_mad_from(&mut self, now: Instant, from: &Address, ingress: Ingress, mad: &Mad) {
        if let Err(reason) = self.receive(now, from, ingress, mad) {
            self.stats.count_drop(from.port, reason);
        }
    }

    fn receive(
        &mut self,
        now: Instant,
        from: &Address,
        ingress: Ingress,
        mad: &Mad,
    ) -> Result<(), DropReason> {
        if !self.config.mode.owns(&mad.header) {
            return Err(DropReason::Foreign);
        }
        // No answer could leave by it, and a REJ would be remembered past the port's return.
        if !self.ports.contains_key(&from.port) {
            return Err(DropReason::NoAgent);
        }
        let message = Message::parse(mad).map_err(|_| DropReason::Malformed)?;
        self.stats.port_mut(from.port).cm_rx_msgs[message.kind()] += 1;
        let ece_options = mad.header.attribute_modifier();
        let seen = match message {
            Message::Req(req) => self.on_req(now, (from, ingress), req, ece_options),
            Message::Mra(mra) => self.on_mra(now, mra),
            Message::Rej(rej) => self.on_rej(now, rej),
            Message::Rep(rep) => self.on_rep(now, from, rep, ece_options),
            Message::Rtu(rtu) => self.on_rtu(now, rtu),
            Message::Dreq(dreq) => self.on_dreq(now, from, dreq),
            Message::Drep(drep) => self.on_drep(now, drep),
            Message::SidrReq(request) => self.on_sidr_req(now, (from, ingress), request),
            Message::SidrRep(reply) => self.on_sidr_rep(now, reply),
            Message::Lap(lap) => self.on_lap(now, from, lap),
            Message::Apr(apr) => self.on_apr(now, apr),
        }?;
        if seen == Seen::Before {
            self.stats.port_mut(from.port).cm_rx_duplicates[message.kind()] += 1;
        }
        Ok(())
    }

    /// Works off timers that are due, a slice at a time: [`Self::poll_timeout`] says if more are.
    pub fn handle_timeout(&mut self, now: Instant) {
        for _ in 0..TIMEOUT_SLICE {
            if let Some(timeout) = self.outbox.handle_one_timeout(now) {
                if let Timeout::GaveUp(id, to, silence) = timeout {
                    self.stats.port_mut(to.port).cm_timeouts[silence.message] += 1;
                    self.on_silence(now, id, silence);
                }
            } else if let Some(id) = self.timers.pop_due(now) {
                self.on_timer(now, id);
            } else if let Some((_, id)) = self.timewait.pop_due(now) {
                self.release(id);
            } else if !self.memory.forget_one(now) {
                break;
            }
        }
    }

    /// The next MAD to send. Pass it to [`Self::count_sent`] once the device has taken it.
    pub fn poll_transmit(&mut self) -> Option<Transmit> {
        self.outbox.poll_transmit()
    }

    /// Counts a transmission. This is apart from [`Self::poll_transmit`] so that the counters show
    /// what left, and not what was tried.
    pub fn count_sent(&mut self, transmit: &Transmit) {
        if let Some(kind) = MessageKind::from_attribute_id(transmit.mad.header.attribute_id()) {
            let counters = self.stats.port_mut(transmit.to.port);
            counters.cm_tx_msgs[kind] += 1;
            counters.cm_tx_retries[kind] += u64::from(transmit.is_repeat);
            // Every message begins with its sender's ID.
            if transmit.is_repeat
                && let Some(connection) =
                    self.connections.get_mut(transmit.mad.body::<Rtu>().local_comm_id())
            {
                connection.repeats = connection.repeats.saturating_add(1);
            }
        }
    }

    /// The next event.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// When [`Self::handle_timeout`] next has work.
    pub fn poll_timeout(&self) -> Option<Instant> {
        Instant::earliest([
            self.timers.next(),
            self.outbox.next_deadline(),
            self.timewait.next(),
            self.memory.next_deadline(),
        ])
    }

    /// Whether any message of ours is still to be sent, or to be answered by the peer.
    pub fn is_busy(&self) -> bool {
        self.outbox.len() > 0
    }

    /// The counters of every port.
    pub fn stats(&self) -> &Stats {
        &self.stats
    }

    /// The size of each table.
    pub fn tables(&self) -> Tables {
        Tables {
            connections: self.connections.len() + self.lookups.len(),
            remote_index: self.connections.index_len() + self.lookups.index_len(),
            source_ports: self.source_ports.len(),
            outbox: self.outbox.len(),
            timers: self.timers.len() + self.timewait.len() + self.outbox.timers_len(),
            remembered: self.memory.len(),
        }
    }

    /// How many connections are in `state`.
    #[doc(hidden)]
    pub const fn count_in(&self, state: State) -> usize {
        self.connections.counts[state as usize]
    }

    /// Gives back the memory that a burst has left unused. It takes linear time.
    pub fn shrink_to_fit(&mut self) {
        self.connections.shrink_to_fit();
        self.source_ports.shrink_to_fit();
        self.memory.shrink_to_fit();
        self.outbox.shrink_to_fit();
        self.timers.shrink_to_fit();
        self.timewait.shrink_to_fit();
        self.events.shrink_to_fit();
    }

    /// The next ID in turn, so that none is used again for a long time.
    pub(crate) fn fresh_id(&mut self) -> Result<CommId, Error> {
        if self.connections.len() + self.lookups.len() >= self.config.max_connections {
            return Err(Error::TooManyConnections(self.config.max_connections));
        }
        loop {
            self.last_id = self.last_id.wrapping_add(1);
            let id = CommId(self.last_id);
            if id != CommId(0) && !self.is_in_use(id) {
                return Ok(id);
            }
        }
    }

    pub(crate) fn is_in_use(&self, id: CommId) -> bool {
        self.state(id).is_some() || self.lookups.contains(id)
    }

    pub(crate) fn emit(&mut self, id: CommId, kind: EventKind) {
        self.events.push_back(Event { id, kind, summary: None });
    }
}
