//! From the engine's notices to the clients.

use std::time::SystemTime;

use mad_cm::Service;
use mad_engine::{Decision, Key, Notice};
use mad_wire::cm::RejReason;
use madstack_protocol::{Handle, Response};

use super::{Hub, Place, SessionId};
use crate::journal::{About, Kind};

impl Hub {
    /// Says whether there were any.
    pub(super) fn take_notices(&mut self) -> bool {
        let mut any = false;
        while let Some((key, notice)) = self.engine.poll_notice() {
            any = true;
            match (self.by_key.get(&key).copied(), notice) {
                (
                    Some(listener),
                    notice @ (Notice::Requested(..) | Notice::LookupRequested(..)),
                ) => {
                    self.on_arrival(listener, notice);
                }
                (Some(place), notice) if notice.is_last() => {
                    self.by_key.remove(&key);
                    self.on_last_notice(place, notice);
                }
                (Some(place), notice) => self.on_notice(place, notice),
                // A request that we turned away is running out.
                (None, _) => {}
            }
        }
        any
    }

    fn on_arrival(&mut self, (session, listener): Place, mut notice: Notice) {
        let local = |id: mad_wire::ServiceId, ip: Option<mad_cm::IpEndpoints>| {
            let by_address =
                id.to_port().zip(ip).map(|((space, _), ip)| Service::Ip(space, ip.local));
            Some(by_address.unwrap_or(Service::Id(id)))
        };
        let (key, kind, refusal) = match &mut notice {
            Notice::Requested(key, arrival) => {
                let request = &arrival.request;
                let remote = request.ip.map_or_else(
                    || format!("GID {}", request.path.remote_gid),
                    |ip| ip.remote.to_string(),
                );
                let kind = Kind::Connection {
                    local: local(request.service_id, request.ip),
                    remote: remote.into(),
                };
                (key, kind, Decision::Reject(RejReason::NO_RESOURCES, Vec::new()))
            }
            Notice::LookupRequested(key, request) => {
                let remote =
                    request.ip.map_or_else(|| request.from.to_string(), |ip| ip.remote.to_string());
                let kind = Kind::Lookup {
                    local: local(request.service_id, request.ip),
                    remote: remote.into(),
                };
                (key, kind, Decision::RefuseLookup(Vec::new()))
            }
            _ => return,
        };
        let about = About { kind, began: SystemTime::now(), latest: None };
        let has_room =
            self.check_quota_of_ids(session).and_then(|()| match self.is_behind(session) {
                true => Err(mad_engine::Cause::Daemon(
                    "the listener's program does not read its events".into(),
                )),
                false => Ok(()),
            });
        if self.owner(session).token.is_none() {
            return self.engine.close(*key);
        } else if let Err(cause) = has_room {
            self.tally.refusals += 1;
            self.record_failure(session, &about, self.engine.summary(*key), &Notice::Failed(cause));
            return self.engine.decide(*key, &refusal);
        }
        self.last_arrival += 2;
        let handle = Key(self.last_arrival);
        let key = std::mem::replace(key, handle);
        let latest = self.tell_and_keep(session, listener, notice);
        self.add_entry((session, handle), About { latest, ..about }, Some(key));
    }

    /// Gives the notice back, for [`About::latest`]. It leaves only after the journal is written.
    fn tell_and_keep(
        &mut self,
        session: SessionId,
        handle: Handle,
        notice: Notice,
    ) -> Option<(Handle, Notice)> {
        let response = Response::Notice { handle, notice };
        self.tell(session, &response, None);
        let Response::Notice { handle, notice } = response else { return None };
        Some((handle, notice))
    }

    fn on_notice(&mut self, place @ (session, handle): Place, notice: Notice) {
        self.record_failure_of(place, &notice);
        match notice {
            Notice::Replied(_) | Notice::Established(_) | Notice::Closed(_) | Notice::Found(_) => {
                let latest = self.tell_and_keep(session, handle, notice);
                self.entries.entry(place).and_modify(|entry| entry.about.latest = latest);
            }
            Notice::Routed => {}
            // A peer can propose without end. One that is not answered is refused.
            Notice::PathProposed(_) if self.is_behind(session) => {}
            notice => self.tell(session, &Response::Notice { handle, notice }, None),
        }
        self.mark_changed(place);
    }

    /// The entry stays until the client has been told. Else, after a restart, the client would
    /// ask for it again.
    fn on_last_notice(&mut self, place @ (session, handle): Place, notice: Notice) {
        self.record_failure_of(place, &notice);
        self.entries
            .entry(place)
            .and_modify(|entry| (entry.key, entry.last) = (None, Some(notice.clone())));
        self.mark_changed(place);
        match self.owner(session).token {
            Some(_) => self.tell(session, &Response::Notice { handle, notice }, Some(handle)),
            None => self.remove_entry(place),
        }
    }

    fn record_failure_of(&mut self, place: Place, notice: &Notice) {
        let is_bad = matches!(notice, Notice::Failed(_))
            || matches!(notice, Notice::Closed(end) if !end.is_clean());
        if let Some(entry) = self.entries.get(&place).filter(|_| is_bad) {
            self.record_failure(place.0, &entry.about.clone(), entry.summary, notice);
        }
    }
}
