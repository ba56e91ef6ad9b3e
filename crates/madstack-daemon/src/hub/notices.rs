//! From the engine's notices to the clients.

use std::time::SystemTime;

use mad_engine::protocol::{Request, Response};
use mad_engine::{Cause, Decision, Handle, Key, Notice};
use mad_wire::cm::RejReason;

use super::Hub;
use crate::entry::{Entry, Kind};

impl Hub {
    /// Says whether there were any.
    pub(super) fn take_notices(&mut self) -> bool {
        let mut any = false;
        while let Some((key, notice)) = self.engine.poll_notice() {
            any = true;
            match notice.arrival().zip(Kind::of_arrival(&notice)) {
                Some((handle, kind)) => self.on_arrival(key, handle, kind, notice),
                None => self.on_notice(key, notice),
            }
        }
        any
    }

    fn on_arrival(&mut self, listener: Key, handle: Handle, kind: Kind, notice: Notice) {
        let (key, session) = (Key { handle, ..listener }, listener.session);
        let entry = Entry::new(kind, SystemTime::now());
        let has_room =
            self.check_quota_of_ids(session).and_then(|()| match self.is_slow(session) {
                true => {
                    Err(Cause::Daemon("the listener's program does not read its events".into()))
                }
                false => Ok(()),
            });
        let refusal = match has_room {
            _ if self.owner(session).token.is_none() => Request::Close { handle },
            Ok(()) => {
                self.add_entry(key, entry);
                return self.tell_and_keep(key, listener.handle, notice);
            }
            Err(cause) => {
                self.counters.refusals += 1;
                self.record_failure(session, &entry, self.engine.summary(key), &cause);
                let decision = match entry.kind {
                    Kind::Lookup(..) => Decision::RefuseLookup(Vec::new()),
                    _ => Decision::Reject(RejReason::NO_RESOURCES, Vec::new()),
                };
                Request::Decide { handle, decision }
            }
        };
        self.act_for(session);
        self.engine.submit(refusal);
    }

    pub(super) fn on_notice(&mut self, key: Key, notice: Notice) {
        let summary = match &notice {
            Notice::Closed(_) | Notice::Failed(_) => self.engine.take_failure(key),
            _ => None,
        };
        // With no entry, it is of a request that we turned away.
        let Some(entry) = self.change(key) else { return };
        let failure = match &notice {
            // It was told as lost, and is running out.
            _ if notice.phase().is_some_and(|phase| phase <= entry.phase) => return,
            Notice::Routed => return,
            Notice::Listening(bound) => {
                let mut kind = entry.kind.clone();
                if let Kind::Listener { service, .. } = &mut kind {
                    *service = *bound;
                }
                let (asked, owner) =
                    (std::mem::replace(&mut entry.kind, kind.clone()), self.owner(key.session));
                // A listener for lookups may have got another port space than it asked for.
                self.usages.remove(owner, &asked);
                self.usages.add(owner, &kind);
                return self.tell(key.session, &Response::of(key.handle, notice), None);
            }
            Notice::Held(standing) => {
                if let Kind::Group(_, kept) = &mut entry.kind {
                    *kept = Some(standing.clone());
                }
                // A client that reads nothing for so long would pile these up without end.
                if self.is_slow(key.session) {
                    self.act_for(key.session);
                    return self.engine.submit(Request::Close { handle: key.handle });
                }
                return self.tell(key.session, &Response::of(key.handle, notice), None);
            }
            // A peer can propose without end. One that is not answered is refused.
            Notice::PathProposed(_) | Notice::PathLoaded(_) => {
                if matches!(notice, Notice::PathLoaded(_)) || !self.is_slow(key.session) {
                    self.tell(key.session, &Response::of(key.handle, notice), None);
                }
                return;
            }
            Notice::Failed(cause) => Some((entry.clone(), cause.clone())),
            Notice::Closed(end) if !end.is_clean() => {
                Some((entry.clone(), Cause::Ended(end.clone())))
            }
            _ => None,
        };
        if let Some((entry, cause)) = failure {
            self.counters.refusals += u64::from(entry.kind.is_listener() && cause != Cause::Closed);
            self.record_failure(key.session, &entry, summary, &cause);
        }
        match notice.is_last() && self.owner(key.session).token.is_none() {
            true => self.remove_entry(key),
            false => self.tell_and_keep(key, key.handle, notice),
        }
    }

    /// Queues a notice for the handle `to`. The entry keeps it, so that it is in the journal for as
    /// long as a restart could lose it.
    fn tell_and_keep(&mut self, key: Key, to: Handle, notice: Notice) {
        let response = Response::Notice { handle: to, notice };
        self.tell(key.session, &response, Some(key.handle));
        if let (Some(it), Response::Notice { notice, .. }) = (self.entries.get_mut(&key), response)
        {
            it.entry.keep(to, notice);
        }
    }

    /// An entry stays until its last notice is written. Else, after a restart, the client would ask
    /// for the same work again.
    pub(super) fn on_written(&mut self, key: Key) {
        let Some(it) = self.entries.get_mut(&key) else { return };
        it.entry.on_written();
        if it.entry.unwritten == 0 && it.entry.is_over() {
            self.remove_entry(key);
        }
    }
}
