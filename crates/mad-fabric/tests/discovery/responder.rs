//! Answers directed-route Gets from a topology, and drives a discovery against that.

use mad_fabric::{Discovered, Discovery, Request, Sweep};
use mad_topology::{PortRef, Topology};
use mad_wire::Mad;
use mad_wire::smp::{
    Capabilities, Capabilities2, LinkSpeed, MlnxExtendedPortInfo, MlnxSpeeds, NodeDescription,
    NodeInfo, PhysicalState, PortInfo, SwitchInfo,
};

/// The port by which `request` arrives.
pub(crate) fn arrival(fabric: &Topology, request: &Request) -> PortRef {
    let origin = fabric.origin().unwrap();
    request.mad.directed_header().route().unwrap().hops().iter().enumerate().fold(
        origin,
        |at, (hop, &out)| {
            let may_leave = fabric[at.node].is_switch() || (hop == 0 && out == origin.number);
            assert!(may_leave, "{request:?} passes through an adapter");
            fabric[at.node.port(out)].peer().expect("only ports that are up are followed")
        },
    )
}

pub(crate) fn answer(fabric: &Topology, request: &Request) -> Mad {
    let (at, mut mad) = (arrival(fabric, request), request.mad);
    let (node, number) = (&fabric[at.node], request.mad.header.attribute_modifier() as u8);
    if mad.carries::<NodeInfo>() {
        mad.attribute_mut::<NodeInfo>()
            .set_node_type(node.kind().into())
            .set_num_ports(node.port_count())
            .set_node_guid(node.guid())
            .set_port_guid(node.end_port(at.number).unwrap().guid)
            .set_system_image_guid(node.system_image_guid)
            .set_vendor_id(node.vendor_id)
            .set_device_id(node.device_id)
            .set_local_port_num(at.number);
    } else if mad.carries::<NodeDescription>() {
        mad.attribute_mut::<NodeDescription>().set_text(node.description);
    } else if mad.carries::<SwitchInfo>() {
        mad.attribute_mut::<SwitchInfo>().set_enhanced_port0(node.enhanced_port0);
    } else if mad.carries::<PortInfo>() {
        assert!(
            node.is_switch() || number == at.number,
            "an adapter serves the port that is asked"
        );
        let (port, info) = (node.port(number).unwrap(), mad.attribute_mut::<PortInfo>());
        if number == 0 || !node.is_switch() {
            let speeds = Capabilities::EXTENDED_SPEEDS.0 | Capabilities::CAPABILITY_MASK2.0;
            info.set_lid(port.lid).set_lmc(port.lmc).set_capability_mask(Capabilities(speeds));
            info.set_capability_mask2(Capabilities2::EXTENDED_SPEEDS2);
        }
        if port.peer().is_some() {
            info.set_physical_state(PhysicalState::LINK_UP)
                .set_link_width_active(port.width.unwrap())
                .set_link_speed(port.speed.unwrap());
        }
    } else if fabric[at.node.port(number)].speed == Some(LinkSpeed::Fdr10) {
        mad.attribute_mut::<MlnxExtendedPortInfo>().set_link_speed_active(MlnxSpeeds::FDR10);
    }
    mad
}

/// Keeps `window` requests in flight and completes them out of order. Also counts them.
pub(crate) fn run(
    window: usize,
    mut respond: impl FnMut(&Request) -> Option<Mad>,
) -> (Discovered, usize) {
    let (mut discovery, mut in_flight) = (Discovery::new(), Vec::new());
    loop {
        let room = window - in_flight.len();
        in_flight.extend(std::iter::from_fn(|| discovery.poll_request()).take(room));
        let requests = discovery.progress().requests;
        assert!(requests <= 3 * (Topology::MAX_PORTS + Topology::MAX_NODES));
        if discovery.is_finished() {
            return (discovery.finish(), requests);
        }
        let request = in_flight.swap_remove(requests * 7919 % in_flight.len());
        match respond(&request) {
            Some(mad) => discovery.handle_response(request.token, &mad),
            None => discovery.handle_failure(request.token),
        }
        // A late second outcome must change nothing.
        discovery.handle_failure(request.token);
    }
}

pub(crate) fn discover(fabric: &Topology) -> Discovered {
    run(8, |request| Some(answer(fabric, request))).0
}

/// Reads `text`, and puts the origin on a port of the node described as `start`.
pub(crate) fn fabric(text: &str, start: &str, port: u8) -> Topology {
    let mut fabric = Topology::parse(text).unwrap();
    fabric.set_origin(fabric.find_described(start).unwrap().port(port));
    fabric
}
