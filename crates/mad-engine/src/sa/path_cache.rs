//! The paths that the subnet administrator (SA) has given, and the questions that it has yet to
//! answer.

use std::collections::BTreeMap;
use std::time::Duration;

use mad_agent::{GidEntry, Instant, Path};
use mad_wire::sa::{self, PathRecord, Query};
use mad_wire::{Gid, Lid, PKey, PortId, ServiceId};

use crate::Key;

/// How long a path is trusted. Nothing tells us when a far port gets another LID.
pub(crate) const LIFETIME: Duration = Duration::from_secs(60);
/// More paths than a subnet has LIDs. Beyond it, the cache starts again.
const CAPACITY: usize = 65_536;
const SHORTEST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(8);
/// With waits that double, a silent SA is given up after 15.5 s.
const TRIES: u8 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FarEnd {
    Gid(Gid),
    Lid(Lid),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PathQuery {
    pub(crate) port: PortId,
    pub(crate) from: Gid,
    pub(crate) to: FarEnd,
    pub(crate) pkey: Option<PKey>,
    /// A quality-of-service policy can give each service its own service level.
    pub(crate) service: ServiceId,
    pub(crate) qos_class: Option<u8>,
}

impl PathQuery {
    /// The question for any path between two ends. It sorts before all others about them.
    pub(crate) const fn new(port: PortId, from: Gid, to: FarEnd) -> Self {
        Self { port, from, to, pkey: None, service: ServiceId(0), qos_class: None }
    }

    pub(crate) fn to_query(self) -> Query<PathRecord> {
        let mut query = sa::query!(PathRecord { sgid: self.from, reversible: true, num_paths: 1 });
        query = match self.to {
            FarEnd::Gid(gid) => query.with(sa::component!(PathRecord, dgid), gid),
            FarEnd::Lid(lid) => query.with(sa::component!(PathRecord, dlid), lid),
        };
        if let Some(pkey) = self.pkey {
            query = query.with(sa::component!(PathRecord, pkey), pkey);
        }
        if self.service != ServiceId(0) {
            query = query.with(sa::component!(PathRecord, service_id), self.service);
        }
        if let Some(class) = self.qos_class {
            query = query.with(sa::component!(PathRecord, qos_class), class.into());
        }
        query
    }

    /// The path in the SA's answer. `None` if that leads somewhere else, or nowhere.
    pub(crate) fn path(self, local_gid: GidEntry, record: &PathRecord) -> Option<Path> {
        let is_asked = match self.to {
            FarEnd::Gid(gid) => gid.guid() == record.dgid().guid(),
            FarEnd::Lid(lid) => lid == record.dlid(),
        };
        let mut path = Path::new(self.port, local_gid, record.dgid());
        (path.local_lid, path.remote_lid) = (record.slid(), record.dlid());
        (path.pkey, path.sl) = (record.pkey(), record.sl());
        (path.traffic_class, path.flow_label) = (record.traffic_class(), record.flow_label());
        (path.mtu, path.rate) = (record.mtu(), record.rate());
        (path.hop_limit, path.packet_lifetime) = (record.hop_limit(), record.packet_life_time());
        (is_asked && path.remote_lid.is_unicast()).then_some(path)
    }
}

#[derive(Debug, Default)]
struct Open {
    askers: Vec<Key>,
    tries: u8,
    wait: Duration,
}

#[derive(Debug, Default)]
pub(crate) struct PathCache {
    known: BTreeMap<PathQuery, (Path, Instant)>,
    open: BTreeMap<PathQuery, Open>,
    /// How long each port's SA is given to answer. It is shared, so that new questions do not
    /// press an SA that others have found slow.
    waits: BTreeMap<PortId, Duration>,
}

impl PathCache {
    /// A path that the SA gave less than `age` ago.
    pub(crate) fn get(&self, now: Instant, question: &PathQuery, age: Duration) -> Option<Path> {
        self.known.get(question).filter(|&&(_, given)| now - given < age).map(|&(path, _)| path)
    }

    /// Adds an asker, and says whether it is the first, for whom the SA must be asked.
    pub(crate) fn join(&mut self, question: PathQuery, asker: Key) -> bool {
        let askers = &mut self.open.entry(question).or_default().askers;
        askers.push(asker);
        askers.len() == 1
    }

    /// Books a try, and returns how long to wait for its answer.
    pub(crate) fn begin_try(&mut self, question: &PathQuery) -> Duration {
        let wait = self.waits.get(&question.port).copied().unwrap_or(SHORTEST_WAIT);
        if let Some(open) = self.open.get_mut(question) {
            (open.tries, open.wait) = (open.tries + 1, wait);
        }
        wait
    }

    /// Takes note of a try that got no answer, and says whether another is due.
    pub(crate) fn back_off(&mut self, question: &PathQuery) -> bool {
        let Some(open) = self.open.get(question) else { return false };
        let wait = self.waits.entry(question.port).or_default();
        *wait = (2 * open.wait).clamp(*wait, LONGEST_WAIT);
        open.tries < TRIES
    }

    /// Starts the count of tries again, for a new subnet manager.
    pub(crate) fn restart(&mut self, question: &PathQuery) {
        self.open.entry(*question).and_modify(|open| open.tries = 0);
    }

    pub(crate) fn tries(&self, question: &PathQuery) -> u8 {
        self.open.get(question).map_or(0, |open| open.tries)
    }

    /// Ends a question, with or without a path, and returns who had asked.
    pub(crate) fn settle(
        &mut self,
        now: Instant,
        question: PathQuery,
        path: Option<Path>,
    ) -> Vec<Key> {
        if let Some(path) = path {
            if self.known.len() >= CAPACITY {
                self.known.clear();
            }
            self.known.insert(question, (path, now));
            self.waits.entry(question.port).and_modify(|wait| {
                *wait = (*wait - *wait / 8).max(SHORTEST_WAIT);
            });
        }
        self.open.remove(&question).unwrap_or_default().askers
    }

    /// Forgets the paths to the far end of `path` that lead to its LID, where the peer was not found.
    pub(crate) fn distrust(&mut self, path: &Path) {
        for to in [FarEnd::Gid(path.remote_gid), FarEnd::Lid(path.remote_lid)] {
            let first = PathQuery::new(path.port, path.local_gid.gid, to);
            let (pkey, service) = (Some(PKey(u16::MAX)), ServiceId(u64::MAX));
            let last = PathQuery { pkey, service, qos_class: Some(u8::MAX), ..first };
            let doubted =
                |_: &PathQuery, known: &mut (Path, Instant)| known.0.remote_lid == path.remote_lid;
            self.known.extract_if(first..=last, doubted).for_each(drop);
        }
    }

    pub(crate) fn flush(&mut self, port: PortId) {
        self.known.retain(|question, _| question.port != port);
        self.waits.remove(&port);
    }
}
