//! Requests find their agent, and responses their transaction.

use std::time::Duration;

use mad_agent::*;
use mad_stats::DropReason;
use mad_wire::{AttributeId, Class, Guid, Lid, Mad, MadHeader, Method, Oui, PortId};

const PORT: PortId = PortId { guid: Guid(1), number: 1 };
const PEER: Address = Address::new(PORT, Lid(9));

fn mad(class: u8, version: u8, method: Method) -> Mad {
    Mad::new(MadHeader::of(Class(class), version, method, AttributeId(0x10)))
}

fn receiver(dispatcher: &mut Dispatcher, from: Address, mad: Mad) -> Option<AgentId> {
    dispatcher.handle_mad(Instant::ZERO, &from, &mad);
    match dispatcher.poll_event()? {
        Event::Request { agent, .. } => Some(agent),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_request_goes_by_port_class_version_method_and_vendor() {
    let mut dispatcher = Dispatcher::new(0);
    let vendor = Registration::new(Class(0x30), 1).oui(Oui::from_low_bits(0xaabbcc));
    let gets = dispatcher.register(PORT, vendor.method(Method::GET)).unwrap();
    let sets = dispatcher.register(PORT, vendor.method(Method::SET)).unwrap();
    assert!(dispatcher.register(PORT, vendor.method(Method::SEND).method(Method::SET)).is_err());

    let ours = |class, version, method| {
        let mut request = mad(class, version, method);
        request.data[13..16].copy_from_slice(&[0xaa, 0xbb, 0xcc]);
        request
    };
    assert_eq!(receiver(&mut dispatcher, PEER, ours(0x30, 1, Method::GET)), Some(gets));
    assert_eq!(receiver(&mut dispatcher, PEER, ours(0x30, 1, Method::SET)), Some(sets));

    dispatcher.unregister(sets);
    let other_port = Address::new(PortId { number: 2, ..PORT }, Lid(9));
    let strays = [
        (PEER, ours(0x30, 1, Method::SET)),
        (PEER, ours(0x30, 2, Method::GET)),
        (PEER, ours(0x31, 1, Method::GET)),
        (PEER, mad(0x30, 1, Method::GET)),
        (other_port, ours(0x30, 1, Method::GET)),
    ];
    for (from, stray) in strays {
        assert_eq!(receiver(&mut dispatcher, from, stray), None);
    }
    let mut garbled = ours(0x30, 1, Method::GET);
    garbled.header.set_base_version(9);
    assert_eq!(receiver(&mut dispatcher, PEER, garbled), None);

    let drops = dispatcher.stats().total().drops;
    assert_eq!((drops[DropReason::NoAgent], drops[DropReason::Malformed]), (5, 1));
}

#[test]
fn a_late_response_to_an_earlier_try_ends_the_transaction_once() {
    let mut dispatcher = Dispatcher::new(7);
    let asked = dispatcher
        .request(Instant::ZERO, PEER, mad(4, 1, Method::GET), Patience::default())
        .unwrap();
    let first = dispatcher.poll_transmit().unwrap();
    let now = dispatcher.poll_timeout().unwrap();
    dispatcher.handle_timeout(now);
    let second = dispatcher.poll_transmit().unwrap();
    assert_ne!(first.mad.header.tid_low(), second.mad.header.tid_low());
    assert_eq!(first.response_timeout, Some(Duration::from_secs(4)));

    for mut response in [first.mad, second.mad] {
        response.header.set_method(Method::GET_RESP).set_tid_high(0x1234);
        dispatcher.handle_mad(now, &PEER, &response);
    }
    let event = dispatcher.poll_event();
    assert!(matches!(event, Some(Event::Response { transaction, .. }) if transaction == asked));
    assert_eq!((dispatcher.poll_event(), dispatcher.poll_timeout()), (None, None));
    assert_eq!(dispatcher.stats().port(PORT).drops[DropReason::UnmatchedResponse], 1);
}

#[test]
fn a_silent_peer_costs_the_retries_or_the_deadline() {
    for (deadline, tries, took) in [(None, 4, 4000), (Some(Duration::from_millis(1500)), 2, 1500)] {
        let (mut dispatcher, mut now) = (Dispatcher::new(0), Instant::ZERO);
        let mut patience = Patience::default();
        patience.deadline = deadline;
        dispatcher.request(now, PEER, mad(4, 1, Method::GET), patience).unwrap();
        while let Some(next) = dispatcher.poll_timeout() {
            now = next;
            dispatcher.handle_timeout(now);
        }
        assert_eq!(now - Instant::ZERO, Duration::from_millis(took));
        assert_eq!(std::iter::from_fn(|| dispatcher.poll_transmit()).count(), tries as usize);
        assert!(
            matches!(dispatcher.poll_event(), Some(Event::Failed { cause: Failure::TimedOut { tries: n, .. }, .. }) if n == tries)
        );
        assert_eq!(dispatcher.stats().port(PORT).transaction_timeouts, 1);
    }
}
