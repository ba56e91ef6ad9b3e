//! Multicast joins and leaves.

use std::time::Duration;

use mad_sim::Faults;
use madstack::wire::Method;
use madstack::wire::sa::{JoinState, McMemberRecord, Query, SaStatus, component, query};
use madstack::{Cause, Gid, PKey, QKey};

use crate::subnet::{SECOND, Subnet};

const FULL: JoinState = JoinState::FULL_MEMBER;
const SENDER: JoinState = JoinState::SEND_ONLY_NON_MEMBER;

fn mgid() -> Gid {
    "ff12:1234::7".parse().unwrap()
}

fn existing(mgid: Gid) -> Query<McMemberRecord> {
    query!(McMemberRecord { mgid: mgid })
}

fn creating(mgid: Gid, state: JoinState) -> Query<McMemberRecord> {
    query!(McMemberRecord {
        mgid: mgid,
        join_state: state,
        qkey: QKey(5),
        pkey: PKey::DEFAULT,
        sl: 0,
        flow_label: 0,
        traffic_class: 0,
    })
}

/// What the SA has of our port in a group.
fn membership(subnet: &Subnet, mgid: Gid) -> Option<JoinState> {
    subnet.ours.flush().wait();
    let ours = existing(mgid).with(component!(McMemberRecord, port_gid), subnet.here.gid());
    let table = subnet.their_sa().table(ours).wait().unwrap();
    table.complete().unwrap().first().map(McMemberRecord::join_state)
}

#[test]
fn each_kind_of_membership_is_left_with_its_last_handle() {
    let subnet = Subnet::new();
    let join = |state| subnet.sa().join(creating(mgid(), state));
    let asked = [join(FULL), join(FULL), join(FULL | SENDER), join(SENDER)];
    let [first, second, both, sender] = asked.map(|join| join.wait().unwrap());
    let third = join(FULL).wait().unwrap();
    assert_eq!(subnet.sent_to_sa(), [Method::SET; 3]);
    assert_eq!((sender.record().qkey(), sender.record().join_state()), (QKey(5), SENDER));

    drop((first, second, third));
    assert_eq!(subnet.sent_to_sa(), []);
    assert_eq!(membership(&subnet, mgid()), Some(FULL | SENDER));
    drop(both);
    assert_eq!(membership(&subnet, mgid()), Some(SENDER));
    drop(sender);
    assert_eq!(membership(&subnet, mgid()), None);
}

#[test]
fn a_join_never_overtakes_the_leave_before_it() {
    let subnet = Subnet::new();
    let mut held = subnet.sa().join(creating(mgid(), FULL)).wait().unwrap();
    subnet.fabric.set_faults(Faults::default().loss(0.05).jitter(Duration::from_millis(50)));
    for _ in 0..30 {
        drop(held);
        held = subnet.sa().join(creating(mgid(), FULL)).wait().unwrap();
        assert_eq!(membership(&subnet, mgid()), Some(FULL));
    }
}

#[test]
fn a_join_that_is_cancelled_or_never_answered_is_undone() {
    let subnet = Subnet::new();
    drop(subnet.sa().join(creating(mgid(), FULL)));
    assert_eq!(subnet.sent_to_sa(), [Method::SET, Method::DELETE]);

    subnet.fabric.lose_if(|packet| packet.mad.header.method() == Method::GET_RESP);
    let error = subnet.sa().join(creating(mgid(), FULL)).wait().unwrap_err();
    assert!(matches!(error.kind(), Cause::Transaction(_)), "{error}");
    assert_eq!(membership(&subnet, mgid()), None);
}

#[test]
fn a_refused_join_leaves_nothing_and_harms_no_other_handle() {
    let subnet = Subnet::new();
    let error = subnet.sa().join(existing(mgid())).wait().unwrap_err();
    assert_eq!(*error.kind(), Cause::SaStatus(SaStatus::INSUFFICIENT_COMPONENTS));
    let _held = subnet.sa().join(creating(mgid(), FULL)).wait().unwrap();
    let other_key = existing(mgid()).with(component!(McMemberRecord, qkey), QKey(6));
    subnet.sa().join(other_key).wait().unwrap_err();
    assert_eq!(subnet.sent_to_sa(), [Method::SET; 3]);
}

