//! Real stacks under random faults and random users. A run depends on its seed alone.
//!
//! `SEED=1234 cargo test -p madstack --test seeded -- --nocapture` replays one run and prints its
//! story. `RUNS=1000000` makes a longer search.

#[path = "../random_runs/mod.rs"]
mod random_runs;
mod users;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use fastrand::Rng;
use mad_sim::topology::Topology;
use mad_sim::{Fabric, Faults, Host};
use madstack::wire::cm::Message;
use madstack::{
    Connection, End, Error, Incoming, Instant, Listener, Pending, QpAttributes, Qpn, Reply, Stack,
};

use crate::random_runs::setting;

const PORT: u16 = 7471;

/// One boot of one host. Its handles are still used after the next boot, and must not hang.
struct Process {
    stack: Stack,
    listener: Option<Listener>,
    /// Each boot starts from the same number, so that peers meet stale connections.
    last_qpn: u32,
}

/// What a user holds of one end of a connection.
enum Handle {
    Connecting(Pending<Result<Reply, Error>>),
    Replied(Reply),
    Asked(Incoming),
    Accepting(Pending<Result<Connection, Error>>),
    Open(Connection),
    /// Dropped or disconnecting: two waits for its end, and one for the end of timewait.
    Closing([Pending<End>; 2], Pending<()>, Option<Connection>),
    Releasing(Pending<()>),
}

/// One end of a request. A request has one more for each process whose listener it reached.
struct Side {
    request: u32,
    process: usize,
    is_listeners: bool,
    qpn: Qpn,
    handle: Option<Handle>,
    has_accepted: bool,
    has_rejected: bool,
    established: Option<QpAttributes>,
    outcome: Option<&'static str>,
}

struct Run {
    rng: Rng,
    fabric: Fabric,
    /// Each host, and its latest process.
    hosts: Vec<(Host, usize)>,
    processes: Vec<Process>,
    sides: Vec<Side>,
    is_infiniband: bool,
    /// Whether every MAD arrives and every host stays up, so that no end can be left in the dark.
    is_reliable: bool,
    has_restarted: bool,
    story: Option<Vec<(Instant, String)>>,
}

impl Run {
    fn new(seed: u64, tells_story: bool) -> Self {
        let mut rng = Rng::with_seed(!seed);
        let (is_infiniband, count) = (rng.u8(..5) == 0, rng.usize(2..=3));
        let (fabric, hosts): (_, Vec<_>) = if is_infiniband {
            let fabric = Fabric::from_topology(seed, &Topology::fat_tree(2).unwrap());
            fabric.start_sm(&fabric.host("core-0-0").unwrap());
            let hosts = ["host-0-0-0", "host-1-0-0"].map(|name| fabric.host(name).unwrap());
            hosts.iter().for_each(Host::add_ipoib);
            (fabric, hosts.into())
        } else {
            let fabric = Fabric::new(seed);
            let hosts = ["a", "b", "c"][..count].iter().map(|name| fabric.add_host(name)).collect();
            (fabric, hosts)
        };
        let is_reliable = rng.u8(..4) == 0;
        let faults = Faults::default()
            .loss(if is_reliable { 0.0 } else { rng.choice([0.0, 0.05, 0.2, 0.5]).unwrap() })
            .duplication(rng.choice([0.0, 0.1, 0.5]).unwrap())
            .delay(Duration::from_micros(rng.choice([0, 50, 20_000]).unwrap()))
            .jitter(Duration::from_micros(rng.choice([0, 100, 200_000]).unwrap()));
        fabric.set_faults(faults);
        if tells_story {
            fabric.record();
        }
        let mut run = Self {
            rng,
            fabric,
            hosts: hosts.into_iter().map(|host| (host, 0)).collect(),
            processes: Vec::new(),
            sides: Vec::new(),
            is_infiniband,
            is_reliable,
            has_restarted: false,
            story: tells_story.then(Vec::new),
        };
        run.tell(format_args!("{faults:?}"));
        (0..run.hosts.len()).for_each(|host| run.boot(host));
        run
    }

    fn tell(&mut self, line: fmt::Arguments<'_>) {
        if let Some(story) = &mut self.story {
            story.push((self.fabric.now(), line.to_string()));
        }
    }

    /// What the users did, and the MADs, in the order of time.
    fn take_story(&mut self) -> Vec<String> {
        let mut story = self.story.take().unwrap_or_default();
        for packet in self.fabric.take_trace() {
            let header = packet.mad.header;
            let what = Message::view(&packet.mad).filter(|_| header.class().0 == 7);
            let what = what.map_or(header.method().to_string(), |cm| cm.kind().to_string());
            let (from, to, ids) = (packet.from, packet.to, &packet.mad.data[..8]);
            story.push((packet.sent, format!("  {from} > {to} {what} {ids:02x?} {}", packet.fate)));
        }
        story.sort_by_key(|&(at, _)| at);
        story
            .into_iter()
            .map(|(at, line)| format!("{:>16.6?} {line}", at - Instant::ZERO))
            .collect()
    }

    fn boot(&mut self, host: usize) {
        let stack = Stack::open_on(self.hosts[host].0.transport()).unwrap();
        self.hosts[host].1 = self.processes.len();
        self.processes.push(Process { stack, listener: None, last_qpn: 0x100 });
        self.toggle_listener(host);
    }

