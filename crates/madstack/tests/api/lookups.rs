//! Service ID resolution.

use madstack::wire::cm::{SidrRep, SidrStatus};
use madstack::{Cause, End, Lookup, PortSpace, QKey, Qpn, Service};

use crate::pair::{Pair, SECOND};

#[test]
fn a_lookup_is_answered_once_even_if_its_answer_is_lost() {
    let pair = Pair::new();
    let listener = pair.server.listen_for_lookups(pair.address).unwrap();
    assert_eq!(listener.service(), Service::Ip(PortSpace::UDP, pair.address));
    pair.fabric.lose_next::<SidrRep>();
    let mut lookup = Lookup::default();
    lookup.private_data = b"who".into();
    let found = pair.client.lookup(pair.address, lookup);

    let incoming = listener.next().wait().unwrap();
    assert_eq!(incoming.request().private_data.trimmed(), b"who");
    incoming.answer(Qpn::from_low_bits(9), QKey(0x0123_4567), b"me").unwrap();
    let found = found.wait().unwrap();
    assert_eq!(
        (found.qpn.get(), found.qkey.0, found.private_data.trimmed()),
        (9, 0x0123_4567, &b"me"[..])
    );
    assert!(listener.next().wait_timeout(10 * SECOND).is_err());
    pair.assert_drains();
}

#[test]
fn a_refusal_and_a_missing_listener_are_told_apart() {
    let pair = Pair::new();
    let status =
        |found: madstack::Pending<madstack::Result<_>>| match found.wait().unwrap_err().kind() {
            Cause::Ended(End::LookupRefused(status, _)) => *status,
            other => panic!("{other}"),
        };
    assert_eq!(
        status(pair.client.lookup(pair.address, Lookup::default())),
        SidrStatus::UNSUPPORTED
    );
    let listener = pair.server.listen_for_lookups(pair.address).unwrap();
    let found = pair.client.lookup(pair.address, Lookup::default());
    drop(listener.next().wait());
    assert_eq!(status(found), SidrStatus::REJECTED);
}
