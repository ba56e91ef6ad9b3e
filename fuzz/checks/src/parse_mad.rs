//! Views, checks and prints any bytes as a MAD.

use std::hint::black_box;

use mad_wire::cm::{IpHeader, Message};
use mad_wire::pma::{Capabilities, PortCounters, PortCountersExtended};
use mad_wire::sa::{self, Query, Record};
use mad_wire::smp::PortInfo;
use mad_wire::{Class, Mad, MadHeader};

/// Panics if a property does not hold.
pub fn run(bytes: &[u8]) {
    let Some(mad) = Mad::from_bytes(bytes) else {
        assert!(!(size_of::<MadHeader>()..=Mad::SIZE).contains(&bytes.len()));
        return;
    };
    let (given, padding) = mad.as_bytes().split_at(bytes.len());
    assert!(given == bytes && padding.iter().all(|&byte| byte == 0));

    print(&mad);
    match mad.header.class() {
        Class::SUBNET_DIRECTED | Class::SUBNET_LID_ROUTED => check_smp(&mad),
        Class::SUBNET_ADMIN => check_queries(&mad),
        Class::PERFORMANCE => check_counters(&mad),
        // The CM can also run on a vendor's class.
        _ => check_cm(&mad),
    }
}

/// Whatever a peer sends, each field stays on its line, and the JSON can be read back.
fn print(mad: &Mad) {
    assert!(!format!("{mad:?}").contains(char::is_control));
    assert!(mad.to_string().chars().all(|c| c == '\n' || !c.is_control()));
    for (_, fields) in mad.sections() {
        assert!(!format!("{fields:?}").contains(char::is_control));
        let json = serde_json::to_string(&fields).unwrap();
        let object: serde_json::Map<_, _> = serde_json::from_str(&json).unwrap();
        assert_eq!(object.len(), fields.count());
    }
}

fn check_cm(mad: &Mad) {
    let message = match Message::parse(mad) {
        Ok(message) => message,
        Err(malformed) => return assert!(malformed.to_string().contains(malformed.field)),
    };
    assert_eq!(message.kind().attribute_id(), mad.header.attribute_id());
    match message {
        Message::Req(req) => check_ip_header(&req.private_data()),
        Message::SidrReq(req) => check_ip_header(&req.private_data()),
        Message::Rej(rej) => assert!(usize::from(rej.ari_length()) <= rej.ari().len()),
        Message::Rep(rep) => assert_eq!(rep.clone().set_ece_vendor_id(rep.ece_vendor_id()), rep),
        Message::SidrRep(rep) => {
            assert_eq!(rep.clone().set_ece_vendor_id(rep.ece_vendor_id()), rep)
        }
        _ => {}
    }
}

fn check_ip_header(private_data: &[u8]) {
    let header = IpHeader::from_bytes(*private_data.first_chunk().unwrap());
    let Some((source, destination)) = header.addresses() else { return };
    let (from, to) = (source.ip().to_canonical(), destination.to_canonical());
    let again = IpHeader::between(source, destination).and_then(|header| header.addresses());
    let expected = (from.is_ipv4() == to.is_ipv4()).then_some(((from, source.port()).into(), to));
    assert_eq!(again, expected);
}

fn check_smp(mad: &Mad) {
    if let Some(route) = mad.directed_header().route() {
        assert_eq!(route.to_string().parse(), Ok(route));
        assert_eq!(mad.clone().set_route(&route).directed_header().route(), Some(route));
    }
    let mut port = *mad.attribute::<PortInfo>();
    if let Some(speed) = port.link_speed(&port) {
        port.set_link_speed(speed);
        assert_eq!(port.link_speed(&port), Some(speed));
    }
}

fn check_queries(mad: &Mad) {
    check_query::<sa::NodeRecord>(mad);
    check_query::<sa::PortInfoRecord>(mad);
    check_query::<sa::LinkRecord>(mad);
    check_query::<sa::ServiceRecord>(mad);
    check_query::<sa::PathRecord>(mad);
    check_query::<sa::McMemberRecord>(mad);
}

fn check_query<R: Record + PartialEq>(mad: &Mad) {
    let Some(query) = Query::<R>::from_mad(mad) else { return };
    assert!(Query::from_mad(&query.to_mad(mad.header.method())) == Some(query));
    assert!(query.is_equal_to(query.record()));
    // Either answer can be right, since a selector may ask for more than the record has.
    black_box(query.matches(query.record()));
}

fn check_counters(mad: &Mad) {
    let capabilities = Capabilities(mad.header.attribute_modifier().into());
    let narrow = mad.attribute::<PortCounters>();
    let value_of = |name| narrow.counters(capabilities).find(|c| c.name == name).unwrap().value;
    assert_eq!(narrow.clone().set_counters(value_of), narrow);

    let wide = mad.attribute::<PortCountersExtended>();
    let value_of = |name| wide.counters(capabilities).find(|c| c.name == name).unwrap().value;
    assert_eq!(wide.clone().set_counters(value_of), wide);
}
