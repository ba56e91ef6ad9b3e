//! What the lab's Soft-RoCE cannot show, on a simulated InfiniBand subnet.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use mad_sim::Fabric;
use madstack::wire::sa::{PathRecord, query};
use madstack::{Offer, PortChoice, PortSpace, QpType, Qpn, Stack};
use madstack_verbs::sys::IBV_QPS_RTR;

use super::*;

struct Subnet {
    fabric: Fabric,
    hosts: [mad_sim::Host; 2],
    channels: [Arc<Channel>; 2],
}

impl Subnet {
    fn new() -> Self {
        let fabric = Fabric::from_topology(1, &mad_topology::Topology::fat_tree(4).unwrap());
        fabric.start_sm(&fabric.host("host-0-0-0").unwrap());
        let hosts = ["host-1-0-0", "host-2-0-0"].map(|name| fabric.host(name).unwrap());
        let channels = hosts.each_ref().map(|host| {
            host.add_ipoib();
            Channel::without_descriptor(Host::new(Stack::open_on(host.transport()).unwrap(), 0))
        });
        Self { fabric, hosts, channels }
    }

    #[track_caller]
    fn expect(&self, side: usize, kind: EventKind) -> Detail {
        self.fabric.run_for(Duration::from_millis(100));
        let (id, event) = self.channels[side].take(0).expect("an event");
        id.acknowledge();
        assert_eq!(event.kind, kind, "{event:?}");
        event.detail
    }

    /// An ID of the first host that has resolved the second one's address.
    fn resolved(&self, space: PortSpace, kind: Kind) -> Arc<Id> {
        let id = Id::new(&self.channels[0].host, &self.channels[0], space, kind);
        let peer = SocketAddr::from((self.hosts[1].ipv4(), 7471));
        id.with(|state| state.resolve_address(None, peer, Duration::ZERO)).unwrap();
        self.expect(0, EventKind::AddrResolved);
        id
    }
}

fn parameters(qpn: u32) -> Parameters {
    Parameters { offer: Offer::new(Qpn::from_low_bits(qpn)), retry_count: 7 }
}

#[test]
fn connections_follow_the_programs_path_and_hear_of_a_removed_device() {
    let (subnet, kind) = (Subnet::new(), Kind::Connected(QpType::Rc));
    let listener = Id::new(&subnet.channels[1].host, &subnet.channels[1], PortSpace::TCP, kind);
    let any = "0.0.0.0:7471".parse().unwrap();
    listener.with(|state| state.bind(any).and_then(|()| state.listen(0))).unwrap();

    let id = subnet.resolved(PortSpace::TCP, kind);
    let sa = subnet.channels[0].host.stack().sa(&PortChoice::ANY).unwrap();
    let [sgid, dgid] = subnet.hosts.each_ref().map(mad_sim::Host::gid);
    let mut record = sa.get(query!(PathRecord { sgid: sgid, dgid: dgid })).wait().unwrap();
    id.with(|state| state.set_path(record.set_sl(3))).unwrap();
    subnet.expect(0, EventKind::RouteResolved);
    id.with(|state| state.connect(parameters(17))).unwrap();

    let Detail::Request(request) = subnet.expect(1, EventKind::ConnectRequest) else { panic!() };
    let child = listener.adopt(request, &subnet.channels[1]);
    let rtr = child.with(|state| state.transition(IBV_QPS_RTR)).unwrap().attr;
    assert_eq!((rtr.dest_qp_num, rtr.ah_attr.sl), (17, 3));
    assert_eq!(rtr.ah_attr.dlid, subnet.hosts[0].lid().0);

    // A disconnect that overtakes the RTU is not forgotten.
    child.with(|state| state.accept(parameters(34)).and_then(|()| state.disconnect())).unwrap();
    subnet.expect(0, EventKind::ConnectResponse);
    id.with(State::establish).unwrap();
    subnet.expect(1, EventKind::Established);
    subnet.expect(0, EventKind::Disconnected);
    id.close();
    subnet.expect(1, EventKind::Disconnected);

    let id = subnet.resolved(PortSpace::TCP, kind);
    id.with(|state| {
        state.resolve_route(Duration::ZERO).and_then(|()| state.connect(parameters(18)))
    })
    .unwrap();
    subnet.expect(0, EventKind::RouteResolved);
    subnet.hosts[0].remove_device();
    subnet.expect(0, EventKind::DeviceRemoval);
}

