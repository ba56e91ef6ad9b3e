//! What an ID hears when its device, its bond or its peer's MAC address changes.

use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};

use madstack::HostEvent;

use super::id::Step;
use super::{Event, EventKind, Host, State};
use crate::errors::Errno;

/// Passes the stack's events to all IDs of a host.
pub(super) struct Watcher(pub(super) Weak<Host>);

impl Wake for Watcher {
    fn wake(self: Arc<Self>) {
        let Some(host) = self.0.upgrade() else { return };
        let Some(stack) = host.stack_if_open() else { return };
        let events = stack.take_host_events(&Waker::from(self));
        if !events.is_empty() {
            host.ids().into_iter().for_each(|id| id.tell(&events));
        }
    }
}

/// What an ID's queue pair depends on.
#[derive(Debug, Default)]
pub(super) struct Dependencies {
    /// The index of its interface, and the hardware address that this had.
    interface: Option<(u32, Vec<u8>)>,
    /// As in Linux, only an ID that has resolved a route on RoCE hears of its neighbour.
    pub(super) has_neighbour: bool,
    pub(super) is_device_removed: bool,
}

impl State {
    /// Call it when the ID has got its port and its address.
    pub(super) fn note_interface(&mut self) {
        let ports = self.host.stack().port_statuses();
        let interface = self.ends.interface(&ports);
        self.dependencies.interface = interface.map(|it| (it.index, it.hardware_address.clone()));
    }

    pub(super) fn on_host_event(&mut self, event: HostEvent) -> Option<Event> {
        if self.dependencies.is_device_removed {
            return None;
        }
        let own = self.dependencies.interface.as_ref();
        match event {
            HostEvent::PortRemoved(port) if self.ends.attachment?.port == port => {
                (self.step, self.groups) = (Step::Over, Vec::new());
                Some(Event::plain(EventKind::DeviceRemoval))
            }
            HostEvent::Failover { interface, hardware_address } => own
                .filter(|(index, address)| *index == interface && *address != hardware_address)
                .map(|_| Event::plain(EventKind::AddrChange)),
            HostEvent::NeighbourChanged { interface, ip } => {
                let is_peer = own?.0 == interface && self.ends.remote?.ip().to_canonical() == ip;
                let silence = Event::failure(EventKind::Unreachable, Errno::ETIMEDOUT);
                (self.dependencies.has_neighbour && is_peer).then_some(silence)
            }
            _ => None,
        }
    }
}
