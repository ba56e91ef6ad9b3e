//! The checks that look at a whole host, or at two.

use mad_cm::State;
use mad_wire::CommId;

use super::user::Tag;
use super::{Call, Input, Node};
use crate::invariants::{Invariant, Stage, Terms, Verdict, drained};

/// Far more than one connection's tries, early repeats and waits.
const MAX_TIMERS_EACH: usize = 200;

/// An end that is or was established.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Agreed {
    pub(super) partner: Option<Tag>,
    pub(super) terms: Terms,
    /// Whether a message has shown that the partner was established too.
    pub(super) has_proof: bool,
}

impl Node {
    /// Whether only its user, or the peer, can end a handle's wait.
    fn is_at_rest(&self, id: CommId) -> bool {
        self.cm.state(id) == Some(State::Established)
            && self.handles.stage(id) == Some(Stage::Established)
            && !self.held[&id].awaits_path
    }

    /// What must hold after every step.
    pub(super) fn check_handles(&self) -> Verdict {
        let (tables, held) = (self.cm.tables(), self.held.len());
        let detail = format_args!("the user has {held} handles, and the CM {}", tables.connections);
        Invariant::OneFinalEvent.require(tables.connections == held, detail)?;

        let waiting = self.ids().filter(|&id| !self.is_at_rest(id)).count();
        let timers = if self.next_timer().is_some() { tables.timers } else { 0 };
        let detail = format_args!("{waiting} handles wait on {timers} timers");
        Invariant::NoIdleWait.require(waiting <= timers, detail)?;

        for id in self.ids().filter(|&id| self.handles.stage(id) == Some(Stage::Established)) {
            let (before, after) = (self.agreed[&self.held[&id].tag].terms, self.terms(id)?);
            let detail = format_args!("{id} went from {before:?} to {after:?}");
            Invariant::Agreement.require(before == after, detail)?;
        }
        Ok(())
    }

    /// Compares each of our established ends with its partner, if that is on `peer`.
    pub(crate) fn check_agreement(&self, peer: &Self) -> Verdict {
        for (&tag, ours) in &self.agreed {
            let is_there = |partner: &Tag| usize::from(partner.host) == peer.host;
            let Some(partner) = ours.partner.filter(is_there) else { continue };
            match peer.agreed.get(&partner) {
                Some(theirs) if theirs.partner == Some(tag) => {
                    ours.terms.agree_with(&theirs.terms)?
                }
                Some(Agreed { partner: None, .. }) => {}
                _ => {
                    let detail = format_args!("{tag:?} is established, but {partner:?} never was");
                    Invariant::Agreement.require(!ours.has_proof, detail)?;
                }
            }
        }
        Ok(())
    }

    /// What must hold if the network falls silent now: with no help from the user, all but the
    /// established connections end. Once the user drops those too, nothing is left.
    pub(crate) fn check_silence(mut self) -> Verdict {
        self.run_timers()?;
        for id in self.ids().collect::<Vec<_>>() {
            let detail = format_args!("in silence, {id} stays in {:?}", self.cm.state(id));
            Invariant::NoIdleWait.require(self.is_at_rest(id), detail)?;
            self.step(&Input::Call(id, Call::Abandon))?;
        }
        self.run_timers()?;
        self.handles.all_released()?;
        drained(&self.cm.tables())?;
        let (sent, counted) = (self.sent, self.cm.stats().total().cm_tx_msgs.total());
        let detail = format_args!("{sent} MADs left the outbox, and {counted} were counted");
        Invariant::Drains.require(sent == counted && !self.cm.is_busy(), detail)
    }

    fn run_timers(&mut self) -> Verdict {
        let tables = self.cm.tables();
        for _ in 0..MAX_TIMERS_EACH * (1 + tables.connections + tables.remembered) {
            if self.next_timer().is_none() {
                return Ok(());
            }
            self.step(&Input::Timer)?;
        }
        Invariant::Drains.require(false, format_args!("in silence, the timers never stop"))
    }
}
