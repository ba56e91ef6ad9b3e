//! The engine's tables, and the loop that joins its parts.
//!
//! A MAD goes from `on_input` to the dispatcher, and from there by `transactions` to a client, a
//! server or the CM. The CM's events become notices in `connections`. A request goes the other way:
//! by `routing`, and on InfiniBand `path_queries`, to `connections`, and `pump` sends it.

mod callers;
mod connections;
mod groups;
mod handover;
mod listeners;
mod path_queries;
mod ports;
mod qpn_owners;
mod relisten;
mod requests;
mod rerouting;
mod routing;
mod transactions;
mod upkeep;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use mad_agent::{
    AgentId, Dispatcher, Instant, Namespace, Port, Registration, Timers, TransactionId, Transmit,
};
use mad_cm::{Cm, ListenerId, Mode, State, Summary, Tables};
use mad_port::{Destination, HostEvent, Input, Scheduler, Sent, Transport};
use mad_stats::{DropReason, Stats};
use mad_wire::{CommId, PortId};

pub use self::callers::Caller;
pub use self::handover::SavedExchange;
use self::qpn_owners::{Owners, QueuePair};
use self::routing::Routing;
use crate::sa::path_cache::{PathCache, PathQuery};
use crate::{AddressMap, Cause, Config, Handle, Key, Notice, PortChoice, RoceDefaults};

/// The most inputs that one turn takes, so that timers and callers get theirs in a flood.
const INPUT_SLICE: usize = 256;

/// The dispatcher, the CM and the path cache of one host, on one transport.
///
/// Give [`Self::turn`] to the transport's scheduler, and drain [`Self::poll_notice`] after it and
/// after every other call. A port's CM class is claimed when the port is first needed for it.
#[derive(Debug)]
pub struct Engine {
    transport: Box<dyn Transport>,
    scheduler: Arc<dyn Scheduler>,
    dispatcher: Dispatcher,
    cm: Cm,
    mode: Mode,
    address_map: AddressMap,
    paths: PathCache,
    holdings: upkeep::Holdings,
    early: relisten::EarlyRequests,
    ports: Vec<Port>,
    /// The ports whose CM class is ours.
    cm_agents: BTreeMap<PortId, AgentId>,
    cm_ports: Vec<PortChoice>,
    roce_defaults: Vec<RoceDefaults>,
    /// Those that are served, beside the engine's own.
    namespaces: BTreeSet<Namespace>,
    caller: Caller,
    /// Counts the changes of the ports and of our hold on them.
    port_changes: u64,
    owners: Owners,
    holds_sends: bool,
    /// The classes in which the transport is ready to send.
    clients: HashSet<(PortId, Registration)>,

    /// Clients choose its keys, so it is no hash table.
    jobs: BTreeMap<Key, Job>,
    by_comm_id: HashMap<CommId, Key>,
    by_listener: HashMap<ListenerId, Key>,
    by_transaction: HashMap<TransactionId, Key>,
    by_agent: HashMap<AgentId, Key>,
    by_destination: HashMap<Destination, Vec<Key>>,
    path_queries: BTreeMap<TransactionId, PathQuery>,
    /// The jobs that last until they are closed, and follow their port when it changes.
    standing: BTreeSet<Key>,
    timers: Timers<Key, foldhash::fast::RandomState>,

    notices: VecDeque<(Key, Notice)>,
    /// In a daemon, how each connection stood whose failure is among the notices.
    failures: VecDeque<(Key, Summary)>,
    host_events: VecDeque<(Namespace, HostEvent)>,
    stats: Stats,
    parked: usize,
    /// The last even handle that was given out.
    last_arrival: u64,
    now: Instant,
    /// The latest time at which the scheduler will give us a turn.
    next_turn: Option<Instant>,
}

/// What a key stands for. A daemon can have a million, so what is rare and large is boxed.
#[derive(Debug)]
enum Job {
    /// With its namespace, and its address unless it takes any.
    Listener(ListenerId, Box<(Namespace, Option<IpAddr>)>),
    Routing(Box<Routing>),
    /// A connection or a lookup. The CM has its state.
    Exchange {
        id: CommId,
        /// What a requester needs until it is answered.
        asked: Option<Box<connections::Asked>>,
        /// The queue pair that it has in [`Owners`].
        named: Option<QueuePair>,
    },
    Transaction(TransactionId),
    /// A transaction that asks the SA for a group's record.
    GroupQuery(TransactionId),
    Server(Box<(PortId, Registration)>, AgentId),
    SmMark(PortId),
    Holding,
}

impl Job {
    const fn is_standing(&self) -> bool {
        matches!(self, Self::Listener(..) | Self::Server(..) | Self::SmMark(_))
    }
}

