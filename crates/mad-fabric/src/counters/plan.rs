//! Which ports of a topology are read, and at which LIDs.

use std::collections::HashMap;

use mad_topology::{NodeId, PortRef, Topology};

use super::Reading;
use super::agent::{Agent, Identity};
use crate::{Place, Problem, Problems};

/// One agent for each address that has a port which `is_wanted`, in the order of a topology file.
pub(super) fn agents(
    topology: &Topology,
    identity: Identity,
    is_wanted: impl Fn(PortRef) -> bool,
    problems: &mut Problems,
) -> Vec<Agent> {
    let (mut agents, mut owners) = (Vec::<Agent>::new(), HashMap::new());
    for own in topology.sorted().into_iter().flat_map(|(id, _)| end_ports(topology, id)) {
        let mut ports = readings(topology, own);
        ports.retain(|reading| is_wanted(own.node.port(reading.port)));
        if ports.is_empty() {
            continue;
        }
        let (lid, place) = (topology[own].lid, Place::of(topology, own));
        let mut agent = Agent::new(lid, identity, ports);
        if !lid.is_unicast() {
            problems.add(Problem::NoLid { place });
            agent.give_up();
        } else if let Some((index, other)) = owners.insert(lid, (agents.len(), own)) {
            problems.add(Problem::DuplicateLid { lid, ports: [Place::of(topology, other), place] });
            agents[index].give_up();
            agent.give_up();
        }
        agents.push(agent);
    }
    agents
}

/// The ports of a node that have an address and can be reached.
fn end_ports(topology: &Topology, id: NodeId) -> impl Iterator<Item = PortRef> {
    let node = &topology[id];
    let numbers = if node.is_switch() { 0..=0 } else { 1..=node.port_count() };
    numbers.map(move |number| id.port(number)).filter(|&port| {
        port.number == 0 || topology[port].peer().is_some() || topology.origin() == Some(port)
    })
}

/// The ports whose counters are kept at the address of `own`. A base port 0 has none.
fn readings(topology: &Topology, own: PortRef) -> Vec<Reading> {
    let node = &topology[own.node];
    let last = if node.is_switch() { node.port_count() } else { own.number };
    let first = own.number.max(u8::from(!node.enhanced_port0));
    let reading = |number| Reading {
        node_guid: Some(node.guid()),
        description: node.description,
        name: node.name.clone(),
        link: topology.link(own.node.port(number)),
        peer: topology[own.node.port(number)].peer().map(|peer| Place::of(topology, peer)),
        ..Reading::new(topology[own].lid, number)
    };
    (first..=last).map(reading).collect()
}
