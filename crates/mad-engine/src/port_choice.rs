//! Which local port a tool uses.

use std::cmp::Reverse;
use std::fmt;

use mad_agent::Port;

use crate::Cause;

/// A device's name, a port's number, both or neither, as `-C` and `-P` give them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PortChoice {
    /// The device, such as `mlx5_0`, or its node GUID.
    pub device: Option<String>,
    /// The port's number on its device.
    pub number: Option<u8>,
}

/// What a port is wanted for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Need {
    /// Subnet management, on QP0.
    Smi,
    /// Any other class, on QP1.
    Gsi,
    /// The subnet administrator.
    Sa,
}

impl PortChoice {
    /// Leaves the choice open.
    pub const ANY: Self = Self::new(None, None);

    /// A choice with these values.
    pub const fn new(device: Option<String>, number: Option<u8>) -> Self {
        Self { device, number }
    }

    /// Whether `port` is among those meant.
    pub fn allows(&self, port: &Port) -> bool {
        let is_device = |name: &String| {
            name.trim().eq_ignore_ascii_case(&port.device)
                || name.trim().parse() == Ok(port.id.guid)
        };
        self.device.as_ref().is_none_or(is_device)
            && self.number.is_none_or(|number| number == port.id.number)
    }

    /// Among the ports that can meet the need, the first that is active, or else the one that has
    /// come up furthest. Among equals, InfiniBand goes before RoCE.
    #[doc(hidden)]
    pub fn pick<'a>(&self, ports: &'a [Port], need: Need) -> Result<&'a Port, Cause> {
        let allowed = || ports.iter().filter(|port| self.allows(port));
        let able = allowed().filter(|port| match need {
            Need::Smi => port.has_smi(),
            Need::Gsi => port.has_cm(),
            Need::Sa => port.has_sa(),
        });
        if let Some(best) = able.min_by_key(|port| (Reverse(port.state), port.is_roce())) {
            return Ok(best);
        }
        match allowed().min_by_key(|port| port.is_roce()) {
            Some(port) => Err(Cause::lacks(port, need)),
            None if ports.is_empty() => Err(mad_port::Error::NoDevice.into()),
            None => {
                let labels: Vec<String> = ports.iter().map(Port::to_string).collect();
                Err(Cause::NoSuchPort { wanted: self.clone(), present: labels.join(", ") })
            }
        }
    }
}

impl fmt::Display for PortChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.device, self.number) {
            (Some(device), Some(number)) => write!(f, "port {}/{number}", device.escape_debug()),
            (Some(device), None) => write!(f, "device {}", device.escape_debug()),
            (None, Some(number)) => write!(f, "port number {number}"),
            (None, None) => f.write_str("port"),
        }
    }
}

#[cfg(test)]
mod tests {
    use mad_agent::{Capabilities, PortState};

    use super::*;

    fn port(device: &str, capabilities: Capabilities, state: PortState) -> Port {
        let mut port = Port::default();
        (port.device, port.capabilities, port.state) = (device.into(), capabilities, state);
        port.id.number = 1;
        port
    }

    fn picked(ports: &[Port], device: Option<&str>, need: Need) -> String {
        let choice = PortChoice::new(device.map(Into::into), None);
        choice.pick(ports, need).map_or_else(|cause| cause.to_string(), Port::to_string)
    }

    #[test]
    fn smp_tools_pick_infiniband_and_the_port_that_has_come_up_furthest() {
        let mut ports = vec![
            port("eth", Capabilities::ROCE, PortState::Active),
            port("dark", Capabilities::INFINIBAND, PortState::Down),
            port("lit", Capabilities::INFINIBAND, PortState::Init),
        ];
        assert_eq!(picked(&ports, None, Need::Smi), "lit/1");
        assert_eq!(picked(&ports, None, Need::Gsi), "eth/1");
        ports.push(port("up", Capabilities::INFINIBAND, PortState::Active));
        assert_eq!(picked(&ports, None, Need::Smi), "up/1");
        assert_eq!(picked(&ports, None, Need::Gsi), "up/1");
        assert_eq!(picked(&ports, Some("DARK"), Need::Smi), "dark/1");
    }

    #[test]
    fn a_refusal_names_the_cause() {
        let ports = [port("rxe0", Capabilities::ROCE, PortState::Active)];
        assert!(picked(&ports, None, Need::Smi).contains("RoCE has no SMI"));
        assert!(picked(&ports, None, Need::Sa).contains("RoCE has no subnet administrator"));
        assert!(picked(&ports, Some("mlx5_0"), Need::Gsi).contains("choose one of rxe0/1"));
    }
}
