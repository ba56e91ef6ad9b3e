//! Sending, and repeating what is not answered.
//!
//! umad can neither cancel nor extend a send, so every timer is ours.

mod line;
mod pacer;
mod peers;
mod repeats;
mod responsiveness;
mod schedule;
mod unanswered;
mod window;

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
use std::time::Duration;

use foldhash::HashMap;
use mad_agent::{Address, Instant, Transmit};
use mad_wire::cm::CmMessage;
use mad_wire::{CommId, Mad, PortId};

use self::pacer::{Pacer, WindowSlot};
use self::peers::PeerId;
pub(crate) use self::peers::PeerKey;
pub(crate) use self::repeats::Timeout;
pub(crate) use self::schedule::Schedule;
pub(crate) use self::unanswered::Outgoing;
use self::unanswered::Unanswered;
use crate::cm::IdTimers;
use crate::state_hash::in_order;
use crate::{Config, Mode, TimerProfile};

#[derive(Clone, Debug)]
pub(crate) struct Outbox {
    mode: Mode,
    profile: TimerProfile,
    default_deadline: Duration,
    replies: VecDeque<Transmit>,
    requests: VecDeque<Transmit>,
    /// A connection waits for one answer at a time.
    unanswered: HashMap<CommId, Unanswered>,
    timers: IdTimers,
    pacer: Pacer,
    jitter_seed: u64,
    last_tid: u32,
}

impl Outgoing {
    pub(crate) fn new<M: CmMessage>(to: Address, message: &M, schedule: Schedule) -> Self {
        Self { to, kind: M::KIND, mad: message.to_mad(), schedule }
    }

    /// A REQ and a REP carry them in the MAD's header.
    pub(crate) fn with_ece_options(mut self, options: u32) -> Self {
        self.mad.header.set_attribute_modifier(options);
        self
    }
}

impl Outbox {
    pub(crate) fn new(config: &Config, mut rng: fastrand::Rng) -> Self {
        Self {
            mode: config.mode,
            profile: config.timers,
            default_deadline: config.default_deadline,
            replies: VecDeque::new(),
            requests: VecDeque::new(),
            unanswered: HashMap::default(),
            timers: IdTimers::default(),
            pacer: Pacer::new(config),
            last_tid: rng.u32(..),
            jitter_seed: rng.u64(..),
        }
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        self.replies.shrink_to_fit();
        self.requests.shrink_to_fit();
        self.unanswered.shrink_to_fit();
        self.timers.shrink_to_fit();
    }

    pub(crate) const fn queue_as(&mut self, caller: u64) {
        self.pacer.caller = caller;
    }

    /// Sends a message that expects no answer.
    pub(crate) fn reply(&mut self, to: Address, mad: Mad) {
        self.replies.push_back(Transmit::new(to, mad));
    }

    /// Sends such a message again, in answer to a duplicate.
    pub(crate) fn reply_again(&mut self, to: Address, mad: Mad) {
        let mut transmit = Transmit::new(to, mad);
        transmit.is_repeat = true;
        self.replies.push_back(transmit);
    }

    /// Sends a message that must not overtake our requests, because it takes one back.
    pub(crate) fn after_requests(&mut self, to: Address, mad: Mad) {
        self.requests.push_back(Transmit::new(to, mad));
    }

    /// Sends a message in its turn, and repeats it until [`Self::stop`].
    pub(crate) fn ask(
        &mut self,
        now: Instant,
        id: CommId,
        outgoing: Outgoing,
        deadline: Option<Duration>,
    ) {
        let peer = self.pacer.peers.hold(now, &outgoing.to);
        let deadline = now + deadline.unwrap_or(self.default_deadline);
        let mut entry = Unanswered::new(now, outgoing, peer, deadline);
        if entry.is_request() {
            entry.place = self.pacer.enter(peer, id);
        }
        let place = entry.place;
        self.unanswered.insert(id, entry);
        if let WindowSlot::InLine(_) = place {
            self.timers.set(id, deadline);
            self.fill_windows(now, peer);
        } else {
            self.launch(now, id, place);
        }
    }

    /// The message that `id` waits on, and its deadline.
    pub(crate) fn waiting(&self, id: CommId) -> Option<(&Outgoing, Instant)> {
        self.unanswered.get(&id).map(|entry| (&entry.outgoing, entry.deadline))
    }

