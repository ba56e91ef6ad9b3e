//! Subscriptions and their Reports.

use mad_sim::Faults;
use madstack::wire::sa::Report;
use madstack::wire::{Attribute, GidTrap, InformInfo, Method, Notice, NoticeWithGid, TrapNumber};
use madstack::{Stack, Subscription};

use crate::subnet::{SECOND, Subnet};

const GONE: TrapNumber = TrapNumber::GID_OUT_OF_SERVICE;
const BACK: TrapNumber = TrapNumber::GID_IN_SERVICE;
const LINK: TrapNumber = TrapNumber::LINK_STATE_CHANGED;

fn subscribe(subnet: &Subnet, trap: TrapNumber) -> Subscription {
    subnet.sa().subscribe(InformInfo::subscription(trap)).wait().unwrap()
}

/// The events that wait, in the order of their numbers.
fn drain(subscription: &Subscription) -> Vec<TrapNumber> {
    let events = std::iter::from_fn(|| subscription.next().wait_timeout(SECOND).ok());
    let mut traps: Vec<_> = events.map(|event| event.unwrap().notice().trap_number()).collect();
    traps.sort_by_key(|trap| trap.0);
    traps
}

fn flap(subnet: &Subnet) {
    for is_up in [false, true] {
        subnet.there.set_link_up(is_up);
        subnet.fabric.run_for(SECOND / 10);
    }
}

#[test]
fn a_report_names_the_port_and_is_acknowledged_with_nobody_waiting() {
    let subnet = Subnet::new();
    let gone = subscribe(&subnet, GONE);
    subnet.there.set_link_up(false);
    subnet.fabric.run_for(10 * SECOND);
    assert_eq!(subnet.sent_to_sa(), [Method::SET, Method::REPORT_RESP]);
    let notice = gone.next().wait().unwrap().notice();
    assert_eq!(notice.details_as().map(GidTrap::gid), Some(subnet.there.gid()));
}

#[test]
fn a_report_whose_answer_is_lost_is_answered_again_and_delivered_once() {
    let subnet = Subnet::new();
    let gone = subscribe(&subnet, GONE);
    let mut answers = 0;
    subnet.fabric.lose_if(move |packet| {
        let is_answer = packet.mad.header.method() == Method::REPORT_RESP;
        answers += u32::from(is_answer);
        is_answer && answers <= 2
    });
    subnet.there.set_link_up(false);
    subnet.fabric.run_for(10 * SECOND);
    assert_eq!(subnet.sent_to_sa()[1..], [Method::REPORT_RESP; 3]);
    assert_eq!(drain(&gone), [GONE]);
}

#[test]
fn overlapping_subscriptions_each_get_an_event_once_though_every_report_is_doubled() {
    let subnet = Subnet::new();
    let [all, gone, also_gone, links] =
        [TrapNumber::ANY, GONE, GONE, LINK].map(|trap| subscribe(&subnet, trap));
    subnet.fabric.set_faults(Faults::default().duplication(1.0));
    flap(&subnet);
    flap(&subnet);
    assert_eq!(drain(&all), [BACK, BACK, GONE, GONE, LINK, LINK, LINK, LINK]);
    assert_eq!([drain(&gone), drain(&also_gone)], [[GONE; 2]; 2]);
    assert_eq!(drain(&links), [LINK; 4]);
}

#[test]
fn the_last_handle_unsubscribes_and_frees_the_reports_for_another_program() {
    let subnet = Subnet::new();
    let [first, second] = [GONE; 2].map(|trap| subscribe(&subnet, trap));
    let other = Stack::open_on(subnet.here.transport()).unwrap();
    let other = other.sa(&madstack::PortChoice::ANY).unwrap();
    other.subscribe(InformInfo::subscription(BACK)).wait().unwrap_err();
    drop(first);
    flap(&subnet);
    assert_eq!(drain(&second), [GONE]);

    drop(second);
    subnet.sent_to_sa();
    flap(&subnet);
    let trace = subnet.fabric.take_trace();
    assert!(trace.iter().all(|packet| packet.mad.header.method() != Method::REPORT));
    drop(other.subscribe(InformInfo::subscription(BACK)).wait().unwrap());
}

#[test]
fn a_subscription_moves_to_the_new_sm() {
    let subnet = Subnet::new();
    let gone = subscribe(&subnet, GONE);
    subnet.start_sm("host-2-0-0");
    gone.restored().wait().unwrap();
    flap(&subnet);
    assert_eq!(drain(&gone), [GONE]);
}

#[test]
fn a_flood_of_reports_fills_a_bounded_queue() {
    let subnet = Subnet::new();
    let links = subscribe(&subnet, LINK);
    let notice = *Notice::new().set_is_generic(true).set_trap_number(LINK);
    let mut report =
        Report::from(*NoticeWithGid::new().set_notice(notice)).to_mad(Method::REPORT, 0);
    for tid in 0..5000 {
        report.header.set_tid_low(tid);
        subnet.fabric.inject(&subnet.host("host-0-0-0"), &subnet.here, report);
        subnet.fabric.run_for(SECOND / 100);
    }
    assert_eq!(drain(&links).len(), 4096);
    assert_eq!(subnet.sent_to_sa().len(), 1 + 5000);
}
