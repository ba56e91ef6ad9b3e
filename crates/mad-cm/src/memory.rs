//! The answers that we owe to messages of exchanges that are over.
//!
//! Linux forgets a request half a second after it ends, while its sender may repeat it for over a
//! minute. A lost REJ then turns into a second request for the application. We remember the answer
//! until the sender must have given up.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};

use mad_agent::Instant;
use mad_wire::cm::{CmMessage, Rej, RejReason, Subject};
use mad_wire::{CommId, Guid, Mad, Psn, Qpn, ServiceId};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::ListenerId;
use crate::expiry::Expiry;
use crate::private_data::without_padding;
use crate::state_hash::in_order;

/// The message that may still come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Late {
    /// A REQ with this node GUID and communication ID.
    Req(Guid, CommId),
    /// A REP for this ID of ours.
    Rep(CommId),
    /// A SIDR_REQ from this sender with this request ID. In full they would triple every key.
    SidrReq(Fingerprint),
    /// A REP for this ID of ours and from that one, which we have refused while we go on asking.
    StaleRep(CommId, CommId),
}

/// Tells a repeat from a new request whose sender reuses the ID, as simple ones do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Fingerprint(u64);

impl Fingerprint {
    pub(crate) fn of(content: impl Hash) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one(content))
    }

    /// Only what a connection keeps of its REQ.
    pub(crate) fn of_req(service: ServiceId, qpn: Qpn, psn: Psn) -> Self {
        Self::of((service, qpn, psn))
    }
}

#[derive(Clone, Debug)]
struct Answer {
    fingerprint: Option<Fingerprint>,
    /// A MAD without the zeroes at its end, which are most of it. Empty for the usual answer.
    mad: Box<[u8]>,
    until: Instant,
    /// The listener that gave it, if another may give a better one.
    given_by: Option<ListenerId>,
}

/// An answer that is owed, for another CM.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedAnswer(Late, Option<Fingerprint>, ByteBuf);

#[derive(Clone, Debug)]
pub(crate) struct Memory {
    answers: HashMap<Late, Answer>,
    /// An answer that is replaced leaves its entry here, and that counts towards the limit.
    expiry: Expiry<Late>,
    limit: usize,
    /// The answers that are yet to be saved, if anyone saves them.
    pub(crate) unsaved: Option<Vec<Late>>,
}

impl Memory {
    pub(crate) fn new(limit: usize) -> Self {
        Self { answers: HashMap::new(), expiry: Expiry::new(), limit, unsaved: None }
    }

    /// Without an `answer`, a late REQ is told that its connection is stale.
    pub(crate) fn keep(
        &mut self,
        late: Late,
        fingerprint: Option<Fingerprint>,
        answer: Option<&Mad>,
        until: Instant,
    ) {
        let mad = answer.map_or(Box::default(), |answer| {
            let length = size_of_val(&answer.header) + without_padding(&answer.data).len();
            answer.as_bytes()[..length].into()
        });
        self.answers.insert(late, Answer { fingerprint, mad, until, given_by: None });
        self.expiry.add(late, until);
        if let Some(soonest) = self.next_deadline().filter(|_| self.expiry.len() > self.limit) {
            self.forget_one(soonest);
        }
    }

    /// Lets a successor of `listener` decide anew, as when its program was killed and has restarted.
    pub(crate) fn attribute(&mut self, late: Late, listener: ListenerId) {
        self.answers.entry(late).and_modify(|answer| answer.given_by = Some(listener));
    }

    /// Has the answer to `late` saved, since our user has heard of its request.
    pub(crate) fn save(&mut self, late: Late) {
        self.unsaved.iter_mut().for_each(|unsaved| unsaved.push(late));
    }

    pub(crate) fn next_unsaved(&mut self) -> Option<(SavedAnswer, Instant)> {
        std::iter::from_fn(|| self.unsaved.as_mut()?.pop()).find_map(|late| {
            let Answer { fingerprint, mad, until, .. } = self.answers.get(&late)?.clone();
            Some((SavedAnswer(late, fingerprint, ByteBuf::from(mad)), until))
        })
    }

    pub(crate) fn restore(&mut self, SavedAnswer(late, print, mad): SavedAnswer, until: Instant) {
        self.keep(late, print, Mad::from_bytes(&mad).as_ref(), until);
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        self.answers.shrink_to_fit();
        self.expiry.shrink_to_fit();
    }

    /// The answer that is owed to a request which would now go to `listener`.
    pub(crate) fn recall_for(
        &self,
        listener: Option<ListenerId>,
        late: Late,
        fingerprint: Option<Fingerprint>,
    ) -> Option<Mad> {
        let is_replaced =
            self.answers.get(&late)?.given_by.zip(listener).is_some_and(|(a, b)| a != b);
        self.recall(late, fingerprint).filter(|_| !is_replaced)
    }

    /// The answer that is owed. A fingerprint counts only if both sides have one.
    pub(crate) fn recall(&self, late: Late, fingerprint: Option<Fingerprint>) -> Option<Mad> {
        let answer = self.answers.get(&late)?;
        if answer.fingerprint.zip(fingerprint).is_some_and(|(kept, seen)| kept != seen) {
            return None;
        }
        match late {
            Late::Req(_, theirs) if answer.mad.is_empty() => {
                let mut rej = Rej::new();
                rej.set_remote_comm_id(theirs).set_message_rejected(Subject::REQ);
                Some(rej.set_reason(RejReason::STALE_CONNECTION).to_mad())
            }
            _ => Mad::from_bytes(&answer.mad),
        }
    }

    /// Works off one expiry that is due, and says whether there was one.
    pub(crate) fn forget_one(&mut self, now: Instant) -> bool {
        let Some((until, late)) = self.expiry.pop_due(now) else { return false };
        if let Entry::Occupied(entry) = self.answers.entry(late)
            && entry.get().until == until
        {
            entry.remove();
        }
        true
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.expiry.next()
    }

    pub(crate) fn len(&self) -> usize {
        self.answers.len()
    }

    pub(crate) fn hash_state(&self, now: Instant, state: &mut impl Hasher) {
        self.expiry.hash_state(now, state);
        for (late, answer) in in_order(&self.answers) {
            (late, answer.fingerprint, &answer.mad, answer.until - now, answer.given_by)
                .hash(state);
        }
    }
}
