//! The performance management agent of each node (IBTA volume 1, 16.1).
//!
//! MADs are not counted as traffic, so that a test reads exactly what it has set. Both attributes
//! show the same counters.

use mad_topology::PortRef;
use mad_wire::pma::{ALL_PORTS, Capabilities, ClassPortInfo, PortCounters, PortCountersExtended};
use mad_wire::{Attribute, Mad, MadHeader, Method, Status};

use super::{SUBNET_TIMEOUT, Subnet};

fn capabilities(is_switch: bool) -> Capabilities {
    use Capabilities as Has;
    let all = Has::EXTENDED_WIDTH | Has::EXTENDED_ERRORS | Has::XMIT_WAIT | Has::QP1_DROPPED;
    if is_switch { all | Has::ALL_PORT_SELECT } else { all }
}

/// Every counter, in the order of PortCountersExtended and of its select bits.
pub(super) fn counter_names() -> Vec<&'static str> {
    PortCountersExtended::new().counters(Capabilities::default()).map(|c| c.name).collect()
}

/// The counters of PortCounters in the order of its select bits. QP1Dropped came last.
fn short_counter_names() -> Vec<&'static str> {
    let mut names: Vec<_> =
        PortCounters::new().counters(Capabilities::default()).map(|c| c.name).collect();
    names.sort_by_key(|&name| name == "qp1_dropped");
    names
}

impl Subnet {
    pub(super) fn serve_pma(&mut self, entry: PortRef, mad: &mut Mad) -> Result<(), Status> {
        let is_set = mad.header.method() == Method::SET;
        match mad.header.attribute_id() {
            ClassPortInfo::ID if !is_set => {
                let mut info = ClassPortInfo::default();
                info.set_capabilities(capabilities(self.is_switch(entry.node)))
                    .set_base_version(MadHeader::BASE_VERSION)
                    .set_class_version(1)
                    .set_response_time(SUBNET_TIMEOUT);
                *mad.attribute_mut() = info;
            }
            PortCounters::ID => {
                let data = mad.attribute_mut::<PortCounters>();
                let ports = self.selected_ports(entry, data.port_select())?;
                if is_set {
                    let bits =
                        u64::from(data.counter_select2()) << 16 | u64::from(data.counter_select());
                    self.clear(&ports, &short_counter_names(), bits);
                }
                data.set_counters(|name| self.sum(&ports, name));
            }
            PortCountersExtended::ID => {
                let data = mad.attribute_mut::<PortCountersExtended>();
                let ports = self.selected_ports(entry, data.port_select())?;
                if is_set {
                    let bits = u64::from(data.counter_select2()) << 8
                        | u64::from(data.counter_select() & 0xff);
                    self.clear(&ports, &counter_names(), bits);
                }
                data.set_counters(|name| self.sum(&ports, name));
            }
            _ => return Err(Status::BAD_ATTRIBUTE),
        }
        Ok(())
    }

    fn selected_ports(&self, entry: PortRef, select: u8) -> Result<Vec<PortRef>, Status> {
        let node = entry.node;
        if select == ALL_PORTS && self.is_switch(node) {
            return Ok((1..=self.topology[node].port_count()).map(|n| node.port(n)).collect());
        }
        Ok(vec![self.named_port(entry, select.into())?])
    }

    fn sum(&self, ports: &[PortRef], name: &str) -> u64 {
        let counts = ports.iter().filter_map(|&at| self.port(at).counters.get(name));
        counts.fold(0, |sum, &count| sum.saturating_add(count))
    }

    fn clear(&mut self, ports: &[PortRef], names: &[&str], bits: u64) {
        let is_selected =
            |name| names.iter().position(|&n| n == name).is_some_and(|bit| bits >> bit & 1 != 0);
        for &at in ports {
            self.port_mut(at).counters.retain(|&name, _| !is_selected(name));
        }
    }
}
