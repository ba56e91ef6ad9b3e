//! Any MAD as sections, as text and as JSON.

use mad_wire::rmpp::RmppHeader;
use mad_wire::sa::{LinkRecord, SaStatus};
use mad_wire::smp::*;
use mad_wire::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn after_headers(mad: &Mad) -> Vec<&'static str> {
    mad.sections().map(|(name, _)| name).filter(|name| !name.ends_with("Header")).collect()
}

fn printed(mad: &Mad, field: &str) -> String {
    let mut fields = mad.sections().flat_map(|(_, fields)| fields);
    fields.find(|(name, _)| *name == field).unwrap().1.to_string()
}

fn odd_description() -> NodeDescription {
    *NodeDescription::new().set_text(Text::new(b"n\xc3\xa9\x1b[2J\n\\\xff\xe2\x80\xae").unwrap())
}

#[test]
fn a_description_stays_text() {
    let mad = odd_description().to_mad(Method::GET_RESP, 0);
    assert_eq!(printed(&mad, "text"), r"né\u{1b}[2J\n\\\xff\u{202e}");
    assert_eq!(Text(*b"ab\0cd").as_bytes(), b"ab");
    assert_eq!(Text::<2>::truncating("né").as_bytes(), b"n");
    assert_eq!(Text::<2>::new("abc"), None);
}

#[test]
fn tables_and_masks_print_their_entries() {
    let mut pkeys = Array([PKey(0); 32]);
    pkeys[..2].copy_from_slice(&[PKey::DEFAULT, PKey(0x8001)]);
    let mad = PKeyTable::new().set_pkeys(pkeys).to_mad(Method::SET, 0);
    assert_eq!(printed(&mad, "pkeys"), "[0xffff, 0x8001, 30 zeroes]");
    let table = SlToVlTable::from_bytes([0x01, 0x2f, 0x30, 0, 0, 0, 0, 0]);
    assert_eq!(table.to_string(), "lanes  [0, 1, 2, 15, 3, 11 zeroes]\n");
    assert_eq!(*SlToVlTable::new().set_lanes(table.lanes()), table);
    assert_eq!(LinkWidths(0x83).to_string(), "0x83 (1x, 4x)");
}

#[test]
fn a_status_is_read_as_its_class_means_it() {
    let mut smp = NodeInfo::new().to_mad(Method::GET_RESP, 0);
    smp.set_route(&DirectedRoute::LOCAL).directed_header_mut().set_returning(true);
    assert_eq!(printed(&smp, "status"), "success (0)");
    let mut refusal = LinkRecord::new().to_mad(Method::GET_RESP, 0);
    refusal.header.set_status(SaStatus::NO_RECORDS.into());
    assert_eq!(printed(&refusal, "status"), "no records (768)");
}

#[test]
fn a_notice_is_followed_by_its_details() {
    let mut notice = Notice::new();
    notice.set_is_generic(true).set_trap_number(TrapNumber::GROUP_CREATED);
    notice.set_details(*GidTrap::new().set_gid("ff12::1".parse().unwrap()).as_bytes());
    let report = sa::Report::from(*NoticeWithGid::new().set_notice(notice));
    let mad = report.to_mad(Method::REPORT, 0);
    assert_eq!(after_headers(&mad), ["NoticeWithGid", "GidTrap"]);
    assert_eq!(printed(&mad, "gid"), "ff12::1");
    notice.set_trap_number(TrapNumber::LINK_STATE_CHANGED);
    let trap = |notice: &Notice| Trap::from(*notice).to_mad(Method::TRAP, 0);
    assert_eq!(after_headers(&trap(&notice)), ["Notice", "LinkStateTrap"]);
    assert_eq!(after_headers(&trap(notice.set_is_generic(false))), ["Notice"]);
}

#[test]
fn only_the_first_segment_of_a_table_is_read_as_records() {
    let segment = |rmpp| {
        let mut mad = LinkRecord::new().to_mad(Method::GET_TABLE_RESP, 0);
        mad.sa_header_mut().set_attribute_offset(1);
        *mad.rmpp_header_mut() = rmpp;
        after_headers(&mad)
    };
    assert_eq!(segment(RmppHeader::data(1, true, 20 + 3 * 8)), ["LinkRecord"; 3]);
    assert_eq!(segment(RmppHeader::data(1, false, 440)), ["LinkRecord"; 25]);
    assert_eq!(segment(RmppHeader::data(2, true, 220)), ["Data"]);
    assert!(segment(RmppHeader::data(1, true, 20)).is_empty());
    assert!(segment(RmppHeader::ack(1, 65)).is_empty());
}

#[cfg(feature = "serde")]
#[test]
fn json_has_strings_for_text_and_arrays_for_tables() {
    use serde_json::{json, to_value};
    let text = "né\u{1b}[2J\n\\\u{fffd}\u{202e}";
    assert_eq!(to_value(odd_description().fields()).unwrap(), json!({ "text": text }));
    let table = to_value(VlArbitrationTable::from_bytes([3; 64]).fields()).unwrap();
    assert_eq!(table["entries"][31], json!({ "vl": 3, "weight": 3 }));
    let port = to_value(PortInfo::from_bytes([0xff; 64]).fields()).unwrap();
    assert_eq!(port["m_key"], "0xffffffffffffffff");
    assert_eq!(port["capability_mask"], u32::MAX);
}

#[cfg(feature = "serde")]
#[test]
fn the_longest_identifiers_pass_through_serde_as_they_print() {
    use mad_wire::{DirectedRoute, Gid, Guid};
    let (guid, gid) = (Guid(u64::MAX), Gid([0xff; 16]));
    let mapped: Gid = "::ffff:192.0.2.100".parse().unwrap();
    let route = DirectedRoute::new(&[255; DirectedRoute::MAX_HOPS]).unwrap();
    let all = (guid, gid, mapped, route);
    let json = serde_json::to_string(&all).unwrap();
    assert_eq!(json, format!(r#"["0xffffffffffffffff","{gid}","{mapped}","{route}"]"#));
    assert_eq!(serde_json::from_str::<(Guid, Gid, Gid, DirectedRoute)>(&json).unwrap(), all);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 16,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_bytes_print_without_control_characters(
        bytes in proptest::collection::vec(prop_oneof![any::<u8>(), Just(0), Just(1)], 256),
    ) {
        let mut mad = Mad::from_bytes(&bytes).unwrap();
        for class in [0x01, 0x81, 0x03, 0x04, 0x06, 0x07, 0x09, 0x30, 0xff] {
            for id in (0..0x40).chain([0xff90]) {
                for method in [Method::GET_RESP, Method::GET_TABLE_RESP] {
                    mad.header.set_class(Class(class)).set_method(method);
                    mad.header.set_attribute_id(AttributeId(id));
                    prop_assert!(mad.to_string().chars().all(|c| c == '\n' || !c.is_control()));
                }
            }
        }
    }
}
