//! Our decoder against tshark's. `cm` compares them on the kernel's own messages.

use std::net::IpAddr;

use mad_wire::cm::{CLASS_VERSION, IpHeader, MessageKind, PortSpace, Req};
use mad_wire::{Class, Gid, Mad, MadHeader, Method, ServiceId};
use madstack_tests::tshark;

/// The kinds of message whose bodies tshark decodes.
pub(crate) const DECODED: [MessageKind; 6] = {
    use MessageKind::*;
    [Req, Rep, Rtu, Rej, Dreq, Drep]
};

fn random_message(kind: MessageKind, rng: &mut fastrand::Rng) -> Mad {
    let mut mad =
        Mad::new(MadHeader::of(Class::CM, CLASS_VERSION, Method::SEND, kind.attribute_id()));
    mad.header.set_tid_high(rng.u32(..)).set_tid_low(rng.u32(..));
    mad.header.set_class_specific(rng.u16(..)).set_attribute_modifier(rng.u32(..));
    rng.fill(&mut mad.data);
    mad
}

/// A REQ from one IP address to another, and otherwise random.
fn ip_request(from: IpAddr, to: IpAddr, rng: &mut fastrand::Rng) -> Mad {
    let mut mad = random_message(MessageKind::Req, rng);
    let req = mad.body_mut::<Req>();
    let (mut path, mut private_data) = (req.primary_path(), req.private_data());
    let header = IpHeader::between((from, rng.u16(..)).into(), to).unwrap();
    private_data[..size_of::<IpHeader>()].copy_from_slice(header.as_bytes());
    req.set_primary_path(*path.set_local_gid(Gid::from(from)).set_remote_gid(Gid::from(to)));
    req.set_service_id(ServiceId::from_port(PortSpace::TCP, rng.u16(..)));
    req.set_private_data(private_data);
    mad
}

/// A pcap file in which each MAD travels by RoCE v1, which has the fewest headers to fill in.
fn capture_of(mads: &[Mad]) -> Vec<u8> {
    const ETHERNET: [u8; 14] = [2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 0x89, 0x15];
    const GRH_BEFORE_GIDS: [u8; 8] = [0x60, 0, 0, 0, 0x01, 0x18, 0x1b, 1];
    const UD_SEND_TO_QP1: [u8; 12] = [0x64, 0, 0xff, 0xff, 0, 0, 0, 1, 0, 0, 0, 0];
    const DETH: [u8; 8] = [0x80, 0x01, 0, 0, 0, 0, 0, 1];
    let words =
        |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();

    let mut file = words(&[0xa1b2_c3d4, 0x0004_0002, 0, 0, 0xffff, 1]);
    for mad in mads {
        let headers = [&ETHERNET[..], &GRH_BEFORE_GIDS, &[0; 32], &UD_SEND_TO_QP1, &DETH].concat();
        let frame = [&headers[..], mad.as_bytes(), &[0; 4]].concat();
        file.extend(words(&[0, 0, frame.len() as u32, frame.len() as u32]));
        file.extend(frame);
    }
    file
}

/// Linux leaves many fields zero, and two zeroes agree wherever they are read from.
#[test]
fn tshark_agrees_on_every_field_of_random_messages() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut mads = Vec::new();
    for _ in 0..32 {
        mads.extend(DECODED.map(|kind| random_message(kind, &mut rng)));
        for [from, to] in [["192.0.2.1", "192.0.2.2"], ["2001:db8::1", "2001:db8::2"]] {
            mads.push(ip_request(from.parse().unwrap(), to.parse().unwrap(), &mut rng));
        }
    }
    let pcap = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&pcap, capture_of(&mads)).unwrap();

    let comparison = tshark::compare_cm(pcap.path()).unwrap();
    comparison.assert_agreement_on(&DECODED);
    assert_eq!(comparison.messages.values().sum::<usize>(), mads.len());
    // tshark shows these only on RoCE v2, as in the lab.
    let ipv4_gids = ["cm.req.prim_localgid_ipv4", "cm.req.prim_remotegid_ipv4"];
    assert_eq!(comparison.never_compared(), ipv4_gids);
}
