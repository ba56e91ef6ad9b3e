//! Bare transports, used as a stack would.
#![allow(dead_code, reason = "each test file uses a part")]

pub(crate) mod client;

use std::net::{IpAddr, SocketAddr};
use std::task::Poll;

use mad_agent::{Address, Instant, Registration};
use mad_port::{Error, Input, IpRoute, Transport};
use mad_sim::{Fabric, Fate, Host, SimTransport};
use mad_wire::{Class, Mad, Method};

pub(crate) const CM: Registration = Registration::new(Class::CM, 2).method(Method::SEND);

pub(crate) fn inputs(transport: &mut SimTransport) -> Vec<Input> {
    std::iter::from_fn(|| transport.poll(Instant::ZERO)).collect()
}

pub(crate) fn received(transport: &mut SimTransport) -> Vec<(Address, Mad)> {
    let mad = |input| if let Input::Received(from, mad) = input { Some((from, mad)) } else { None };
    inputs(transport).into_iter().filter_map(mad).collect()
}

pub(crate) fn resolve(
    fabric: &Fabric,
    transport: &mut SimTransport,
    ip: impl Into<IpAddr>,
) -> Result<IpRoute, Error> {
    let destination = SocketAddr::new(ip.into(), 0).into();
    if let Poll::Ready(outcome) = transport.resolve(fabric.now(), destination) {
        return outcome;
    }
    fabric.settle();
    let [Input::Resolved(_, outcome)] = &inputs(transport)[..] else { panic!("no one outcome") };
    outcome.clone()
}

pub(crate) fn address(fabric: &Fabric, from: &mut SimTransport, ip: impl Into<IpAddr>) -> Address {
    resolve(fabric, from, ip).unwrap().path.address(&from.ports()[0]).unwrap()
}

pub(crate) fn fates(fabric: &Fabric) -> Vec<Fate> {
    fabric.settle();
    fabric.take_trace().iter().map(|packet| packet.fate).collect()
}

/// Two RoCE hosts on a recorded fabric, each with a transport that has claimed the CM's class.
pub(crate) struct Pair {
    pub(crate) fabric: Fabric,
    pub(crate) hosts: [Host; 2],
    pub(crate) client: SimTransport,
    pub(crate) server: SimTransport,
    /// The server's IPv6 address, from the client.
    pub(crate) to: Address,
}

impl Pair {
    pub(crate) fn new(seed: u64) -> Self {
        let fabric = Fabric::new(seed);
        fabric.record();
        let hosts = ["client", "server"].map(|name| fabric.add_host(name));
        let [mut client, server] = hosts.each_ref().map(|host| {
            let mut transport = host.transport();
            transport.claim(host.port(), CM).unwrap();
            transport
        });
        let to = address(&fabric, &mut client, hosts[1].ipv6());
        Self { fabric, hosts, client, server, to }
    }

    pub(crate) fn send(&mut self, mad: Mad) {
        self.client.send(self.fabric.now(), &mad_agent::Transmit::new(self.to, mad)).unwrap();
    }
}
