//! A MAD in a few words.

use std::fmt::{self, Display};
use std::net::SocketAddr;

use mad_capture::Packet;
use madstack::Mode;
use madstack::wire::cm::{IpHeader, Message};
use madstack::wire::rmpp::RmppType;
use madstack::wire::sa::SaStatus;
use madstack::wire::{Class, Mad, Method, ServiceId, Status};

/// The CM message in `mad`, on the standard class or on a vendor's with madstack's mark.
pub(super) fn cm_message(mad: &Mad) -> Option<Message<'_>> {
    Mode::of(&mad.header).and(Message::view(mad))
}

/// The service that a request asks for, and the start of its private data as an IP CM header.
fn request(message: Message<'_>) -> Option<(ServiceId, IpHeader)> {
    let header = |data: &[u8]| data.first_chunk().copied().map(IpHeader::from_bytes);
    match message {
        Message::Req(req) => Some((req.service_id(), header(&req.private_data())?)),
        Message::SidrReq(req) => Some((req.service_id(), header(&req.private_data())?)),
        _ => None,
    }
}

pub(super) fn ip_header(message: Message<'_>) -> Option<IpHeader> {
    let (service, header) = request(message)?;
    service.to_port().and(header.addresses()).map(|_| header)
}

/// Such as `192.0.2.1:40000 to 192.0.2.2:7471`, for a request that has the addresses.
pub(super) fn sockets(message: Message<'_>) -> Option<String> {
    let (service, header) = request(message)?;
    let ((_, port), (from, to)) = service.to_port().zip(header.addresses())?;
    Some(format!("{from} to {}", SocketAddr::new(to, port)))
}

pub(super) fn service(service: ServiceId) -> impl Display {
    fmt::from_fn(move |f| match service.to_port() {
        Some((_, port)) => write!(f, "port {port}"),
        None => write!(f, "service {service}"),
    })
}

/// Such as `REQ` or `Get(PortInfo)`.
pub(super) fn name(mad: &Mad) -> impl Display {
    fmt::from_fn(move |f| {
        if let Some(message) = cm_message(mad) {
            return f.write_str(message.kind().name());
        }
        match mad.header.method().name() {
            Some(method) => f.write_str(method)?,
            None => write!(f, "{:#04x}", mad.header.method().0)?,
        }
        // Only a Get is sure to show its attribute, which a table or a later segment may lack.
        let attribute = mad.header.attribute_id();
        let mut get = Mad::new(mad.header);
        get.header.set_method(Method::GET);
        match get.sections().map(|(name, _)| name).find(|name| !name.ends_with("Header")) {
            None | Some("Data") => write!(f, "({attribute})"),
            Some(name) => write!(f, "({name})"),
        }
    })
}

/// The name, the class, and what else sets a MAD apart from its neighbours.
pub(super) fn summary(packet: &Packet) -> impl Display {
    fmt::from_fn(move |f| {
        let (mad, class) = (&packet.mad, packet.mad.header.class());
        match class.name() {
            Some(class) => write!(f, "{}, {class}", name(mad))?,
            None => write!(f, "{}, class {:#04x}", name(mad), class.0)?,
        }
        let is_whole = packet.length == Mad::SIZE;
        if let Some(route) = mad.directed_header().route()
            && class == Class::SUBNET_DIRECTED
            && is_whole
        {
            write!(f, " {route}")?;
        }
        let rmpp = mad.rmpp_header();
        if class.uses_rmpp() && rmpp.active() && packet.length >= class.data_offset() {
            match rmpp.packet_type() {
                RmppType::DATA => write!(f, ", segment {}", rmpp.segment_number())?,
                RmppType::ACK => write!(f, ", ACK of segment {}", rmpp.segment_number())?,
                other => write!(f, ", RMPP {other}")?,
            }
        }
        let status = mad.header.outcome();
        match SaStatus::of(status).filter(|_| class == Class::SUBNET_ADMIN) {
            _ if status == Status::SUCCESS => {}
            Some(status) => write!(f, ": {status}")?,
            None => write!(f, ": {status}")?,
        }
        write!(f, "{}", shortfall(packet))
    })
}

/// Nothing for a whole MAD.
pub(super) fn shortfall(packet: &Packet) -> impl Display {
    fmt::from_fn(move |f| match (packet.length, packet.is_snapped) {
        (Mad::SIZE, _) => Ok(()),
        (length, true) => write!(f, " [cut to {length} bytes by the snap length]"),
        (length, false) => write!(f, " [only {length} of {} bytes]", Mad::SIZE),
    })
}