    /// Whether the message that `id` waits on has gone out yet.
    pub(crate) fn was_sent(&self, id: CommId) -> bool {
        self.unanswered.get(&id).is_some_and(|entry| entry.tries > 0)
    }

    /// Learns from an answer to the message that `id` waits on. [`Self::stop`] must follow.
    pub(crate) fn on_answer(&mut self, now: Instant, id: CommId) {
        let Some(entry) = self.unanswered.get(&id).filter(|entry| entry.tries > 0) else { return };
        if self.profile == TimerProfile::Adaptive {
            let responsiveness = &mut self.pacer.peers[entry.peer].responsiveness;
            let how = entry.how_answered(now, responsiveness.usual_limit());
            responsiveness.on_answer(now, [entry.first_serial, entry.serial], how);
            self.pacer.on_answer(entry.peer, how);
        }
    }

    pub(crate) fn stop(&mut self, now: Instant, id: CommId) {
        let Some(&Unanswered { peer, mut place, .. }) = self.unanswered.get(&id) else { return };
        self.unanswered.remove(&id);
        self.timers.cancel(id);
        self.pacer.leave(peer, &mut place);
        self.pacer.peers.let_go(now, peer);
        self.fill_windows(now, peer);
    }

    /// Whether the way to `peer` has lost a message of late.
    pub(crate) fn is_lossy(&self, now: Instant, peer: &Address) -> bool {
        self.pacer.peers.find(peer).is_some_and(|peer| peer.responsiveness.is_lossy(now))
    }

    /// Sends any further repeats of the message that `id` waits on by another path.
    pub(crate) fn reroute(&mut self, id: CommId, change: impl FnOnce(&mut Outgoing)) {
        self.unanswered.entry(id).and_modify(|entry| change(&mut entry.outgoing));
    }

    /// Where the request that `id` waits on goes, if it has waited too long to be in a queue.
    pub(crate) fn overdue_at(&self, now: Instant, id: CommId) -> Option<Address> {
        let entry = self.unanswered.get(&id).filter(|it| it.is_request() && it.tries > 0)?;
        (now - entry.first_sent >= Unanswered::HOLD).then_some(entry.outgoing.to)
    }

    /// Throws away what was about to leave by a port that has gone.
    pub(crate) fn discard_for(&mut self, port: PortId) {
        for queue in [&mut self.replies, &mut self.requests] {
            queue.retain(|transmit| transmit.to.port != port);
        }
    }

    fn fill_windows(&mut self, now: Instant, changed: PeerId) {
        while let Some((id, place)) = self.pacer.admit(changed) {
            self.launch(now, id, place);
        }
    }

    /// Sends a message that has got its place, or needs none.
    fn launch(&mut self, now: Instant, id: CommId, place: WindowSlot) {
        let Some(entry) = self.unanswered.get_mut(&id) else { return };
        entry.place = place;
        if now < entry.deadline {
            self.try_now(now, id);
        } else {
            // Its timer is about to end it, and it would only have to be taken back.
            self.pacer.leave(entry.peer, &mut entry.place);
            self.timers.set(id, entry.deadline);
        }
    }

    /// The next MAD. Replies go first: they let the peer finish what it has begun.
    pub(crate) fn poll_transmit(&mut self) -> Option<Transmit> {
        let queue = if self.replies.is_empty() { &mut self.requests } else { &mut self.replies };
        let header = &mut queue.front_mut()?.mad.header;
        // umad refuses a TID that is still in flight, and no CM compares them.
        self.last_tid = self.last_tid.wrapping_add(1);
        self.mode.stamp(header.set_tid_low(self.last_tid));
        queue.pop_front()
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.timers.next()
    }

    pub(crate) fn len(&self) -> usize {
        self.unanswered.len() + self.replies.len() + self.requests.len()
    }

    pub(crate) fn timers_len(&self) -> usize {
        self.timers.len()
    }

    pub(crate) fn hash_state(&self, now: Instant, state: &mut impl Hasher) {
        (&self.replies, &self.requests, self.jitter_seed).hash(state);
        for (&id, entry) in in_order(&self.unanswered) {
            (id, self.timers.get(id).map(|at| at - now)).hash(state);
            entry.hash_state(now, state);
        }
        self.pacer.hash_state(now, state);
    }
}
