//! Following a peer to which the subnet manager has given another LID.

use mad_agent::{Address, Instant, Path};
use mad_wire::cm::{CmMessage, Message};
use mad_wire::{CommId, Guid, Lid};

use crate::{Cm, State};

impl Cm {
    /// Where a request of `id` has long gone unanswered, and the peer's port GUID if we have it.
    #[doc(hidden)]
    pub fn silent_peer(&self, now: Instant, id: CommId) -> Option<(Address, Option<Guid>)> {
        let port = self.connections.get(id).map(|connection| connection.peer_port);
        Some((self.outbox.overdue_at(now, id)?, port.filter(|&guid| guid != Guid(0))))
    }

    /// Sends that request again by the LIDs of `path`, if the peer has moved. Says whether.
    #[doc(hidden)]
    pub fn reroute(&mut self, now: Instant, id: CommId, path: &Path) -> bool {
        let (Some(port), Some(old)) = (self.ports.get(&path.port), self.outbox.overdue_at(now, id))
        else {
            return false;
        };
        // A port's other LIDs are other ways to the same place, and the user may have chosen one.
        let follow = |old: Lid, new: Lid| match old.is_unicast()
            && (old.0 ^ new.0) >> port.lmc.min(7) != 0
        {
            true => new,
            false => old,
        };
        let lid = follow(old.lid, path.remote_lid);
        if lid == old.lid {
            return false;
        }
        self.outbox.reroute(id, |outgoing| {
            outgoing.to.lid = lid;
            if let Some(Message::Req(&(mut req))) = Message::view(&outgoing.mad) {
                let mut named = req.primary_path();
                named.set_local_lid(follow(named.local_lid(), path.local_lid));
                named.set_remote_lid(follow(named.remote_lid(), lid));
                let header = outgoing.mad.header;
                outgoing.mad = req.set_primary_path(named).to_mad();
                outgoing.mad.header = header;
            }
        });
        if let Some(connection) = self.connections.get_mut(id) {
            if connection.state == State::ReqSent {
                connection.primary.address.lid = lid;
            }
            connection.set_peer_lid(lid);
        }
        self.lookups.reroute(id, lid);
        self.outbox.repeat_now(now, id);
        true
    }
}
