//! The cache of paths.

use madstack::wire::Class;
use madstack::{Cause, Lid, PKey, Path, Pending, ServiceId, Target};

use crate::subnet::{SECOND, Subnet, connect, offer};

fn ask(subnet: &Subnet, callers: usize) -> Vec<Pending<madstack::Result<Path>>> {
    let target = Target::gid(subnet.there.gid(), ServiceId(7));
    (0..callers).map(|_| subnet.ours.find_path(target)).collect()
}

#[track_caller]
fn assert_found(subnet: &Subnet, asked: Vec<Pending<madstack::Result<Path>>>) {
    for path in asked.into_iter().map(|path| path.wait().unwrap()) {
        assert_eq!((path.local_lid, path.remote_lid), (subnet.here.lid(), subnet.there.lid()));
    }
}

#[test]
fn a_hundred_callers_share_one_query_until_the_sm_changes() {
    let subnet = Subnet::new();
    assert_found(&subnet, ask(&subnet, 100));
    assert_found(&subnet, ask(&subnet, 100));
    assert_eq!(subnet.fabric.sa_queries(), 1);
    subnet.start_sm("host-2-0-0");
    assert_found(&subnet, ask(&subnet, 100));
    assert_eq!(subnet.fabric.sa_queries(), 2);
}

#[test]
fn a_path_is_asked_for_again_after_a_minute_or_a_lost_link() {
    let subnet = Subnet::new();
    assert_found(&subnet, ask(&subnet, 1));
    subnet.fabric.run_for(61 * SECOND);
    assert_found(&subnet, ask(&subnet, 1));
    for is_up in [false, true] {
        subnet.here.set_link_up(is_up);
        subnet.fabric.run_for(SECOND);
    }
    assert_found(&subnet, ask(&subnet, 1));
    assert_eq!(subnet.fabric.sa_queries(), 3);
}

#[test]
fn a_slow_sa_is_given_more_time_and_later_questions_know_it() {
    let subnet = Subnet::new();
    subnet.fabric.set_sa_delay(3 * SECOND);
    assert_found(&subnet, ask(&subnet, 100));
    let tries = subnet.fabric.sa_queries();
    assert!(tries <= 4, "{tries} tries");
    subnet.ours.find_path(Target::lid(Lid(1), ServiceId(7))).wait().unwrap();
    assert_eq!(subnet.fabric.sa_queries(), tries + 1);
}

#[test]
fn a_busy_sa_is_asked_at_growing_intervals() {
    let subnet = Subnet::new();
    subnet.fabric.set_sa_busy(5);
    assert_found(&subnet, ask(&subnet, 100));
    let trace = subnet.fabric.take_trace();
    let sent: Vec<_> = trace.iter().filter(|p| p.from == subnet.here.name()).collect();
    let gaps: Vec<_> = sent.windows(2).map(|pair| pair[1].sent - pair[0].sent).collect();
    assert!(gaps.len() == 5 && gaps.is_sorted() && gaps[4] > 8 * gaps[0], "{gaps:?}");
}

#[test]
fn lost_queries_are_repeated_once_for_all_callers() {
    let subnet = Subnet::new();
    let mut lost = 0;
    subnet.fabric.lose_if(move |packet| {
        lost += u32::from(packet.mad.header.class() == Class::SUBNET_ADMIN);
        lost <= 3
    });
    assert_found(&subnet, ask(&subnet, 100));
    assert_eq!(subnet.sent_to_sa().len(), 4);
}

#[test]
fn a_question_in_flight_moves_to_the_new_sm() {
    let subnet = Subnet::new();
    subnet.host("host-0-0-0").set_mute(true);
    let asked = ask(&subnet, 3);
    subnet.fabric.run_for(10 * SECOND);
    subnet.start_sm("host-2-0-0");
    assert_found(&subnet, asked);
}

#[test]
fn no_sm_no_path_a_stopped_sa_and_a_silent_one_are_told_apart() {
    let subnet = Subnet::unmanaged(1);
    let cause = |lid| {
        let found = subnet.ours.find_path(Target::lid(Lid(lid), ServiceId(0))).wait();
        found.unwrap_err().kind().clone()
    };
    assert!(matches!(cause(1), Cause::NoSubnetManager { .. }));
    subnet.start_sm("host-0-0-0");
    assert_eq!(cause(999), Cause::NoPath);
    subnet.fabric.stop_sm();
    assert_eq!(cause(1), Cause::SaAbsent);
    subnet.host("host-0-0-0").set_mute(true);
    assert!(matches!(cause(1), Cause::SaSilent { tries: 5, .. }));
}

#[test]
fn the_default_partition_goes_first_and_any_other_if_that_has_no_path() {
    let subnet = Subnet::new();
    let (other, limited) = (PKey(0x8011), PKey(0x7fff));
    let target = Target::lid(subnet.there.lid(), ServiceId(7));
    for (default, expected) in [(PKey::DEFAULT, PKey::DEFAULT), (limited, other)] {
        [&subnet.here, &subnet.there].iter().for_each(|host| host.set_pkeys(&[other, default]));
        subnet.fabric.run_for(SECOND);
        assert_eq!(subnet.ours.find_path(target).wait().unwrap().pkey, expected);
    }
    let insisting = subnet.ours.find_path(target.in_partition(PKey::DEFAULT)).wait();
    assert_eq!(*insisting.unwrap_err().kind(), Cause::NoPath);
}

#[test]
fn a_request_by_an_outdated_path_finds_its_peer_and_evicts_that_path() {
    let subnet = Subnet::new();
    let (service, there) = (ServiceId(7), subnet.there.lid());
    let listener = subnet.theirs.listen(service).unwrap();
    let mut path = ask(&subnet, 1).remove(0).wait().unwrap();
    path.remote_lid = Lid(999);
    let began = subnet.ours.now();
    let (active, passive) = connect(&subnet.ours, Target::path(path, service), offer(2), &listener);
    assert!(subnet.ours.now() - began < 2 * SECOND);
    assert_eq!(active.qp_attributes().rtr.address.lid, there);
    assert_eq!(passive.qp_attributes().rtr.address.lid, subnet.here.lid());

    drop(listener);
    path.remote_lid = there;
    subnet.ours.connect(Target::path(path, service), offer(3)).wait().unwrap_err();
    let before = subnet.fabric.sa_queries();
    assert_found(&subnet, ask(&subnet, 1));
    assert_eq!(subnet.fabric.sa_queries(), before + 1);
}
