//! The messages of one connection or lookup, and their ladder.

use std::fmt::{self, Write};
use std::time::Duration;

use mad_capture::Envelope;
use madstack::wire::cm::{Message, Subject};
use madstack::wire::{Mad, Psn, Qpn, ServiceId};

use super::story::Story;
use super::{Seen, describe};
use crate::ladder::{self, Ladder, Rung};

/// Linux's 16 tries of a REQ, a REP and a DREQ, and an answer to each, fit.
const MAX_RUNGS: usize = 128;

/// The requester is on the left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Left,
    Right,
}

impl Side {
    /// The sender of a conversation's first message, which may have begun before the capture.
    pub(super) fn of_first(message: Message<'_>) -> Self {
        match message {
            Message::Rep(_) | Message::SidrRep(_) | Message::Apr(_) => Self::Right,
            Message::Rej(rej) if rej.message_rejected() == Subject::REQ => Self::Right,
            Message::Mra(mra) if mra.message_mraed() != Subject::REP => Self::Right,
            _ => Self::Left,
        }
    }

    pub(super) fn other(self) -> Self {
        if self == Self::Left { Self::Right } else { Self::Left }
    }
}

/// What a repeat of a request keeps, and a new request under the same name is unlikely to.
type Identity = (ServiceId, Option<(Qpn, Psn)>);

fn identity(message: Message<'_>) -> Option<Identity> {
    match message {
        Message::Req(req) => Some((req.service_id(), Some((req.local_qpn(), req.starting_psn())))),
        Message::SidrReq(req) => Some((req.service_id(), None)),
        _ => None,
    }
}

pub(super) struct Conversation {
    title: String,
    request: Option<Identity>,
    began: Duration,
    latest: Duration,
    ladder: Ladder,
    omitted: u64,
    story: Story,
}

impl Conversation {
    pub(super) fn new(seen: &Seen<'_>, envelope: &Envelope, first: Message<'_>) -> Self {
        let way = if Side::of_first(first) == Side::Left { *envelope } else { envelope.reversed() };
        let (left, right) = (way.source.to_string(), way.destination.to_string());
        let (request, is_whole) = (identity(first), seen.packet.length == Mad::SIZE);
        let ends = match (describe::sockets(first).filter(|_| is_whole), request) {
            (Some(sockets), _) => format!("from {sockets}"),
            (_, Some((id, _))) => format!("from {left} to {right}, {}", describe::service(id)),
            _ => format!("between {left} and {right}"),
        };
        let is_lookup = matches!(first, Message::SidrReq(_) | Message::SidrRep(_));
        let kind = if is_lookup { "Lookup" } else { "Connection" };
        Self {
            title: format!("{kind} {ends}, at {:.6} s", seen.elapsed.as_secs_f64()),
            request,
            began: seen.elapsed,
            latest: seen.elapsed,
            ladder: Ladder { left, right, rungs: Vec::new() },
            omitted: 0,
            story: Story::new(request.map(|(service, _)| service)),
        }
    }

    /// False for a new request that only has the same name.
    pub(super) fn can_have(&self, message: Message<'_>) -> bool {
        identity(message).is_none_or(|request| self.request == Some(request))
    }

    pub(super) fn add(&mut self, seen: &Seen<'_>, from: Side, message: Message<'_>) {
        self.latest = self.latest.max(seen.elapsed);
        let time = seen.elapsed.saturating_sub(self.began);
        let is_repeat = self.story.add(time, from, message);
        if self.rungs() == MAX_RUNGS {
            self.omitted += 1;
            return;
        }
        let mut remark = String::with_capacity(48);
        let meaning = fmt::from_fn(|f| match is_repeat {
            true => f.write_str("repeated"),
            false => write!(f, "{}", ladder::meaning(message)),
        });
        write!(remark, "frame {}: {meaning}{}", seen.frame, describe::shortfall(seen.packet))
            .expect("a string takes any text");
        let (is_from_left, message) = (from == Side::Left, message.kind().name());
        self.ladder.rungs.push(Rung { time, is_from_left, message, is_lost: false, remark });
    }

    pub(super) fn rungs(&self) -> usize {
        self.ladder.rungs.len()
    }

    pub(super) fn latest(&self) -> Duration {
        self.latest
    }

    /// Once true, it stays so.
    pub(super) fn is_over(&self) -> bool {
        self.story.is_over()
    }
}

impl fmt::Display for Conversation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}", self.title, self.ladder)?;
        if self.omitted > 0 {
            writeln!(f, "{:14}and {} more, which -v shows", "", self.omitted)?;
        }
        f.write_str(&self.story.sentence([&self.ladder.left, &self.ladder.right]))
    }
}
