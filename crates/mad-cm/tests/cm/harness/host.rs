//! A CM, and the application on top of it.

use std::collections::{HashMap, VecDeque};

use mad_agent::Transmit;
use mad_cm_check::describe;

use super::*;

/// The newest event of `$id` that matches, and what `$result` takes from it.
macro_rules! find {
    ($host:expr, $id:expr, $pattern:pat => $result:expr) => {{
        let events = &$host.events[&$id];
        let found = events.iter().rev().find_map(|event| match event {
            $pattern => Some($result),
            _ => None,
        });
        found.expect(concat!("no ", stringify!($pattern)))
    }};
}

pub struct Host {
    pub cm: Cm,
    pub ports: Vec<Port>,
    /// Whether it accepts, establishes and confirms disconnects without being told to.
    pub is_automatic: bool,
    /// How long it then works on each request, one after another.
    pub accept_time: Duration,
    /// How long it takes to confirm a reply.
    pub establish_time: Duration,
    pub events: HashMap<CommId, Vec<(Instant, EventKind)>>,
    /// The requests and lookups that reached a listener.
    pub arrivals: Vec<CommId>,
    config: Config,
    told: HashMap<CommId, usize>,
    to_accept: VecDeque<(Instant, CommId)>,
    to_establish: VecDeque<(Instant, CommId)>,
}

impl Host {
    pub fn new(config: Config, seed: u64, ports: Vec<Port>) -> Self {
        let mut cm = Cm::new(config.clone(), seed);
        ports.iter().for_each(|port| cm.set_port(port.clone()));
        let (events, arrivals, told, to_accept, to_establish) = Default::default();
        let (is_automatic, accept_time, establish_time) = Default::default();
        Self {
            cm,
            ports,
            is_automatic,
            accept_time,
            establish_time,
            events,
            arrivals,
            config,
            told,
            to_accept,
            to_establish,
        }
    }

    /// Loses power, and comes back knowing nothing.
    pub fn restart(&mut self, seed: u64, change: impl FnOnce(&mut Config)) {
        change(&mut self.config);
        *self = Self::new(self.config.clone(), seed, self.ports.clone());
    }

    /// Takes the CM's events, and returns what it has to send.
    pub(super) fn work(&mut self, now: Instant) -> Vec<Transmit> {
        while let Some(Event { id, kind, .. }) = self.cm.poll_event() {
            if matches!(kind, EventKind::Requested(_) | EventKind::LookupRequested(_)) {
                self.arrivals.push(id);
            }
            if self.is_automatic {
                self.react(now, id, &kind);
            }
            self.events.entry(id).or_default().push((now, kind));
        }
        while let Some((_, id)) = self.to_accept.pop_front_if(|(due, _)| *due <= now) {
            let accepted = self.cm.accept(now, id, &offer(id.0));
            assert!(matches!(accepted, Ok(()) | Err(Error::Ended)), "{accepted:?}");
        }
        if let Some((_, id)) = self.to_establish.pop_front_if(|(due, _)| *due <= now) {
            let established = self.cm.establish(now, id, &[]);
            assert!(matches!(established, Ok(()) | Err(Error::Ended)), "{established:?}");
            return self.work(now);
        }
        let transmits: Vec<_> = std::iter::from_fn(|| self.cm.poll_transmit()).collect();
        transmits.iter().for_each(|transmit| self.cm.count_sent(transmit));
        transmits
    }

    fn react(&mut self, now: Instant, id: CommId, event: &EventKind) {
        match event {
            EventKind::Requested(_) => {
                let free = self.to_accept.back().map_or(now, |&(due, _)| due);
                self.to_accept.push_back((free + self.accept_time, id));
            }
            EventKind::Replied(_) => self.to_establish.push_back((now + self.establish_time, id)),
            EventKind::Closed(_) => self.cm.disconnect(now, id, &[], None).unwrap(),
            _ => {}
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let calls = [&self.to_accept, &self.to_establish].map(|calls| Some(calls.front()?.0));
        calls.into_iter().flatten().chain(self.cm.poll_timeout()).min()
    }

    #[track_caller]
    pub fn newest(&self) -> CommId {
        *self.arrivals.last().expect("no request has come")
    }

    pub(super) fn story(&mut self, id: CommId) -> String {
        let events = self.events.get(&id).map_or(&[][..], Vec::as_slice);
        let told = self.told.insert(id, events.len()).unwrap_or(0);
        events[told..].iter().map(|(_, event)| describe(event)).collect::<Vec<_>>().join(", ")
    }

    /// How many of its connections are established.
    pub fn established(&self) -> usize {
        let ids = self.cm.ids();
        ids.iter().filter(|&&id| self.cm.state(id) == Some(State::Established)).count()
    }

    #[track_caller]
    pub fn request(&self, id: CommId) -> &Request {
        find!(self, id, (_, EventKind::Requested(request)) => request)
    }

    #[track_caller]
    pub fn reply(&self, id: CommId) -> &Remote {
        find!(self, id, (_, EventKind::Replied(remote)) => remote)
    }

    #[track_caller]
    pub fn confirmation(&self, id: CommId) -> &Confirmation {
        find!(self, id, (_, EventKind::Established(confirmation)) => confirmation)
    }

    #[track_caller]
    pub fn end(&self, id: CommId) -> &End {
        find!(self, id, (_, EventKind::Closed(end)) => end)
    }

    #[track_caller]
    pub fn rejection(&self, id: CommId) -> &Rejection {
        find!(self, id, (_, EventKind::Closed(End::Rejected(rejection))) => rejection)
    }

    #[track_caller]
    pub fn silence(&self, id: CommId) -> Silence {
        find!(self, id, (_, EventKind::Closed(End::TimedOut(silence))) => *silence)
    }

    #[track_caller]
    pub fn closed_at(&self, id: CommId) -> Duration {
        find!(self, id, (at, EventKind::Closed(_)) => *at - Instant::ZERO)
    }

    #[track_caller]
    pub fn released_at(&self, id: CommId) -> Duration {
        find!(self, id, (at, EventKind::Released) => *at - Instant::ZERO)
    }

    #[track_caller]
    pub fn question(&self, id: CommId) -> &LookupRequest {
        find!(self, id, (_, EventKind::LookupRequested(question)) => question)
    }

    #[track_caller]
    pub fn found(&self, id: CommId) -> &Found {
        find!(self, id, (_, EventKind::Found(found)) => found)
    }

    #[track_caller]
    pub fn proposal(&self, id: CommId) -> &PathProposal {
        find!(self, id, (_, EventKind::PathProposed(proposal)) => proposal)
    }

    #[track_caller]
    pub fn loaded(&self, id: CommId) -> &Result<Box<QpPath>, End> {
        find!(self, id, (_, EventKind::PathLoaded(outcome)) => outcome)
    }
}
