//! Sending, and repeating what is not answered.
//!
//! umad can neither cancel nor extend a send, so every timer is ours.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;
use mad_agent::{Address, Instant, Timers, Transmit};
use mad_wire::cm::{CmMessage, MessageKind};
use mad_wire::{CommId, Mad, PortId};

use crate::pacer::{Pacer, Peer, Ticket};
use crate::{Config, Mode, Silence};

/// How a message is repeated: at a fixed interval, as in Linux.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Schedule {
    pub(crate) interval: Duration,
    pub(crate) retries: u8,
    deadline: Option<Instant>,
}

impl Schedule {
    /// The most that a REQ can say.
    pub(crate) const MAX_RETRIES: u8 = 15;
    /// As in Linux. A peer can ask for 4 µs.
    const MIN_INTERVAL: Duration = Duration::from_millis(1);
    /// A peer can claim to repeat for 39 hours. We believe it this far.
    const MAX_SPAN: Duration = Duration::from_secs(3600);

    pub(crate) fn new(interval: Duration, retries: u8) -> Self {
        let (interval, retries) =
            (interval.max(Self::MIN_INTERVAL), retries.min(Self::MAX_RETRIES));
        Self { interval, retries, deadline: None }
    }

    pub(crate) fn until(self, now: Instant, deadline: Option<Duration>) -> Self {
        Self { deadline: deadline.map(|deadline| now + deadline), ..self }
    }

    /// How long a peer on this schedule may go on repeating, with room for its timers to be late.
    pub(crate) fn span(self) -> Duration {
        let nominal = self.interval * (u32::from(self.retries) + 1);
        (nominal + nominal / 8 + Duration::from_secs(1)).min(Self::MAX_SPAN)
    }
}

#[derive(Clone, Debug)]
struct Unanswered {
    to: Address,
    mad: Mad,
    kind: MessageKind,
    schedule: Schedule,
    since: Instant,
    deadline: Instant,
    /// A REP has none. It answers the peer, so it neither takes a place in the window nor waits
    /// for requests.
    ticket: Option<Ticket>,
    tries: u8,
    /// The try that an MRA last answered.
    acknowledged: Option<u8>,
}

/// What [`Outbox::handle_one_timeout`] did.
pub(crate) enum Timeout {
    Handled,
    GaveUp(CommId, Address, Silence),
}

#[derive(Clone, Debug)]
pub(crate) struct Outbox {
    mode: Mode,
    default_deadline: Duration,
    replies: VecDeque<Transmit>,
    requests: VecDeque<Transmit>,
    /// A connection waits for one answer at a time.
    unanswered: HashMap<CommId, Unanswered>,
    timers: Timers<CommId>,
    pub(crate) pacer: Pacer,
    jitter: fastrand::Rng,
    last_tid: u32,
}

impl Outbox {
    pub(crate) fn new(config: &Config, mut rng: fastrand::Rng) -> Self {
        Self {
            mode: config.mode,
            default_deadline: config.default_deadline,
            replies: VecDeque::new(),
            requests: VecDeque::new(),
            unanswered: HashMap::default(),
            timers: Timers::default(),
            pacer: Pacer::new(config.window),
            last_tid: rng.u32(..),
            jitter: rng,
        }
    }

    /// Sends a message that expects no answer.
    pub(crate) fn reply(&mut self, to: Address, mad: Mad) {
        self.replies.push_back(Transmit::new(to, mad));
    }

    /// Sends such a message again, in answer to a duplicate.
    pub(crate) fn reply_again(&mut self, to: Address, mad: Mad) {
        self.replies.push_back(repeat(to, mad));
    }

    /// Sends a message that must not overtake our requests, because it takes one back.
    pub(crate) fn after_requests(&mut self, to: Address, mad: Mad) {
        self.requests.push_back(Transmit::new(to, mad));
    }

    /// Sends a message, and repeats it until [`Self::stop`].
    pub(crate) fn begin<M: CmMessage>(
        &mut self,
        now: Instant,
        (id, to): (CommId, Address),
        (message, attribute_modifier): (&M, u32),
        schedule: Schedule,
    ) {
        let mut mad = message.to_mad();
        mad.header.set_attribute_modifier(attribute_modifier);
        self.begin_mad(now, (id, to), (M::KIND, mad), schedule);
    }

    /// The message that `id` waits on, and its deadline.
    pub(crate) fn waiting(&self, id: CommId) -> Option<(MessageKind, &Mad, Instant)> {
        self.unanswered.get(&id).map(|entry| (entry.kind, &entry.mad, entry.deadline))
    }

    pub(crate) fn begin_mad(
        &mut self,
        now: Instant,
        (id, to): (CommId, Address),
        (kind, mad): (MessageKind, Mad),
        schedule: Schedule,
    ) {
        let deadline = schedule.deadline.unwrap_or(now + self.default_deadline);
        let ticket = (kind != MessageKind::Rep).then(|| self.pacer.enqueue(Peer::from(&to), id));
        let entry = Unanswered {
            to,
            mad,
            kind,
            schedule,
            since: now,
            deadline,
            ticket,
            tries: 0,
            acknowledged: None,
        };
        self.unanswered.insert(id, entry);
        match ticket {
            Some(ticket) => self.fill_window(now, ticket.peer),
            None => self.send(now, id),
        }
        if !self.was_sent(id) {
            self.timers.set(id, deadline);
        }
    }

