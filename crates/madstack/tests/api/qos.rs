//! The type of service, the service level and the RoCE version of a path.

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;

use mad_sim::{Fabric, SimTransport};
use madstack::transport::{Destination, Input, IpRoute, Scheduler, Sent, Transmit, Transport};
use madstack::{
    Config, GidKind, Instant, Port, PortError, PortId, Registration, RoceDefaults, Stack, Target,
};

/// A host whose port has each GID in both versions, and a priority map.
#[derive(Debug)]
struct BothVersions(SimTransport, bool);

impl Transport for BothVersions {
    fn ports(&self) -> Vec<Port> {
        let mut ports = self.0.ports();
        for mut entry in ports[0].gids.clone() {
            (entry.index, entry.kind) = (entry.index + 8, GidKind::RoceV1);
            ports[0].gids.push(entry);
        }
        ports[0].interfaces[0].service_levels = [1, 3, 5, 7];
        ports
    }

    fn resolve(&mut self, now: Instant, to: Destination) -> Poll<Result<IpRoute, PortError>> {
        self.0.resolve(now, to).map_ok(|mut route| {
            route.has_gateway = self.1;
            route
        })
    }

    fn scheduler(&self) -> Arc<dyn Scheduler> {
        self.0.scheduler()
    }

    fn seed(&mut self) -> u64 {
        self.0.seed()
    }

    fn claim(&mut self, port: PortId, registration: Registration) -> Result<(), PortError> {
        self.0.claim(port, registration)
    }

    fn release(&mut self, port: PortId, registration: Registration) {
        self.0.release(port, registration);
    }

    fn set_is_sm(&mut self, port: PortId, is_sm: bool) -> Result<(), PortError> {
        self.0.set_is_sm(port, is_sm)
    }

    fn send(&mut self, now: Instant, transmit: &Transmit) -> Result<Sent, PortError> {
        self.0.send(now, transmit)
    }

    fn poll(&mut self, now: Instant) -> Option<Input> {
        self.0.poll(now)
    }

    fn poll_timeout(&self) -> Option<Instant> {
        self.0.poll_timeout()
    }
}

#[test]
fn a_path_has_the_ports_defaults_unless_the_program_or_a_router_decides() {
    for (has_gateway, tos, expected) in [
        (false, None, (GidKind::RoceV1, 106, 3)),
        (false, Some(16), (GidKind::RoceV1, 16, 5)),
        (true, Some(0), (GidKind::RoceV2, 0, 1)),
    ] {
        let (mut config, mut defaults) = (Config::default(), RoceDefaults::default());
        (defaults.tos, defaults.version) = (Some(106), Some(GidKind::RoceV1));
        config.roce_defaults.push(defaults);
        let host = Fabric::new(1).add_host("a");
        let stack = Stack::open_on_with(BothVersions(host.transport(), has_gateway), config);
        let target = Target::from(SocketAddr::from((host.ipv4(), 1)));
        let path = stack.unwrap().find_path(tos.map_or(target, |tos| target.with_tos(tos)));
        let path = path.wait().unwrap();
        assert_eq!((path.local_gid.kind, path.traffic_class, path.sl), expected);
    }
}
