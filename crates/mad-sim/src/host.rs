//! The handle of a host.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use mad_wire::PortId;
use parking_lot::MutexGuard;

use crate::machine::{HostIndex, PortIndex};
use crate::world::World;
use crate::{Fabric, SimTransport, ip};

/// A machine on a [`Fabric`]. Clones stand for the same one.
#[derive(Clone, Debug)]
pub struct Host {
    fabric: Fabric,
    name: Arc<str>,
    pub(crate) index: HostIndex,
    pub(crate) port: PortIndex,
}

impl Host {
    /// `None` for an adapter with no ports.
    pub(crate) fn find(fabric: &Fabric, world: &World, index: HostIndex) -> Option<Self> {
        let machine = &world.hosts[index];
        let port = *machine.ports.iter().min_by_key(|&&port| !world.has_cable(port))?;
        Some(Self { fabric: fabric.clone(), name: (*machine.name).into(), index, port })
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, World> {
        self.fabric.lock()
    }

    pub(crate) fn assert_on(&self, fabric: &Fabric) {
        let is_same = Arc::ptr_eq(self.fabric.shared(), fabric.shared());
        assert!(is_same, "the host {:?} belongs to another fabric", self.name);
    }

    /// Its name, which traces show.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its IPv4 address: 192.0.2.1 for the first host, and from the 255th on, one in 198.18.0.0/15.
    pub fn ipv4(&self) -> Ipv4Addr {
        ip::addresses(self.index as u32).0
    }

    /// Its IPv6 address, in 2001:db8::/64.
    pub fn ipv6(&self) -> Ipv6Addr {
        ip::addresses(self.index as u32).1
    }

    /// Its port. Of several, the first that has a cable.
    pub fn port(&self) -> PortId {
        self.lock().ports[self.port].info.id
    }

    /// The transport of a new process on this host.
    pub fn transport(&self) -> SimTransport {
        SimTransport::open(self.fabric.shared(), self.index)
    }

    /// Cuts the power, and boots at once.
    ///
    /// The transports so far send nothing more. They see their ports removed, never to return, so
    /// that no caller hangs. New transports work.
    pub fn restart(&self) {
        self.lock().restart(self.index);
    }

    /// A mute host answers no ARP, and no MAD reaches it or leaves it. Its stacks are told nothing.
    /// Its neighbours go on sending for up to 30 s, until their ARP entries expire. A mute switch
    /// still forwards.
    pub fn set_mute(&self, is_mute: bool) {
        self.lock().hosts[self.index].is_mute = is_mute;
    }

    /// Takes its link down or up. On InfiniBand, that is each of its cables.
    pub fn set_link_up(&self, is_up: bool) {
        self.lock().set_link_up(self.port, is_up);
    }

    /// Removes its RDMA device, which ends all claims. It still answers ARP.
    pub fn remove_device(&self) {
        self.lock().remove_device(self.index);
    }

    /// Brings the device back, with the same GUID.
    pub fn restore_device(&self) {
        self.lock().restore_device(self.index);
    }

    /// Renames the device, which starts as `sim0`.
    pub fn rename_device(&self, name: &str) {
        let mut world = self.lock();
        let guid = world.ports[self.port].info.id.guid;
        for port in world.hosts[self.index].ports.clone() {
            if world.ports[port].info.id.guid == guid {
                world.change_port(port, |info| info.device = name.into());
            }
        }
    }

    /// From now on the CM's class cannot be claimed, as when `ib_cm` is loaded. Unlike the real
    /// one, this CM answers nothing.
    pub fn load_kernel_cm(&self) {
        self.lock().hosts[self.index].has_kernel_cm = true;
    }

    /// Sets how many MADs can wait at each port, and how long the kernel takes over each. One
    /// that finds the queue full is dropped, and nobody is told. The defaults are 512 and 1 µs.
    pub fn set_receive_queue(&self, depth: usize, time_per_mad: Duration) {
        let world = &mut *self.lock();
        for &port in &world.hosts[self.index].ports {
            let queue = &mut world.ports[port].queue;
            (queue.depth, queue.time_per_mad) = (depth, time_per_mad);
        }
    }
}
