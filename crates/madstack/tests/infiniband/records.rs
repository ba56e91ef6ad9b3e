//! Reading the SA's records, and advertising services.

use std::time::Duration;

use mad_sim::{Fabric, Faults};
use madstack::wire::sa::{
    LinkRecord, NodeRecord, PortInfoRecord, Query, SaStatus, ServiceRecord, SubnetAdmin, query,
};
use madstack::wire::{Method, SmKey, Text};
use madstack::{Cause, Lid, PortChoice, Registration, ServiceId, Stack, Table};

use crate::subnet::{SECOND, Subnet};

#[test]
fn one_record_none_and_several_are_told_apart() {
    let subnet = Subnet::new();
    let sa = subnet.sa();
    let node = sa.get(query!(NodeRecord { lid: subnet.there.lid() })).wait().unwrap();
    assert_eq!(node.description().as_bytes(), b"host-3-1-0");
    let cause = |query| sa.get::<NodeRecord>(query).wait().unwrap_err().kind().clone();
    let nobody = query!(NodeRecord { lid: Lid(999) });
    assert_eq!(cause(nobody), Cause::SaStatus(SaStatus::NO_RECORDS));
    assert_eq!(cause(Query::all()), Cause::SaStatus(SaStatus::TOO_MANY_RECORDS));
    assert_eq!(sa.table(nobody).wait().unwrap(), Table::Complete(Vec::new()));
    assert_eq!(sa.class_port_info().wait().unwrap().class_version(), 2);
}

#[test]
fn tables_come_whole_through_loss_repeats_and_reordering() {
    for seed in 0..8 {
        let subnet = Subnet::unmanaged(seed);
        subnet.start_sm("host-0-0-0");
        let sa = subnet.sa();
        let read = || {
            let nodes = sa.table(Query::<NodeRecord>::all());
            let links = sa.table(Query::<LinkRecord>::all());
            let ports = sa.table(Query::<PortInfoRecord>::all());
            (nodes.wait().unwrap(), links.wait().unwrap(), ports.wait().unwrap())
        };
        let clean = read();
        assert_eq!(clean.0.complete().unwrap().len(), 36);
        assert_eq!(clean.1.complete().unwrap().len(), 2 * 48);
        let faults = Faults::default().loss(0.05).duplication(0.05);
        subnet.fabric.set_faults(faults.jitter(Duration::from_millis(2)));
        assert_eq!(read(), clean, "seed {seed}");
    }
}

#[test]
fn a_table_whose_records_have_an_impossible_size_is_an_error() {
    let subnet = Subnet::new();
    subnet.fabric.stop_sm();
    let impostor = Stack::open_on(subnet.host("host-0-0-0").transport()).unwrap();
    let tables = Registration::of_class::<SubnetAdmin>().method(Method::GET_TABLE);
    let server = impostor.gsi(&PortChoice::ANY).unwrap().serve(tables).unwrap();
    for (words, bytes) in [(0, 448), (1, 448), (14, 450), (u16::MAX, 100)] {
        let table = subnet.sa().with_sm_key(SmKey(9)).table(Query::<NodeRecord>::all());
        let request = server.next().wait().unwrap();
        assert_eq!(request.mad.sa_header().sm_key(), SmKey(9));
        let mut head = request.mad;
        head.sa_header_mut().set_attribute_offset(words);
        request.respond_with_body(head, vec![1; bytes]).wait().unwrap();
        assert!(matches!(table.wait().unwrap_err().kind(), Cause::BadResponse(_)), "{words}");
    }
}

#[test]
fn roce_is_said_to_have_no_sa_and_no_smi() {
    let fabric = Fabric::new(1);
    let stack = Stack::open_on(fabric.add_host("host").transport()).unwrap();
    let (sa, smi) = (stack.sa(&PortChoice::ANY), stack.smi(&PortChoice::ANY));
    assert!(sa.unwrap_err().to_string().contains("RoCE has no subnet administrator"));
    assert!(smi.unwrap_err().to_string().contains("RoCE has no SMI"));
}

fn service(name: &str) -> ServiceRecord {
    *ServiceRecord::new().set_service_id(ServiceId(0x42)).set_name(Text::truncating(name))
}

fn advertised(subnet: &Subnet) -> Vec<String> {
    subnet.fabric.run_for(SECOND / 10);
    let table = subnet.their_sa().table(Query::<ServiceRecord>::all()).wait().unwrap();
    table.complete().unwrap().iter().map(|record| record.name().to_string()).collect()
}

#[test]
fn a_service_is_advertised_while_its_one_handle_lives() {
    let subnet = Subnet::new();
    let first = subnet.sa().register(service("first")).wait().unwrap();
    assert_eq!(first.record().gid(), subnet.here.gid());
    let error = subnet.sa().register(service("second")).wait().unwrap_err();
    assert!(error.to_string().contains("another handle"), "{error}");
    assert_eq!(advertised(&subnet), ["first"]);

    drop(first);
    let second = subnet.sa().register(service("second")).wait().unwrap();
    assert_eq!(advertised(&subnet), ["second"]);
    subnet.start_sm("host-2-0-0");
    assert_eq!(advertised(&subnet), ["second"]);

    subnet.ours.clone().shutdown().wait();
    assert!(advertised(&subnet).is_empty());
    assert!(!second.is_confirmed());
}

#[test]
fn a_lease_is_renewed_until_its_host_dies() {
    let subnet = Subnet::new();
    let sa = subnet.sa().with_refresh(None);
    let _held = sa.register(*service("leased").set_lease(10)).wait().unwrap();
    subnet.fabric.run_for(100 * SECOND);
    assert_eq!(advertised(&subnet), ["leased"]);
    subnet.here.restart();
    subnet.fabric.run_for(10 * SECOND);
    assert!(advertised(&subnet).is_empty());
}
