//! Three hosts, a virtual clock, and the wire between them.

mod fixtures;
mod host;
mod wire;

use std::collections::BTreeMap;
pub use std::time::Duration;

pub use fixtures::*;
pub use host::Host;
pub use mad_agent::{Address, GidKind, Instant, Path, Port};
pub use mad_cm::*;
pub use mad_stats::{Counters, DropReason};
pub use mad_wire::cm::MessageKind as Kind;
pub use mad_wire::cm::*;
pub use mad_wire::*;
pub use wire::{Outage, Packet, Wire};

pub const A: usize = 0;
pub const B: usize = 1;
pub const C: usize = 2;
/// As a count of messages.
pub const ALL: usize = usize::MAX;

/// The wire takes no time unless a test says so, so a call returns once all is quiet again.
pub struct Net {
    pub now: Instant,
    pub hosts: [Host; 3],
    pub wire: Wire,
    /// By time of arrival, and then in the order of sending.
    in_flight: BTreeMap<(Instant, usize), Packet>,
    copies: usize,
    last_qpn: u32,
}

impl Net {
    /// RoCE hosts, of which B listens on [`service`].
    pub fn roce() -> Self {
        Self::roce_with(|_| {})
    }

    pub fn roce_with(change: impl FnOnce(&mut Config)) -> Self {
        let mut net = Self::idle(roce_ports, change);
        net.listen(B, service(B), 1024);
        net
    }

    /// InfiniBand hosts with two ports each, of which B listens on [`BY_ID`].
    pub fn infiniband() -> Self {
        let mut net = Self::idle(infiniband_ports, |_| {});
        net.listen(B, BY_ID, 1024);
        net
    }

    /// The same three with Linux's fixed timers, for tests that name every message sent.
    pub fn fixed_roce() -> Self {
        Self::fixed_roce_with(|_| {})
    }

    pub fn fixed_roce_with(change: impl FnOnce(&mut Config)) -> Self {
        Self::roce_with(|config| {
            config.timers = TimerProfile::Linux;
            change(config);
        })
    }

    pub fn fixed_infiniband() -> Self {
        let mut net = Self::idle(infiniband_ports, |config| config.timers = TimerProfile::Linux);
        net.listen(B, BY_ID, 1024);
        net
    }

    /// Hosts on which nobody listens.
    pub fn idle(ports: fn(usize) -> Vec<Port>, change: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::default();
        change(&mut config);
        Self {
            now: Instant::ZERO,
            hosts: [A, B, C].map(|host| Host::new(config.clone(), host as u64, ports(host))),
            wire: Wire::default(),
            in_flight: BTreeMap::new(),
            copies: 0,
            last_qpn: 0x100,
        }
    }

    /// Makes a call, and carries all that follows from it at once.
    pub fn call<T>(&mut self, host: usize, call: impl FnOnce(&mut Cm, Instant) -> T) -> T {
        let result = call(&mut self.hosts[host].cm, self.now);
        self.wait(Duration::ZERO);
        result
    }

