//! The default view: CM messages sorted into conversations, and a line for each other MAD.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{Hash, Hasher};
use std::io;
use std::time::Duration;

use madstack::wire::CommId;
use madstack::wire::cm::Message;

use super::conversation::{Conversation, Side};
use super::describe::{self, Host};
use super::moment::Moment;
use super::{Output, Seen};
use crate::append::Append;

/// The most conversations and rungs held. Beyond either, the oldest is printed as it stands.
const MAX_CONVERSATIONS: usize = 65_536;
const MAX_RUNGS: usize = 400_000;
/// The most that are held though they are over. More would only leave the processor's cache.
const MAX_OVER: usize = 32_768;
/// How long a conversation that is over waits for repeats. Linux repeats after 4.6 s.
const QUIET: Duration = Duration::from_secs(20);
/// A MAD this long has all that a ladder shows.
const NEEDED: usize = 64;

/// What one host calls a conversation with another.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Name {
    owner: Host,
    peer: Host,
    id: CommId,
    is_lookup: bool,
}

/// SipHash takes one slice far faster than many fields.
impl Hash for Name {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let [owner, peer] = [self.owner, self.peer].map(|host| match host {
            Host::Lid(lid) => u128::from(lid.0).to_ne_bytes(),
            Host::Gid(gid) => gid.0,
        });
        let mut bytes = [0; 36];
        bytes[..16].copy_from_slice(&owner);
        bytes[16..32].copy_from_slice(&peer);
        bytes[32..].copy_from_slice(&self.id.0.to_ne_bytes());
        hasher.write(&bytes);
    }
}

/// The sender's and the receiver's IDs in a message.
fn ids(message: Message<'_>) -> [Option<CommId>; 2] {
    let known = |local: CommId, remote: CommId| [local, remote].map(|id| (id.0 != 0).then_some(id));
    match message {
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
    }
}

struct Held {
    first_frame: u64,
    /// By [`Side`].
    ids: [Option<CommId>; 2],
    /// Whether a later conversation has taken one of its names.
    is_superseded: bool,
    /// Whether it is in [`Overview::over`].
    is_queued: bool,
    conversation: Conversation,
}

impl Held {
    fn name(&self, side: Side) -> Option<Name> {
        let Conversation { hosts, is_lookup, .. } = self.conversation;
        let (owner, peer) = (hosts[side as usize], hosts[side.other() as usize]);
        Some(Name { owner, peer, id: self.ids[side as usize]?, is_lookup })
    }
}

/// A place in [`Overview::held`].
type Slot = u32;

#[derive(Default)]
pub(super) struct Overview {
    held: slab::Slab<Held>,
    by_first_frame: BTreeMap<u64, Slot>,
    by_name: HashMap<Name, (Slot, Side)>,
    /// Those that were over, and when to look whether they have stayed quiet.
    over: VecDeque<(Moment, Slot)>,
    rungs: usize,
    last_printed: Option<Printed>,
    host_names: [Vec<u8>; 2],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Printed {
    Line,
    Ladder,
}

impl Overview {
    pub(super) fn add(&mut self, out: &mut Output<'_>, seen: &Seen<'_>) -> io::Result<()> {
        let Some(envelope) = &seen.packet.envelope else { return Ok(()) };
        let hosts = [envelope.source.into(), envelope.destination.into()];
        match describe::cm_message(&seen.packet.mad).filter(|_| seen.packet.length >= NEEDED) {
            Some(message) => self.add_message(seen, hosts, message),
            None => self.write_line(out.room()?, seen, hosts),
        }
        while self.held.len() > MAX_CONVERSATIONS
            || self.rungs > MAX_RUNGS
            || self.over.len() > MAX_OVER
        {
            let over = self.over.pop_front().map(|(_, slot)| slot);
            let Some(slot) = over.or_else(|| self.oldest()) else { break };
            if over.is_some() && self.has_reopened(slot) {
                continue;
            }
            let out = out.room()?;
            self.write_ladder(out, slot);
            if over.is_none() {
                out.text("Too many were open to hold this one. What follows has its own ladder.\n");
            }
        }
        Ok(())
    }

