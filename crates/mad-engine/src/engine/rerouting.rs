//! Finding a peer again after the subnet manager has given it another LID.
//!
//! Nothing tells us of that, and a cached path or an open connection has the old one. So when a
//! request has long gone unanswered, the SA is asked where the peer's GID is now.

use std::time::Duration;

use mad_agent::{Path, Transmit};
use mad_wire::cm::Message;
use mad_wire::{CommId, Gid};

use super::{Engine, Job};
use crate::Key;
use crate::sa::path_cache::{FarEnd, PathQuery};

/// All requests to one silent peer share an answer of the SA for this long.
const FRESH: Duration = Duration::from_secs(2);

impl Engine {
    /// Takes note of a message that has been repeated on InfiniBand.
    pub(super) fn look_for_silent_peer(&mut self, repeated: &Transmit) {
        let id = match Message::view(&repeated.mad) {
            Some(Message::Req(req)) => req.local_comm_id(),
            Some(Message::Dreq(dreq)) => dreq.local_comm_id(),
            Some(Message::SidrReq(request)) => request.request_id(),
            _ => return,
        };
        let Some((key, question)) = self.question_about_peer(id) else { return };
        match self.paths.get(self.now, &question, FRESH) {
            Some(path) => self.reroute(key, &path),
            None => self.join_path_query(key, question),
        }
    }

    fn question_about_peer(&self, id: CommId) -> Option<(Key, PathQuery)> {
        let (&key, (to, guid)) = (self.by_comm_id.get(&id)?, self.cm.silent_peer(self.now, id)?);
        let Job::Exchange { asked, .. } = self.jobs.get(&key)? else { return None };
        let port = self.port(to.port).ok().filter(|port| port.has_sa())?;
        let from = port.gids.first()?.gid;
        let asked = asked.as_ref().and_then(|asked| asked.path).map(|path| path.remote_gid);
        let known = asked.or(to.grh.map(|grh| grh.remote));
        let peer = known.or(guid.map(|guid| Gid::new(from.prefix(), guid)))?;
        let pkey = port.pkeys.get(usize::from(to.pkey_index)).copied();
        Some((key, PathQuery { pkey, ..PathQuery::new(port.id, from, FarEnd::Gid(peer)) }))
    }

    /// Takes the SA's word on where the peer of a connection or a lookup is.
    pub(super) fn reroute(&mut self, key: Key, path: &Path) {
        let Some(&Job::Exchange { id, .. }) = self.jobs.get(&key) else { return };
        let Some((before, _)) = self.cm.silent_peer(self.now, id) else { return };
        if self.cm.reroute(self.now, id, path) {
            tracing::debug!(%id, "the peer has moved from LID {} to {}", before.lid, path.remote_lid);
            let mut old = *path;
            old.remote_lid = before.lid;
            self.paths.distrust(&old);
        }
    }
}