    pub(crate) fn stop(&mut self, now: Instant, id: CommId) {
        let Some(entry) = self.unanswered.remove(&id) else { return };
        self.timers.cancel(id);
        self.leave_window(now, entry.ticket);
    }

    /// Sends any further repeats of the message that `id` waits on by another path.
    pub(crate) fn reroute(&mut self, id: CommId, to: Address) {
        self.unanswered.entry(id).and_modify(|entry| entry.to = to);
    }

    /// Throws away what was about to leave by a port that has gone.
    pub(crate) fn discard_for(&mut self, port: PortId) {
        for queue in [&mut self.replies, &mut self.requests] {
            queue.retain(|transmit| transmit.to.port != port);
        }
    }

    /// Whether the message that `id` waits on has gone out yet.
    pub(crate) fn was_sent(&self, id: CommId) -> bool {
        self.unanswered.get(&id).is_some_and(|entry| entry.tries > 0)
    }

    /// Repeats the message that `id` waits on, without spending a retry.
    pub(crate) fn repeat_now(&mut self, id: CommId) {
        self.replies.extend(self.unanswered.get(&id).map(|entry| repeat(entry.to, entry.mad)));
    }

    /// Takes an MRA: the next repeat waits for `time`. Linux would stretch every later wait too,
    /// which makes one lost packet cost a minute. `false` if this try had its MRA already.
    pub(crate) fn postpone(&mut self, now: Instant, id: CommId, time: Duration) -> bool {
        let is_fresh = |entry: &&mut Unanswered| entry.acknowledged.unwrap_or(0) < entry.tries;
        let Some(entry) = self.unanswered.get_mut(&id).filter(is_fresh) else { return false };
        entry.acknowledged = Some(entry.tries);
        self.timers.set(id, entry.deadline.min(now + time.max(entry.schedule.interval)));
        let ticket = entry.ticket;
        self.leave_window(now, ticket);
        true
    }

    fn leave_window(&mut self, now: Instant, ticket: Option<Ticket>) {
        if let Some(ticket) = ticket {
            self.pacer.release(ticket);
            self.fill_window(now, ticket.peer);
        }
    }

    fn fill_window(&mut self, now: Instant, peer: Peer) {
        while let Some((id, ticket)) = self.pacer.admit(now, peer) {
            if self.unanswered.get(&id).is_some_and(|entry| now < entry.deadline) {
                self.send(now, id);
            } else {
                // Its timer is about to end it, and it would only have to be taken back.
                self.pacer.release(ticket);
            }
        }
    }

    fn send(&mut self, now: Instant, id: CommId) {
        let Some(entry) = self.unanswered.get_mut(&id) else { return };
        let mut transmit = Transmit::new(entry.to, entry.mad);
        transmit.is_repeat = entry.tries > 0;
        entry.tries += 1;
        // Requests that were lost together would otherwise collide again on every repeat.
        let interval = entry.schedule.interval;
        let jitter = interval.mul_f32(self.jitter.f32() / 16.0);
        self.timers.set(id, entry.deadline.min(now + interval + jitter));
        let queue = if entry.ticket.is_some() { &mut self.requests } else { &mut self.replies };
        queue.push_back(transmit);
    }

    /// Works off one timer. `None` if none is due.
    pub(crate) fn handle_one_timeout(&mut self, now: Instant) -> Option<Timeout> {
        if let Some(peer) = self.pacer.pop_stalled(now) {
            self.fill_window(now, peer);
            return Some(Timeout::Handled);
        }
        let id = self.timers.pop_due(now)?;
        let entry = self.unanswered.get_mut(&id)?;
        let by_deadline = entry.deadline <= now;
        if !by_deadline && entry.tries <= entry.schedule.retries {
            self.send(now, id);
            return Some(Timeout::Handled);
        }
        if (entry.kind, entry.tries) == (MessageKind::Dreq, 0) {
            // Its turn never came. Unless it leaves now, the peer keeps the connection for ever.
            self.requests.push_back(Transmit::new(entry.to, entry.mad));
            entry.tries = 1;
        }
        let silence = Silence {
            message: entry.kind,
            tries: entry.tries,
            waited: now - entry.since,
            by_deadline,
            acknowledged: entry.acknowledged.is_some(),
        };
        Some(Timeout::GaveUp(id, entry.to, silence))
    }

    /// The next MAD. Replies go first: they let the peer finish what it has begun.
    pub(crate) fn poll_transmit(&mut self) -> Option<Transmit> {
        let mut transmit = self.replies.pop_front().or_else(|| self.requests.pop_front())?;
        // umad refuses a TID that is still in flight, and no CM compares them.
        self.last_tid = self.last_tid.wrapping_add(1);
        self.mode.stamp(transmit.mad.header.set_tid_low(self.last_tid));
        Some(transmit)
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.timers.next().into_iter().chain(self.pacer.next_deadline()).min()
    }

    pub(crate) fn len(&self) -> usize {
        self.unanswered.len() + self.pacer.len() + self.replies.len() + self.requests.len()
    }

    pub(crate) fn timers_len(&self) -> usize {
        self.timers.len()
    }
}

fn repeat(to: Address, mad: Mad) -> Transmit {
    let mut transmit = Transmit::new(to, mad);
    transmit.is_repeat = true;
    transmit
}