    fn add_message(&mut self, seen: &Seen<'_>, hosts: [Host; 2], message: Message<'_>) {
        let [sender, receiver] = ids(message);
        let (slot, side) =
            self.find(seen.elapsed, hosts, [sender, receiver], message).unwrap_or_else(|| {
                let conversation = Conversation::new(seen, hosts, message);
                let held = Held {
                    first_frame: seen.frame,
                    ids: [None; 2],
                    is_superseded: false,
                    is_queued: false,
                    conversation,
                };
                let slot = self.held.insert(held) as Slot;
                self.by_first_frame.insert(seen.frame, slot);
                (slot, Side::of_first(message))
            });
        for (side, id) in [(side, sender), (side.other(), receiver)] {
            let held = &mut self.held[slot as usize];
            if let own @ None = &mut held.ids[side as usize] {
                *own = id;
                let taken =
                    held.name(side).and_then(|name| self.by_name.insert(name, (slot, side)));
                if let Some((earlier, _)) = taken {
                    self.held[earlier as usize].is_superseded = true;
                }
            }
        }

        let Held { conversation, is_queued, .. } = &mut self.held[slot as usize];
        let had = conversation.rungs();
        conversation.add(seen, side, [sender, receiver], message);
        self.rungs += conversation.rungs() - had;
        if conversation.is_over() && !std::mem::replace(is_queued, true) {
            self.over.push_back((seen.elapsed.plus(QUIET), slot));
        }
    }

    /// For one that has just been taken from [`Self::over`].
    fn has_reopened(&mut self, slot: Slot) -> bool {
        let held = &mut self.held[slot as usize];
        held.is_queued = held.conversation.is_over();
        !held.is_queued
    }

    /// The conversation of a message, and its sender's side.
    fn find(
        &self,
        time: Moment,
        [from, to]: [Host; 2],
        [sender, receiver]: [Option<CommId>; 2],
        message: Message<'_>,
    ) -> Option<(Slot, Side)> {
        let is_lookup = matches!(message, Message::SidrReq(_) | Message::SidrRep(_));
        let held = |slot: Slot| &self.held[slot as usize];
        let find = |owner, peer, id: Option<CommId>| {
            self.by_name.get(&Name { owner, peer, id: id?, is_lookup }).copied()
        };
        let answers_request = Side::of_first(message) == Side::Right;
        let fits = |(slot, side): (Slot, Side)| {
            let [own, other] = [side, side.other()].map(|side| held(slot).ids[side as usize]);
            (own == sender || own.is_none() && answers_request) && other == receiver
        };
        let known = match find(from, to, sender) {
            Some(known) if fits(known) && !held(known.0).is_superseded => known,
            // A name has been used again. Unless only the earlier one fits, the later is meant.
            by_sender => {
                let by_receiver = find(to, from, receiver).map(|(slot, side)| (slot, side.other()));
                let both = by_sender.into_iter().chain(by_receiver);
                both.max_by_key(|&known| (fits(known), held(known.0).first_frame))?
            }
        };
        held(known.0).conversation.can_have(time, known.1, message).then_some(known)
    }

    fn oldest(&self) -> Option<Slot> {
        self.by_first_frame.values().next().copied()
    }

    /// Prints the conversations that have been over for a while.
    pub(super) fn advance(&mut self, out: &mut Output<'_>, now: Moment) -> io::Result<()> {
        while let Some((_, slot)) = self.over.pop_front_if(|(due, _)| *due < now) {
            if self.has_reopened(slot) {
                continue;
            }
            match self.held[slot as usize].conversation.latest().plus(QUIET) {
                due if due < now => self.write_ladder(out.room()?, slot),
                due => self.over.push_back((due, slot)),
            }
        }
        Ok(())
    }

    pub(super) fn finish(mut self, out: &mut Output<'_>) -> io::Result<()> {
        while let Some(slot) = self.oldest() {
            self.write_ladder(out.room()?, slot);
        }
        Ok(())
    }

    fn write_ladder(&mut self, out: &mut Vec<u8>, slot: Slot) {
        let held = self.held.remove(slot as usize);
        self.by_first_frame.remove(&held.first_frame);
        for name in [Side::Left, Side::Right].into_iter().filter_map(|side| held.name(side)) {
            if let Entry::Occupied(entry) = self.by_name.entry(name)
                && entry.get().0 == slot
            {
                entry.remove();
            }
        }
        self.rungs -= held.conversation.rungs();
        if self.last_printed.replace(Printed::Ladder).is_some() {
            out.text("\n");
        }
        held.conversation.write(out, &mut self.host_names);
        out.text("\n");
    }

    fn write_line(&mut self, out: &mut Vec<u8>, seen: &Seen<'_>, [from, to]: [Host; 2]) {
        if self.last_printed.replace(Printed::Line) == Some(Printed::Ladder) {
            out.text("\n");
        }
        seen.write_place(out);
        describe::write_host(out, from);
        describe::write_host(out.text(" to "), to);
        describe::write_summary(out.text(": "), seen.packet);
        out.text("\n");
    }
}
