//! Between addresses and the umad header.

use mad_agent::{Address, GidEntry, Grh, Port, Transmit};
use mad_wire::{Gid, Lid, Mad, QKey, Qpn};
use umad_sys::Header;

/// The header that sends `transmit` from the GID at `gid_index`. It names no agent yet.
pub(super) fn header(transmit: &Transmit, gid_index: u8) -> Header {
    let to = &transmit.to;
    let qpn = to.qpn.unwrap_or(transmit.mad.header.class().qpn());
    // The kernel takes the timeout as a signed number, and zero as "drop the response".
    let millis = transmit.response_timeout.map(|timeout| timeout.as_nanos().div_ceil(1_000_000));
    let local = Header {
        timeout_ms: millis.map_or(0, |millis| millis.clamp(1, i32::MAX as u128) as u32),
        qpn: qpn.get().into(),
        // Linux ignores the field, but ibsim passes it on.
        qkey: if qpn == Qpn::SMI { 0 } else { QKey::GSI.0 }.into(),
        lid: to.lid.0.into(),
        sl: to.sl,
        path_bits: to.path_bits,
        pkey_index: to.pkey_index,
        ..Header::default()
    };
    to.grh.map_or(local, |grh| Header {
        grh_present: 1,
        gid_index,
        hop_limit: grh.hop_limit,
        traffic_class: grh.traffic_class,
        gid: grh.remote.0,
        flow_label: grh.flow_label.into(),
        ..local
    })
}

/// Who sent `mad`. `local` is the GID that it came to, if it had a GRH.
pub(super) fn sender(port: &Port, header: &Header, mad: &Mad, local: Option<GidEntry>) -> Address {
    let lid = Lid(if port.is_roce() { 0 } else { header.lid.get() });
    let mut from = Address::new(port.id, lid);
    from.sl = header.sl;
    from.path_bits = header.path_bits;
    from.pkey_index = header.pkey_index;
    let is_unusual = |qpn: &Qpn| ![Qpn::SMI, mad.header.class().qpn()].contains(qpn);
    from.qpn = Qpn::new(header.qpn.get()).filter(is_unusual);
    from.grh = local.and_then(|local| Address::global(port.id, local, Gid(header.gid)).grh);
    if let Some(Grh { remote, hop_limit, traffic_class, flow_label, .. }) = &mut from.grh {
        *hop_limit = header.hop_limit;
        // Over IPv4 the kernel reads these two from bytes that the adapter never wrote.
        if !(port.is_roce() && remote.to_ip().is_ipv4()) {
            (*traffic_class, *flow_label) = (header.traffic_class, header.flow_label.get());
        }
    }
    from
}
