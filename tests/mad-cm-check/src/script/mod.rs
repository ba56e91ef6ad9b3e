//! Any bytes, played as calls, messages, mishaps and steps of the clock among three hosts.
//!
//! A script is a row of records of [`RECORD`] bytes. The first chooses the settings and the
//! network's faults, and each other one is a step. So a change to one record leaves the meaning of
//! the others alone, which suits a fuzzer.

mod choices;
mod forge;
mod world;

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use mad_cm::{QpType, State, TimerProfile};
use mad_wire::{CommId, TimeoutExp};

use self::choices::Choices;
use self::world::{Packet, Weather, World};
use crate::fabric::{Fabric, infiniband_ports, roce_ports};
use crate::invariants::Verdict;
use crate::node::{Ask, Call, Input, Mishap, Numbering, QueuePair};
use crate::{Failure, Setup};

/// The bytes of one record.
pub const RECORD: usize = 16;
/// The most steps that are played.
pub const MAX_STEPS: usize = 256;

/// What a script has reached.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    /// How many ends were established.
    pub established: usize,
    /// Each way in which a handle, or the loading of a path, has ended.
    pub endings: BTreeSet<String>,
}

/// A script of so many random steps.
pub fn random(seed: u64, steps: usize) -> Vec<u8> {
    let mut script = vec![0; RECORD * (1 + steps)];
    Rng::with_seed(seed).fill(&mut script);
    script
}

/// Plays a script and lets all come to rest, with the invariants checked at each step.
pub fn play(script: &[u8]) -> Result<Coverage, Failure> {
    // Only a run that fails is worth the time that its words take.
    play_once(script, None).or_else(|_| play_once(script, Some(Vec::new())))
}

fn play_once(script: &[u8], trace: Option<Vec<String>>) -> Result<Coverage, Failure> {
    let mut records = script.chunks(RECORD).map(Choices);
    let (setup, weather) = settings(&mut records.next().unwrap_or(Choices(&[])));
    let is_timely = setup.is_timely;
    let mut world = World::new(setup, weather);
    world.trace = trace;
    let steps = records.take(MAX_STEPS).try_for_each(|mut it| step(&mut world, &mut it, is_timely));
    match steps.and_then(|()| come_to_rest(&mut world)) {
        Ok(()) => Ok(world.coverage),
        Err(violation) => Err(Failure { violation, trace: world.trace.unwrap_or_default() }),
    }
}

fn settings(choices: &mut Choices<'_>) -> (Setup, Weather) {
    let mut setup = Setup {
        is_timely: choices.one_in(2),
        ports: choices.among(&[roce_ports, infiniband_ports]),
        backlog: 8 - choices.below(8),
        ..Setup::default()
    };
    let config = &mut setup.config;
    config.timers = choices.among(&[TimerProfile::Adaptive, TimerProfile::Linux]);
    config.window = choices.among(&[128, 3, 1]);
    config.max_connections = choices.among(&[1000, 1000, 6]);
    config.mra_timeout = TimeoutExp::saturating(24 - choices.below(15) as u8);
    config.drep_grace = choices.time_up_to(Duration::from_secs(1));
    config.ephemeral_ports = 32768..=choices.among(&[60999, 32770]);
    let weather = Weather {
        loss: choices.among(&[0, 10, 30, 60]),
        duplication: choices.below(40) as u8,
        // The paths' packet lifetime is 268 ms.
        max_delay_ms: choices.among(&[0, 5, 268]),
    };
    (setup, weather)
}