impl Engine {
    /// An engine on all the ports of `transport`. It claims nothing yet.
    pub fn new(mut transport: Box<dyn Transport>, config: Config) -> Self {
        if let Some(capture) = &config.capture {
            transport = capture.tap(transport);
        }
        let scheduler = transport.scheduler();
        let (now, seed, ports) = (scheduler.now(), transport.seed(), transport.ports());
        let mut engine = Self {
            dispatcher: Dispatcher::new(seed.rotate_left(32)),
            mode: config.cm.mode,
            cm: Cm::new(config.cm, seed),
            address_map: config.address_map,
            transport,
            scheduler,
            paths: PathCache::default(),
            holdings: upkeep::Holdings::default(),
            early: relisten::EarlyRequests::new(config.relisten_grace),
            ports: Vec::new(),
            cm_agents: BTreeMap::new(),
            cm_ports: config.cm_ports,
            roce_defaults: config.roce_defaults,
            namespaces: BTreeSet::new(),
            caller: Caller::default(),
            port_changes: 0,
            owners: Owners::default(),
            holds_sends: false,
            clients: HashSet::default(),
            jobs: BTreeMap::new(),
            by_comm_id: HashMap::default(),
            by_listener: HashMap::default(),
            by_transaction: HashMap::default(),
            by_agent: HashMap::default(),
            by_destination: HashMap::default(),
            path_queries: BTreeMap::new(),
            standing: BTreeSet::new(),
            timers: Timers::default(),
            notices: VecDeque::new(),
            failures: VecDeque::new(),
            host_events: VecDeque::new(),
            stats: Stats::default(),
            parked: 0,
            last_arrival: 0,
            now,
            next_turn: Some(now),
        };
        engine.dispatcher.set_limits(now, config.limits);
        ports.into_iter().for_each(|port| engine.on_port_added(port));
        engine
    }

    /// Takes what has arrived and what is due, and returns when it must be called again.
    pub fn turn(&mut self) -> Option<Instant> {
        let mut taken = 0;
        self.now = self.scheduler.now();
        while taken < INPUT_SLICE
            && let Some(input) = self.transport.poll(self.now)
        {
            self.on_input(input);
            self.pump();
            self.now = self.scheduler.now();
            taken += 1;
        }
        self.release_overdue_requests();
        self.check_memberships();
        self.dispatcher.handle_timeout(self.now);
        self.cm.handle_timeout(self.now);
        for _ in 0..INPUT_SLICE {
            let Some(key) = self.timers.pop_due(self.now) else { break };
            match self.jobs.get(&key) {
                Some(Job::Holding) => self.refresh_holding(key),
                _ => self.end(key, Notice::Failed(Cause::NoPathInTime)),
            }
        }
        self.pump();
        self.next_turn = if taken == INPUT_SLICE { Some(self.now) } else { self.deadline() };
        self.next_turn
    }

    /// The next notice.
    pub fn poll_notice(&mut self) -> Option<(Key, Notice)> {
        self.notices.pop_front()
    }

    /// Closes everything but transactions, which end by themselves.
    pub fn close_all(&mut self) {
        let open = self.jobs.iter().filter(|(_, job)| !matches!(job, Job::Transaction(_)));
        let keys: Vec<Key> = open.map(|(&key, _)| key).collect();
        self.call(|engine| keys.into_iter().for_each(|key| engine.abandon(key)));
    }

    /// Whether any message is still to be sent, answered or confirmed.
    pub fn is_busy(&self) -> bool {
        let is_asking = !self.by_transaction.is_empty()
            || !self.path_queries.is_empty()
            || self.holdings.is_asking();
        self.cm.is_busy() || is_asking || self.parked > 0 || !self.by_destination.is_empty()
    }

    /// The counters of every port.
    pub fn stats(&self) -> Stats {
        let mut stats = self.stats.clone();
        stats += self.dispatcher.stats();
        stats += self.cm.stats();
        stats
    }

    /// Counts a MAD that the engine's user had no room for.
    pub fn count_overload(&mut self, port: PortId) {
        self.stats.count_drop(port, DropReason::Overload);
    }

    /// The size of each of the CM's tables.
    pub fn tables(&self) -> Tables {
        self.cm.tables()
    }

    /// How many connections are in `state`.
    pub const fn count_in(&self, state: State) -> usize {
        self.cm.count_in(state)
    }

    /// Gives back the memory that a burst has left unused. It takes linear time.
    pub fn shrink_to_fit(&mut self) {
        self.cm.shrink_to_fit();
        self.by_comm_id.shrink_to_fit();
        self.by_listener.shrink_to_fit();
        self.timers.shrink_to_fit();
        self.notices.shrink_to_fit();
    }

    /// Runs a user's call, sends what comes of it, and sees to it that its timers will fire.
    fn call<T>(&mut self, call: impl FnOnce(&mut Self) -> T) -> T {
        self.now = self.scheduler.now();
        let result = call(self);
        self.pump();
        // A daemon's timers start when it sends what it has held.
        if !self.holds_sends {
            self.ask_for_turn();
        }
        result
    }

    fn ask_for_turn(&mut self) {
        if let Some(deadline) = self.deadline()
            && self.next_turn.is_none_or(|turn| deadline < turn)
        {
            self.next_turn = Some(deadline);
            self.scheduler.wake_by(deadline);
        }
    }

