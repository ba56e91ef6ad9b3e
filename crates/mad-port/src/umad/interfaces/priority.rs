//! From a type of service to a RoCE path's service level, by the rule of Linux's rdma_cm.

use super::{Located, lowers};
use crate::umad::netlink::Namespaces;

/// The packet priority that Linux gives to each value of bits 3 and 4 of a ToS: best effort, bulk,
/// interactive, and interactive bulk.
const PRIORITIES: [usize; 4] = [0, 2, 6, 4];

pub(super) fn service_levels(namespaces: &Namespaces, interface: Located<'_>) -> [u8; 4] {
    let below = |located| lowers(namespaces, located).next();
    // A VLAN decides for itself. For any other interface, the first one under it decides.
    let is_vlan = interface.1.egress_map.is_some();
    let decider = if is_vlan { interface } else { below(interface).unwrap_or(interface) };
    let map = match decider.1.egress_map {
        // The traffic classes of a VLAN's real device go before the VLAN's own map.
        Some(egress_map) => {
            let mut under = std::iter::successors(below(decider), |&it| below(it)).take(8);
            let real = under.find(|(_, link)| link.egress_map.is_none());
            real.and_then(|(_, link)| link.traffic_classes).unwrap_or(egress_map)
        }
        None => decider.1.traffic_classes.unwrap_or_default(),
    };
    PRIORITIES.map(|priority| map[priority])
}
