//! What we know of each peer that we have asked something.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::ops::{Index, IndexMut};
use std::time::Duration;

use mad_agent::{Address, Instant};
use mad_wire::{Gid, Lid, PortId};
use slab::Slab;

use super::line::Line;
use super::responsiveness::Responsiveness;
use super::window::Window;

/// With this many peers more than were busy last time, the idle ones are forgotten.
const MAX_IDLE: usize = 16_384;
/// What a peer did before so long a pause says nothing of it now.
const MAX_PAUSE: Duration = Duration::from_secs(600);

/// The part of an [`Address`] that tells peers apart. A LID names one only within a port's subnet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PeerKey(PortId, Lid, Gid);

impl From<&Address> for PeerKey {
    fn from(address: &Address) -> Self {
        match address.grh {
            Some(grh) => Self(address.port, Lid(0), grh.remote),
            None => Self(address.port, address.lid, Gid::default()),
        }
    }
}

/// Finds a [`Peer`] without hashing, for as long as that is busy.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct PeerId(usize);

#[derive(Clone, Debug)]
pub(super) struct Peer {
    key: PeerKey,
    pub(super) responsiveness: Responsiveness,
    pub(super) window: Window,
    pub(super) line: Line,
    /// Whether it is queued for a place in its port's window.
    pub(super) awaits_port: bool,
    unanswered: usize,
    fresh_until: Instant,
}

impl Peer {
    pub(super) fn port(&self) -> PortId {
        self.key.0
    }

    fn is_busy(&self) -> bool {
        self.unanswered > 0 || self.awaits_port
    }
}

#[derive(Clone, Debug)]
pub(super) struct Peers {
    by_key: HashMap<PeerKey, PeerId>,
    peers: Slab<Peer>,
    /// Most messages go to the same peer as the one before, which saves the hash.
    latest: Option<(PeerKey, PeerId)>,
    first_window: Window,
    sweep_at: usize,
}

impl Peers {
    pub(super) fn new(first_window: Window) -> Self {
        let (by_key, peers, latest) = Default::default();
        Self { by_key, peers, latest, first_window, sweep_at: MAX_IDLE }
    }

    fn id_of(&self, key: PeerKey) -> Option<PeerId> {
        let latest = self.latest.filter(|&(latest, _)| latest == key).map(|(_, id)| id);
        latest.or_else(|| self.by_key.get(&key).copied())
    }

    pub(super) fn find(&self, address: &Address) -> Option<&Peer> {
        self.id_of(address.into()).map(|id| &self[id])
    }

    /// Counts one more unanswered message, which keeps its peer until [`Self::let_go`].
    pub(super) fn hold(&mut self, now: Instant, address: &Address) -> PeerId {
        let key = PeerKey::from(address);
        let id = self.id_of(key).unwrap_or_else(|| self.add(key));
        self.latest = Some((key, id));
        if !self[id].is_busy() && self[id].fresh_until < now {
            self[id] = self.stranger(key);
        }
        self[id].unanswered += 1;
        id
    }

    pub(super) fn let_go(&mut self, now: Instant, id: PeerId) {
        self[id].unanswered -= 1;
        self[id].fresh_until = now + MAX_PAUSE;
    }

    fn stranger(&self, key: PeerKey) -> Peer {
        let (responsiveness, line, awaits_port, unanswered, fresh_until) = Default::default();
        let window = self.first_window;
        Peer { key, responsiveness, window, line, awaits_port, unanswered, fresh_until }
    }

    fn add(&mut self, key: PeerKey) -> PeerId {
        if self.peers.len() >= self.sweep_at {
            self.peers.retain(|_, peer| peer.is_busy());
            self.by_key.retain(|_, id| self.peers.contains(id.0));
            self.sweep_at = self.peers.len() + MAX_IDLE;
        }
        let id = PeerId(self.peers.insert(self.stranger(key)));
        self.by_key.insert(key, id);
        id
    }

    pub(super) fn hash_state(&self, now: Instant, state: &mut impl Hasher) {
        for (id, peer) in &self.peers {
            (id, peer.key, peer.window, &peer.line, peer.awaits_port).hash(state);
            (!peer.is_busy()).then(|| peer.fresh_until - now).hash(state);
            peer.responsiveness.hash_state(now, state);
        }
    }
}

impl Index<PeerId> for Peers {
    type Output = Peer;

    fn index(&self, id: PeerId) -> &Peer {
        &self.peers[id.0]
    }
}

impl IndexMut<PeerId> for Peers {
    fn index_mut(&mut self, id: PeerId) -> &mut Peer {
        &mut self.peers[id.0]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_peers_are_forgotten_in_time_and_busy_ones_never() {
        let (mut peers, now) = (Peers::new(Window::new(1, 1)), Instant::ZERO);
        let address = |lid| Address::new(PortId::default(), Lid(lid));
        peers.hold(now, &address(0));
        let mut most = 0;
        for lid in 1..40_000 {
            let id = peers.hold(now, &address(lid));
            peers.let_go(now, id);
            most = most.max(peers.by_key.len());
        }
        assert_eq!(most, MAX_IDLE + 1);
        let kept = [0, 1, 39_998].map(|lid| peers.find(&address(lid)).map(|peer| peer.unanswered));
        assert_eq!(kept, [Some(1), None, Some(0)]);
    }
}
