//! The attributes of subnet and performance management. Expected offsets are libibmad's.

use mad_wire::pma::{PortCounters, PortCountersExtended};
use mad_wire::rmpp::{RmppHeader, RmppStatus};
use mad_wire::smp::*;
use mad_wire::*;

/// A field's first bit and its width.
fn place<T: Layout>(name: &str) -> (usize, usize) {
    let span = T::FIELDS.iter().find(|field| field.name() == name).unwrap().span();
    (span.start(), span.width())
}

#[test]
fn fields_lie_where_others_put_them() {
    assert_eq!(place::<NodeInfo>("vendor_id"), (296, 24));
    assert_eq!(place::<SwitchInfo>("enhanced_port0"), (132, 1));
    assert_eq!(place::<SmInfo>("state"), (164, 4));
    assert_eq!(place::<PortInfo>("state"), (260, 4));
    assert_eq!(place::<PortInfo>("lmc"), (277, 3));
    assert_eq!(place::<PortInfo>("link_speed_ext_enabled"), (507, 5));
    assert_eq!(place::<MlnxExtendedPortInfo>("link_speed_active"), (120, 8));
    assert_eq!(place::<Notice>("count"), (65, 15));
    assert_eq!(place::<CapabilityTrap>("capability_mask"), (128 - 80, 32));
    assert_eq!(place::<PortCounters>("qp1_dropped"), (160, 16));
    assert_eq!(place::<PortCountersExtended>("port_xmit_wait"), (1344, 64));
}

#[test]
fn the_type_decides_class_version_id_and_offset() {
    let summary = |mad: Mad| {
        let first_used = mad.data.iter().position(|&byte| byte != 0).unwrap() + 24;
        (mad.header.class().0, mad.header.class_version(), mad.header.attribute_id().0, first_used)
    };
    let info = *ClassPortInfo::new().set_base_version(1);
    assert_eq!(summary(NodeInfo::new().set_base_version(1).to_mad(Method::GET, 0)), (1, 1, 17, 64));
    assert_eq!(summary(pma::ClassPortInfo::from(info).to_mad(Method::GET, 0)), (4, 1, 1, 64));
    assert_eq!(summary(sa::ClassPortInfo::from(info).to_mad(Method::GET, 0)), (3, 2, 1, 56));
    // The same ID in another class is another attribute.
    assert!(!PortCounters::new().to_mad(Method::GET, 0).carries::<SwitchInfo>());
}

#[test]
fn a_directed_smp_keeps_its_direction_out_of_its_outcome() {
    let mut mad = PortInfo::new().to_mad(Method::GET, 3);
    mad.set_route(&"0,1,3".parse().unwrap()).directed_header_mut().set_returning(true);
    assert_eq!(mad.as_bytes()[..8], [1, 0x81, 1, 1, 0x80, 0, 0, 2]);
    assert_eq!(mad.as_bytes()[32..36], [0xff; 4]);
    assert_eq!(mad.as_bytes()[128..132], [0, 1, 3, 0]);
    assert_eq!(mad.header.outcome(), Status::SUCCESS);
    assert!(mad.carries::<PortInfo>());
    assert_eq!(mad.directed_header().route().unwrap().to_string(), "0,1,3");
    assert_eq!(mad.directed_header_mut().set_hop_count(64).route(), None);
}

#[test]
fn routes_parse_as_people_type_them() {
    for text in ["0,1,3", " 0, 1 ,3\r\n", "0,1,3,"] {
        assert_eq!(text.parse().ok(), DirectedRoute::new(&[1, 3]), "{text}");
    }
    assert_eq!("0".parse(), Ok(DirectedRoute::LOCAL));
    let error = |text: &str| text.parse::<DirectedRoute>().unwrap_err().to_string();
    for text in ["", "0,,1", "0,256", "0,-1", "0 1"] {
        assert!(error(text).contains("port numbers up to 255"), "{text}");
    }
    assert!(error("1,3").contains("begins with 0"));
    assert!(error(&format!("0{}", ",1".repeat(64))).contains("at most 63 hops"));
    let longest = DirectedRoute::new(&[1; 63]).unwrap();
    assert_eq!(longest.parent().unwrap().then(1), Some(longest));
}