    fn toggle_listener(&mut self, host: usize) {
        let process = &mut self.processes[self.hosts[host].1];
        if process.listener.take().is_none() {
            let address = SocketAddr::from((Ipv6Addr::UNSPECIFIED, PORT));
            let backlog = self.rng.choice([1, 100, 100]).unwrap();
            process.listener = process.stack.listen_with_backlog(address, backlog).ok();
        }
        let listens = process.listener.is_some();
        self.tell(format_args!("host {host} listens: {listens}"));
    }

    /// From a microsecond to about a minute, each power of two as likely as any other.
    fn any_time(&mut self) -> Duration {
        let power = self.rng.u32(..26);
        Duration::from_micros(self.rng.u64(1 << power..2 << power))
    }

    fn mishap(&mut self, index: usize) {
        let (host, mishap) = (self.hosts[index].0.clone(), self.rng.u8(..5));
        let name = ["restarts", "loses its device", "goes mute", "loses its link", "recovers"];
        self.tell(format_args!("host {index} {}", name[usize::from(mishap)]));
        match mishap {
            0 => {
                host.restart();
                self.has_restarted = true;
                self.boot(index);
            }
            1 => host.remove_device(),
            2 => host.set_mute(true),
            3 => host.set_link_up(false),
            _ => {}
        }
        if mishap == 4 || self.rng.bool() {
            let time = self.any_time();
            self.fabric.run_for(time);
            self.tell(format_args!("host {index} is back"));
            host.restore_device();
            host.set_mute(false);
            host.set_link_up(true);
        }
    }

    fn act(&mut self) {
        let host = self.rng.usize(..self.hosts.len());
        match self.rng.u8(..40) {
            0..8 => self.connect(host),
            8..18 if !self.sides.is_empty() => {
                let side = self.rng.usize(..self.sides.len());
                self.advance(side, true);
            }
            18..28 => {
                self.fabric.run_for(Duration::from_millis(self.rng.choice([1, 30, 300]).unwrap()));
                self.advance_all();
            }
            28..31 => self.take_requests(),
            31 => self.toggle_listener(host),
            32 if !self.is_reliable => self.mishap(host),
            _ => {
                let time = self.any_time();
                self.fabric.run_for(time);
            }
        }
    }

    /// Lets patient users finish what they have begun. After that, only open connections are left.
    fn come_to_rest(&mut self) {
        for _ in 0..4 {
            self.advance_all();
            self.fabric.run_for(Duration::from_millis(500));
        }
        for _ in 0..5 {
            self.fabric.settle();
            self.advance_all();
        }
        for (number, side) in self.sides.iter().enumerate() {
            assert!(matches!(side.handle, None | Some(Handle::Open(_))), "side {number} hangs");
            // The CM has no keep-alive, so nobody learns of a peer that has stopped waiting.
            let is_excused = |peer: &Side| {
                matches!(peer.outcome, Some("out of retries" | "deadline" | "dropped"))
                    && self.processes[peer.process].stack.stats().total().cm_timeouts.total() > 0
            };
            let is_half_open = side.handle.is_some()
                && !self.peers(number).any(|peer| peer.handle.is_some() || is_excused(peer));
            assert!(
                !(is_half_open && self.is_reliable),
                "side {number} is open, but its peer is not"
            );
        }
    }

    fn play(&mut self) {
        (0..self.rng.u32(10..100)).for_each(|_| self.act());
        self.come_to_rest();
        for side in 0..self.sides.len() {
            if let Some(Handle::Open(connection)) = self.sides[side].handle.take() {
                self.sides[side].handle = self.close(side, connection);
                self.fabric.run_for(Duration::from_millis(self.rng.choice([0, 0, 900]).unwrap()));
            }
        }
        self.come_to_rest();
        assert!(self.sides.iter().all(|side| side.handle.is_none() && side.outcome.is_some()));
        for (number, process) in self.processes.iter().enumerate() {
            let tables = process.stack.tables();
            assert!(tables.is_empty(), "process {number} is left with {tables:?}");
        }
    }
}

#[test]
fn every_request_is_resolved_once_and_all_tables_drain() {
    let (replayed, runs) = (setting("SEED"), setting("RUNS").unwrap_or(10_000));
    let mut outcomes = BTreeMap::<_, u64>::new();
    for seed in replayed.map_or(0..=runs.max(1) - 1, |seed| seed..=seed) {
        let mut run = Run::new(seed, replayed.is_some());
        let has_passed = panic::catch_unwind(AssertUnwindSafe(|| run.play())).is_ok();
        run.take_story().iter().for_each(|line| println!("{line}"));
        assert!(
            has_passed,
            "seed {seed} failed. Replay it with\n  \
             SEED={seed} cargo test -p madstack --test seeded -- --nocapture"
        );
        for outcome in run.sides.iter().filter_map(|side| side.outcome) {
            *outcomes.entry(outcome).or_default() += 1;
        }
    }
    println!("{outcomes:#?}");

    // The runs prove little unless they reach the rare ends too.
    let rare =
        ["stale", "stale connection", "undecided", "port gone", "deadline", "out of retries"];
    let is_whole = replayed.is_none() && runs >= 10_000;
    assert!(!is_whole || rare.iter().all(|outcome| outcomes.contains_key(outcome)));
}

#[test]
fn a_seed_repeats_exactly() {
    let record = |seed| {
        let mut run = Run::new(seed, true);
        run.play();
        (run.fabric.take_trace(), run.take_story())
    };
    let mut stories = BTreeSet::new();
    for seed in 0..300 {
        let first = record(seed);
        assert!(first == record(seed), "seed {seed} gave two different runs");
        assert!(stories.insert(first.1), "seed {seed} gave the run of another");
    }
}
