//! The kernel's own CM messages. tshark decodes neither MRA nor SIDR, so only these check them.
//!
//! The expected values come from outside the messages where they can: the programs' arguments,
//! rdma_cm's constants, sysfs, and the packets that the queue pairs sent afterwards.

use std::net::IpAddr;

use mad_wire::cm::*;
use mad_wire::*;

const LISTENER_GUID: Guid = Guid(0x5054_00ff_fe00_000a);
const REQUESTER_GUID: Guid = Guid(0x5054_00ff_fe00_000b);

fn sent<M: CmMessage>(name: &str) -> M {
    let mut lines = include_str!("linux-6.12.hex").lines();
    let hex = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).unwrap();
    let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
    let mad = Mad::from_bytes(&(0..hex.len()).step_by(2).map(byte).collect::<Vec<_>>()).unwrap();
    assert_eq!(Message::parse(&mad).unwrap().kind(), M::KIND);

    let mut ours = mad.body::<M>().to_mad();
    ours.header.set_tid_high(mad.header.tid_high()).set_tid_low(mad.header.tid_low());
    assert_eq!(ours, mad, "we would send another header");
    *mad.body()
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

/// Private data that holds nothing but an IP header.
fn addressed<const N: usize>(source: &str, destination: &str) -> [u8; N] {
    let header = IpHeader::between(source.parse().unwrap(), ip(destination)).unwrap();
    let mut private_data = [0; N];
    private_data[..size_of::<IpHeader>()].copy_from_slice(header.as_bytes());
    private_data
}

/// The path that rdma_cm makes on RoCE v2, whose flow label it derives from the ports.
fn roce_path(from: &str, to: &str, source_port: u32, destination_port: u32) -> ReqPath {
    *ReqPath::new()
        .set_local_lid(Lid::PERMISSIVE)
        .set_remote_lid(Lid::PERMISSIVE)
        .set_local_gid(ip(from).into())
        .set_remote_gid(ip(to).into())
        .set_flow_label((source_port * 31 + destination_port) & 0xf_ffff)
        .set_hop_limit(64)
        .set_local_ack_timeout(TimeoutExp::saturating(17))
}

#[test]
fn a_request_over_ipv4() {
    let mut expected = Req::new();
    expected
        .set_local_comm_id(CommId(0xd6e6_0bbf))
        .set_service_id(ServiceId::from_port(PortSpace::TCP, 7174))
        .set_local_ca_guid(REQUESTER_GUID)
        .set_local_qpn(Qpn::from_low_bits(0x11))
        .set_responder_resources(1)
        .set_initiator_depth(1)
        .set_remote_cm_response_timeout(TimeoutExp::saturating(20))
        .set_transport_type(TransportType::RC)
        .set_starting_psn(Psn::from_low_bits(9_670_620))
        .set_local_cm_response_timeout(TimeoutExp::saturating(20))
        .set_retry_count(7)
        .set_pkey(PKey::DEFAULT)
        .set_path_mtu(Mtu::at_most(1024).unwrap())
        .set_rnr_retry_count(7)
        .set_max_cm_retries(15)
        .set_primary_path(roce_path("192.0.2.2", "192.0.2.1", 39869, 7174))
        .set_private_data(addressed("192.0.2.2:39869", "192.0.2.1"));
    assert_eq!(sent::<Req>("req"), expected);
}

#[test]
fn a_request_over_ipv6() {
    let req = sent::<Req>("req6");
    assert_eq!(req.service_id().to_port(), Some((PortSpace::TCP, 7471)));
    assert_eq!(req.primary_path(), roce_path("2001:db8::2", "2001:db8::1", 42037, 7471));
    let header = IpHeader::from_bytes(*req.private_data().first_chunk().unwrap());
    let source = "[2001:db8::2]:42037".parse().unwrap();
    assert_eq!(header.addresses(), Some((source, ip("2001:db8::1"))));
}

#[test]
fn a_reply() {
    let mut expected = Rep::new();
    expected
        .set_local_comm_id(CommId(0x63f2_db44))
        .set_remote_comm_id(sent::<Req>("req").local_comm_id())
        .set_local_qpn(Qpn::from_low_bits(0x11))
        .set_starting_psn(Psn::from_low_bits(3_606_735))
        .set_responder_resources(1)
        .set_initiator_depth(1)
        .set_target_ack_delay(TimeoutExp::saturating(15))
        .set_rnr_retry_count(7)
        .set_local_ca_guid(LISTENER_GUID);
    assert_eq!(sent::<Rep>("rep"), expected);
}

#[test]
fn the_rest_of_a_connection() {
    let rep = sent::<Rep>("rep");
    let (requester, listener) = (rep.remote_comm_id(), rep.local_comm_id());
    let rtu = *Rtu::new().set_local_comm_id(requester).set_remote_comm_id(listener);
    assert_eq!(sent::<Rtu>("rtu"), rtu);
    let mut dreq = *Dreq::new().set_local_comm_id(requester).set_remote_comm_id(listener);
    assert_eq!(sent::<Dreq>("dreq"), *dreq.set_remote_qpn(rep.local_qpn()));
    let drep = *Drep::new().set_local_comm_id(listener).set_remote_comm_id(requester);
    assert_eq!(sent::<Drep>("drep"), drep);
}

#[test]
fn a_slow_listener_asks_for_time() {
    let mut expected = Mra::new();
    expected
        .set_local_comm_id(CommId(0x61f2_db44))
        .set_remote_comm_id(sent::<Req>("req6").local_comm_id())
        .set_message_mraed(Subject::REQ)
        .set_service_timeout(TimeoutExp::saturating(24));
    assert_eq!(sent::<Mra>("mra"), expected);
}

#[test]
fn a_port_with_no_listener_rejects() {
    let mut expected = Rej::new();
    expected
        .set_remote_comm_id(sent::<Req>("unheard-req").local_comm_id())
        .set_message_rejected(Subject::REQ)
        .set_reason(RejReason::INVALID_SERVICE_ID);
    assert_eq!(sent::<Rej>("rej"), expected);
}

#[test]
fn a_datagram_service_is_resolved() {
    let (id, service) = (CommId(0xd5e6_0bbf), ServiceId::from_port(PortSpace::UDP, 7174));
    let mut request = SidrReq::new();
    request
        .set_request_id(id)
        .set_pkey(PKey::DEFAULT)
        .set_service_id(service)
        .set_private_data(addressed("192.0.2.2:39790", "192.0.2.1"));
    assert_eq!(sent::<SidrReq>("sidr-req"), request);

    let mut reply = SidrRep::new();
    reply
        .set_request_id(id)
        .set_status(SidrStatus::SUCCESS)
        .set_qpn(Qpn::from_low_bits(0x12))
        .set_service_id(service)
        .set_qkey(QKey(0x0123_4567));
    assert_eq!(sent::<SidrRep>("sidr-rep"), reply);
}
