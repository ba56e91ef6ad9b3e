//! The subnet administrator.

mod common;

use std::time::Duration;

use common::client::{Client, fat_tree};
use mad_agent::Registration;
use mad_sim::{Fabric, Faults};
use mad_wire::sa::{
    self, JoinState, LinkRecord, McMemberRecord, NodeRecord, PathRecord, PortInfoRecord, Query,
    Report, SaStatus, ServiceRecord, component, query,
};
use mad_wire::{
    Attribute, Class, Gid, GidTrap, InformInfo, Lid, Mad, Method, PKey, QKey, Rate, ServiceId,
    TrapNumber,
};

fn managed() -> (Fabric, Client) {
    let fabric = fat_tree();
    fabric.start_sm_with_lmc(&fabric.host("host-2-0-0").unwrap(), 1);
    let client = Client::on(&fabric, "host-0-0-0");
    (fabric, client)
}

#[test]
fn whole_tables_come_by_rmpp_despite_loss() {
    let (fabric, mut client) = managed();
    fabric.set_faults(Faults::default().loss(0.05));
    assert_eq!(client.table(Query::<NodeRecord>::all()).len(), 36);
    assert_eq!(client.table(Query::<PortInfoRecord>::all()).len(), 16 + 20 * 5);
    assert_eq!(client.table(Query::<LinkRecord>::all()).len(), 2 * 48);
    assert_eq!(client.table(query!(NodeRecord { lid: Lid(999) })), []);
    let any = Query::<NodeRecord>::all();
    assert_eq!(client.sa(Method::GET, any), Err(SaStatus::TOO_MANY_RECORDS.into()));
}

#[test]
fn paths_follow_lmc_partitions_and_links() {
    let (fabric, mut client) = managed();
    let far = fabric.host("host-3-1-1").unwrap();
    let wanted = query!(PathRecord { sgid: client.host.gid(), dgid: far.gid() });
    let path = client.sa(Method::GET, wanted).unwrap();
    assert_eq!((path.slid(), path.dlid()), (client.host.lid(), far.lid()));
    assert_eq!((path.pkey(), path.rate()), (PKey::DEFAULT, Rate::GBPS_100));
    let dlids: Vec<_> = client.table(wanted).iter().map(PathRecord::dlid).collect();
    assert_eq!(dlids, [far.lid(), Lid(far.lid().0 + 1)]);

    far.set_pkeys(&[PKey(0x8001)]);
    assert_eq!(client.sa(Method::GET, wanted), Err(SaStatus::NO_RECORDS.into()));
    client.host.set_pkeys(&[PKey(0x7fff), PKey(0x8001)]);
    assert_eq!(client.sa(Method::GET, wanted).unwrap().pkey(), PKey(0x8001));
    far.set_link_up(false);
    assert_eq!(client.sa(Method::GET, wanted), Err(SaStatus::INVALID_GID.into()));
}

#[test]
fn it_can_be_slow_busy_or_gone() {
    let (fabric, mut client) = managed();
    fabric.set_sa_busy(2);
    fabric.set_sa_delay(Duration::from_millis(300));
    let (sm, start) = (client.sm_lid(), fabric.now());
    assert_eq!(client.get::<sa::ClassPortInfo>(sm, 0).unwrap().unwrap().class_version(), 2);
    assert_eq!(fabric.sa_queries(), 3);
    assert!(fabric.now() - start > Duration::from_millis(900));

    fabric.host("host-2-0-0").unwrap().restart();
    assert!(client.get::<sa::ClassPortInfo>(sm, 0).unwrap().is_err());
    fabric.start_sm(&client.host);
    assert_eq!(client.table(Query::<NodeRecord>::all()).len(), 36);
}

#[test]
fn groups_come_and_go_and_subscribers_hear_of_it() {
    let (fabric, mut client) = managed();
    client.serve(Registration::new(Class::SUBNET_ADMIN, 2).method(Method::REPORT));
    let mut subscription = sa::InformInfo::from(InformInfo::subscription(TrapNumber::ANY));
    client.ask(client.sm_lid(), subscription.to_mad(Method::SET, 0)).unwrap();

    let mgid: Gid = "ff12::7".parse().unwrap();
    let join = query!(McMemberRecord {
        mgid: mgid,
        port_gid: client.host.gid(),
        join_state: JoinState::FULL_MEMBER
    });
    assert_eq!(client.sa(Method::SET, join), Err(SaStatus::INSUFFICIENT_COMPONENTS.into()));
    let create = join
        .with(component!(McMemberRecord, qkey), QKey(5))
        .with(component!(McMemberRecord, pkey), PKey::DEFAULT)
        .with(component!(McMemberRecord, sl), 0)
        .with(component!(McMemberRecord, flow_label), 0)
        .with(component!(McMemberRecord, traffic_class), 0);
    assert_eq!(client.sa(Method::SET, create).unwrap().mlid(), Lid(0xc001));
    assert_eq!(client.sa(Method::SET, join).unwrap().qkey(), QKey(5));
    assert_eq!(client.table(Query::<McMemberRecord>::all()).len(), 2);
    client.sa(Method::DELETE, join).unwrap();
    assert_eq!(client.sa(Method::DELETE, join), Err(SaStatus::INVALID_REQUEST.into()));

    let far = fabric.host("host-3-1-1").unwrap();
    far.set_link_up(false);
    let event = |mad: &Mad| {
        let notice = mad.attribute::<Report>().notice();
        (notice.trap_number().0, notice.details_as().map(GidTrap::gid))
    };
    let events: Vec<_> = client.requests().iter().map(event).collect();
    assert_eq!(events, [(66, Some(mgid)), (67, Some(mgid)), (65, Some(far.gid())), (128, None)]);

    subscription.set_subscribe(false);
    client.ask(client.sm_lid(), subscription.to_mad(Method::SET, 0)).unwrap();
    far.set_link_up(true);
    assert_eq!(client.requests(), []);
}

#[test]
fn a_service_lasts_until_its_lease_ends_or_it_is_deleted() {
    let (fabric, mut client) = managed();
    let gid = client.host.gid();
    let [brief, lasting] = [(1, 10), (2, ServiceRecord::FOR_EVER)].map(|(id, lease)| {
        let service = query!(ServiceRecord { service_id: ServiceId(id), gid: gid });
        client.sa(Method::SET, service.with(component!(ServiceRecord, lease), lease)).unwrap();
        service
    });
    fabric.run_for(Duration::from_secs(4));
    assert_eq!(client.sa(Method::GET, brief).unwrap().lease(), 6);
    fabric.run_for(Duration::from_secs(6));
    assert_eq!(client.table(Query::<ServiceRecord>::all()).len(), 1);
    client.sa(Method::DELETE, lasting).unwrap();
    assert_eq!(client.sa(Method::GET, lasting), Err(SaStatus::NO_RECORDS.into()));
}
