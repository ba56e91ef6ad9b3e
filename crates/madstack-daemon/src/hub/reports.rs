//! What the daemon tells about itself.

use std::collections::VecDeque;
use std::time::SystemTime;

use mad_agent::Namespace;
use mad_cm::{End, Summary};
use mad_engine::protocol::{self, Answer, Cursor, Failure, Party, Question, Status};
use mad_engine::{Cause, Handle, Key, SessionId};
use mad_wire::sa::McMemberRecord;

use super::Hub;
use crate::entry::{Entry, Kind, Owner, since_1970};

const FAILURES_KEPT: usize = 256;
/// The most entries in one page, and the most that are looked at for it.
const PAGE: usize = 256;
const PAGE_SEARCH: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Counters {
    latest_failures: VecDeque<Failure>,
    failures: u64,
    pub(super) refusals: u64,
    pub(super) clients_ended: u64,
    pub(super) ticks: u64,
}

impl Hub {
    pub(super) fn answer(&mut self, asker: Owner, question: Question) -> Answer {
        if let Question::SourcePorts(space, count) = question {
            return Answer::SourcePorts(self.engine.source_ports(space, count));
        }
        let sees_all_users = asker.uid == 0 || asker.uid == nix::unistd::geteuid().as_raw();
        let may_see = |uid: u32, namespace: Namespace| {
            (sees_all_users || uid == asker.uid)
                && (asker.namespace.is_own() || asker.namespace == namespace)
        };
        match question {
            Question::Status => Answer::Status(Box::new(self.status_in(asker.namespace))),
            Question::Entries(from) => self.page(from, may_see),
            Question::Failures => {
                let failures = self.counters.latest_failures.iter();
                let is_shown = |Failure { entry, .. }: &&Failure| {
                    may_see(entry.uid, entry.namespace.map(Namespace).unwrap_or_default())
                };
                Answer::Failures(failures.filter(is_shown).cloned().collect())
            }
            _ => Answer::Sync,
        }
    }

    pub(crate) fn status(&self) -> Status {
        self.status_in(Namespace::OWN)
    }

    fn status_in(&self, namespace: Namespace) -> Status {
        let mut status = Status::default();
        (status.pid, status.release) = (std::process::id(), env!("CARGO_PKG_VERSION").into());
        status.uptime = self.scheduler.now() - self.started;
        status.class = self.settings.stack.cm.mode.class();
        status.ports =
            self.views.get(&namespace).map(|view| view.ports.clone()).unwrap_or_default();
        status.namespaces = self.views.len() - 1;
        (status.stats, status.tables) = (self.engine.stats(), self.engine.tables());
        status.clients = self.clients.len();
        status.clients_away = self.sessions.values().filter(|session| session.is_away()).count();
        status.listeners = self.usages.listeners();
        let count = |state| self.engine.count_in(state);
        status.states =
            mad_cm::State::ALL.iter().map(|&state| (state.to_string(), count(state))).collect();
        (status.failures, status.refusals) = (self.counters.failures, self.counters.refusals);
        status.clients_ended = self.counters.clients_ended;
        status.is_journal_current = self.persistence.is_current;
        status
    }

    fn page(
        &self,
        Cursor(session, handle): Cursor,
        may_see: impl Fn(u32, Namespace) -> bool,
    ) -> Answer {
        let mut page = Vec::new();
        let rest = self.entries.range(Key { session, handle: Handle(handle) }..);
        for (looked_at, (&key, it)) in rest.enumerate() {
            if page.len() == PAGE || looked_at == PAGE_SEARCH {
                return Answer::Entries(page, Some(Cursor(key.session, key.handle.0)));
            }
            let (Owner { uid, namespace, .. }, entry) = (self.owner(key.session), &it.entry);
            if may_see(uid, namespace) && !matches!(entry.kind, Kind::Route) && !entry.is_over() {
                page.push(self.describe(key.session, entry, self.engine.summary(key)));
            }
        }
        Answer::Entries(page, None)
    }

