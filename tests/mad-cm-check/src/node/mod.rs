//! One host: a real CM, its user and its clock. Every step is checked.

mod checks;
mod input;
mod user;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

pub(crate) use input::{Ask, Call, Input, Mishap, Numbering, Output, QueuePair};
use mad_agent::{Address, Instant, Transmit};
use mad_cm::{Cm, EventKind, Serves, State};
use mad_wire::cm::{MessageKind, Rep};
use mad_wire::{CommId, Mad, Psn, Qpn};

use self::checks::Agreed;
use self::user::{Held, Tag};
use crate::fabric::Fabric;
use crate::invariants::{Arrivals, Handles, Invariant, Verdict, Violation};
use crate::{Flaw, Setup};

/// What a host has done so far, of the things that a search must bound.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub(crate) struct Spent {
    pub(crate) connections: u16,
    pub(crate) lookups: u16,
    pub(crate) arrivals: u16,
    pub(crate) paths: u16,
    pub(crate) mishaps: u16,
    /// REPs that a duplicate REQ has drawn.
    pub(crate) echoes: u16,
    /// Cancels that were remembered for a request that was not there.
    pub(crate) cancels: u16,
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) host: usize,
    pub(crate) cm: Cm,
    pub(crate) now: Instant,
    pub(crate) spent: Spent,
    setup: Rc<Setup>,
    fabric: Rc<Fabric>,
    restarts: u16,
    /// MADs since the last restart, to compare the counters with.
    sent: u64,
    held: BTreeMap<CommId, Held>,
    handles: Handles<CommId>,
    arrivals: Arrivals<Tag>,
    /// Each end that was ever established here. Restarts keep it, since the peer may be later.
    agreed: BTreeMap<Tag, Agreed>,
}

fn boot(setup: &Setup, fabric: &Fabric, host: usize, restarts: u16) -> Cm {
    let mut cm = Cm::new(setup.config.clone(), u64::from(restarts) << 8 | host as u64);
    fabric.ports[host].iter().for_each(|port| cm.set_port(port.clone()));
    for serves in [Serves::Connections, Serves::Lookups] {
        cm.listen(fabric.listened_on(), serves, setup.backlog).expect("nobody listens yet");
    }
    cm
}

fn is_rep(transmit: &Transmit) -> bool {
    transmit.mad.header.attribute_id() == MessageKind::Rep.attribute_id()
}

impl Node {
    pub(crate) fn new(setup: &Rc<Setup>, fabric: &Rc<Fabric>, host: usize) -> Self {
        let (spent, held, handles, arrivals, agreed) = Default::default();
        Self {
            host,
            cm: boot(setup, fabric, host, 0),
            now: Instant::ZERO,
            spent,
            setup: Rc::clone(setup),
            fabric: Rc::clone(fabric),
            restarts: 0,
            sent: 0,
            held,
            handles,
            arrivals,
            agreed,
        }
    }

    /// The user's handles.
    pub(crate) fn ids(&self) -> impl Iterator<Item = CommId> {
        self.held.keys().copied()
    }

    pub(crate) fn next_timer(&self) -> Option<Instant> {
        let is_stopped = match self.setup.flaw {
            Some(Flaw::WaitsForDrep) => {
                self.ids().any(|id| self.cm.state(id) == Some(State::DreqSent))
            }
            Some(Flaw::NeverForgets) => self.held.is_empty(),
            _ => false,
        };
        self.cm.poll_timeout().filter(|_| !is_stopped)
    }

    /// The same for hosts that will behave alike, whatever their clocks show.
    pub(crate) fn fingerprint(&self) -> u64 {
        let mut state = DefaultHasher::new();
        self.cm.hash_state(self.now, &mut state);
        (self.host, self.spent, self.restarts).hash(&mut state);
        (&self.held, &self.handles, &self.agreed).hash(&mut state);
        self.arrivals.hash_state(self.now, &mut state);
        state.finish()
    }

    pub(crate) fn step(&mut self, input: &Input) -> Verdict<Output> {
        catch_unwind(AssertUnwindSafe(|| self.try_step(input))).unwrap_or_else(|_| {
            let detail = "the last step panicked, with the message above".into();
            Err(Violation { invariant: Invariant::NoPanic, detail })
        })
    }

