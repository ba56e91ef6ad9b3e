//! The answers that we owe to messages of exchanges that are over.
//!
//! Linux forgets a request half a second after it ends, while its sender may repeat it for over a
//! minute. A lost REJ then turns into a second request for the application. We remember the answer
//! until the sender must have given up.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use mad_agent::{Instant, Timers};
use mad_wire::{CommId, Guid, Mad, Psn, Qpn, ServiceId};

use crate::private_data::without_padding;

/// The message that may still come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Late {
    /// A REQ with this node GUID and communication ID.
    Req(Guid, CommId),
    /// A REP for this ID of ours.
    Rep(CommId),
    /// A SIDR_REQ from this sender with this request ID. In full they would triple every key.
    SidrReq(Fingerprint),
}

/// Tells a repeat from a new request whose sender reuses the ID, as simple ones do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
    /// A MAD without the zeroes at its end, which are most of it.
    mad: Box<[u8]>,
}

#[derive(Clone, Debug)]
pub(crate) struct Memory {
    answers: HashMap<Late, Answer>,
    expiry: Timers<Late>,
    limit: usize,
}

impl Memory {
    pub(crate) fn new(limit: usize) -> Self {
        Self { answers: HashMap::new(), expiry: Timers::default(), limit }
    }

    pub(crate) fn keep(
        &mut self,
        late: Late,
        fingerprint: Option<Fingerprint>,
        answer: &Mad,
        until: Instant,
    ) {
        let length = size_of_val(&answer.header) + without_padding(&answer.data).len();
        self.answers.insert(late, Answer { fingerprint, mad: answer.as_bytes()[..length].into() });
        self.expiry.set(late, until);
        if let Some(soonest) = self.expiry.next().filter(|_| self.answers.len() > self.limit) {
            self.forget_one(soonest);
        }
    }

    /// The answer that is owed. A fingerprint counts only if both sides have one.
    pub(crate) fn recall(&self, late: Late, fingerprint: Option<Fingerprint>) -> Option<Mad> {
        let answer = self.answers.get(&late)?;
        let differs = answer.fingerprint.zip(fingerprint).is_some_and(|(kept, seen)| kept != seen);
        Mad::from_bytes(&answer.mad).filter(|_| !differs)
    }

    /// Forgets one answer that has expired, and says whether there was one.
    pub(crate) fn forget_one(&mut self, now: Instant) -> bool {
        self.expiry.pop_due(now).and_then(|late| self.answers.remove(&late)).is_some()
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.expiry.next()
    }

    pub(crate) fn len(&self) -> usize {
        self.answers.len()
    }
}
