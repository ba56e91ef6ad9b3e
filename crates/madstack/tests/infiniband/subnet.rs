//! A fat tree of 36 nodes, with a stack on two of its hosts.

use std::time::Duration;

use mad_sim::topology::Topology;
use mad_sim::{Fabric, Host};
use madstack::wire::{Class, Method};
use madstack::{Connect, Connection, Listener, Offer, PortChoice, Qpn, Sa, Stack, Target};

pub(crate) const SECOND: Duration = Duration::from_secs(1);

pub(crate) struct Subnet {
    pub(crate) fabric: Fabric,
    pub(crate) here: Host,
    pub(crate) there: Host,
    pub(crate) ours: Stack,
    pub(crate) theirs: Stack,
}

pub(crate) fn offer(qpn: u32) -> Offer {
    Offer::new(Qpn::from_low_bits(qpn))
}

impl Subnet {
    /// At power-on, with no subnet manager.
    pub(crate) fn unmanaged(seed: u64) -> Self {
        let fabric = Fabric::from_topology(seed, &Topology::fat_tree(4).unwrap());
        let [here, there] = ["host-1-0-0", "host-3-1-0"].map(|name| fabric.host(name).unwrap());
        let [ours, theirs] = [&here, &there].map(|host| Stack::open_on(host.transport()).unwrap());
        Self { fabric, here, there, ours, theirs }
    }

    pub(crate) fn new() -> Self {
        let subnet = Self::unmanaged(1);
        subnet.start_sm("host-0-0-0");
        subnet.fabric.record();
        subnet
    }

    pub(crate) fn host(&self, name: &str) -> Host {
        self.fabric.host(name).unwrap()
    }

    /// Starts a subnet manager, and lets the stacks hear of it.
    pub(crate) fn start_sm(&self, on: &str) {
        self.fabric.start_sm(&self.host(on));
        self.fabric.run_for(SECOND / 10);
    }

    pub(crate) fn sa(&self) -> Sa {
        self.ours.sa(&PortChoice::ANY).unwrap()
    }

    /// The SA as the other host sees it.
    pub(crate) fn their_sa(&self) -> Sa {
        self.theirs.sa(&PortChoice::ANY).unwrap()
    }

    /// The methods of what our host has sent in the SA's class since the last call.
    pub(crate) fn sent_to_sa(&self) -> Vec<Method> {
        self.fabric.run_for(SECOND / 10);
        let ours = self.fabric.take_trace().into_iter().filter(|p| p.from == self.here.name());
        let headers = ours.map(|packet| packet.mad.header);
        headers.filter(|h| h.class() == Class::SUBNET_ADMIN).map(|h| h.method()).collect()
    }
}

/// The requester's end and the listener's.
#[track_caller]
pub(crate) fn connect(
    from: &Stack,
    to: impl Into<Target>,
    request: impl Into<Connect>,
    listener: &Listener,
) -> (Connection, Connection) {
    let request = request.into();
    let answer = offer(request.offer.qpn.get() + 0x1000);
    let reply = from.connect(to, request);
    let Ok(incoming) = listener.next().wait_timeout(30 * SECOND) else {
        panic!("no request came: {:?}", reply.wait())
    };
    let accepting = incoming.unwrap().accept(answer).unwrap();
    (reply.wait().unwrap().establish(&[]).unwrap(), accepting.wait().unwrap())
}
