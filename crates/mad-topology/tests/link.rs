//! Degraded links, which ibsim cannot make: there a link always runs as it is enabled.

use mad_topology::{Link, Port};
use mad_wire::smp::{
    Capabilities, ExtendedSpeeds, LinkSpeed, LinkWidth, LinkWidths, PortInfo, PortState, Speeds,
};

const HDR: u8 = 7;

/// A port that supports 1x to 4x and up to HDR, with these masks enabled.
fn port((width, speed): (LinkWidth, LinkSpeed), widths: u8, extended: u8) -> Port {
    let info = *PortInfo::new()
        .set_state(PortState::ACTIVE)
        .set_capability_mask(Capabilities::EXTENDED_SPEEDS)
        .set_link_width_active(width)
        .set_link_speed(speed)
        .set_link_width_supported(LinkWidths::X1 | LinkWidths::X2 | LinkWidths::X4)
        .set_link_width_enabled(LinkWidths(widths))
        .set_link_speed_supported(Speeds(7))
        .set_link_speed_enabled(Speeds(7))
        .set_link_speed_ext_supported(ExtendedSpeeds(HDR))
        .set_link_speed_ext_enabled(ExtendedSpeeds(extended));
    let mut port = Port::default();
    port.take_info(&info, &info);
    port
}

#[test]
fn a_link_is_degraded_below_what_both_ends_allow() {
    use LinkSpeed::{Edr, Hdr, Qdr};
    for (rate, far_widths, far_speeds, could_be) in [
        ((LinkWidth::X4, Hdr), 0xff, HDR, None),
        ((LinkWidth::X2, Hdr), 0xff, HDR, Some("4x HDR")),
        ((LinkWidth::X2, Hdr), 0x11, HDR, None),
        ((LinkWidth::X4, Edr), 0xff, HDR, Some("4x HDR")),
        ((LinkWidth::X4, Edr), 0xff, 3, None),
        ((LinkWidth::X4, Qdr), 0xff, 3, Some("4x EDR")),
        // 30 turns the extended speeds off.
        ((LinkWidth::X4, Qdr), 0xff, 30, None),
        ((LinkWidth::X1, Hdr), 0x01, HDR, Some("4x HDR")),
    ] {
        let (near, far) = (port(rate, 0xff, 31), port(rate, far_widths, far_speeds));
        for link in [Link::between(&near, Some(&far)), Link::between(&far, Some(&near))] {
            assert_eq!(link.could_be.map(|it| it.to_string()).as_deref(), could_be, "{rate:?}");
        }
        assert!(!Link::between(&near, None).is_degraded());
    }
}
