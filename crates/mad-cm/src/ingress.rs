//! Where on the host a request has come in.

use mad_agent::{Address, Namespace};

/// What the host's interfaces and routes say of a REQ or a SIDR_REQ. The CM cannot look at those.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ingress {
    /// The namespace whose listeners may take it.
    pub namespace: Namespace,
    /// The interface that it came by, or zero.
    pub interface: u32,
    /// Whether the addresses in its IP CM header can be true.
    pub has_valid_addresses: bool,
}

impl Ingress {
    /// What the packet alone says. Its addresses are taken to be true.
    pub fn of_packet(from: &Address) -> Self {
        let local = from.grh.map(|grh| grh.local).unwrap_or_default();
        Self { namespace: local.namespace, interface: local.interface, has_valid_addresses: true }
    }
}
