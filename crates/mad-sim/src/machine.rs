//! A host's ports, and the things that befall a host.

use mad_agent::{Port, PortState};
use mad_port::Input;
use mad_topology::PortRef;

use crate::umad::ProcessId;
use crate::wire::ReceiveQueue;
use crate::world::World;

pub(crate) type HostIndex = usize;
pub(crate) type PortIndex = usize;

#[derive(Default)]
pub(crate) struct Machine {
    pub(crate) name: String,
    pub(crate) ports: Vec<PortIndex>,
    /// The live ones.
    pub(crate) processes: Vec<ProcessId>,
    pub(crate) has_device: bool,
    pub(crate) has_kernel_cm: bool,
    pub(crate) is_mute: bool,
}

/// A port that a process can open.
pub(crate) struct LocalPort {
    pub(crate) host: HostIndex,
    pub(crate) info: Port,
    pub(crate) queue: ReceiveQueue,
    /// Its place in the topology, if it is InfiniBand.
    pub(crate) on_subnet: Option<PortRef>,
}

impl World {
    pub(crate) fn add_machine(&mut self, name: String) -> HostIndex {
        self.hosts.push(Machine { name, has_device: true, ..Machine::default() });
        self.hosts.len() - 1
    }

    pub(crate) fn add_port(&mut self, host: HostIndex, info: Port, on_subnet: Option<PortRef>) {
        if self.hosts[host].has_device && !self.hosts[host].processes.is_empty() {
            self.tell_host(host, &Input::PortAdded(info.clone()));
        }
        self.hosts[host].ports.push(self.ports.len());
        self.ports.push(LocalPort { host, info, queue: ReceiveQueue::default(), on_subnet });
    }

    fn tell_host(&mut self, host: HostIndex, input: &Input) {
        for process in self.hosts[host].processes.clone() {
            self.tell(process, input.clone());
        }
    }

    /// Changes a port, and tells its host's processes if that made a difference.
    pub(crate) fn change_port(&mut self, port: PortIndex, change: impl FnOnce(&mut Port)) {
        let LocalPort { host, info, .. } = &mut self.ports[port];
        let (host, before) = (*host, info.clone());
        change(info);
        if *info != before && self.hosts[host].has_device {
            let input = Input::PortChanged(info.clone());
            self.tell_host(host, &input);
        }
    }

    pub(crate) fn set_link_up(&mut self, port: PortIndex, is_up: bool) {
        if let Some(at) = self.ports[port].on_subnet {
            return self.set_all_plugged(at.node, is_up);
        }
        let state = if is_up { PortState::Active } else { PortState::Down };
        self.change_port(port, |info| info.state = state);
    }

    pub(crate) fn remove_device(&mut self, host: HostIndex) {
        if !std::mem::take(&mut self.hosts[host].has_device) {
            return;
        }
        for process in self.hosts[host].processes.clone() {
            self.drop_agents(process);
        }
        for port in self.hosts[host].ports.clone() {
            self.empty_queue(port);
            self.tell_host(host, &Input::PortRemoved(self.ports[port].info.id));
            self.abandon_searches(port);
        }
    }

    pub(crate) fn restore_device(&mut self, host: HostIndex) {
        if !std::mem::replace(&mut self.hosts[host].has_device, true) {
            for port in self.hosts[host].ports.clone() {
                self.tell_host(host, &Input::PortAdded(self.ports[port].info.clone()));
            }
        }
    }

    pub(crate) fn restart(&mut self, host: HostIndex) {
        self.remove_device(host);
        for process in std::mem::take(&mut self.hosts[host].processes) {
            self.processes[process].is_alive = false;
        }
        for port in self.hosts[host].ports.clone() {
            self.forget_neighbours(port);
        }
        self.restore_device(host);
    }
}
