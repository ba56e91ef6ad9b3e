//! One fabric: its hosts, what befalls them, and the tasks of their users.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fmt;
use std::future::poll_fn;
use std::net::{Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{AbortHandle, LocalBoxFuture, abortable};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use mad_cm::TimerProfile;
use mad_cm_check::invariants::{Arrivals, Terms, Verdict, drained};
use mad_sim::topology::Topology;
use mad_sim::{Fabric, Faults, Host};
use madstack::{Config, Instant, Pending, Stack};

use crate::Tally;

pub(crate) const PORT: u16 = 7471;
const ROCE_HOSTS: usize = 64;
const REQUESTS: u32 = 2000;

/// One boot of one host. Its users go on after the next boot, and must not hang.
pub(crate) struct Process {
    pub(crate) stack: Stack,
    /// Each boot starts from the same number, so that peers meet stale connections.
    pub(crate) last_qpn: Cell<u32>,
    pub(crate) arrivals: RefCell<Arrivals<u32>>,
    listening: AbortHandle,
}

pub(crate) struct Cluster {
    pub(crate) rng: RefCell<Rng>,
    pub(crate) hosts: Vec<Host>,
    /// By request: the terms of its established requester, and the listener's end that it answered.
    pub(crate) requesters: RefCell<HashMap<u32, (Terms, u32)>>,
    pub(crate) last_end: Cell<u32>,
    /// Each host's processes, of which the last is alive.
    processes: RefCell<Vec<Vec<Rc<Process>>>>,
    /// A host that nothing befalls, for the users to sleep on.
    clock: Stack,
    spawned: RefCell<Vec<LocalBoxFuture<'static, Verdict>>>,
    tally: RefCell<Tally>,
    tells_story: bool,
}

/// One fabric in five is an InfiniBand fat tree.
fn fabric_of(seed: u64) -> (Fabric, Vec<Host>) {
    if seed % 5 != 4 {
        let fabric = Fabric::new(seed);
        let hosts = (0..=ROCE_HOSTS).map(|host| fabric.add_host(&format!("host-{host}"))).collect();
        return (fabric, hosts);
    }
    let fabric = Fabric::from_topology(seed, &Topology::fat_tree(4).unwrap());
    fabric.start_sm(&fabric.host("core-0-0").unwrap());
    let name = |host: u8| format!("host-{}-{}-{}", host / 4, host / 2 % 2, host % 2);
    let hosts: Vec<_> = (0..16).map(|host| fabric.host(&name(host)).unwrap()).collect();
    hosts.iter().for_each(Host::add_ipoib);
    (fabric, hosts)
}

impl Cluster {
    pub(crate) fn run(seed: u64, tells_story: bool) -> Verdict<Tally> {
        let (mut rng, (fabric, mut hosts)) = (Rng::with_seed(!seed), fabric_of(seed));
        let faults = Faults::default()
            .loss(rng.choice([0.01, 0.05, 0.1, 0.3]).unwrap())
            .duplication(rng.choice([0.01, 0.1, 0.3]).unwrap())
            .delay(Duration::from_micros(rng.choice([2, 50, 20_000]).unwrap()))
            .jitter(Duration::from_micros(rng.choice([100, 5_000, 200_000]).unwrap()));
        fabric.set_faults(faults);
        let clock = Stack::open_on(hosts.pop().unwrap().transport()).unwrap();
        let (requesters, last_end, spawned, tally) = Default::default();
        let cluster = Rc::new(Self {
            rng: rng.into(),
            processes: vec![Vec::new(); hosts.len()].into(),
            hosts,
            requesters,
            last_end,
            clock,
            spawned,
            tally,
            tells_story,
        });
        cluster.tell(format_args!("{faults:?}"));
        (0..cluster.hosts.len()).for_each(|host| cluster.boot(host));
        cluster.spawn(Rc::clone(&cluster).direct());
        cluster.finish_tasks(&fabric)?;
        fabric.settle();
        let processes = cluster.processes.take();
        processes.iter().flatten().try_for_each(|process| drained(&process.stack.tables()))?;
        Ok(cluster.tally.take())
    }

    /// The fabric panics if a task waits for something that no timer will end.
    fn finish_tasks(&self, fabric: &Fabric) -> Verdict {
        let mut tasks = FuturesUnordered::new();
        fabric.block_on(poll_fn(|context| {
            loop {
                tasks.extend(self.spawned.take());
                match tasks.poll_next_unpin(context) {
                    Poll::Ready(Some(verdict)) => verdict?,
                    _ if !self.spawned.borrow().is_empty() => {}
                    Poll::Ready(None) => return Poll::Ready(Ok(())),
                    Poll::Pending => return Poll::Pending,
                }
            }
        }))
    }

    fn spawn(&self, task: impl Future<Output = Verdict> + 'static) {
        self.spawned.borrow_mut().push(task.boxed_local());
    }

    pub(crate) fn tell(&self, line: fmt::Arguments<'_>) {
        if self.tells_story {
            println!("{:>16.6?} {line}", self.clock.now() - Instant::ZERO);
        }
    }

    pub(crate) fn count(&self, outcome: &'static str) {
        *self.tally.borrow_mut().entry(outcome).or_default() += 1;
    }

    pub(crate) fn below(&self, limit: usize) -> usize {
        self.rng.borrow_mut().usize(..limit)
    }

    pub(crate) fn one_in(&self, times: usize) -> bool {
        self.below(times) == 0
    }

    /// From a microsecond to about two minutes, each power of two as likely as any other.
    pub(crate) fn any_time(&self) -> Duration {
        let power = self.below(27);
        Duration::from_micros(((1 << power) + self.below(1 << power)) as u64)
    }

    pub(crate) fn pause(&self) -> Pending<()> {
        self.clock.sleep(self.any_time())
    }

    /// Longer than any peer waits for an answer.
    pub(crate) fn long_pause(&self) -> Pending<()> {
        self.clock.sleep(Duration::from_secs(1800))
    }

    fn process_of(&self, host: usize) -> Rc<Process> {
        Rc::clone(self.processes.borrow()[host].last().unwrap())
    }

    fn boot(self: &Rc<Self>, host: usize) {
        let mut config = Config::default();
        config.cm.timers = [TimerProfile::Adaptive, TimerProfile::Linux][self.below(2)];
        config.cm.window = [128, 128, 2][self.below(3)];
        let stack = Stack::open_on_with(self.hosts[host].transport(), config).unwrap();
        let address = SocketAddr::from((Ipv6Addr::UNSPECIFIED, PORT));
        let listener = stack.listen_with_backlog(address, [128, 128, 8][self.below(3)]).unwrap();
        let cluster = Rc::clone(self);
        let (listen, listening) = abortable(async move {
            loop {
                let incoming = listener.next().await.unwrap();
                cluster.spawn(Rc::clone(&cluster).serve(cluster.process_of(host), incoming));
            }
        });
        self.spawn(listen.map(|_| Ok(())));
        let process =
            Process { stack, last_qpn: 0x100.into(), arrivals: <_>::default(), listening };
        self.processes.borrow_mut()[host].push(Rc::new(process));
    }

    /// Starts the requests, in bursts, and the mishaps between them.
    async fn direct(self: Rc<Self>) -> Verdict {
        let is_suffering: Vec<Rc<Cell<bool>>> = self.hosts.iter().map(|_| Rc::default()).collect();
        for request in 0..REQUESTS {
            // A few hosts are busy, so that windows and backlogs fill.
            let any_host = || self.below(if self.one_in(2) { 3 } else { self.hosts.len() });
            let (from, to) = (any_host(), any_host());
            self.tell(format_args!("request {request}: host {from} asks host {to}"));
            self.spawn(Rc::clone(&self).request(self.process_of(from), to, request));
            if self.one_in(50) && !is_suffering[to].replace(true) {
                let flag = Rc::clone(&is_suffering[to]);
                self.spawn(Rc::clone(&self).mishap(to).inspect(move |_| flag.set(false)));
            }
            if self.one_in(8) {
                self.pause().await;
            }
        }
        self.clock.sleep(Duration::from_secs(300)).await;
        (0..self.hosts.len()).for_each(|host| self.process_of(host).listening.abort());
        Ok(())
    }

    async fn mishap(self: Rc<Self>, index: usize) -> Verdict {
        let (host, mishap) = (&self.hosts[index], self.below(4));
        let name = ["restarts", "device removals", "mute spells", "link losses"][mishap];
        self.tell(format_args!("host {index} begins one of the {name}"));
        self.count(name);
        let set = |is_struck: bool| match (mishap, is_struck) {
            (0, true) => {
                self.process_of(index).listening.abort();
                host.restart();
                self.boot(index);
            }
            (0, false) => {}
            (1, true) => host.remove_device(),
            (1, false) => host.restore_device(),
            (2, _) => host.set_mute(is_struck),
            _ => host.set_link_up(!is_struck),
        };
        set(true);
        self.pause().await;
        self.tell(format_args!("host {index} is well"));
        set(false);
        Ok(())
    }
}