fn step(world: &mut World, choices: &mut Choices<'_>, is_timely: bool) -> Verdict {
    // The fate of a step's messages must not depend on how many were sent before.
    let seed = choices.0.iter().fold(0, |seed: u64, &byte| seed.rotate_left(5) ^ u64::from(byte));
    world.rng = Rng::with_seed(seed);
    let (kind, host) = (choices.byte(), choices.below(Fabric::HOSTS));
    match kind {
        0..30 => world.apply(host, &Input::Connect(ask(choices)))?,
        30..36 => world.apply(host, &Input::Lookup(ask(choices)))?,
        36..76 => world.wait(Some(choices.time_up_to(Duration::from_millis(400))))?,
        76..80 => world.wait(Some(choices.time_up_to(Duration::from_secs(100))))?,
        80 => world.apply(host, &Input::Mishap(Mishap::PortLoss(choices.below(2))))?,
        81 => world.apply(host, &Input::Mishap(Mishap::ColdRestart))?,
        82 => world.nodes[host].clone().check_silence()?,
        // A requester's successor begins its tries again, which the listener cannot know.
        83..87 if !is_timely => world.apply(host, &Input::Mishap(Mishap::Handover))?,
        87..102 if !is_timely => {
            if let Some(&Packet { to, sender, mad }) = choices.recent(&world.log) {
                world.apply(to, &Input::Mad(sender, Box::new(mad)))?;
            }
        }
        102..132 if !is_timely => {
            if let Some(Packet { to, sender, mad }) = forge::forge(choices, &world.log) {
                world.apply(to, &Input::Forged(sender, Box::new(mad)))?;
            }
        }
        _ => {
            let (ids, chosen): (Vec<CommId>, _) =
                (world.nodes[host].ids().collect(), choices.byte());
            let calls = Calls::choose(choices);
            for (_, id) in (0..).zip(ids).filter(|(place, _)| chosen >> (place % 8) & 1 == 0) {
                if let Some(call) = calls.in_state(world.nodes[host].cm.state(id)) {
                    world.apply(host, &Input::Call(id, call))?;
                }
            }
        }
    }
    world.wait(Some(Duration::ZERO))
}

fn queue_pair(choices: &mut Choices<'_>) -> QueuePair {
    let number = match choices.below(10) {
        0..7 => Numbering::Fresh,
        7..9 => Numbering::LowestFree,
        _ => Numbering::Fixed,
    };
    let depths = choices.byte();
    QueuePair { number, depths: (depths >> 4, depths & 0xf) }
}

fn deadline(choices: &mut Choices<'_>, one_in: usize) -> Option<Duration> {
    let time = choices.time_up_to(Duration::from_secs(3));
    choices.one_in(one_in).then_some(time)
}

fn ask(choices: &mut Choices<'_>) -> Ask {
    use QpType::{Rc, Uc, Xrc};
    Ask {
        to: choices.below(Fabric::HOSTS),
        way: choices.below(4),
        has_alternate: choices.one_in(5),
        is_served: !choices.one_in(20),
        transport: choices.among(&[Rc, Rc, Rc, Rc, Uc, Xrc]),
        queue_pair: queue_pair(choices),
        timeout: Duration::from_millis(choices.among(&[4000, 1000, 50, 1])),
        retries: 15 - choices.below(16) as u8,
        deadline: deadline(choices, 5),
    }
}

/// Mostly the call that a state asks for, and otherwise any, which may well be refused.
struct Calls {
    accept: Call,
    when_established: Call,
    regardless: Option<Call>,
}

impl Calls {
    fn choose(choices: &mut Choices<'_>) -> Self {
        use Call::*;
        let (accept, disconnect) = (Accept(queue_pair(choices)), Disconnect(deadline(choices, 2)));
        let load = LoadPath { way: choices.below(4), sl: choices.below(3) as u8 };
        let when_established = choices.among(&[disconnect, load, AcceptPath, AcceptPath]);
        let any = choices.among(&[
            accept,
            Establish,
            NotifyEstablished,
            Reject,
            disconnect,
            Abandon,
            load,
            AcceptPath,
            RefusePath,
            NotifyMigrated,
            AnswerLookup,
            RefuseLookup,
        ]);
        Self { accept, when_established, regardless: choices.one_in(4).then_some(any) }
    }

    fn in_state(&self, state: Option<State>) -> Option<Call> {
        self.regardless.or(match state {
            Some(State::ReqReceived) => Some(self.accept),
            Some(State::RepReceived) => Some(Call::Establish),
            Some(State::Established) => Some(self.when_established),
            Some(State::DreqReceived) => Some(Call::Disconnect(None)),
            Some(_) => None,
            None => Some(Call::AnswerLookup),
        })
    }
}

/// The users close what is still open once all else has ended, with the network at work.
fn come_to_rest(world: &mut World) -> Verdict {
    world.wait(None)?;
    for host in 0..Fabric::HOSTS {
        for id in world.nodes[host].ids().collect::<Vec<_>>() {
            world.apply(host, &Input::Call(id, Call::Abandon))?;
        }
    }
    world.wait(None)?;
    world.nodes.iter().try_for_each(|node| node.clone().check_silence())
}
