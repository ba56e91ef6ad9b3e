//! From lines to a topology. Cables wait for the end, since they name nodes that come later.

use std::collections::{BTreeMap, HashMap};

use mad_text::{BadFile, shown};
use mad_wire::{Guid, Oui, Text};

use super::line::{End, Line, NodeLine, PortLine};
use super::rate::Masks;
use super::words::guid_in_id;
use crate::{BuildError, NodeId, NodeKind, PortRef, Topology};

/// The GUIDs for the nodes of one kind. As in ibsim, they count on from the last that was set.
struct GuidSeries {
    base: u64,
    next: u64,
    just_set: bool,
}

/// The settings that hold for the next node alone.
#[derive(Default)]
struct Heading {
    vendor_id: Oui,
    system_image_guid: Option<Guid>,
    port0_guid: Option<Guid>,
}

pub(super) struct Assembler<'a> {
    topology: Topology,
    /// Each node's line number and ID.
    headers: Vec<(usize, &'a str)>,
    by_id: HashMap<&'a str, NodeId>,
    /// By ID in lower case. `None` where that fits several nodes.
    by_folded_id: HashMap<String, Option<NodeId>>,
    ports: BTreeMap<PortRef, (usize, PortLine<'a>)>,
    current: Option<NodeId>,
    /// Indexed by kind.
    series: [GuidSeries; 3],
    heading: Heading,
    device_id: u16,
    masks: Masks,
    origin: Option<(Guid, Guid)>,
}

impl<'a> Assembler<'a> {
    pub(super) fn new() -> Self {
        let series = |base| GuidSeries { base, next: base, just_set: false };
        Self {
            topology: Topology::new(),
            headers: Vec::new(),
            by_id: HashMap::new(),
            by_folded_id: HashMap::new(),
            ports: BTreeMap::new(),
            current: None,
            series: [0x20_0000, 0x10_0000, 0x30_0000].map(series),
            heading: Heading::default(),
            device_id: 0,
            masks: Masks::default(),
            origin: None,
        }
    }

    pub(super) fn take(&mut self, number: usize, line: Line<'a>) -> Result<(), String> {
        match line {
            Line::Nothing => {}
            Line::Origin(node, port) => self.origin = Some((node, port)),
            Line::VendorId(id) => self.heading.vendor_id = Oui::from_low_bits(id),
            Line::DeviceId(id) => self.device_id = id,
            Line::SystemImageGuid(guid) => self.heading.system_image_guid = Some(guid),
            Line::NodeGuid(kind, Guid(base), port0_guid) => {
                self.series[kind as usize] = GuidSeries { base, next: base, just_set: true };
                self.heading.port0_guid = port0_guid;
            }
            Line::NodeGuidOffset(kind, offset) => {
                let series = &mut self.series[kind as usize];
                (series.next, series.just_set) = (series.base.wrapping_add(offset), true);
            }
            Line::Masks(masks) => self.masks = masks.or(self.masks),
            Line::Node(node) => self.add_node(number, &node)?,
            Line::Port(port) => self.add_port(number, port)?,
        }
        Ok(())
    }

    fn next_guid(&mut self, line: &NodeLine<'_>) -> Guid {
        let series = &mut self.series[line.kind as usize];
        let just_set = std::mem::take(&mut series.just_set);
        guid_in_id(line.id).filter(|_| !just_set).unwrap_or_else(|| {
            let ports = if line.kind == NodeKind::Switch { 0 } else { line.port_count };
            let guid = Guid(series.next);
            series.next = guid.0.wrapping_add(1 + u64::from(ports));
            guid
        })
    }

    fn add_node(&mut self, number: usize, line: &NodeLine<'a>) -> Result<(), String> {
        if let Some(other) = self.by_id.get(line.id) {
            let first = self.headers[other.index()].0;
            return Err(format!("the node on line {first} has the ID {} too", shown(line.id)));
        }
        let guid = self.next_guid(line);
        let id = match self.topology.add_node(line.kind, guid, line.port_count) {
            Err(BuildError::DuplicateGuid(other)) => {
                let first = self.headers[other.index()].0;
                return Err(format!("the node on line {first} has the GUID {guid} too"));
            }
            added => added.map_err(|error| error.to_string())?,
        };
        self.headers.push((number, line.id));
        self.by_id.insert(line.id, id);
        let folded = self.by_folded_id.entry(fold(line.id));
        folded.and_modify(|node| *node = None).or_insert(Some(id));
        self.current = Some(id);

        let (heading, node) = (std::mem::take(&mut self.heading), &mut self.topology[id]);
        // ibnetdiscover leaves out a system image GUID of zero, while ibsim makes one up.
        let implied = if guid_in_id(line.id).is_some() { Guid(0) } else { guid };
        node.system_image_guid = heading.system_image_guid.unwrap_or(implied);
        (node.vendor_id, node.device_id) = (heading.vendor_id, self.device_id);
        node.description = Text::truncating(line.description);
        node.derive_port_guids();
        if node.is_switch() {
            node.enhanced_port0 = line.enhanced_port0;
            let own = &mut node.ports[0];
            own.guid = heading.port0_guid.unwrap_or(guid);
            (own.lid, own.lmc) = (line.lid.unwrap_or_default(), line.lmc.unwrap_or_default());
        }
        Ok(())
    }

    fn add_port(&mut self, number: usize, mut line: PortLine<'a>) -> Result<(), String> {
        let node = self.current.ok_or("a port comes before any Switch, Ca or Rt line")?;
        let port = self.existing(node.port(line.near.number))?;
        line.masks = line.masks.or(self.masks);
        match self.ports.insert(port, (number, line)) {
            Some((first, _)) => Err(format!("{} is on line {first} too", self.name(port))),
            None => Ok(()),
        }
    }

    fn name(&self, port: PortRef) -> String {
        format!("port {} of {}", port.number, shown(self.headers[port.node.index()].1))
    }

    fn existing(&self, port: PortRef) -> Result<PortRef, String> {
        let count = self.topology[port.node].port_count();
        if (1..=count).contains(&port.number) {
            return Ok(port);
        }
        let header = self.headers[port.node.index()].0;
        Err(format!("there is no {}: line {header} gives it ports 1 to {count}", self.name(port)))
    }

    pub(super) fn finish(mut self) -> Result<Topology, BadFile> {
        if self.current.is_none() {
            return Err(BadFile::whole(
                "the file has no Switch, Ca or Rt line, so it is no topology",
            ));
        }
        let ports = std::mem::take(&mut self.ports);
        for (&port, (number, line)) in &ports {
            self.add_cable(port, line, &ports).map_err(|cause| BadFile::at(*number, cause))?;
        }
        if let Some(origin) = self.find_origin() {
            self.topology.set_origin(origin);
        }
        Ok(self.topology)
    }

    fn add_cable(
        &mut self,
        near: PortRef,
        line: &PortLine<'_>,
        ports: &BTreeMap<PortRef, (usize, PortLine<'_>)>,
    ) -> Result<(), String> {
        let far = self.existing(self.find_node(line.far_id)?.port(line.far.number))?;
        if let Err(BuildError::PortTaken(taken)) = self.topology.connect(near, far) {
            let other = self.topology[taken].peer.expect("a port is taken by a cable");
            let (taken, other) = (self.name(taken), self.name(other));
            return Err(format!("{taken} is already cabled to {other}"));
        }
        let far_line = ports.get(&far).map(|(_, line)| line);
        let trained = || line.masks.train(far_line.unwrap_or(line).masks);
        let rate = line.rate.or_else(|| far_line?.rate).or_else(trained);
        let rate = rate.ok_or("the cable's ends have no width or no speed in common")?;
        // What a port's own line says wins over what its neighbour's says of it.
        let mut describe = |port: PortRef, ends: [Option<&End>; 2], lmc: Option<u8>| {
            let is_switch = self.topology[port.node].is_switch();
            let port = &mut self.topology[port];
            (port.width, port.speed) = (rate.width, rate.speed);
            if !is_switch {
                port.guid = ends.iter().find_map(|&end| end?.guid).unwrap_or(port.guid);
                port.lid = ends.iter().find_map(|&end| end?.lid).unwrap_or_default();
                port.lmc = lmc.unwrap_or_default();
            }
        };
        describe(near, [Some(&line.near), far_line.map(|line| &line.far)], line.lmc);
        if far_line.is_none() {
            describe(far, [Some(&line.far), None], None);
        }
        Ok(())
    }

    fn find_node(&self, id: &str) -> Result<NodeId, String> {
        let node = self.by_id.get(id).copied().or_else(|| *self.by_folded_id.get(&fold(id))?);
        node.ok_or_else(|| {
            format!("no Switch, Ca or Rt line has the ID {}: is the file complete?", shown(id))
        })
    }

    fn find_origin(&mut self) -> Option<PortRef> {
        let (node_guid, port_guid) = self.origin?;
        let id = self.topology.find(node_guid)?;
        let node = &self.topology[id];
        if node.is_switch() {
            return Some(id.port(0));
        }
        let linked = node.linked_ports().find(|(_, port, _)| port.guid == port_guid);
        // A port that was down has no line, so its number is lost unless it is the only one.
        let number = linked.map(|(number, ..)| number).or((node.port_count() == 1).then_some(1))?;
        self.topology[id.port(number)].guid = port_guid;
        Some(id.port(number))
    }
}

/// The spelling that an ID has in any letter case, and with or without `0x`.
fn fold(id: &str) -> String {
    guid_in_id(id).map_or_else(|| id.to_lowercase(), |guid| guid.to_string())
}