#[test]
fn responses_pass_a_long_queue_in_their_order_but_no_event_of_their_own() {
    let subnet = Subnet::new();
    let channel = &subnet.channels[0];
    let id = || Id::new(&channel.host, channel, PortSpace::TCP, Kind::Connected(QpType::Rc));
    let respond = |id: &Arc<Id>| channel.put(id, Event::plain(EventKind::ConnectResponse));
    let (early, busy, passing) = (id(), id(), [id(), id(), id()]);

    channel.put(&busy, Event::plain(EventKind::RouteResolved));
    respond(&early);
    (0..300).for_each(|_| channel.put(&id(), Event::plain(EventKind::RouteResolved)));
    [&busy, &passing[0], &passing[1]].into_iter().for_each(respond);
    passing[0].close();
    respond(&passing[2]);

    let taken: Vec<_> = std::iter::from_fn(|| channel.take(0)).collect();
    let place = |id| {
        let is_it = |(owner, event): &(_, Event)| {
            Arc::ptr_eq(owner, id) && event.kind == EventKind::ConnectResponse
        };
        taken.iter().position(is_it)
    };
    let places = [&passing[0], &passing[1], &passing[2], &early, &busy].map(place);
    assert_eq!(places, [None, Some(0), Some(1), Some(3), Some(304)]);
}

#[test]
fn a_join_makes_its_group_at_the_subnet_administrator() {
    let subnet = Subnet::new();
    let (id, group) = (subnet.resolved(PortSpace::UDP, Kind::Datagram), "239.1.2.3:0".parse());
    let group: SocketAddr = group.unwrap();
    id.with(|state| state.join(group, false, 5)).unwrap();
    let Detail::Group(_, 5, Some(to)) = subnet.expect(0, EventKind::MulticastJoin) else {
        panic!()
    };
    assert_eq!(to.address.grh.unwrap().remote, "ff12:4001:ffff::f01:203".parse().unwrap());
    assert!(to.address.lid.0 >= 0xc000 && to.qkey == UDP_QKEY, "{to:?}");

    assert_eq!(id.with(|state| state.receiving(group)), Some(to.address));
    id.with(|state| state.leave_group(group)).unwrap();
    assert_eq!(id.with(|state| state.receiving(group)), None);
}

#[test]
fn a_membership_that_the_subnet_manager_forgets_gives_one_error() {
    let subnet = Subnet::new();
    let (id, group) = (subnet.resolved(PortSpace::IPOIB, Kind::Datagram), "239.1.2.3:0".parse());
    assert_eq!(id.with(|state| state.qkey()), Ok(madstack::QKey(0xb1b)));
    id.with(|state| state.join(group.unwrap(), false, 5)).unwrap();
    subnet.expect(0, EventKind::MulticastJoin);
    subnet.fabric.run_for(Duration::from_secs(200));
    assert!(subnet.channels[0].take(0).is_none());

    subnet.fabric.start_sm(&subnet.fabric.host("host-0-0-0").unwrap());
    subnet.fabric.run_for(Duration::from_secs(5));
    assert!(matches!(subnet.expect(0, EventKind::MulticastError), Detail::Group(_, 5, None)));
    subnet.fabric.run_for(Duration::from_secs(200));
    assert!(subnet.channels[0].take(0).is_none());
}

#[test]
fn a_silent_subnet_administrator_fails_the_route_and_only_after_the_programs_timeout() {
    let (subnet, kind) = (Subnet::new(), Kind::Connected(QpType::Rc));
    let id = Id::new(&subnet.channels[0].host, &subnet.channels[0], PortSpace::TCP, kind);
    let [own, peer] = subnet.hosts.each_ref().map(|host| SocketAddr::from((host.ipv4(), 7471)));
    let (minute, wait) = (Duration::from_secs(60), |time| subnet.fabric.run_for(time));
    let manager = subnet.fabric.host("host-0-0-0").unwrap();
    manager.set_mute(true);
    id.with(|state| state.resolve_address(Some(own), peer, Duration::ZERO)).unwrap();
    wait(minute);
    subnet.expect(0, EventKind::AddrResolved);
    id.with(|state| state.resolve_route(Duration::from_secs(2))).unwrap();
    wait(minute);
    subnet.expect(0, EventKind::RouteError);

    id.with(|state| state.resolve_route(5 * minute)).unwrap();
    wait(2 * minute);
    manager.set_mute(false);
    wait(minute);
    subnet.expect(0, EventKind::RouteResolved);
    let path = id.with(|state| state.ends.path).unwrap();
    assert_eq!((path.remote_gid, path.remote_lid), (subnet.hosts[1].gid(), subnet.hosts[1].lid()));
}

#[test]
fn a_silent_neighbour_is_asked_for_until_the_programs_timeout() {
    for (timeout, outcome) in [(2, EventKind::AddrError), (30, EventKind::AddrResolved)] {
        let (subnet, kind) = (Subnet::new(), Kind::Connected(QpType::Rc));
        let id = Id::new(&subnet.channels[0].host, &subnet.channels[0], PortSpace::TCP, kind);
        let peer = SocketAddr::from((subnet.hosts[1].ipv4(), 7471));
        subnet.hosts[1].set_link_up(false);
        subnet.fabric.run_for(Duration::from_secs(1));
        id.with(|state| state.resolve_address(None, peer, Duration::from_secs(timeout))).unwrap();
        subnet.fabric.run_for(Duration::from_secs(12));
        subnet.hosts[1].set_link_up(true);
        subnet.fabric.run_for(Duration::from_secs(10));
        subnet.expect(0, outcome);
    }
}
