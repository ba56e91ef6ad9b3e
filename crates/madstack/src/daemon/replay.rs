//! What a client keeps of one handle, so that it can resume with a daemon's successor.

use std::mem::discriminant;

use mad_agent::Instant;
use mad_engine::protocol::Request;
use mad_engine::{Decision, Notice, Phase};

#[derive(Debug, Default)]
pub(crate) struct Replay {
    /// The requests that no notice has shown to be taken, and those that make a listener. Each has
    /// the time at which it was made.
    pub(super) requests: Vec<(Instant, Request)>,
    /// How far its notices have come. A successor repeats some.
    pub(super) phase: Phase,
    /// Whether a request waits for its outcome.
    pub(super) is_awaited: bool,
    /// Whether any daemon may have heard of it.
    pub(super) was_sent: bool,
    is_listening: bool,
    has_disconnected: bool,
}

impl Replay {
    fn first(&self) -> Option<&Request> {
        self.requests.first().map(|(_, request)| request)
    }

    fn has(&self, wanted: impl Fn(&Request) -> bool) -> bool {
        self.requests.iter().any(|(_, request)| wanted(request))
    }

    fn retain(&mut self, keep: impl Fn(&Request) -> bool) {
        self.requests.retain(|(_, request)| keep(request));
    }

    /// Whether a daemon that has never heard of the handle can make it from the requests.
    pub(super) fn can_begin_again(&self) -> bool {
        self.first().is_some_and(is_opening)
    }

    /// Whether its opening request may have reached a peer, who would take it again for a new one.
    pub(super) fn may_have_reached_peer(&self) -> bool {
        self.was_sent
            && matches!(self.first(), Some(Request::Connect { .. } | Request::Lookup { .. }))
    }

    pub(crate) fn is_question(&self) -> bool {
        matches!(self.first(), Some(Request::Ask { .. }))
    }

    /// Whether it is established, and nobody has asked to close it.
    pub(super) fn is_open_connection(&self) -> bool {
        let is_closing =
            self.has_disconnected || self.has(|it| matches!(it, Request::Close { .. }));
        let is_confirmed = |it: &Request| matches!(decision(it), Some(Decision::Establish(_)));
        (self.phase == Phase::Established || self.has(is_confirmed)) && !is_closing
    }

    /// Whether it is over for both ends, so that a `Close` would do nothing.
    pub(super) fn is_in_timewait(&self) -> bool {
        self.has_disconnected && self.phase == Phase::Closed
    }

    pub(super) fn on_request(&mut self, now: Instant, request: Request) {
        use Decision::{AnswerPath, Disconnect, NotifyEstablished, NotifyMigrated};
        self.has_disconnected |= matches!(decision(&request), Some(Disconnect(..)));
        match (&request, decision(&request)) {
            // The last notice comes whatever we say.
            _ if self.phase == Phase::Closed => return,
            (_, Some(NotifyEstablished | NotifyMigrated | AnswerPath(..))) => return,
            (_, Some(new)) => {
                self.retain(|it| decision(it).map(discriminant) != Some(discriminant(new)))
            }
            (Request::Close { .. }, _) => self.retain(|it| decision(it).is_some()),
            _ => {}
        }
        self.is_awaited |= !matches!(request, Request::StartServing { .. });
        self.requests.reserve_exact(1);
        self.requests.push((now, request));
    }

    /// Forgets the requests that `notice` answers. `false` if it has come before.
    pub(super) fn on_notice(&mut self, notice: &Notice) -> bool {
        match (notice, notice.phase()) {
            (Notice::Listening(bound), _) => {
                if let Some((_, Request::Listen { service, .. })) = self.requests.first_mut() {
                    (*service, self.is_awaited) = (*bound, false);
                }
                return !std::mem::replace(&mut self.is_listening, true);
            }
            (Notice::PathLoaded(_), _) => {
                self.retain(|it| !matches!(decision(it), Some(Decision::LoadPath(..))));
            }
            (_, None) if !notice.is_last() => return true,
            (_, None) => self.requests.clear(),
            (_, Some(phase)) if phase <= self.phase => return false,
            (_, Some(phase)) => {
                self.phase = phase;
                self.retain(|request| match decision(request) {
                    Some(Decision::Accept(_) | Decision::Establish(_)) => {
                        phase < Phase::Established
                    }
                    _ => !is_opening(request) && phase < Phase::Closed,
                });
            }
        }
        if self.requests.is_empty() {
            (self.requests, self.is_awaited) = (Vec::new(), false);
        }
        true
    }
}

const fn decision(request: &Request) -> Option<&Decision> {
    match request {
        Request::Decide { decision, .. } => Some(decision),
        _ => None,
    }
}

const fn is_opening(request: &Request) -> bool {
    use Request::{Ask, Connect, FindRoute, Listen, Lookup};
    matches!(
        request,
        Listen { .. } | Connect { .. } | Lookup { .. } | FindRoute { .. } | Ask { .. }
    )
}
