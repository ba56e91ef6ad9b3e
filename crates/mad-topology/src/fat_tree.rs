//! A generator of fat trees.

use mad_wire::smp::{LinkSpeed, LinkWidth};
use mad_wire::{Guid, Text};

use crate::{BuildError, NodeId, NodeKind, PortRef, Topology};

// Locally administered ranges, which belong to no vendor.
const FIRST_HOST: u64 = 0x0200_0001_0000_0000;
const FIRST_SWITCH: u64 = 0x0200_0002_0000_0000;

impl Topology {
    /// The largest radix whose fat tree a subnet has LIDs for.
    pub(crate) const MAX_RADIX: u8 = 56;

    /// A full tree of three levels, of switches with `radix` ports, with 4x EDR links and no LIDs.
    ///
    /// It has radix³/4 hosts and 5 radix²/4 switches: 36 nodes at radix 4, 612 at 12, and 9,472
    /// at 32. They are described as `host-POD-LEAF-N`, `leaf-POD-N`, `spine-POD-N` and
    /// `core-SPINE-N`. The low ports of a switch face down. The origin is `host-0-0-0`, whose ID
    /// in the text, and so for ibsim's `SIM_HOST`, is `H-0200000100000000`.
    ///
    /// # Errors
    ///
    /// [`BuildError::BadRadix`], unless `radix` is even and from 2 to 56.
    pub fn fat_tree(radix: u8) -> Result<Self, BuildError> {
        if !radix.is_multiple_of(2) || !(2..=Self::MAX_RADIX).contains(&radix) {
            return Err(BuildError::BadRadix(radix));
        }
        let half = radix / 2;
        let mut tree = Builder { topology: Self::new(), radix, hosts: 0, switches: 0 };
        let cores: Vec<_> =
            (0..half).map(|s| tree.row(&format!("core-{s}"))).collect::<Result<_, _>>()?;
        for pod in 0..radix {
            let spines = tree.row(&format!("spine-{pod}"))?;
            for (&spine, cores) in spines.iter().zip(&cores) {
                tree.uplinks(spine, cores, pod + 1)?;
            }
            for (n, leaf) in (0..half).zip(tree.row(&format!("leaf-{pod}"))?) {
                tree.uplinks(leaf, &spines, n + 1)?;
                for h in 0..half {
                    tree.host(&format!("host-{pod}-{n}-{h}"), leaf.port(h + 1))?;
                }
            }
        }
        Ok(tree.topology)
    }
}

struct Builder {
    topology: Topology,
    radix: u8,
    hosts: u64,
    switches: u64,
}

impl Builder {
    fn add(&mut self, kind: NodeKind, guid: u64, name: &str) -> Result<NodeId, BuildError> {
        let is_switch = kind == NodeKind::Switch;
        let id =
            self.topology.add_node(kind, Guid(guid), if is_switch { self.radix } else { 1 })?;
        let node = &mut self.topology[id];
        node.description = Text::truncating(name);
        node.system_image_guid = Guid(guid);
        node.enhanced_port0 = is_switch;
        node.derive_port_guids();
        Ok(id)
    }

    fn row(&mut self, name: &str) -> Result<Vec<NodeId>, BuildError> {
        (0..self.radix / 2)
            .map(|n| {
                let guid = FIRST_SWITCH + self.switches;
                self.switches += 1;
                self.add(NodeKind::Switch, guid, &format!("{name}-{n}"))
            })
            .collect()
    }

    fn host(&mut self, name: &str, leaf: PortRef) -> Result<(), BuildError> {
        // The host's port takes the GUID after the node's.
        let port = self.add(NodeKind::Adapter, FIRST_HOST + 2 * self.hosts, name)?.port(1);
        if self.hosts == 0 {
            self.topology.set_origin(port);
        }
        self.hosts += 1;
        self.cable(port, leaf)
    }

    /// Joins the high ports of `switch` to port `number` of each switch above.
    fn uplinks(&mut self, switch: NodeId, above: &[NodeId], number: u8) -> Result<(), BuildError> {
        (self.radix / 2 + 1..)
            .zip(above)
            .try_for_each(|(up, upper)| self.cable(switch.port(up), upper.port(number)))
    }

    fn cable(&mut self, a: PortRef, b: PortRef) -> Result<(), BuildError> {
        for end in [a, b] {
            self.topology[end].width = Some(LinkWidth::X4);
            self.topology[end].speed = Some(LinkSpeed::Edr);
        }
        self.topology.connect(a, b)
    }
}
