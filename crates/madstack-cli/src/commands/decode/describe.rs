//! A MAD in a few words.

use mad_capture::{Endpoint, Packet};
use madstack::Mode;
use madstack::wire::cm::{IpHeader, Message};
use madstack::wire::rmpp::RmppType;
use madstack::wire::sa::SaStatus;
use madstack::wire::{Class, Gid, Lid, Mad, Method, ServiceId, Status};

use super::moment::Moment;
use crate::append::Append;
use crate::ladder;

/// A host, less the queue pair and the optional GID, which can differ from message to message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Host {
    Lid(Lid),
    Gid(Gid),
}

impl From<Endpoint> for Host {
    fn from(end: Endpoint) -> Self {
        end.lid.map_or(Self::Gid(end.gid.unwrap_or_default()), Self::Lid)
    }
}

pub(super) fn write_host(out: &mut Vec<u8>, host: Host) {
    match host {
        Host::Lid(lid) => out.text("LID ").number(lid.0),
        Host::Gid(gid) => out.ip(gid.to_ip()),
    };
}

pub(super) fn write_seconds(out: &mut Vec<u8>, time: Moment) {
    let micros = ladder::micros(time.distance(Moment::FIRST_FRAME));
    if time < Moment::FIRST_FRAME && micros > 0 {
        out.text("-");
    }
    out.number(micros / 1_000_000).text(".").padded(micros % 1_000_000, b'0', 6).text(" s");
}

/// The CM message in `mad`, on the standard class or on a vendor's with madstack's mark.
pub(super) fn cm_message(mad: &Mad) -> Option<Message<'_>> {
    Mode::of(&mad.header).and_then(|_| Message::view(mad))
}

/// The start of a request's private data, if that is an IP CM header.
pub(super) fn ip_header(message: Message<'_>) -> Option<IpHeader> {
    let header = |data: &[u8]| data.first_chunk().copied().map(IpHeader::from_bytes);
    let (service, header) = match message {
        Message::Req(req) => (req.service_id(), header(&req.private_data())?),
        Message::SidrReq(req) => (req.service_id(), header(&req.private_data())?),
        _ => return None,
    };
    service.to_port().and(header.addresses()).map(|_| header)
}

pub(super) fn write_service(out: &mut Vec<u8>, service: ServiceId) {
    match service.to_port() {
        Some((_, port)) => out.text("port ").number(port),
        None => out.text("service 0x").hex(&service.0.to_be_bytes()),
    };
}

/// Such as `REQ` or `Get(PortInfo)`.
pub(super) fn write_name(out: &mut Vec<u8>, mad: &Mad) {
    if let Some(message) = cm_message(mad) {
        out.text(message.kind().name());
        return;
    }
    match mad.header.method().name() {
        Some(method) => out.text(method),
        None => out.text("0x").hex(&[mad.header.method().0]),
    };
    // Only a Get is sure to show its attribute, which a table or a later segment may lack.
    let mut get = Mad::new(mad.header);
    get.header.set_method(Method::GET);
    match get.sections().map(|(name, _)| name).find(|name| !name.ends_with("Header")) {
        None | Some("Data") => out.text("(").display(mad.header.attribute_id()),
        Some(name) => out.text("(").text(name),
    };
    out.text(")");
}

/// The name, the class, and what else sets a MAD apart from its neighbours.
pub(super) fn write_summary(out: &mut Vec<u8>, packet: &Packet) {
    let (mad, class) = (&packet.mad, packet.mad.header.class());
    write_name(out, mad);
    match class.name() {
        Some(class) => out.text(", ").text(class),
        None => out.text(", class 0x").hex(&[class.0]),
    };
    if class == Class::SUBNET_DIRECTED
        && packet.length == Mad::SIZE
        && let Some(route) = mad.directed_header().route()
    {
        route.hops().iter().fold(out.text(" 0"), |out, &hop| out.text(",").number(hop));
    }
    let rmpp = mad.rmpp_header();
    if class.uses_rmpp() && rmpp.active() && packet.length >= class.data_offset() {
        match rmpp.packet_type() {
            RmppType::DATA => out.text(", segment ").number(rmpp.segment_number()),
            RmppType::ACK => out.text(", ACK of segment ").number(rmpp.segment_number()),
            other => out.text(", RMPP ").display(other),
        };
    }
    let status = mad.header.outcome();
    match SaStatus::of(status).filter(|_| class == Class::SUBNET_ADMIN) {
        _ if status == Status::SUCCESS => {}
        Some(status) => _ = out.text(": ").display(status),
        None => _ = out.text(": ").display(status),
    }
    write_shortfall(out, packet.length, packet.is_snapped);
}

/// Nothing for a whole MAD.
pub(super) fn write_shortfall(out: &mut Vec<u8>, length: usize, is_snapped: bool) {
    match (length, is_snapped) {
        (Mad::SIZE, _) => out,
        (_, true) => out.text(" [cut to ").number(length as u64).text(" bytes by the snap length]"),
        (_, false) => out.display(format_args!(" [only {length} of {} bytes]", Mad::SIZE)),
    };
}
