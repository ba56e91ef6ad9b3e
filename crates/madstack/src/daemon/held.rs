//! What a client remembers of one handle, so that it can resume with a daemon's successor.

use std::mem::discriminant;
use std::sync::Arc;

use crossbeam_channel::Sender;
use mad_agent::Instant;
use mad_engine::{Cause, Decision, Notice};
use madstack_protocol::{Request, Response};

use crate::mailbox::Mailbox;

/// How far a handle's notices have come. After a resume, the daemon repeats the latest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Asked,
    Answered,
    Established,
    Closed,
}

#[derive(Debug)]
pub(super) struct Held {
    pub(super) mailbox: Arc<Mailbox>,
    /// The requests that no notice has shown to be taken, and those that make a listener.
    pub(super) replay: Vec<Request>,
    /// A caller that blocks until the daemon answers.
    pub(super) caller: Option<Sender<Result<Response, Cause>>>,
    /// When the last of `replay` was made.
    pub(super) since: Instant,
    phase: Phase,
    has_disconnected: bool,
}

impl Held {
    pub(super) fn new() -> Self {
        Self {
            mailbox: Arc::default(),
            replay: Vec::new(),
            caller: None,
            since: Instant::ZERO,
            phase: Phase::Asked,
            has_disconnected: false,
        }
    }

    /// Whether a daemon that has never heard of the handle can make it from `replay`.
    pub(super) fn can_begin_again(&self) -> bool {
        self.replay.first().is_some_and(is_opening)
    }

    pub(super) fn is_listener(&self) -> bool {
        matches!(self.replay.first(), Some(Request::Listen { .. })) && self.caller.is_none()
    }

    /// Whether a request waits for its outcome.
    pub(super) fn is_unsettled(&self) -> bool {
        !self.replay.is_empty() && !self.is_listener()
    }

    pub(super) fn is_established(&self) -> bool {
        let is_confirmed = |request: &Request| {
            matches!(request, Request::Decide { decision: Decision::Establish(_), .. })
        };
        self.phase == Phase::Established || self.replay.iter().any(is_confirmed)
    }

    pub(super) fn is_closing(&self) -> bool {
        self.replay.iter().any(|request| {
            matches!(
                request,
                Request::Close { .. } | Request::Decide { decision: Decision::Disconnect(..), .. }
            )
        })
    }

    /// Whether it is over for both ends, so that a `Close` would do nothing.
    pub(super) fn is_in_timewait(&self) -> bool {
        self.has_disconnected && self.phase == Phase::Closed
    }

    pub(super) fn remember(&mut self, now: Instant, request: Request) {
        self.has_disconnected |=
            matches!(request, Request::Decide { decision: Decision::Disconnect(..), .. });
        match &request {
            _ if self.phase == Phase::Closed => return,
            Request::Decide { decision: Decision::NotifyEstablished | Decision::NotifyMigrated | Decision::AnswerPath(..), .. } => return,
            Request::Decide { decision, .. } => self.replay.retain(|earlier| {
                !matches!(earlier, Request::Decide { decision: same, .. } if discriminant(same) == discriminant(decision))
            }),
            Request::Close { .. } => self.replay.retain(|earlier| matches!(earlier, Request::Decide { .. })),
            _ => {}
        }
        self.since = now;
        if self.replay.is_empty() {
            self.replay.reserve_exact(1);
        }
        self.replay.push(request);
    }

    /// Forgets the requests that `notice` answers. `false` if it has come before.
    pub(super) fn advance(&mut self, notice: &Notice) -> bool {
        let phase = match notice {
            Notice::Replied(_) => Phase::Answered,
            Notice::Established(_) => Phase::Established,
            Notice::Closed(_) | Notice::Found(_) => Phase::Closed,
            Notice::PathLoaded(_) => {
                self.replay.retain(|request| {
                    !matches!(request, Request::Decide { decision: Decision::LoadPath(..), .. })
                });
                return true;
            }
            _ => return true,
        };
        if phase <= self.phase {
            return false;
        }
        self.phase = phase;
        self.replay.retain(|request| match request {
            Request::Decide { decision: Decision::Accept(_) | Decision::Establish(_), .. } => {
                phase < Phase::Established
            }
            other => !is_opening(other) && phase < Phase::Closed,
        });
        if self.replay.is_empty() {
            self.replay = Vec::new();
        }
        true
    }
}

fn is_opening(request: &Request) -> bool {
    use Request::{Ask, Connect, FindRoute, Listen, Lookup};
    matches!(
        request,
        Listen { .. } | Connect { .. } | Lookup { .. } | FindRoute { .. } | Ask { .. }
    )
}
