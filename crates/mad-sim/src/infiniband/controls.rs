//! What a test can do to an InfiniBand fabric and its nodes.

use std::sync::Arc;
use std::time::Duration;

use mad_agent::Instant;
use mad_topology::{PortRef, Topology};
use mad_wire::{Gid, Guid, Lid, MKey, PKey};

use super::sa::Administrator;
use super::{PKEYS, pma};
use crate::world::World;
use crate::{Fabric, Host};

/// # InfiniBand
impl Fabric {
    /// An InfiniBand subnet at power-on: linked ports are in Init and have no LID, so only directed
    /// routes work until [`Self::start_sm`].
    ///
    /// ```
    /// let fabric = mad_sim::Fabric::from_topology(1, &mad_sim::topology::Topology::fat_tree(4)?);
    /// let host = fabric.host("host-0-0-0").unwrap();
    /// assert!(!host.lid().is_unicast());
    /// fabric.start_sm(&host);
    /// assert!(host.lid().is_unicast());
    /// # Ok::<(), mad_sim::topology::BuildError>(())
    /// ```
    pub fn from_topology(seed: u64, topology: &Topology) -> Self {
        let fabric = Self::new(seed);
        fabric.lock().build_subnet(topology);
        fabric
    }

    /// The first host with this name. A node's name is its description, and a switch is a host
    /// whose one port is port 0.
    pub fn host(&self, description: &str) -> Option<Host> {
        let world = self.lock();
        Host::find(self, &world, world.hosts.iter().position(|host| host.name == description)?)
    }

    /// The node of the topology that has this node GUID.
    pub fn host_by_guid(&self, guid: Guid) -> Option<Host> {
        let world = self.lock();
        Host::find(self, &world, world.subnet.topology.find(guid)?.index())
    }

    /// Runs the subnet manager and the SA on `host`, in place of any earlier ones.
    ///
    /// All that it reaches is active when this returns, and it sweeps again at once whenever a link
    /// changes. Ports keep the LIDs that the topology has for them. A new SA knows nothing of the
    /// old one's groups, services and subscriptions. Both end if their host restarts or loses its
    /// device.
    ///
    /// # Panics
    ///
    /// If `host` is not a node of this fabric's topology.
    pub fn start_sm(&self, host: &Host) {
        self.start_manager(host, None);
    }

    /// Like [`Self::start_sm`], but gives each adapter's port 2 to the power of `lmc` LIDs.
    ///
    /// # Panics
    ///
    /// Also if `lmc` is above 7.
    pub fn start_sm_with_lmc(&self, host: &Host, lmc: u8) {
        assert!(lmc <= 7, "an LMC is at most 7, not {lmc}");
        self.start_manager(host, Some(lmc));
    }

    fn start_manager(&self, host: &Host, lmc: Option<u8>) {
        host.assert_on(self);
        let mut world = self.lock();
        let at = host.on_subnet(&world);
        world.stop_sm();
        let process = world.open(host.index);
        let mut sa = Administrator::new(&mut world, process, at);
        let shared = Arc::clone(self.shared());
        world.processes[process].driver = Some(Box::new(move || sa.turn(&mut shared.lock())));
        world.plan_turn(process, Instant::ZERO);
        world.start_sm(at, process, lmc);
    }

    /// Stops the subnet manager and the SA. LIDs and routes stay as they are.
    pub fn stop_sm(&self) {
        self.lock().stop_sm();
    }

    /// Makes the SA take this long over each request.
    pub fn set_sa_delay(&self, delay: Duration) {
        self.lock().subnet.sa.delay = delay;
    }

    /// Makes the SA answer its next `count` requests with Busy.
    pub fn set_sa_busy(&self, count: u32) {
        self.lock().subnet.sa.busy_answers = count;
    }

    /// How many requests have reached an SA, repeats included.
    pub fn sa_queries(&self) -> u64 {
        self.lock().subnet.sa.queries
    }
}

/// # InfiniBand
///
/// These panic if the host is not a node of a topology, or lacks the port that they name.
impl Host {
    fn on_subnet(&self, world: &World) -> PortRef {
        let at = world.ports[self.port].on_subnet;
        at.unwrap_or_else(|| panic!("{:?} has no InfiniBand port", self.name()))
    }

    fn numbered(&self, world: &World, number: u8) -> PortRef {
        let node = self.on_subnet(world).node;
        let exists = world.subnet.topology[node].port(number).is_some();
        assert!(exists, "{:?} has no port {number}", self.name());
        node.port(number)
    }

    /// The first LID of [`Self::port`], or zero.
    pub fn lid(&self) -> Lid {
        let world = self.lock();
        world.subnet.lid(self.on_subnet(&world))
    }

    /// The GID of [`Self::port`].
    pub fn gid(&self) -> Gid {
        let world = self.lock();
        world.subnet.gid(self.on_subnet(&world))
    }

    /// Pulls out the cable of one port, or puts it back.
    pub fn set_plugged(&self, port: u8, is_plugged: bool) {
        let mut world = self.lock();
        let at = self.numbered(&world, port);
        world.set_plugged(at, is_plugged);
    }

    /// Replaces the P_Key table of [`Self::port`], which starts as [`PKey::DEFAULT`] alone and holds
    /// at most 32. Two ports can talk if they share a partition and one is a full member.
    pub fn set_pkeys(&self, pkeys: &[PKey]) {
        assert!(pkeys.len() <= PKEYS, "a port has at most {PKEYS} P_Keys, not {}", pkeys.len());
        let mut world = self.lock();
        let at = self.on_subnet(&world);
        world.subnet.port_mut(at).pkeys = pkeys.to_vec();
        world.show_to_host(at);
    }

    /// Guards [`Self::port`] with an M_Key. Without it, no Set is answered. At `protection` 1 a Get
    /// does not show the key, and from 2 on it is not answered either. The lease never ends.
    pub fn set_m_key(&self, key: MKey, protection: u8) {
        let mut world = self.lock();
        let at = self.on_subnet(&world);
        world.subnet.port_mut(at).info.set_m_key(key).set_m_key_protect_bits(protection.min(3));
    }

    /// Sets a port's counter, by its name in [`mad_wire::pma::PortCountersExtended`], such as
    /// `symbol_error_counter`. Only `link_downed_counter` ever moves by itself.
    pub fn set_counter(&self, port: u8, name: &str, value: u64) {
        let names = pma::counter_names();
        let Some(&name) = names.iter().find(|&&known| known == name) else {
            panic!("there is no counter {name:?}; there are {}", names.join(", "))
        };
        let mut world = self.lock();
        let at = self.numbered(&world, port);
        world.subnet.port_mut(at).counters.insert(name, value);
    }

    /// Gives [`Self::port`] an IPoIB interface, with [`Self::ipv4`] and [`Self::ipv6`].
    /// A host has those addresses either this way or by [`Self::add_roce_port`].
    pub fn add_ipoib(&self) {
        let mut world = self.lock();
        self.assert_has_no_addresses(&world);
        world.add_ipoib(self.port);
    }

    /// Adds a second device, `roce0`, whose RoCE port has [`Self::ipv4`] and [`Self::ipv6`].
    pub fn add_roce_port(&self) {
        let mut world = self.lock();
        self.assert_has_no_addresses(&world);
        world.add_roce_port(self.index, "roce0");
    }

    fn assert_has_no_addresses(&self, world: &World) {
        assert!(
            world.ip_port(self.index).is_none(),
            "{:?} has its IP addresses already",
            self.name()
        );
    }
}
