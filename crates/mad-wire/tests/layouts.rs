//! Bit positions, printing and round trips.

use mad_wire::cm::*;
use mad_wire::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[test]
fn each_message_has_the_private_data_that_the_specification_gives_it() {
    let sizes = MessageKind::ALL.map(MessageKind::private_data_size);
    assert_eq!(sizes, [92, 222, 148, 196, 224, 220, 224, 216, 136, 168, 148]);
}

#[test]
fn fields_that_share_a_byte_keep_their_places() {
    let mut req = Req::new();
    req.set_remote_cm_response_timeout(TimeoutExp::saturating(20))
        .set_transport_type(TransportType::UC)
        .set_flow_control(true)
        .set_primary_path(*ReqPath::new().set_flow_label(0xabcde).set_packet_rate(Rate::GBPS_100));
    assert_eq!(req.as_bytes()[43], 0b1010_0011);
    assert_eq!(req.as_bytes()[88..92], [0xab, 0xcd, 0xe0, 0x10]);
    assert_eq!(req.to_mad().as_bytes()[..4], [1, 7, 2, 3]);
    assert_eq!(req.to_mad().as_bytes()[16..18], [0, 0x10]);
}

#[test]
fn ece_vendor_ids_are_spread_over_spare_bytes() {
    let vendor = Oui::new(0x0a0b0c).unwrap();
    let rep = *Rep::new().set_ece_vendor_id(vendor);
    assert_eq!([15, 19, 23].map(|at| rep.as_bytes()[at]), [0x0a, 0x0b, 0x0c]);
    assert_eq!(rep.ece_vendor_id(), vendor);
    let sidr = *SidrRep::new().set_ece_vendor_id(vendor);
    assert_eq!([6, 7, 11].map(|at| sidr.as_bytes()[at]), [0x0a, 0x0b, 0x0c]);
    assert_eq!(sidr.ece_vendor_id(), vendor);
}

#[test]
fn an_unknown_reject_reason_survives_and_prints() {
    let mad = Rej::new().set_reason(RejReason(0x7777)).to_mad();
    let Ok(Message::Rej(rej)) = Message::parse(&mad) else { panic!("not a REJ") };
    assert_eq!(rej.reason(), RejReason(0x7777));
    assert!(mad.to_string().contains("reason            unknown (30583)\n"), "{mad}");
    assert_eq!(RejReason::STALE_CONNECTION.to_string(), "stale connection (10)");
}

#[test]
fn the_ip_header_pads_ipv4_with_zeroes_and_holds_the_source_port() {
    let (from, to) = ("192.0.2.1:40000".parse().unwrap(), "192.0.2.2".parse().unwrap());
    let header = IpHeader::between(from, to).unwrap();
    assert_eq!(header.as_bytes()[..4], [0, 0x40, 0x9c, 0x40]);
    assert_eq!(header.as_bytes()[4..20], [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 192, 0, 2, 1]);
    assert_eq!(header.addresses(), Some((from, to)));
    assert_eq!(IpHeader::between(from, "2001:db8::1".parse().unwrap()), None);
    assert_eq!(ServiceId::from_port(PortSpace::TCP, 7471), ServiceId(0x0106_1d2f));
    assert_eq!(ServiceId(0x1000_0000_0106_1d2f).to_port(), None);
}

#[test]
fn a_malformed_message_names_its_field() {
    let field = |mad: Mad| Message::parse(&mad).unwrap_err().field;
    assert_eq!(field(Req::new().to_mad()), "local_comm_id");
    assert_eq!(field(Rej::new().set_ari_length(73).to_mad()), "ari_length");
    assert_eq!(field(Mra::new().set_message_mraed(Subject(3)).to_mad()), "message_mraed");
    let with = |change: fn(&mut MadHeader) -> &mut MadHeader| {
        let mut mad = Rtu::new().to_mad();
        change(&mut mad.header);
        mad
    };
    assert_eq!(field(with(|h| h.set_base_version(2))), "base_version");
    assert_eq!(field(with(|h| h.set_class_version(1))), "class_version");
    assert_eq!(field(with(|h| h.set_method(Method::GET))), "method");
    assert_eq!(field(with(|h| h.set_attribute_id(AttributeId(0x1b)))), "attribute_id");
}

#[test]
fn identifiers_parse_as_people_type_them() {
    for text in ["0x0002c9030001E3F1", "0X2C9030001e3f1", "0002:c903:0001:e3f1\n", " 2c9030001e3f1"]
    {
        assert_eq!(text.parse(), Ok(Guid(0x0002_c903_0001_e3f1)), "{text}");
    }
    assert_eq!("00:02:c9:03:00:01:e3:f1".parse(), Ok(Guid(0x0002_c903_0001_e3f1)));
    for text in ["", "0x", "1:2", "10000:0:0:0", "0x10000000000000000", "guid"] {
        assert!(text.parse::<Guid>().is_err(), "{text}");
    }
    assert_eq!(["12", "0xC", "0Xc\r\n"].map(str::parse), [Ok(Lid(12)); 3]);
    assert!("65536".parse::<Lid>().is_err());
    let gid = Ok(Gid::new(Gid::DEFAULT_PREFIX, Guid(0xab)));
    assert_eq!(["FE80::AB", "0xfe8000000000000000000000000000ab"].map(str::parse), [gid; 2]);
    assert_eq!(Qpn::new(1 << 24), None);
}

#[test]
fn timeouts_round_up() {
    use std::time::Duration;
    assert_eq!(TimeoutExp::saturating(20).duration(), Duration::from_nanos(4_294_967_296));
    assert_eq!(TimeoutExp::at_least(Duration::from_millis(100)).get(), 15);
    assert_eq!(TimeoutExp::at_least(Duration::MAX), TimeoutExp::MAX);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_write_changes_its_own_bits_only(
        before: [u8; 16], byte in 0..8usize, bit in 0..8usize, width in 1..=56usize, value: u64,
    ) {
        let (span, mut after) = (Span::new(byte, bit, width), before);
        span.write(&mut after, value);
        let shift = 128 - span.end();
        let mask = ((1u128 << width) - 1) << shift;
        let expected = u128::from_be_bytes(before) & !mask | u128::from(value) << shift & mask;
        prop_assert_eq!(u128::from_be_bytes(after), expected);
        prop_assert_eq!(span.read(&after), value & ((1 << width) - 1));
    }

    #[test]
    fn any_cm_message_round_trips_and_prints_as_plain_text(
        bytes in proptest::collection::vec(any::<u8>(), 256), kind in 0..11usize,
    ) {
        let mut mad = Mad::from_bytes(&bytes).unwrap();
        prop_assert_eq!(&mad.as_bytes()[..], &bytes[..]);
        mad.header.set_class(Class::CM).set_attribute_id(MessageKind::ALL[kind].attribute_id());
        let text = mad.to_string();
        prop_assert!(text.contains(MessageKind::ALL[kind].name()));
        prop_assert!(text.bytes().all(|c| c == b'\n' || (b' '..=b'~').contains(&c)));
    }
}