    fn deadline(&self) -> Option<Instant> {
        Instant::earliest([
            self.dispatcher.poll_timeout(),
            self.cm.poll_timeout(),
            self.early.deadline(),
            self.holdings.next_check(),
            self.transport.poll_timeout(),
            self.timers.next(),
        ])
    }

    fn on_input(&mut self, input: Input) {
        match input {
            Input::Received(from, mad) => self.dispatcher.handle_mad(self.now, &from, &mad),
            Input::Undelivered(port, header) => {
                self.dispatcher.handle_undelivered(self.now, port, &header);
            }
            Input::Dropped(port, reason) => self.stats.count_drop(port, reason),
            Input::Unparked(transmit, outcome) => {
                self.parked = self.parked.saturating_sub(1);
                self.on_sent(&transmit, outcome);
            }
            Input::Resolved(destination, route) => self.on_resolved(destination, &route),
            Input::PortAdded(port) => self.on_port_added(port),
            Input::PortChanged(port) => self.on_port_changed(port),
            Input::PortRemoved(port) => self.on_port_removed(port),
            Input::Host(namespace, event) => self.host_events.push_back((namespace, event)),
            other => tracing::debug!(?other, "ignored an input of the transport"),
        }
    }

    /// Passes events up and MADs down until neither part has any left.
    fn pump(&mut self) {
        self.pump_with(!self.holds_sends);
    }

    fn pump_with(&mut self, cm_may_send: bool) {
        loop {
            if let Some(event) = self.cm.poll_event() {
                self.on_cm_event(event);
            } else if let Some(event) = self.dispatcher.poll_event() {
                self.on_dispatcher_event(event);
            } else if let Some(next) = cm_may_send
                .then(|| self.cm.poll_transmit())
                .flatten()
                .or_else(|| self.dispatcher.poll_transmit())
            {
                match self.transport.send(self.now, &next) {
                    Ok(Sent::Parked) => self.parked += 1,
                    outcome => self.on_sent(&next, outcome.map(drop)),
                }
            } else {
                break;
            }
        }
    }

    fn on_sent(&mut self, transmit: &Transmit, outcome: Result<(), mad_port::Error>) {
        let is_cm = self.mode.registration().overlaps(&Registration::of(&transmit.mad))
            && self.cm_agents.contains_key(&transmit.to.port);
        let error = match outcome {
            Ok(()) if is_cm => {
                if transmit.is_repeat && transmit.to.lid.is_unicast() {
                    self.look_for_silent_peer(transmit);
                }
                return self.cm.count_sent(transmit);
            }
            Ok(()) => return,
            Err(error) => error,
        };
        tracing::debug!(to = %transmit.to, "a MAD was not sent: {error}");
        self.stats.count_drop(transmit.to.port, error.drop_reason());
        if is_cm {
            self.on_cm_send_failure(transmit, error);
        } else {
            self.dispatcher.handle_send_failure(self.now, transmit, &error);
        }
    }

    fn begin(&mut self, key: Key, job: Job) {
        match job {
            Job::Exchange { id, .. } => _ = self.by_comm_id.insert(id, key),
            _ if job.is_standing() => _ = self.standing.insert(key),
            _ => {}
        }
        self.jobs.insert(key, job);
    }

    /// A handle for work that no caller has asked for.
    const fn next_even_handle(&mut self) -> Handle {
        self.last_arrival += 2;
        Handle(self.last_arrival)
    }

    fn abandon(&mut self, key: Key) {
        match self.jobs.get(&key) {
            Some(&Job::Exchange { id, .. }) => self.cm.abandon(self.now, id),
            _ => self.end(key, Notice::Failed(Cause::Closed)),
        }
    }

    /// The one place where a job ends: it gives back all that it held, and gets its last notice.
    fn end(&mut self, key: Key, last: Notice) {
        let Some(job) = self.jobs.remove(&key) else { return };
        if job.is_standing() {
            self.standing.remove(&key);
        }
        match job {
            Job::Listener(id, ..) => {
                self.by_listener.remove(&id);
                if let Some(service) = self.cm.served_by(id) {
                    self.early.expect_back(self.now, service);
                }
                self.cm.unlisten(id);
            }
            Job::Exchange { id, named, .. } => {
                self.by_comm_id.remove(&id);
                self.owners.release(id, named);
                if let (Notice::Failed(_), true) = (&last, self.holds_sends) {
                    self.failures.extend(self.cm.summary(id).map(|summary| (key, summary)));
                }
            }
            Job::Transaction(id) | Job::GroupQuery(id) => {
                if self.by_transaction.remove(&id).is_some() {
                    self.dispatcher.cancel(self.now, id);
                }
            }
            Job::Server(served, agent) => {
                let (port, registration) = *served;
                self.by_agent.remove(&agent);
                self.unclaim(port, registration, agent);
            }
            Job::SmMark(port) => self.unmark_sm(port),
            Job::Routing(_) => self.timers.cancel(key),
            Job::Holding => self.release_holding(key),
        }
        self.notices.push_back((key, last));
    }
}
