//! The windows of unanswered requests.
//!
//! A port's receive queue has 512 entries, and what overflows it is lost. The window of a peer
//! spares that peer's queue, and the window of our port spares our own from the answers.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{Hash, Hasher};

use mad_agent::Instant;
use mad_wire::{CommId, PortId};

use super::line::QueuePosition;
use super::peers::{Peer, PeerId, Peers};
use super::responsiveness::Answered;
use super::window::Window;
use crate::{Config, TimerProfile};

const LEAST_PEER_WINDOW: usize = 16;
/// A quarter of a receive queue. A smaller [`Config::window`] does not make the queues smaller.
const USUAL_PEER_WINDOW: usize = 128;

/// What a message holds in the pacer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum WindowSlot {
    None,
    InLine(QueuePosition),
    InPeerWindow,
    InBothWindows,
}

#[derive(Clone, Debug, Hash)]
struct LocalPort {
    window: Window,
    /// The peers that wait for a place in it. Each gets one in its turn.
    queue: VecDeque<PeerId>,
}

#[derive(Clone, Debug)]
pub(super) struct Pacer {
    pub(super) peers: Peers,
    ports: BTreeMap<PortId, LocalPort>,
    first_port_window: Window,
    /// Whose messages are being put in line.
    pub(super) caller: u64,
}

fn can_send(peer: &Peer) -> bool {
    peer.window.has_room() && !peer.line.is_empty()
}

impl Pacer {
    pub(super) fn new(config: &Config) -> Self {
        let size = config.window.max(1);
        let windows = |count| size.max(USUAL_PEER_WINDOW).saturating_mul(count);
        let (for_peer, first_port_window) = match config.timers {
            // One peer can never fill the port's window.
            TimerProfile::Adaptive => (
                Window::new(LEAST_PEER_WINDOW, size),
                Window::new(size.saturating_add(LEAST_PEER_WINDOW), windows(3)),
            ),
            TimerProfile::Linux => (Window::new(size, size), Window::new(usize::MAX, usize::MAX)),
        };
        Self { peers: Peers::new(for_peer), ports: BTreeMap::new(), first_port_window, caller: 0 }
    }

    fn peer_and_port(&mut self, id: PeerId) -> (&mut Peer, &mut LocalPort) {
        let (peer, window) = (&mut self.peers[id], self.first_port_window);
        let port = self.ports.entry(peer.port());
        (peer, port.or_insert_with(|| LocalPort { window, queue: VecDeque::new() }))
    }

    /// A place in the windows for a new request, or else one in the line.
    pub(super) fn enter(&mut self, to: PeerId, id: CommId) -> WindowSlot {
        let caller = self.caller;
        let (peer, port) = self.peer_and_port(to);
        // Whoever waits has no room, so with room nobody is passed.
        if peer.window.has_room() && port.window.has_room() {
            peer.window.taken += 1;
            port.window.taken += 1;
            return WindowSlot::InBothWindows;
        }
        WindowSlot::InLine(peer.line.join(id, caller))
    }

    pub(super) fn leave(&mut self, to: PeerId, place: &mut WindowSlot) {
        self.leave_port_window(to, place);
        match std::mem::replace(place, WindowSlot::None) {
            WindowSlot::InLine(ticket) => drop(self.peers[to].line.leave(ticket)),
            WindowSlot::InPeerWindow => self.peers[to].window.taken -= 1,
            WindowSlot::None | WindowSlot::InBothWindows => {}
        }
    }

    pub(super) fn leave_port_window(&mut self, to: PeerId, place: &mut WindowSlot) {
        if *place == WindowSlot::InBothWindows {
            *place = WindowSlot::InPeerWindow;
            self.peer_and_port(to).1.window.taken -= 1;
        }
    }

    /// Only an answer can shrink a window, so a dead peer shrinks none.
    pub(super) fn on_answer(&mut self, from: PeerId, how: Answered) {
        let (peer, port) = self.peer_and_port(from);
        for window in [&mut peer.window, &mut port.window] {
            match how {
                Answered::AtOnce(_) => window.grow(),
                Answered::AfterLoss => window.shrink(),
                Answered::AfterMra | Answered::Slowly => {}
            }
        }
    }

    /// The next request that may go, to this peer or to another on its port. After any change for
    /// the peer, call this until it gives `None`.
    pub(super) fn admit(&mut self, changed: PeerId) -> Option<(CommId, WindowSlot)> {
        let peer = &mut self.peers[changed];
        let port = self.ports.get_mut(&peer.port())?;
        if can_send(peer) {
            // No answer is likely, so the port's places are left to the living.
            if peer.responsiveness.is_silent() {
                peer.window.taken += 1;
                return Some((peer.line.pop()?, WindowSlot::InPeerWindow));
            }
            if !std::mem::replace(&mut peer.awaits_port, true) {
                port.queue.push_back(changed);
            }
        }
        while port.window.has_room() {
            let next = port.queue.pop_front()?;
            let peer = &mut self.peers[next];
            peer.awaits_port = can_send(peer);
            if peer.awaits_port {
                port.queue.push_back(next);
                peer.window.taken += 1;
                port.window.taken += 1;
                return Some((peer.line.pop()?, WindowSlot::InBothWindows));
            }
        }
        None
    }

    pub(super) fn hash_state(&self, now: Instant, state: &mut impl Hasher) {
        (&self.ports, self.caller).hash(state);
        self.peers.hash_state(now, state);
    }
}
