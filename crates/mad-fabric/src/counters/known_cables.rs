//! The cables that earlier sweeps have seen.

use std::collections::HashMap;

use mad_topology::Topology;
use mad_wire::Guid;

use super::Readings;
use crate::Place;

/// Where each port's cable last led. A discovery alone cannot tell a lost cable from an unused port.
///
/// It holds at most [`Topology::MAX_PORTS`], and beyond that begins anew.
#[derive(Clone, Debug, Default)]
pub struct KnownCables(HashMap<(Guid, u8), Place>);

impl KnownCables {
    /// Learns the cables of `readings`, and gives each port that has lost its own a
    /// [`former_peer`](crate::Reading::former_peer).
    pub fn update(&mut self, readings: &mut Readings) {
        if self.0.len() + readings.ports.len() > Topology::MAX_PORTS {
            self.0.clear();
        }
        for port in &mut readings.ports {
            let Some(key) = port.node_guid.map(|guid| (guid, port.port)) else { continue };
            if let Some(peer) = port.peer.as_ref().or(port.former_peer.as_ref()) {
                self.0.insert(key, peer.clone());
            } else if port.link.is_down() {
                port.former_peer = self.0.get(&key).cloned();
            }
        }
    }
}