    fn try_step(&mut self, input: &Input) -> Verdict<Output> {
        match input {
            Input::Connect(ask) => self.connect(ask)?,
            Input::Lookup(ask) => self.lookup(ask)?,
            // Any call may be made in any state, and so may well be refused.
            Input::Call(id, call) => _ = self.call(*id, *call),
            Input::Mad(from, mad) => self.receive(from, mad),
            Input::Forged(from, mad) => {
                // It may bear the ID of a request that has ended, and take its place in the memory.
                let kind = MessageKind::from_attribute_id(mad.header.attribute_id());
                if matches!(kind, Some(MessageKind::Req | MessageKind::SidrReq)) {
                    self.arrivals = Arrivals::default();
                }
                self.cm.handle_mad(self.now, from, mad);
            }
            Input::Timer => {
                if let Some(deadline) = self.next_timer() {
                    self.now = self.now.max(deadline);
                    self.cm.handle_timeout(self.now);
                }
            }
            Input::Mishap(mishap) => self.suffer(*mishap),
        }
        let output = self.collect();
        if matches!(input, Input::Mad(..)) && output.sent.iter().any(is_rep) {
            self.spent.echoes = self.spent.echoes.saturating_add(1);
        }
        output.events.iter().try_for_each(|event| self.take_event(event, input))?;
        self.check_handles()?;
        Ok(output)
    }

    fn receive(&mut self, from: &Address, mad: &Mad) {
        let before = self.cm.tables();
        self.cm.handle_mad(self.now, from, mad);
        let after = self.cm.tables();
        let is_rej = mad.header.attribute_id() == MessageKind::Rej.attribute_id();
        if is_rej
            && after.remembered > before.remembered
            && after.remote_index == before.remote_index
            && after.connections == before.connections
        {
            self.spent.cancels = self.spent.cancels.saturating_add(1);
        }
    }

    fn collect(&mut self) -> Output {
        let mut output = Output::default();
        while let Some(mut transmit) = self.cm.poll_transmit() {
            self.cm.count_sent(&transmit);
            self.sent += 1;
            // No CM looks at it, and without it a repeat is the same message.
            transmit.mad.header.set_tid_low(0);
            if is_rep(&transmit) {
                let rep = transmit.mad.body_mut::<Rep>();
                match self.setup.flaw {
                    Some(Flaw::ChangesPsn) => rep.set_starting_psn(Psn::from_low_bits(1)),
                    Some(Flaw::ChangesQpn) => rep.set_local_qpn(Qpn::from_low_bits(9)),
                    Some(Flaw::ChangesDepth) => rep.set_initiator_depth(0),
                    _ => rep,
                };
            }
            output.sent.push(transmit);
        }
        while let Some(event) = self.cm.poll_event() {
            match (self.setup.flaw, &event.kind) {
                (Some(Flaw::ClosesTwice), EventKind::Closed(_)) => {
                    output.events.push(event.clone())
                }
                (Some(Flaw::NeverReleases), EventKind::Released) => continue,
                _ => {}
            }
            output.events.push(event);
        }
        output
    }

    fn suffer(&mut self, mishap: Mishap) {
        self.spent.mishaps += 1;
        if let Mishap::PortLoss(index) = mishap {
            let ports = &self.fabric.ports[self.host];
            let port = &ports[index % ports.len()];
            self.cm.remove_port(self.now, port.id);
            return self.cm.set_port(port.clone());
        }
        (self.restarts, self.sent) = (self.restarts + 1, 0);
        let successor = boot(&self.setup, &self.fabric, self.host, self.restarts);
        let old = std::mem::replace(&mut self.cm, successor);
        if mishap == Mishap::Handover {
            self.cm.continue_after(old.last_id());
        }
        self.held.retain(|&id, held| {
            // Lookups and proposals of paths are not saved.
            let is_kept = mishap == Mishap::Handover && !held.is_lookup;
            held.awaits_path = false;
            if !is_kept {
                self.handles.forget(id);
            } else if let Some(saved) = old.save(self.now, id) {
                self.cm.restore(self.now, saved);
            }
            is_kept
        });
        // A successor knows a request only by its connection.
        self.arrivals.retain(|request| {
            self.held.values().any(|it| it.partner == Some(request) && !it.has_rep_failed)
        });
    }
}
