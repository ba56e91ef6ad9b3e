//! The messages of one connection or lookup, and their ladder.

use std::net::SocketAddr;
use std::time::Duration;

use madstack::wire::cm::{IpHeader, Message, MessageKind, Subject};
use madstack::wire::{CommId, Mad, Psn, Qpn, ServiceId};

use super::Seen;
use super::describe::{self, Host};
use super::moment::Moment;
use super::story::Story;
use crate::append::Append;
use crate::ladder::{self, Meaning, Rung};

/// Linux's 16 tries of a REQ, a REP and a DREQ, and an answer to each, fit.
const MAX_RUNGS: usize = 128;
/// How many of the latest messages beyond those are kept, to know their copies.
const MAX_UNSHOWN: usize = 8;
/// Some senders leave each PSN at 0. Their copies come sooner than this, and their repeats later.
const COPY_WITHIN: Duration = Duration::from_millis(1);
/// How far two hosts' clocks may differ for an answer to be joined to a request that follows it.
const MAX_SKEW: Duration = Duration::from_secs(20);
/// Those of a connection that opens and closes without trouble.
pub(super) const USUAL_RUNGS: usize = 5;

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

/// What a ladder shows of a message.
struct Step {
    frame: u64,
    time: Moment,
    from: Side,
    kind: MessageKind,
    /// The sender's, or 0.
    id: CommId,
    psn: Psn,
    meaning: Meaning,
    length: u16,
    is_snapped: bool,
}

impl Step {
    /// Whether both are one packet, seen at two places. A sender advances its PSN for a repeat.
    fn is_copy_of(&self, other: &Self, is_timed: bool) -> bool {
        (self.psn, self.from, self.kind, self.id) == (other.psn, other.from, other.kind, other.id)
            && (self.psn.get() != 0 || is_timed && self.time.distance(other.time) < COPY_WITHIN)
    }
}

pub(super) struct Conversation {
    /// By [`Side`].
    pub(super) hosts: [Host; 2],
    pub(super) is_lookup: bool,
    request: Option<Identity>,
    ip_header: Option<IpHeader>,
    earliest: Moment,
    latest: Moment,
    steps: Vec<Step>,
    omitted: u64,
    story: Story,
}

impl Conversation {
    pub(super) fn new(seen: &Seen<'_>, [from, to]: [Host; 2], first: Message<'_>) -> Self {
        Self {
            hosts: if Side::of_first(first) == Side::Left { [from, to] } else { [to, from] },
            is_lookup: matches!(first, Message::SidrReq(_) | Message::SidrRep(_)),
            request: None,
            ip_header: None,
            earliest: seen.elapsed,
            latest: seen.elapsed,
            steps: Vec::with_capacity(USUAL_RUNGS),
            omitted: 0,
            story: Story::new(seen.time.is_some()),
        }
    }

    /// False for a new request that only has the same name.
    pub(super) fn can_have(&self, time: Moment, from: Side, message: Message<'_>) -> bool {
        match (identity(message), self.request) {
            (None, _) => true,
            (Some(request), Some(own)) => request == own,
            // In merged captures an answer can precede its request, but the requester's own
            // messages are in order.
            (Some(_), None) => {
                from == Side::Left
                    && self.steps.iter().all(|step| step.from == Side::Right)
                    && time.distance(self.earliest) < MAX_SKEW
            }
        }
    }

    /// `ids` are the sender's and the receiver's.
    pub(super) fn add(
        &mut self,
        seen: &Seen<'_>,
        from: Side,
        ids: [Option<CommId>; 2],
        message: Message<'_>,
    ) {
        let time = seen.elapsed;
        (self.earliest, self.latest) = (self.earliest.min(time), self.latest.max(time));
        if self.request.is_none()
            && let Some(request) = identity(message)
        {
            (self.request, self.story.service) = (Some(request), Some(request.0));
            self.ip_header =
                describe::ip_header(message).filter(|_| seen.packet.length == Mad::SIZE);
        }
        let mut step = Step {
            frame: seen.frame,
            time,
            from,
            kind: message.kind(),
            id: ids[0].unwrap_or(CommId(0)),
            psn: seen.packet.psn.unwrap_or(Psn::from_low_bits(0)),
            meaning: Meaning::Copy,
            length: seen.packet.length as u16,
            is_snapped: seen.packet.is_snapped,
        };
        let is_original = |other: &&Step| !matches!(other.meaning, Meaning::Copy);
        let mut originals = self.steps.iter().filter(is_original);
        if !originals.any(|other| step.is_copy_of(other, seen.time.is_some())) {
            let responder = ids[usize::from(from == Side::Left)];
            let is_repeat = self.story.add(time, from, responder, message);
            step.meaning = if is_repeat { Meaning::Repeated } else { ladder::meaning(message) };
        }
        self.omitted += u64::from(self.rungs() >= MAX_RUNGS);
        if self.rungs() == MAX_RUNGS + MAX_UNSHOWN {
            self.steps.remove(MAX_RUNGS);
        }
        self.steps.push(step);
    }

    pub(super) fn rungs(&self) -> usize {
        self.steps.len()
    }

    pub(super) fn latest(&self) -> Moment {
        self.latest
    }

    /// A later message can undo this.
    pub(super) fn is_over(&self) -> bool {
        self.story.is_over()
    }

    /// Writes the title, the ladder and the sentence. `names` is room to work in.
    pub(super) fn write(&self, out: &mut Vec<u8>, names: &mut [Vec<u8>; 2]) {
        for (name, host) in names.iter_mut().zip(self.hosts) {
            name.clear();
            describe::write_host(name, host);
        }
        self.write_title(out);
        ladder::draw_heading(out.text("\n"), &names[0], &names[1]);
        for step in self.steps.iter().take(MAX_RUNGS) {
            let (is_from_left, message) = (step.from == Side::Left, step.kind.name());
            let time = step.time.distance(self.earliest);
            let rung = Rung { time, is_from_left, message, is_lost: false, remark: () };
            step.meaning.write(rung.draw(out).text("frame ").number(step.frame).text(": "));
            describe::write_shortfall(out, step.length.into(), step.is_snapped);
        }
        if self.omitted > 0 {
            out.text("\n              and ").number(self.omitted).text(" more, which -v shows");
        }
        self.story.write(out.text("\n"), self.hosts);
    }

    fn write_title(&self, out: &mut Vec<u8>) {
        let ([left, right], service) = (self.hosts, self.request.map(|(service, _)| service));
        let addresses = self.ip_header.and_then(|header| header.addresses());
        out.text(if self.is_lookup { "Lookup" } else { "Connection" });
        if let Some(((_, port), (from, to))) = service.and_then(|id| id.to_port()).zip(addresses) {
            out.text(" from ").socket(from).text(" to ").socket(SocketAddr::new(to, port));
        } else if let Some(service) = service {
            describe::write_host(out.text(" from "), left);
            describe::write_host(out.text(" to "), right);
            describe::write_service(out.text(", "), service);
        } else {
            describe::write_host(out.text(" between "), left);
            describe::write_host(out.text(" and "), right);
        }
        if self.story.is_timed {
            describe::write_seconds(out.text(", at "), self.earliest);
        }
    }
}
