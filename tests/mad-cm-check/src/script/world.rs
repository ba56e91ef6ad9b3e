//! Three hosts on one clock, and a network that loses, repeats and delays at random.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use mad_agent::{Address, Instant};
use mad_cm::EventKind;
use mad_wire::Mad;

use super::Coverage;
use crate::fabric::Fabric;
use crate::invariants::{Invariant, Verdict};
use crate::node::{Input, Node};
use crate::story::tell;
use crate::{Setup, describe};

/// The most arrivals and timers in one wait.
const MAX_STEPS: usize = 200_000;

#[derive(Clone, Copy, Debug)]
pub(super) struct Packet {
    pub(super) to: usize,
    pub(super) sender: Address,
    pub(super) mad: Mad,
}

/// Each rate is in percent.
pub(super) struct Weather {
    pub(super) loss: u8,
    pub(super) duplication: u8,
    pub(super) max_delay_ms: u64,
}

pub(super) struct World {
    pub(super) nodes: [Node; Fabric::HOSTS],
    /// All that was sent, lost or not.
    pub(super) log: Vec<Packet>,
    pub(super) rng: Rng,
    pub(super) coverage: Coverage,
    pub(super) trace: Option<Vec<String>>,
    now: Instant,
    fabric: Rc<Fabric>,
    weather: Weather,
    /// When each copy arrives, its place in the log, and which copy it is.
    in_flight: BTreeSet<(Instant, usize, usize)>,
}

impl World {
    pub(super) fn new(setup: Setup, weather: Weather) -> Self {
        let (fabric, setup) = (Rc::new(Fabric::new(setup.ports)), Rc::new(setup));
        let nodes = std::array::from_fn(|host| Node::new(&setup, &fabric, host));
        let (log, coverage, trace, now, in_flight) = Default::default();
        Self {
            nodes,
            log,
            rng: Rng::with_seed(0),
            coverage,
            trace,
            now,
            fabric,
            weather,
            in_flight,
        }
    }

    /// One step of one host, with all its checks.
    pub(super) fn apply(&mut self, host: usize, input: &Input) -> Verdict {
        self.nodes[host].now = self.now;
        let output = self.nodes[host].step(input);
        if let Some(trace) = &mut self.trace {
            let time = self.now - Instant::ZERO;
            trace.push(format!("{time:>12.3?} {}", tell(host, input, output.as_ref().ok())));
        }
        let output = output?;
        for event in &output.events {
            match event.kind {
                EventKind::Established(_) => {
                    self.coverage.established += 1;
                    self.nodes
                        .iter()
                        .try_for_each(|peer| self.nodes[host].check_agreement(peer))?;
                }
                EventKind::Closed(_) | EventKind::Found(_) | EventKind::PathLoaded(_) => {
                    self.coverage.endings.insert(describe(&event.kind));
                }
                _ => {}
            }
        }
        for sent in output.sent {
            let Some((to, sender)) = self.fabric.route(host, &sent.to) else { continue };
            let (Weather { loss, duplication, max_delay_ms }, rng) = (&self.weather, &mut self.rng);
            let copies =
                usize::from(rng.u8(..100) >= *loss) + usize::from(rng.u8(..100) < *duplication);
            for copy in 0..copies {
                let at = self.now + Duration::from_millis(rng.u64(..=*max_delay_ms));
                self.in_flight.insert((at, self.log.len(), copy));
            }
            self.log.push(Packet { to, sender, mad: sent.mad });
        }
        Ok(())
    }

    /// Lets time pass. With `None`, until nothing is left to happen.
    pub(super) fn wait(&mut self, time: Option<Duration>) -> Verdict {
        let end = self.now + time.unwrap_or(Duration::MAX);
        for _ in 0..MAX_STEPS {
            let arrival = self.in_flight.first().map(|&(at, ..)| (at, None));
            let timers = self.nodes.iter().filter_map(|it| Some((it.next_timer()?, Some(it.host))));
            let Some((at, timer_of)) = timers.chain(arrival).min().filter(|&(at, _)| at <= end)
            else {
                self.now = time.map_or(self.now, |_| end);
                return Ok(());
            };
            self.now = self.now.max(at);
            if let Some(host) = timer_of {
                self.apply(host, &Input::Timer)?;
            } else if let Some((_, place, _)) = self.in_flight.pop_first() {
                let Packet { to, sender, mad } = self.log[place];
                self.apply(to, &Input::Mad(sender, Box::new(mad)))?;
            }
        }
        Invariant::Drains.require(false, format_args!("the network never falls quiet"))
    }
}
