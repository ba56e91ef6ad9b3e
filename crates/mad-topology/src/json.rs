//! The JSON form. Nodes are converted one at a time, so a large fabric is never copied.

use mad_wire::smp::{LinkSpeed, LinkWidth};
use mad_wire::{Guid, Oui, Text};
use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use crate::{Name, Node, PortRef, Topology};

const VERSION: u32 = 1;

/// An object with `version` (1), `origin` and `nodes`, sorted by kind and GUID.
///
/// | Object | Keys |
/// |---|---|
/// | node | `kind` (`switch`, `adapter` or `router`), `guid`, `description`, `name`, `system_image_guid`, `vendor_id`, `device_id`, `port_count`, `enhanced_port0`, `ports` |
/// | port | `number`, `guid`, `lid`, `lmc`, `width` (such as `4x`), `speed` (such as `EDR`), `peer` |
/// | `origin`, `peer` | `node_guid`, `port` |
///
/// `ports` has those with a cable, a switch's port 0, and the origin. Every port of a switch shows
/// the switch's address. GUIDs are strings, what is unknown is null, and invalid UTF-8 is U+FFFD.
impl Serialize for Topology {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_struct("Topology", 3)?;
        object.serialize_field("version", &VERSION)?;
        object.serialize_field("origin", &self.origin().map(|port| self.place(port)))?;
        object.serialize_field("nodes", &Nodes(self))?;
        object.end()
    }
}

struct Nodes<'a>(&'a Topology);

impl Serialize for Nodes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.sorted().into_iter().map(|(_, node)| self.0.json_node(node)))
    }
}

#[derive(Serialize)]
struct JsonNode<'a> {
    kind: &'static str,
    guid: Guid,
    description: &'a Text<64>,
    name: &'a Option<Name>,
    system_image_guid: Guid,
    vendor_id: Oui,
    device_id: u16,
    port_count: u8,
    enhanced_port0: bool,
    ports: Vec<JsonPort>,
}

#[derive(Serialize)]
struct JsonPort {
    number: u8,
    guid: Guid,
    lid: u16,
    lmc: u8,
    width: Option<&'static str>,
    speed: Option<&'static str>,
    peer: Option<CableEnd>,
}

#[derive(PartialEq, Serialize)]
struct CableEnd {
    node_guid: Guid,
    port: u8,
}

impl Topology {
    fn place(&self, port: PortRef) -> CableEnd {
        CableEnd { node_guid: self[port.node].guid(), port: port.number }
    }

    fn json_node<'a>(&self, node: &'a Node) -> JsonNode<'a> {
        JsonNode {
            kind: node.kind().name(),
            guid: node.guid(),
            description: &node.description,
            name: &node.name,
            system_image_guid: node.system_image_guid,
            vendor_id: node.vendor_id,
            device_id: node.device_id,
            port_count: node.port_count(),
            enhanced_port0: node.enhanced_port0,
            ports: (0..=node.port_count()).filter_map(|n| self.json_port(node, n)).collect(),
        }
    }

    fn json_port(&self, node: &Node, number: u8) -> Option<JsonPort> {
        let (port, end_port) = (node.port(number)?, node.end_port(number)?);
        let place = CableEnd { node_guid: node.guid(), port: number };
        let is_origin = self.origin().is_some_and(|origin| self.place(origin) == place);
        (number == 0 || port.peer.is_some() || is_origin).then(|| JsonPort {
            number,
            guid: end_port.guid,
            lid: end_port.lid.0,
            lmc: end_port.lmc,
            width: port.width.and_then(LinkWidth::name),
            speed: port.speed.map(LinkSpeed::name),
            peer: port.peer.map(|peer| self.place(peer)),
        })
    }
}