#[test]
fn a_group_of_ipoibs_is_left_only_where_ipoib_does_not_run() {
    let subnet = Subnet::new();
    let groups = ["ff12:401b:ffff::1", "ff12:601b:ffff::1"].map(|gid| gid.parse().unwrap());
    drop(subnet.sa().join(creating(groups[0], FULL)).wait().unwrap());
    assert_eq!(membership(&subnet, groups[0]), None);
    subnet.here.add_ipoib();
    subnet.fabric.run_for(SECOND);
    for group in groups {
        drop(subnet.sa().join(creating(group, FULL)).wait().unwrap());
        assert_eq!(membership(&subnet, group), Some(FULL));
    }
}

#[test]
fn a_group_that_the_sa_names_is_counted_under_that_name() {
    let subnet = Subnet::new();
    let made = subnet.sa().join(creating(Gid::default(), FULL)).wait().unwrap();
    let name = made.record().mgid();
    let joined = subnet.sa().join(existing(name)).wait().unwrap();
    drop(made);
    assert_eq!(membership(&subnet, name), Some(FULL));
    drop(joined);
    assert_eq!(membership(&subnet, name), None);
}

#[test]
fn a_join_is_restored_after_a_new_sm_a_lost_link_and_a_removed_device() {
    let subnet = Subnet::new();
    let held = subnet.sa().with_refresh(None).join(creating(mgid(), FULL)).wait().unwrap();
    subnet.start_sm("host-2-0-0");
    held.changed().wait().unwrap();
    assert_eq!(membership(&subnet, mgid()), Some(FULL));

    subnet.here.set_link_up(false);
    subnet.fabric.run_for(600 * SECOND);
    assert!(!held.is_confirmed());
    subnet.here.set_link_up(true);
    held.changed().wait().unwrap();
    assert_eq!(membership(&subnet, mgid()), Some(FULL));

    subnet.here.remove_device();
    subnet.start_sm("host-0-0-0");
    assert!(!held.is_confirmed());
    subnet.here.restore_device();
    held.changed().wait().unwrap();
    assert!(held.is_confirmed());
    assert_eq!(membership(&subnet, mgid()), Some(FULL));
}

#[test]
fn what_an_sm_forgot_by_restarting_in_place_is_restored_within_seconds() {
    let subnet = Subnet::new();
    let held = subnet.sa().join(creating(mgid(), FULL)).wait().unwrap();
    let others = [8, 9].map(|n| Gid::new(mgid().prefix(), madstack::Guid(n)));
    let _others = others.map(|other| subnet.sa().join(creating(other, FULL)).wait().unwrap());
    subnet.start_sm("host-0-0-0");
    let _takes_the_lid = subnet.their_sa().join(creating(Gid::default(), FULL)).wait().unwrap();
    assert_eq!(membership(&subnet, mgid()), None);
    let before = held.record().mlid();
    subnet.fabric.run_for(5 * SECOND);
    assert_eq!([mgid(), others[0], others[1]].map(|it| membership(&subnet, it)), [Some(FULL); 3]);
    assert_ne!(held.changed().wait().unwrap().mlid(), before);
    assert!(held.changed().wait_timeout(600 * SECOND).is_err());
}

#[test]
fn a_join_is_lost_if_its_group_does_not_return() {
    let subnet = Subnet::new();
    let creator = subnet.their_sa().join(creating(mgid(), FULL)).wait().unwrap();
    let held = subnet.sa().join(existing(mgid())).wait().unwrap();
    drop(creator);
    subnet.start_sm("host-2-0-0");
    for _ in 0..2 {
        let loss = held.changed().wait().unwrap_err();
        assert_eq!(*loss.kind(), Cause::SaStatus(SaStatus::INSUFFICIENT_COMPONENTS));
    }
    assert!(!held.is_confirmed());
}

#[test]
fn a_join_outlasts_an_hour_without_an_sm() {
    let subnet = Subnet::new();
    let held = subnet.sa().join(creating(mgid(), FULL)).wait().unwrap();
    subnet.fabric.stop_sm();
    subnet.fabric.run_for(3600 * SECOND);
    assert!(!held.is_confirmed());
    assert!(subnet.sent_to_sa().iter().filter(|&&it| it == Method::SET).count() < 120);
    subnet.start_sm("host-0-0-0");
    held.changed().wait().unwrap();
    assert_eq!(membership(&subnet, mgid()), Some(FULL));
}
