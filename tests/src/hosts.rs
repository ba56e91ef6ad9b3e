//! Bare CMs on a virtual clock, for the benchmarks of `mad-cm`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use mad_agent::{Address, Capabilities, GidEntry, GidKind, Instant, Path, Port, Transmit};
use mad_cm::{Cm, Config, Connect, Event, EventKind, Offer, Route, Serves, Service};
use mad_wire::{CommId, Guid, Mad, PKey, PortId, Qpn};

/// Host numbers count from here, in the range that is set aside for benchmarks.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

fn ip_of(host: u32) -> IpAddr {
    Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + host).into()
}

fn service_of(host: u32) -> Service {
    SocketAddr::from((ip_of(host), 7471)).into()
}

/// A CM with one RoCE port, under a program that listens, and agrees to everything at once.
#[derive(Debug)]
pub struct Host {
    /// Its CM.
    pub cm: Cm,
    port: PortId,
    gid: GidEntry,
    last_qpn: u32,
}

impl Host {
    /// The host with this number, which is below 100,000.
    pub fn new(number: u32, config: Config, seed: u64) -> Self {
        let mut gid = GidEntry::default();
        (gid.gid, gid.kind) = (ip_of(number).into(), GidKind::RoceV2);
        let mut port = Port::default();
        (port.id.guid, port.id.number) = (Guid(u64::from(number) + 1), 1);
        (port.capabilities, port.gids, port.pkeys) =
            (Capabilities::ROCE, vec![gid], vec![PKey::DEFAULT]);
        let mut host = Self { cm: Cm::new(config, seed), port: port.id, gid, last_qpn: 1 };
        host.cm.set_port(port);
        host.cm.listen(service_of(number), Serves::Connections, 1024).expect("the port is free");
        host
    }

    fn offer(&mut self) -> Offer {
        self.last_qpn += 1;
        Offer::new(Qpn::from_low_bits(self.last_qpn))
    }

    /// Asks for a connection by IP address and port, as rdma_cm does.
    pub fn connect(&mut self, now: Instant, to: u32) -> CommId {
        let route = Route::new(Path::new(self.port, self.gid, ip_of(to).into()));
        let request = Connect::new(self.offer());
        self.cm.connect(now, service_of(to), &route, &request).expect("the CM has room")
    }

    /// Hands the CM a MAD from another host.
    pub fn receive(&mut self, now: Instant, from: u32, mad: &Mad) {
        self.cm.handle_mad(now, &Address::global(self.port, self.gid, ip_of(from).into()), mad);
    }

    /// Works off the timers that are due.
    pub fn handle_timeouts(&mut self, now: Instant) {
        while self.cm.poll_timeout().is_some_and(|due| due <= now) {
            self.cm.handle_timeout(now);
        }
    }

    /// The next event, which the program has then answered.
    pub fn answer_event(&mut self, now: Instant) -> Option<Event> {
        let event = self.cm.poll_event()?;
        let answered = match event.kind {
            EventKind::Requested(_) => {
                let offer = self.offer();
                self.cm.accept(now, event.id, &offer)
            }
            EventKind::Replied(_) => self.cm.establish(now, event.id, &[]),
            EventKind::Closed(_) => self.cm.disconnect(now, event.id, &[], None),
            _ => Ok(()),
        };
        answered.expect("events are answered before the next MAD or timer");
        Some(event)
    }

    /// The next MAD that leaves, and the number of the host that it goes to.
    pub fn send(&mut self) -> Option<(u32, Transmit)> {
        let transmit = self.cm.poll_transmit()?;
        self.cm.count_sent(&transmit);
        let [.., a, b, c, d] = transmit.to.grh.expect("RoCE has a GRH").remote.0;
        Some((u32::from_be_bytes([a, b, c, d]) - FIRST_ADDRESS.to_bits(), transmit))
    }
}

/// A requester and a listener, with nothing between them.
#[derive(Debug)]
pub struct Pair {
    /// The requester, and then the listener.
    pub hosts: [Host; 2],
    /// How many MADs have passed.
    pub messages: u64,
    now: Instant,
    pace: Duration,
}

impl Pair {
    /// Their clock moves on by `pace` for each new connection. That sets how many closed ones
    /// are still in timewait, or remembered.
    pub fn new(pace: Duration) -> Self {
        let hosts = [0, 1].map(|number| Host::new(number, Config::default(), number.into()));
        Self { hosts, messages: 0, now: Instant::ZERO, pace }
    }

    /// Opens `count` connections together, and adds the requester's IDs to `ids`.
    pub fn open(&mut self, count: u32, ids: &mut Vec<CommId>) {
        self.now = self.now + self.pace * count;
        self.hosts.iter_mut().for_each(|host| host.handle_timeouts(self.now));
        ids.extend((0..count).map(|_| self.hosts[0].connect(self.now, 1)));
        let established = self.settle(|event| matches!(event, EventKind::Established(_)));
        assert_eq!(established, 2 * count, "both ends establish every connection");
    }

    /// Closes these together, from the requester's end.
    pub fn close(&mut self, ids: impl IntoIterator<Item = CommId>) {
        let mut count = 0;
        for id in ids {
            self.hosts[0].cm.disconnect(self.now, id, &[], None).expect("it is open");
            count += 1;
        }
        let closed = self.settle(|event| matches!(event, EventKind::Closed(end) if end.is_clean()));
        assert_eq!(closed, 2 * count, "both ends close every connection");
    }

    /// Carries MADs until there are none. Returns how many events were `wanted`.
    fn settle(&mut self, wanted: impl Fn(&EventKind) -> bool) -> u32 {
        let mut found = 0;
        let mut answer = |host: &mut Host| {
            while let Some(event) = host.answer_event(self.now) {
                found += u32::from(wanted(&event.kind));
            }
        };
        self.hosts.iter_mut().for_each(&mut answer);
        loop {
            let before = self.messages;
            for from in [0, 1] {
                while let Some((to, transmit)) = self.hosts[from as usize].send() {
                    let host = &mut self.hosts[to as usize];
                    host.receive(self.now, from, &transmit.mad);
                    answer(host);
                    self.messages += 1;
                }
            }
            if self.messages == before {
                return found;
            }
        }
    }
}
