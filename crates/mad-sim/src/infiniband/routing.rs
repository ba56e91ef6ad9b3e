//! The way of a packet through the switches. It is found all at once, when the packet is sent.

use mad_agent::directed::{self, Step};
use mad_agent::{Address, PortState, Transmit};
use mad_port::Error;
use mad_topology::PortRef;
use mad_wire::{Class, DirectedRoute, Lid, Mad, PKey, Qpn, smp};

use super::Subnet;
use crate::machine::PortIndex;
use crate::wire::Flight;
use crate::world::World;

/// Whether two ports that hold these keys may talk.
pub(super) fn keys_match(one: PKey, other: PKey) -> bool {
    one.partition() == other.partition()
        && one.partition() != 0
        && (one.is_full_member() || other.is_full_member())
}

impl Subnet {
    fn directed_node(&self, at: PortRef) -> directed::Node {
        if self.is_switch(at.node) {
            directed::Node::Switch { ports: self.topology[at.node].port_count() }
        } else {
            directed::Node::Adapter { port: at.number }
        }
    }

    /// Follows the forwarding tables, and returns the port by which the packet enters its
    /// destination. It may leave by each port for which `may_leave` holds.
    pub(super) fn follow_lid(
        &self,
        from: PortRef,
        lid: Lid,
        mut may_leave: impl FnMut(PortRef) -> bool,
    ) -> Option<PortRef> {
        let mut at = from;
        // Tables that were set by hand can form a loop.
        for hop in 0..=DirectedRoute::MAX_HOPS {
            let exit = if self.has_lid(at, lid) {
                return Some(at);
            } else if self.is_switch(at.node) {
                at.node.port(*self.nodes[at.node.index()].forwarding.get(usize::from(lid.0))?)
            } else {
                (hop == 0).then_some(at)?
            };
            at = self.peer(exit).filter(|_| may_leave(exit))?;
        }
        None
    }

    pub(super) fn is_active(&self, at: PortRef) -> bool {
        self.port(at).info.state() == smp::PortState::ACTIVE
    }

    /// Where a directed SMP ends, and the source LID that it has there.
    fn follow_route(&self, from: PortRef, lid: Lid, mad: &mut Mad) -> Option<(PortRef, Lid)> {
        let (mut at, mut source) = (from, Lid::PERMISSIVE);
        let mut step = self.directed_node(at).send(mad);
        loop {
            (at, source) = match step {
                Step::Local => return Some((at, source)),
                Step::Discard(_) => return None,
                Step::Out(number) => (self.peer(at.node.port(number))?, Lid::PERMISSIVE),
                Step::ByLid(lid) => (self.follow_lid(at, lid, |_| true)?, self.lid(at)),
                Step::AsAddressed => (self.follow_lid(at, lid, |_| true)?, self.lid(at)),
            };
            step = self.directed_node(at).receive(at.number, mad);
        }
    }
}

impl World {
    /// Refuses what the kernel would not send from an InfiniBand port.
    pub(crate) fn check_on_subnet(
        &self,
        port: PortIndex,
        transmit: &Transmit,
    ) -> Result<(), Error> {
        let (info, to, mut mad) = (&self.ports[port].info, &transmit.to, transmit.mad);
        let Some(at) = self.ports[port].on_subnet else { return Ok(()) };
        let cause = match mad.header.class() {
            Class::SUBNET_DIRECTED => match self.subnet.directed_node(at).send(&mut mad) {
                Step::Discard(cause) => cause.to_string(),
                _ => return Ok(()),
            },
            _ if usize::from(to.pkey_index) < super::PKEYS => return Ok(()),
            _ => format!("the P_Key table has no entry {}", to.pkey_index),
        };
        Err(Error::System { action: format!("send from {info}"), cause })
    }

    pub(crate) fn route_on_subnet(
        &mut self,
        from: PortRef,
        to: &Address,
        mad: &Mad,
    ) -> Option<Flight> {
        let (subnet, mut mad) = (&self.subnet, *mad);
        let is_smp = mad.header.class().qpn() == Qpn::SMI;
        let sender = &self.ports[subnet.local(from)].info;
        let (entry, source) = if mad.header.class() == Class::SUBNET_DIRECTED {
            subnet.follow_route(from, to.lid, &mut mad)?
        } else {
            let entry = subnet.follow_lid(from, to.lid, |exit| is_smp || subnet.is_active(exit))?;
            (entry, Lid(sender.lid.0 | u16::from(sender.path_bits(Lid(to.path_bits.into())))))
        };

        let port = subnet.local(entry);
        let receiver = &self.ports[port].info;
        let mut address = Address::new(receiver.id, source);
        if source != Lid::PERMISSIVE {
            address.path_bits = receiver.path_bits(to.lid);
        }
        if !is_smp {
            if receiver.state != PortState::Active {
                return None;
            }
            if let Some(sent) = to.grh {
                let mut grh = sent;
                (grh.local, grh.remote) = (receiver.find_gid(sent.remote)?, sent.local.gid);
                grh.hop_limit = u8::MAX;
                address.grh = Some(grh);
            }
            let key = sender.pkeys.get(usize::from(to.pkey_index)).copied().unwrap_or_default();
            let index = receiver.pkey_index(key);
            let Some(index) = index.filter(|&i| keys_match(receiver.pkeys[usize::from(i)], key))
            else {
                let info = &mut self.subnet.port_mut(subnet.end_port(entry)).info;
                info.set_p_key_violations(info.p_key_violations().saturating_add(1));
                return None;
            };
            (address.sl, address.pkey_index) = (to.sl, index);
        }
        Some(Flight { to: port, from: address, mad, entry: Some(entry), packet: None })
    }
}