    /// Lets time pass.
    pub fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        while self.step(end) {}
        self.now = end;
    }

    /// Lets time pass until nothing is left to happen.
    pub fn run_out(&mut self) {
        while self.step(Instant::ZERO + Duration::MAX) {}
    }

    /// Runs out, and checks that every table is empty.
    #[track_caller]
    pub fn drain(&mut self) {
        self.run_out();
        for host in &self.hosts {
            assert!(host.cm.tables().is_empty(), "{:?}", host.cm.tables());
            assert!(!host.cm.is_busy());
        }
    }

    /// Handles the next arrival or timer, unless it is after `end`.
    fn step(&mut self, end: Instant) -> bool {
        for from in [A, B, C] {
            for transmit in self.hosts[from].work(self.now) {
                for (at, packet) in self.wire.carry(self.now, from, transmit, &self.hosts) {
                    self.copies += 1;
                    self.in_flight.insert((at, self.copies), packet);
                }
            }
        }
        let arrival = self.in_flight.keys().next().map(|&(at, _)| at);
        let timers = self.hosts.iter().filter_map(Host::next_deadline);
        let Some(next) = timers.chain(arrival).min().filter(|&next| next <= end) else {
            return false;
        };
        self.now = self.now.max(next);
        if arrival == Some(next) {
            let (_, packet) = self.in_flight.pop_first().unwrap();
            let (to, from) = packet.arrival.unwrap();
            self.hosts[to].cm.handle_mad(self.now, &from, &packet.mad);
        } else {
            self.hosts.iter_mut().for_each(|host| host.cm.handle_timeout(self.now));
        }
        true
    }

    /// Hands a MAD to the receiver of `like`, as from its sender.
    pub fn inject(&mut self, like: &Packet, mad: Mad) {
        let (to, from) = like.arrival.unwrap();
        self.call(to, |cm, now| cm.handle_mad(now, &from, &mad));
    }

    /// Delivers the last `kind` once more, even if it was lost.
    pub fn replay(&mut self, kind: Kind) {
        let packet = self.wire.last_packet(kind);
        self.inject(&packet, packet.mad);
    }

    /// Delivers the last `M` once more, changed.
    pub fn replay_as<M: CmMessage>(&mut self, change: impl FnOnce(&mut M) -> &mut M) {
        let mut packet = self.wire.last_packet(M::KIND);
        change(packet.mad.body_mut());
        self.inject(&packet, packet.mad);
    }

    pub fn listen(&mut self, host: usize, service: Service, backlog: usize) -> ListenerId {
        self.hosts[host].cm.listen(service, Serves::Connections, backlog).unwrap().0
    }

    /// An offer of a queue pair that no one has used.
    pub fn offer(&mut self) -> Offer {
        self.last_qpn += 1;
        offer(self.last_qpn)
    }

    /// The usual service of `to`, and the route to it.
    pub fn target(&self, from: usize, to: usize) -> (Service, Route) {
        match self.hosts[from].ports[0].is_roce() {
            true => (service(to), Route::new(roce_path(from, to))),
            false => (BY_ID, Route::new(infiniband_path(from, to, 1))),
        }
    }

    pub fn try_connect(
        &mut self,
        from: usize,
        (service, route): (Service, Route),
        change: impl FnOnce(&mut Connect),
    ) -> Result<CommId, Error> {
        let mut connect = Connect::new(self.offer());
        change(&mut connect);
        self.call(from, |cm, now| cm.connect(now, service, &route, &connect))
    }

    /// A asks B.
    pub fn connect_with(&mut self, change: impl FnOnce(&mut Connect)) -> CommId {
        self.try_connect(A, self.target(A, B), change).unwrap()
    }

    pub fn connect(&mut self) -> CommId {
        self.connect_with(|_| {})
    }

    /// Asks for `count` connections before any MAD leaves.
    pub fn connect_many(&mut self, (from, to): (usize, usize), count: usize, timing: Timing) {
        let (service, route) = self.target(from, to);
        for _ in 0..count {
            let mut connect = Connect::new(self.offer());
            connect.timing = timing;
            self.hosts[from].cm.connect(self.now, service, &route, &connect).unwrap();
        }
    }

    pub fn accept(&mut self, id: CommId) {
        let offer = self.offer();
        self.call(B, |cm, now| cm.accept(now, id, &offer)).unwrap();
    }

    pub fn establish(&mut self, id: CommId) {
        self.call(A, |cm, now| cm.establish(now, id, &[])).unwrap();
    }

    pub fn reject(&mut self, host: usize, id: CommId, data: &[u8]) {
        self.call(host, |cm, now| cm.reject(now, id, RejReason::CONSUMER, data)).unwrap();
    }

    pub fn disconnect(&mut self, host: usize, id: CommId) {
        self.call(host, |cm, now| cm.disconnect(now, id, &[], None)).unwrap();
    }

    pub fn abandon(&mut self, host: usize, id: CommId) {
        self.call(host, |cm, now| cm.abandon(now, id));
    }

    /// A's ID and B's, of a request that B has yet to decide. The ladder starts after it.
    pub fn requested(&mut self) -> (CommId, CommId) {
        let a = self.connect();
        self.wire.ladder();
        (a, self.hosts[B].newest())
    }

    /// The same, once B has accepted.
    pub fn replied(&mut self) -> (CommId, CommId) {
        let (a, b) = self.requested();
        self.accept(b);
        self.wire.ladder();
        (a, b)
    }

    /// The same, once both are established. Their stories start after that too.
    pub fn established(&mut self) -> (CommId, CommId) {
        let a = self.connect();
        (a, self.complete(a))
    }

    /// Accepts and establishes A's newest request, and returns B's ID.
    #[track_caller]
    pub fn complete(&mut self, a: CommId) -> CommId {
        let b = self.hosts[B].newest();
        self.accept(b);
        self.establish(a);
        assert_eq!(self.story(A, a), "Replied, Established(RtuSent)");
        assert_eq!(self.story(B, b), "Requested, Established(RtuReceived)");
        self.wire.ladder();
        b
    }

    /// The events of `id` since this was last asked.
    pub fn story(&mut self, host: usize, id: CommId) -> String {
        self.hosts[host].story(id)
    }

    pub fn state(&self, host: usize, id: CommId) -> Option<State> {
        self.hosts[host].cm.state(id)
    }

    pub fn attributes(&self, host: usize, id: CommId) -> QpAttributes {
        self.hosts[host].cm.qp_attributes(id).unwrap()
    }

    pub fn counters(&self, host: usize) -> Counters {
        self.hosts[host].cm.stats().total()
    }

    /// The reason for which `id` of A was rejected.
    #[track_caller]
    pub fn reason(&self, id: CommId) -> RejReason {
        self.hosts[A].rejection(id).reason
    }
}