#[test]
fn extended_speeds_count_only_where_the_capabilities_say_so() {
    let capable = *PortInfo::new()
        .set_capability_mask(Capabilities::EXTENDED_SPEEDS | Capabilities::CAPABILITY_MASK2)
        .set_capability_mask2(Capabilities2::EXTENDED_SPEEDS2);
    let fdr10 = *MlnxExtendedPortInfo::new().set_link_speed_active(MlnxSpeeds::FDR10);
    for &speed in LinkSpeed::ALL {
        let port = *PortInfo::new().set_link_speed(speed);
        let mlnx = if speed == LinkSpeed::Fdr10 { fdr10 } else { MlnxExtendedPortInfo::new() };
        assert_eq!(port.link_speed(&capable).map(|found| found.with_mlnx(&mlnx)), Some(speed));
        assert_eq!(port.link_speed(&port), Some(speed.min(LinkSpeed::Qdr)));
        assert_eq!(speed.name().to_lowercase().parse(), Ok(speed));
    }
    assert_eq!(PortInfo::new().set_link_speed(LinkSpeed::Ndr).as_bytes()[62], 0x80);
    assert_eq!(PortInfo::new().link_speed(&capable), None);
    assert_eq!(LinkSpeed::Fdr.rate(LinkWidth::X4), Some(Rate::GBPS_56));
}

#[test]
fn each_rate_is_as_fast_as_its_name() {
    for rate in (2..=24).map(Rate) {
        let gbps = f64::from(rate.mbps().unwrap()) / 1000.0;
        assert_eq!(rate.name().unwrap(), format!("{gbps} Gb/s"));
    }
    assert_eq!([0, 1, 25].map(|code| Rate(code).mbps()), [None; 3]);
}

#[test]
fn a_counter_stops_at_what_its_field_holds() {
    let counters = *PortCounters::new().set_counters(|_| 300);
    let all: Vec<_> = counters.counters(pma::Capabilities::XMIT_WAIT).collect();
    let stuck: Vec<_> = all.iter().filter(|c| c.is_saturated()).map(|c| c.value).collect();
    assert_eq!(stuck, [255, 255, 255, 255, 15, 15]);
    assert_eq!((all.len(), counters.port_select(), counters.counter_select()), (18, 0, 0));
    let missing: Vec<_> = all.iter().filter(|c| !c.supported).map(|c| c.name).collect();
    assert_eq!(missing, ["qp1_dropped"]);
}

#[test]
fn capabilities_decide_which_extended_counters_exist() {
    let supported = |mask, mask2| {
        let info = *ClassPortInfo::new().set_capability_mask(mask).set_capability_mask2(mask2);
        let capabilities = pma::ClassPortInfo::from(info).capabilities();
        PortCountersExtended::new().counters(capabilities).filter(|c| c.supported).count()
    };
    assert_eq!([supported(0, 0), supported(0x400, 0), supported(0x200, 0)], [0, 4, 8]);
    assert_eq!(supported(0x200, 2), 22);
}

#[test]
fn rmpp_headers_and_data_offsets_are_the_kernels() {
    assert_eq!(
        RmppHeader::data(1, false, 440).as_bytes(),
        &[1, 1, 0xfb, 0, 0, 0, 0, 1, 0, 0, 1, 184]
    );
    assert_eq!(RmppHeader::data(2, true, 20).as_bytes()[2], 0xfd);
    assert_eq!(RmppHeader::ack(3, 67).as_bytes()[1..], [2, 0xf9, 0, 0, 0, 0, 3, 0, 0, 0, 67]);
    assert_eq!(RmppHeader::stop().as_bytes()[1..4], [3, 0xf9, 1]);
    assert_eq!(RmppHeader::abort(RmppStatus::TOO_LONG).as_bytes()[1..4], [4, 0xf9, 118]);
    let with_rmpp = (0..=255).map(Class).filter(|class| class.uses_rmpp());
    let offsets: Vec<_> = with_rmpp.map(|class| (class.0, class.data_offset())).collect();
    assert_eq!(offsets[..4], [(0x03, 56), (0x06, 64), (0x10, 64), (0x12, 64)]);
    assert_eq!(offsets[4..], (0x30..=0x4f).map(|class| (class, 40)).collect::<Vec<_>>());
}