    fn describe(
        &self,
        session: SessionId,
        about: &Entry,
        summary: Option<Summary>,
    ) -> protocol::Entry {
        let mut entry = protocol::Entry::default();
        let Owner { uid, pid, namespace, .. } = self.owner(session);
        (entry.uid, entry.pid, entry.namespace) =
            (uid, pid, (!namespace.is_own()).then_some(namespace.0));
        entry.age = about.age();
        let (state, local, remote) = match &about.kind {
            Kind::Listener { service, serves, .. } if !serves.is_anything() => {
                ("BOUND", Some(*service), None)
            }
            Kind::Listener { service, .. } => ("LISTEN", Some(*service), None),
            Kind::Connection(local, remote) => ("ROUTING", *local, Some(remote)),
            Kind::Lookup(local, remote) => ("LOOKUP", *local, Some(remote)),
            Kind::Route => ("ROUTING", None, None),
            Kind::Group(group, standing) => {
                let granted = standing.as_ref().map(|it| *it.answer.attribute::<McMemberRecord>());
                let mgid = granted.unwrap_or(*group.query().record()).mgid();
                (entry.port, entry.remote) = (Some(group.port), Some(mgid.to_string()));
                entry.state = if granted.is_some() { "JOINED" } else { "ROUTING" }.into();
                return entry;
            }
        };
        entry.state = summary.map_or(state.into(), |summary| summary.state.to_string());
        let source = || summary?.source.map(|source| source.to_string());
        entry.local = local.map(|service| service.to_string()).or_else(source);
        entry.remote = remote.map(ToString::to_string);
        if let Some(Summary { peer, local_qpn, remote_qpn, repeats, .. }) = summary {
            (entry.port, entry.retries) = (Some(peer.port), repeats);
            (entry.local_qpn, entry.remote_qpn) = (local_qpn, remote_qpn);
        }
        entry
    }

    /// Keeps the reason why a connection or a lookup has failed.
    pub(super) fn record_failure(
        &mut self,
        session: SessionId,
        about: &Entry,
        summary: Option<Summary>,
        cause: &Cause,
    ) {
        // An answer to a lookup ends it in this way too.
        if let (Kind::Listener { .. } | Kind::Route | Kind::Group(..), _)
        | (Kind::Lookup(..), Cause::Ended(End::Local)) = (&about.kind, cause)
        {
            return;
        }
        let mut failure = Failure::default();
        failure.time = since_1970(SystemTime::now());
        failure.entry = self.describe(session, about, summary);
        failure.gave_up = match cause {
            Cause::Ended(End::Rejected(_) | End::LookupRefused(..) | End::Stale) => Party::Peer,
            Cause::Ended(End::Local) | Cause::Closed => Party::Client,
            _ => Party::Daemon,
        };
        if let Cause::Ended(End::Rejected(rejection)) = cause {
            failure.rejection = Some(rejection.clone());
        }
        failure.tries = match cause {
            Cause::Ended(End::TimedOut(silence)) => silence.tries.into(),
            _ => summary.map_or(0, |summary| summary.repeats.saturating_add(1)),
        };
        failure.entry.retries = failure.entry.retries.max(failure.tries.saturating_sub(1));
        failure.reason = match (failure.gave_up, self.owner(session).token) {
            (Party::Client, Some(_)) => "its program rejected it or gave it up".into(),
            (Party::Client, None) => "its program exited".into(),
            _ => cause.to_string(),
        };
        let protocol::Entry { pid, state, remote, .. } = &failure.entry;
        tracing::debug!(pid, state, remote, "a connection failed: {}", failure.reason);
        self.counters.failures += 1;
        if self.counters.latest_failures.len() == FAILURES_KEPT {
            self.counters.latest_failures.pop_front();
        }
        self.counters.latest_failures.push_back(failure);
    }
}
