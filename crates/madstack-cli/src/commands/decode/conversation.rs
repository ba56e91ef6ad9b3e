//! The messages of one connection or lookup, and their ladder.

use std::net::SocketAddr;
use std::time::Duration;

use madstack::wire::cm::{IpHeader, Message, MessageKind, Subject};
use madstack::wire::{Mad, Psn, Qpn, ServiceId};

use super::Seen;
use super::describe::{self, Host};
use super::story::Story;
use crate::append::Append;
use crate::ladder::{self, Meaning, Rung};

/// Linux's 16 tries of a REQ, a REP and a DREQ, and an answer to each, fit.
const MAX_RUNGS: usize = 128;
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
    time: Duration,
    from: Side,
    kind: MessageKind,
    meaning: Meaning,
    length: u16,
    is_snapped: bool,
}

pub(super) struct Conversation {
    /// By [`Side`].
    pub(super) hosts: [Host; 2],
    pub(super) is_lookup: bool,
    request: Option<Identity>,
    ip_header: Option<IpHeader>,
    /// `None` if the capture has no times.
    began: Option<Duration>,
    latest: Duration,
    steps: Vec<Step>,
    omitted: u64,
    story: Story,
}

impl Conversation {
    pub(super) fn new(seen: &Seen<'_>, [from, to]: [Host; 2], first: Message<'_>) -> Self {
        let request = identity(first);
        Self {
            hosts: if Side::of_first(first) == Side::Left { [from, to] } else { [to, from] },
            is_lookup: matches!(first, Message::SidrReq(_) | Message::SidrRep(_)),
            request,
            ip_header: describe::ip_header(first).filter(|_| seen.packet.length == Mad::SIZE),
            began: seen.time.and(Some(seen.elapsed)),
            latest: seen.elapsed,
            steps: Vec::with_capacity(USUAL_RUNGS),
            omitted: 0,
            story: Story::new(request.map(|(service, _)| service), seen.time.is_some()),
        }
    }

    /// False for a new request that only has the same name.
    pub(super) fn can_have(&self, message: Message<'_>) -> bool {
        identity(message).is_none_or(|request| self.request == Some(request))
    }

    pub(super) fn add(&mut self, seen: &Seen<'_>, from: Side, message: Message<'_>) {
        self.latest = self.latest.max(seen.elapsed);
        let time = seen.elapsed.saturating_sub(self.began.unwrap_or(seen.elapsed));
        let is_repeat = self.story.add(time, from, message);
        if self.rungs() == MAX_RUNGS {
            self.omitted += 1;
            return;
        }
        self.steps.push(Step {
            frame: seen.frame,
            time,
            from,
            kind: message.kind(),
            meaning: if is_repeat { Meaning::Repeated } else { ladder::meaning(message) },
            length: seen.packet.length as u16,
            is_snapped: seen.packet.is_snapped,
        });
    }

    pub(super) fn rungs(&self) -> usize {
        self.steps.len()
    }

    pub(super) fn latest(&self) -> Duration {
        self.latest
    }

    /// Once true, it stays so.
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
        for step in &self.steps {
            let (is_from_left, message) = (step.from == Side::Left, step.kind.name());
            let rung = Rung { time: step.time, is_from_left, message, is_lost: false, remark: () };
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
        if let Some(began) = self.began {
            describe::write_seconds(out.text(", at "), began);
        }
    }
}
