//! What a client keeps of one handle, so that it can resume with a daemon's successor.

use std::mem::discriminant;

use mad_agent::Instant;
use mad_engine::protocol::Request;
use mad_engine::{Decision, Notice, Phase};

#[derive(Debug, Default)]
pub(crate) struct Replay {
    /// The requests that no notice has shown to be taken, and those that make a listener or a membership. Each has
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
        use Decision::{AnswerPath, Disconnect, NotifyEstablished};
        self.has_disconnected |= matches!(decision(&request), Some(Disconnect(..)));
        match (&request, decision(&request)) {
            // The last notice comes whatever we say.
            _ if self.phase == Phase::Closed => return,
            (_, Some(NotifyEstablished | AnswerPath(..))) => return,
            (_, Some(new)) => {
                self.retain(|it| decision(it).map(discriminant) != Some(discriminant(new)))
            }
            (Request::Close { .. }, _) => self.retain(|it| decision(it).is_some()),
            _ => {}
        }
        self.is_awaited |=
            !matches!(request, Request::StartServing { .. }) && !is_migration(&request);
        self.requests.reserve_exact(1);
        self.requests.push((now, request));
    }

    /// Forgets the requests that `notice` answers. `false` if it has come before.
    pub(super) fn on_notice(&mut self, notice: &Notice) -> bool {
        // Nothing answers a migration, and to repeat it is harmless until another path is loaded.
        if matches!(notice, Notice::PathLoaded(_) | Notice::PathProposed(_)) {
            self.retain(|it| !is_migration(it));
        }
        match (notice, notice.phase()) {
            (Notice::Listening(bound), _) => {
                if let Some((_, Request::Listen { service, .. })) = self.requests.first_mut() {
                    (*service, self.is_awaited) = (*bound, false);
                }
                return !std::mem::replace(&mut self.is_listening, true);
            }
            (Notice::Held(_), _) => {
                self.is_awaited &= !self.can_begin_again();
                return true;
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
        if !self.has(|it| !is_migration(it)) {
            self.requests.shrink_to_fit();
            self.is_awaited = false;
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

const fn is_migration(request: &Request) -> bool {
    matches!(decision(request), Some(Decision::NotifyMigrated))
}

const fn is_opening(request: &Request) -> bool {
    use Request::{Ask, Connect, FindGroup, FindRoute, Join, Listen, Lookup};
    matches!(
        request,
        Listen { .. }
            | Connect { .. }
            | Lookup { .. }
            | FindRoute { .. }
            | Ask { .. }
            | Join { .. }
            | FindGroup { .. }
    )
}

#[cfg(test)]
mod tests {
    use mad_engine::{Cause, Handle};

    use super::*;

    #[test]
    fn a_migration_is_repeated_until_another_path_is_loaded() {
        let mut replay = Replay::default();
        let request = Request::Decide { handle: Handle(1), decision: Decision::NotifyMigrated };
        replay.on_request(Instant::ZERO, request);
        assert!(replay.has(is_migration) && !replay.is_awaited);
        replay.on_notice(&Notice::PathLoaded(Err(Cause::Closed)));
        assert!(replay.requests.is_empty());
    }
}
