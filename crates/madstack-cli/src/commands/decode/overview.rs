//! The default view: CM messages sorted into conversations, and a line for each other MAD.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io::{self, Write};
use std::time::Duration;

use mad_capture::{Endpoint, Envelope};
use madstack::wire::cm::Message;
use madstack::wire::{CommId, Gid, Lid};

use super::conversation::{Conversation, Side};
use super::{Seen, describe};

/// The most conversations and rungs held. Beyond either, the oldest is printed as it stands.
const MAX_CONVERSATIONS: usize = 32_768;
const MAX_RUNGS: usize = 200_000;
/// How long a conversation that is over waits for repeats. Linux repeats after 4.6 s.
const QUIET: Duration = Duration::from_secs(20);
/// A MAD this long has all that a ladder shows.
const NEEDED: usize = 64;

/// A host, less the queue pair and the optional GID, which can differ from message to message.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Host {
    Lid(Lid),
    Gid(Gid),
}

impl From<Endpoint> for Host {
    fn from(end: Endpoint) -> Self {
        end.lid.map_or(Self::Gid(end.gid.unwrap_or_default()), Self::Lid)
    }
}

/// What one host calls a conversation with another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Name {
    owner: Host,
    peer: Host,
    id: CommId,
    is_lookup: bool,
}

/// The sender's and the receiver's names in a message.
fn names(envelope: &Envelope, message: Message<'_>) -> [Option<Name>; 2] {
    let known = |local: CommId, remote: CommId| [local, remote].map(|id| (id.0 != 0).then_some(id));
    let [local, remote] = match message {
        Message::Req(req) => [Some(req.local_comm_id()), None],
        Message::SidrReq(req) => [Some(req.request_id()), None],
        Message::SidrRep(rep) => [None, Some(rep.request_id())],
        Message::Mra(mra) => known(mra.local_comm_id(), mra.remote_comm_id()),
        Message::Rej(rej) => known(rej.local_comm_id(), rej.remote_comm_id()),
        Message::Rep(rep) => known(rep.local_comm_id(), rep.remote_comm_id()),
        Message::Rtu(rtu) => known(rtu.local_comm_id(), rtu.remote_comm_id()),
        Message::Dreq(dreq) => known(dreq.local_comm_id(), dreq.remote_comm_id()),
        Message::Drep(drep) => known(drep.local_comm_id(), drep.remote_comm_id()),
        Message::Lap(lap) => known(lap.local_comm_id(), lap.remote_comm_id()),
        Message::Apr(apr) => known(apr.local_comm_id(), apr.remote_comm_id()),
    };
    let is_lookup = matches!(message, Message::SidrReq(_) | Message::SidrRep(_));
    let (from, to) = (envelope.source.into(), envelope.destination.into());
    let name = |owner, peer, id: Option<_>| id.map(|id| Name { owner, peer, id, is_lookup });
    [name(from, to, local), name(to, from, remote)]
}

struct Held {
    conversation: Conversation,
    /// By [`Side`].
    names: [Option<Name>; 2],
}

/// A conversation is known by the number of its first frame.
#[derive(Default)]
pub(super) struct Overview {
    held: BTreeMap<u64, Box<Held>>,
    by_name: HashMap<Name, (u64, Side)>,
    /// Those that are over, and when to look whether they have stayed quiet.
    over: VecDeque<(Duration, u64)>,
    rungs: usize,
    last_printed: Option<Printed>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Printed {
    Line,
    Ladder,
}

impl Overview {
    pub(super) fn add(&mut self, out: &mut impl Write, seen: &Seen<'_>) -> io::Result<()> {
        let Some(envelope) = &seen.packet.envelope else { return Ok(()) };
        let message =
            describe::cm_message(&seen.packet.mad).filter(|_| seen.packet.length >= NEEDED);
        let Some(message) = message else { return self.print_line(out, seen, envelope) };

        let [sender, receiver] = names(envelope, message);
        let find = |name: Option<Name>| self.by_name.get(&name?).copied();
        // Where the two names disagree, one has been used again, and the later conversation is meant.
        let known = [find(sender), find(receiver).map(|(first, side)| (first, side.other()))];
        let known = known.into_iter().flatten().max_by_key(|(first, _)| *first);
        let known = known.filter(|(first, _)| self.held[first].conversation.can_have(message));
        let (first, side) = known.unwrap_or((seen.frame, Side::of_first(message)));
        let held = self.held.entry(first).or_insert_with(|| {
            let conversation = Conversation::new(seen, envelope, message);
            Box::new(Held { conversation, names: [None; 2] })
        });
        for (side, name) in [(side, sender), (side.other(), receiver)] {
            if let (slot @ None, Some(name)) = (&mut held.names[side as usize], name) {
                *slot = Some(name);
                self.by_name.insert(name, (first, side));
            }
        }

        let conversation = &mut held.conversation;
        let (was_over, had) = (conversation.is_over(), conversation.rungs());
        conversation.add(seen, side, message);
        self.rungs += conversation.rungs() - had;
        if conversation.is_over() && !was_over {
            self.over.push_back((seen.elapsed.saturating_add(QUIET), first));
        }
        while self.held.len() > MAX_CONVERSATIONS || self.rungs > MAX_RUNGS {
            let over = self.over.pop_front().map(|(_, first)| first);
            let Some(first) = over.or(self.held.keys().next().copied()) else { break };
            self.print_ladder(out, first, over.is_none())?;
        }
        Ok(())
    }

    /// Prints the conversations that have been over for a while.
    pub(super) fn advance(&mut self, out: &mut impl Write, now: Duration) -> io::Result<()> {
        while let Some((_, first)) = self.over.pop_front_if(|(due, _)| *due < now) {
            match self.held[&first].conversation.latest().saturating_add(QUIET) {
                due if due < now => self.print_ladder(out, first, false)?,
                due => self.over.push_back((due, first)),
            }
        }
        Ok(())
    }

    pub(super) fn finish(mut self, out: &mut impl Write) -> io::Result<()> {
        while let Some(&first) = self.held.keys().next() {
            self.print_ladder(out, first, false)?;
        }
        Ok(())
    }

    fn print_ladder(&mut self, out: &mut impl Write, first: u64, is_early: bool) -> io::Result<()> {
        let Some(held) = self.held.remove(&first) else { return Ok(()) };
        for name in held.names.iter().flatten() {
            if self.by_name.get(name).is_some_and(|(owner, _)| *owner == first) {
                self.by_name.remove(name);
            }
        }
        self.rungs -= held.conversation.rungs();
        if self.last_printed.replace(Printed::Ladder).is_some() {
            writeln!(out)?;
        }
        writeln!(out, "{}", held.conversation)?;
        if is_early {
            writeln!(out, "Too many were open to hold this one. What follows has its own ladder.")?;
        }
        Ok(())
    }

    fn print_line(
        &mut self,
        out: &mut impl Write,
        seen: &Seen<'_>,
        way: &Envelope,
    ) -> io::Result<()> {
        if self.last_printed.replace(Printed::Line) == Some(Printed::Ladder) {
            writeln!(out)?;
        }
        let (frame, seconds) = (seen.frame, seen.elapsed.as_secs_f64());
        let (from, to, summary) = (way.source, way.destination, describe::summary(seen.packet));
        writeln!(out, "Frame {frame} at {seconds:.6} s: {from} to {to}: {summary}")
    }
}
