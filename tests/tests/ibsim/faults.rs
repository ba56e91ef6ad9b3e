//! A routed fabric with a narrow link, a slow one, and two cables to pull.

use std::{env, fs};

use mad_topology::{PortRef, Topology};
use mad_wire::smp::{LinkSpeed, LinkWidth};
use madstack_tests::ibsim::{Ibsim, Node};
use serde_json::{Value, json};

use crate::discover::madstack;

pub(crate) struct Faulty {
    pub(crate) sim: Ibsim,
    /// As it was before any fault.
    pub(crate) sound: Topology,
    pub(crate) narrow: [PortRef; 2],
    pub(crate) slow: [PortRef; 2],
    /// One between two switches, and one to an adapter.
    pub(crate) pulled: [[PortRef; 2]; 2],
    origin: String,
}

pub(crate) fn id(topology: &Topology, port: PortRef) -> String {
    let node = &topology[port.node];
    format!("{}-{:016x}", if node.is_switch() { 'S' } else { 'H' }, node.guid().0)
}

impl Faulty {
    /// `MADSTACK_TOPOLOGY` names a file to take in place of a fat tree.
    pub(crate) fn start() -> Self {
        let sound = match env::var_os("MADSTACK_TOPOLOGY") {
            Some(file) => Topology::parse(fs::read(file).unwrap()).unwrap(),
            None => Topology::fat_tree(6).unwrap(),
        };
        let mut cables: Vec<[PortRef; 2]> = sound.links().map(Into::into).collect();
        cables.iter_mut().for_each(|ends| ends.sort_by_key(|end| sound[end.node].is_switch()));
        cables.retain(|ends| {
            sound[ends[0].node].is_switch() || sound[ends[0].node].linked_ports().count() == 1
        });
        let (trunks, edges): (Vec<_>, Vec<_>) =
            cables.into_iter().partition(|ends| sound[ends[0].node].is_switch());
        let (narrow, slow) = (trunks[trunks.len() / 3], edges[edges.len() / 2]);
        let mut topology = sound.clone();
        narrow.iter().for_each(|&end| topology[end].width = Some(LinkWidth::X1));
        slow.iter().for_each(|&end| topology[end].speed = Some(LinkSpeed::Fdr));
        let (origin, pulled) =
            (id(&sound, edges[0][0]), [trunks[trunks.len() / 2], edges[edges.len() - 1]]);
        let faulty = Self { sim: Ibsim::start(topology), sound, narrow, slow, pulled, origin };
        faulty.host().run_opensm_once();
        faulty
    }

    pub(crate) fn host(&self) -> Node<'_> {
        self.sim.on(&self.origin)
    }

    /// Pulls both cables, and has the subnet manager route around them.
    pub(crate) fn pull(&self) {
        for [_, switch] in self.pulled {
            self.sim.console(&format!(
                r#"Unlink "{}"[{}]"#,
                id(&self.sound, switch),
                switch.number
            ));
        }
        self.host().run_opensm_once();
    }

    /// The status and the JSON of a command.
    pub(crate) fn json(&self, args: &[&str]) -> (i32, Value) {
        let (status, json, complaints) = madstack(self.host(), &[args, &["--json"]].concat());
        (status.unwrap(), json.parse().expect(&complaints))
    }

    /// These ports, as [`places`] gives them.
    pub(crate) fn places(&self, ports: &[PortRef]) -> Vec<String> {
        let place =
            |at: &PortRef| json!({"node_guid": self.sound[at.node].guid(), "port": at.number});
        places(&ports.iter().map(place).collect::<Vec<_>>())
    }
}

/// The GUID and the port's number in each object, sorted.
pub(crate) fn places<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    let place = |it: &Value| format!("{} {}", it["node_guid"], it["port"]).replace('"', "");
    let mut places: Vec<_> = objects.into_iter().map(place).collect();
    places.sort();
    places
}

pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}
