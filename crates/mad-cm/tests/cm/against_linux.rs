//! Whatever completes with Linux's timers at both ends completes with ours at either, and no later.
//!
//! Each seed is one connection with slow programs, lost messages and outages. The lab's
//! `differential` holds the kernel itself to the same rule.

use crate::harness::*;

/// For the order of messages that cross.
const MARGIN: Duration = Duration::from_millis(50);
const STEPS: [Kind; 6] = [Kind::Req, Kind::Rep, Kind::Rtu, Kind::Mra, Kind::Dreq, Kind::Drep];

#[derive(Debug)]
struct Case {
    follows_loss: bool,
    accept_time: Duration,
    establish_time: Duration,
    closer: usize,
    outage: Outage,
}

impl Case {
    fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut time = |most: &[u64]| {
            let most = most[rng.usize(..most.len())];
            ms(rng.u64(..=most))
        };
        let [accept_time, establish_time] = [(); 2].map(|()| time(&[0, 0, 900, 9000, 150_000]));
        // The shortest loses one message.
        let length = ms(1) + time(&[0, 2000, 9000, 40_000, 90_000]);
        let at = STEPS[rng.usize(..STEPS.len())];
        let outage = Outage { at, length, is_both_ways: rng.bool() };
        Self {
            follows_loss: rng.bool(),
            accept_time,
            establish_time,
            closer: rng.usize(A..=B),
            outage,
        }
    }

    fn play(&self, profiles: [TimerProfile; 2]) -> Outcome {
        let mut net = Net::idle(roce_ports, |_| {});
        for host in [A, B] {
            net.hosts[host].restart(host as u64, |config| config.timers = profiles[host]);
            net.hosts[host].is_automatic = true;
        }
        net.listen(B, service(B), 16);
        net.wire.latency = Duration::from_micros(100);
        if self.follows_loss {
            net.wire.lose(Kind::Req, 1);
            net.connect();
            net.wait(secs(6));
        }
        (net.hosts[A].establish_time, net.hosts[B].accept_time) =
            (self.establish_time, self.accept_time);
        net.hosts[B].arrivals.clear();
        // Linux may send no MRA where we draw one, so no outage begins with it.
        match self.outage.at {
            Kind::Mra => net.wire.lose(Kind::Mra, 1),
            _ => net.wire.cut(self.outage),
        }

        let (began, a) = (net.now, net.connect());
        net.run_out();
        let ids = [Some(a), net.hosts[B].arrivals.last().copied()];
        let time_of = |net: &Net, since: Instant, is_it: fn(&EventKind) -> bool| {
            [A, B].map(|host| {
                let (at, _) =
                    net.hosts[host].events.get(&ids[host]?)?.iter().find(|(_, it)| is_it(it))?;
                Some(*at - since)
            })
        };
        let established = time_of(&net, began, |it| matches!(it, EventKind::Established(_)));
        let open = [A, B].map(|host| net.hosts[host].established());

        // An outage of the opening may outlast it with one profile and not with another.
        net.wait(secs(100));
        let began = net.now;
        if established.iter().all(Option::is_some) {
            net.disconnect(self.closer, ids[self.closer].unwrap());
        }
        net.run_out();
        let is_clean = |it: &EventKind| matches!(it, EventKind::Closed(end) if end.is_clean());
        let (closed, requests) = (time_of(&net, began, is_clean), net.hosts[B].arrivals.len());
        Outcome { established, closed, requests, is_half_open: open[A] != open[B] }
    }
}

#[derive(Debug)]
struct Outcome {
    established: [Option<Duration>; 2],
    closed: [Option<Duration>; 2],
    requests: usize,
    is_half_open: bool,
}

impl Outcome {
    fn is_complete(&self) -> bool {
        self.established.iter().all(Option::is_some)
    }

    fn times(&self) -> impl Iterator<Item = Option<Duration>> {
        self.established.into_iter().chain(self.closed)
    }

    fn is_worse_than(&self, linux: &Self) -> bool {
        // A second request starts Linux's timers afresh, so that its tries fall between ours.
        let margin = if linux.requests > self.requests { linux_exp(20) } else { MARGIN };
        let is_later = |(ours, theirs): (Option<Duration>, Option<Duration>)| {
            theirs.is_some_and(|theirs| ours.is_none_or(|ours| ours > theirs + margin))
        };
        let is_slower =
            self.times().zip(linux.times()).any(is_later) || self.requests > linux.requests;
        (linux.is_complete() && is_slower) || (self.is_half_open && !linux.is_half_open)
    }
}

#[test]
fn adaptive_timers_are_never_worse_than_those_of_linux() {
    use TimerProfile::{Adaptive, Linux};
    let seeds = std::env::var("SEEDS").map_or(3000, |count| count.parse().unwrap());
    let (mut completed, mut sooner, mut worse) = (0, 0, Vec::new());
    for seed in 0..seeds {
        let case = Case::new(seed);
        let linux = case.play([Linux; 2]);
        completed += u64::from(linux.is_complete());
        for profiles in [[Adaptive, Linux], [Linux, Adaptive], [Adaptive; 2]] {
            let ours = case.play(profiles);
            sooner += u64::from(linux.is_worse_than(&ours));
            if ours.is_worse_than(&linux) {
                worse.push(format!("seed {seed}, {profiles:?}: {case:?}\n  {ours:?}\n  {linux:?}"));
            }
        }
    }
    assert!(
        worse.is_empty(),
        "{} are worse:\n{}",
        worse.len(),
        worse[..worse.len().min(8)].join("\n")
    );
    assert!(completed > seeds * 3 / 4 && sooner > seeds / 4, "{completed}, {sooner}");
}
