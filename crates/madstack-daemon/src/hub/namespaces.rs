//! The network namespaces of the clients, and the ports as each of them sees them.

use mad_agent::Namespace;
use mad_cm::State;
use mad_engine::Key;
use mad_engine::protocol::{PortStatus, Response};
use mad_port::HostEvent;

use super::Hub;
use crate::client::ClientId;

/// A namespace that has no client is let go after this many ticks in which nothing of it has closed.
const STALLED_TICKS: u8 = 2;

#[derive(Debug, Default)]
pub(super) struct View {
    pub(super) ports: Vec<PortStatus>,
    /// Counts the changes of `ports`.
    pub(super) port_changes: u64,
    clients: usize,
    /// With no client, how many connections were yet to close, and for how many ticks.
    closing: (usize, u8),
}

impl Hub {
    /// Serves the namespace of a client that has said hello. An error ends the client.
    pub(super) fn enter_namespace(&mut self, id: ClientId) -> Result<(), String> {
        let Some(client) = self.clients.get_mut(&id) else { return Ok(()) };
        let namespace = client.namespace;
        if namespace == Namespace::UNKNOWN {
            return Err("it is in another network namespace, and serving that takes Linux 5.14; \
                        run it in the daemon's"
                .into());
        } else if !namespace.is_own() {
            let sockets = client.passed.take_sockets(namespace).ok_or(
                "it is in another network namespace, and has passed no sockets of that; give it \
                 the daemon's release of madstack, and let it open netlink and UDP sockets",
            )?;
            if !self.views.contains_key(&namespace) {
                let added = self.engine.add_namespace(namespace, sockets);
                added
                    .map_err(|cause| format!("its network namespace cannot be served: {cause}"))?;
                self.views.insert(namespace, View::default());
                self.look_at_ports();
            }
        }
        // A program expects the host as it is at its start, also just after `ip address add`.
        self.engine.refresh_ports();
        self.keep_up_with_ports();
        Ok(())
    }

    pub(super) fn count_client_in(&mut self, namespace: Namespace) {
        let view = self.views.entry(namespace).or_default();
        (view.clients, view.closing) = (view.clients + 1, (usize::MAX, 0));
    }

    pub(super) fn count_client_out(&mut self, namespace: Namespace) {
        self.views.entry(namespace).and_modify(|view| view.clients -= 1);
        self.has_left_namespace |= !namespace.is_own();
    }

    /// Our sockets keep a namespace and its interfaces alive. So we let go of one that has no
    /// client as soon as its DREQs are answered, and do not wait long for peers that are silent.
    pub(super) fn release_namespaces(&mut self, is_tick: bool) {
        let unused = self.views.iter().filter(|(id, view)| !id.is_own() && view.clients == 0);
        for namespace in unused.map(|(&id, _)| id).collect::<Vec<_>>() {
            let sessions = self.sessions.iter().filter(|(_, it)| it.owner.namespace == namespace);
            let entries = sessions.flat_map(|(&id, _)| self.entries_from(Key::first(id)));
            let summaries = entries.filter_map(|(key, _)| self.engine.summary(key));
            let open = summaries.filter(|summary| summary.state != State::Timewait).count();
            let (before, ticks) = &mut self.views.entry(namespace).or_default().closing;
            *ticks = if open < *before { 0 } else { *ticks + u8::from(is_tick) };
            *before = open;
            if open == 0 || *ticks >= STALLED_TICKS {
                self.views.remove(&namespace);
                self.engine.remove_namespace(namespace);
            }
        }
    }

    pub(super) fn keep_up_with_ports(&mut self) {
        if self.engine.port_changes() != self.seen_port_changes {
            self.look_at_ports();
        }
    }

    /// Takes the CM class of each port that lacks it, and tells the clients of any change.
    pub(super) fn look_at_ports(&mut self) {
        let before = &self.views.entry(Namespace::OWN).or_default().ports;
        let ports = self.engine.ports().to_vec().into_iter().map(|port| {
            let refusal = self.engine.claim_cm(port.id).err();
            let status = PortStatus::new(port, refusal, &self.settings.stack);
            log_change(before.iter().find(|known| known.port.id == status.port.id), &status);
            status
        });
        let ports: Vec<PortStatus> = ports.collect();
        self.seen_port_changes = self.engine.port_changes();
        for (&namespace, view) in &mut self.views {
            let mut seen = ports.clone();
            for status in &mut seen {
                status.port = status.port.seen_from(namespace);
                status.mapped_addresses.retain(|_| namespace.is_own());
            }
            if seen != view.ports {
                (view.ports, view.port_changes) = (seen, view.port_changes + 1);
                let clients = self.clients.iter().filter(|(_, it)| it.namespace == namespace);
                self.touched.extend(clients.map(|(&id, _)| id));
            }
        }
    }

    pub(super) fn take_host_events(&mut self) {
        while let Some((namespace, event)) = self.engine.poll_host_event() {
            // Clients see that in the list of ports, also when it happens between two daemons.
            if let HostEvent::PortRemoved(_) = event {
                continue;
            }
            // A peer can change its address without end, so none is kept for a stalled client.
            let watchers = self.clients.iter().filter(|(_, client)| {
                client.watches_host && client.namespace == namespace && !client.is_stalled()
            });
            let (watchers, response): (Vec<_>, _) =
                (watchers.map(|(&id, _)| id).collect(), Response::Host(event));
            watchers.into_iter().for_each(|id| self.queue(id, &response, None));
        }
    }
}

fn log_change(
    before: Option<&PortStatus>,
    PortStatus { port, refusal, is_left_out, .. }: &PortStatus,
) {
    let now = (refusal.is_some(), *is_left_out);
    match refusal {
        _ if before.is_some_and(|it| (it.refusal.is_some(), it.is_left_out) == now) => {}
        None => tracing::info!("serving {port}"),
        Some(cause) if !is_left_out => tracing::warn!("cannot serve {port}: {cause}"),
        Some(_) if port.has_kernel_cm => tracing::info!("the kernel serves {port}"),
        Some(_) => {}
    }
}
