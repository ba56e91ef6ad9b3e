//! MADs as packets in a pcapng file.

use std::io::{self, Write};
use std::net::IpAddr;
use std::time::Duration;

use mad_agent::GidKind;
use mad_wire::{Gid, Mad, QKey, Qpn};

use crate::numbers::*;
use crate::{Endpoint, Envelope};

/// The base and datagram transport headers, the MAD and the invariant CRC.
const TRANSPORT_SIZE: u16 = (12 + 8 + Mad::SIZE + ICRC_SIZE) as u16;
const UDP_SIZE: u16 = 8 + TRANSPORT_SIZE;
const HOP_LIMIT: u8 = 64;
const MAX_PSN: u32 = 0xff_ffff;

/// Writes MADs as pcapng, each inside the headers of its [`Envelope`].
///
/// What an envelope does not say is made up: MAC addresses, the UDP source port, the hop limit.
/// InfiniBand's CRCs are zero. The PSN counts the packets, so that a repeat is not taken for a
/// packet that was captured twice.
#[derive(Debug)]
pub struct Writer<W> {
    out: W,
    /// The link type of each interface so far. tcpdump refuses a file that declares two.
    links: Vec<u16>,
    size: u64,
    /// That of the latest packet.
    psn: u32,
}

impl<W: Write> Writer<W> {
    /// No call of [`Self::write`] adds more bytes than this.
    pub(crate) const MOST_PER_MAD: u64 = 512;

    /// Begins a file.
    pub fn new(out: W) -> io::Result<Self> {
        let mut writer = Self { out, links: Vec::new(), size: 0, psn: 0 };
        // Version 1.0, and a section of unknown length.
        writer.block(BLOCK_SECTION, &[BYTE_ORDER_MARK, 1, u32::MAX, u32::MAX], &[])?;
        Ok(writer)
    }

    /// Adds a MAD, with its time since 1970.
    pub fn write(&mut self, time: Duration, envelope: &Envelope, mad: &Mad) -> io::Result<()> {
        self.psn = self.psn % MAX_PSN + 1;
        let (link, packet) = packet(time, envelope, transport(envelope, self.psn, mad));
        let interface = self.links.iter().take_while(|&&known| known != link).count();
        if interface == self.links.len() {
            self.block(BLOCK_INTERFACE, &[link.into(), 0], &[])?;
            self.links.push(link);
        }
        let (micros, length) = (time.as_micros() as u64, packet.len() as u32);
        let words = [interface as u32, (micros >> 32) as u32, micros as u32, length, length];
        self.block(BLOCK_PACKET, &words, &packet)
    }

    /// The bytes written so far.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Flushes the output.
    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    fn block(&mut self, kind: u32, words: &[u32], data: &[u8]) -> io::Result<()> {
        let length = 12 + size_of_val(words) + data.len().next_multiple_of(4);
        let mut block = Vec::with_capacity(length);
        block.extend([kind, length as u32].iter().chain(words).flat_map(|word| word.to_le_bytes()));
        block.extend(data);
        block.resize(length - 4, 0);
        block.extend((length as u32).to_le_bytes());
        self.size += length as u64;
        self.out.write_all(&block)
    }
}

fn gid(end: Endpoint) -> Gid {
    end.gid.unwrap_or_default()
}

/// The link type and the bytes.
fn packet(time: Duration, envelope: &Envelope, transport: Vec<u8>) -> (u16, Vec<u8>) {
    let (from, to) = (gid(envelope.source), gid(envelope.destination));
    let (ether_type, network) = match (envelope.carrier, from.to_ip(), to.to_ip()) {
        (GidKind::RoceV1, ..) => {
            (ETHER_ROCE, [global_header(from, to, NEXT_TRANSPORT, TRANSPORT_SIZE), transport])
        }
        (GidKind::RoceV2, IpAddr::V4(from), IpAddr::V4(to)) => {
            let addresses = [from.octets(), to.octets()].concat();
            (ETHER_IPV4, [ipv4_header(&addresses), udp(&addresses, &transport)])
        }
        (GidKind::RoceV2, ..) => {
            let header = global_header(from, to, IP_UDP, UDP_SIZE);
            (ETHER_IPV6, [header, udp(&[from.0, to.0].concat(), &transport)])
        }
        _ => return (LINK_ERF, erf(time, &native(envelope, &transport))),
    };
    let mac = |Gid([.., a, b, c, d])| [2, 0, a, b, c, d];
    let ethernet = [&mac(to)[..], &mac(from), &ether_type.to_be_bytes(), &network[0], &network[1]];
    (LINK_ETHERNET, ethernet.concat())
}

fn transport(envelope: &Envelope, psn: u32, mad: &Mad) -> Vec<u8> {
    let (from, to) = (envelope.source.qpn, envelope.destination.qpn);
    let first = u32::from(UD_SEND) << 24 | u32::from(envelope.pkey.0);
    let qkey = if to == Qpn::SMI { 0 } else { QKey::GSI.0 };
    let headers = [first, to.get(), psn, qkey, from.get()].map(u32::to_be_bytes);
    [headers.as_flattened(), mad.as_bytes(), &[0; ICRC_SIZE]].concat()
}

/// The record that ibdump writes. Wireshark 4.0 does not know the link type of bare InfiniBand.
fn erf(time: Duration, packet: &[u8]) -> Vec<u8> {
    const VARYING_LENGTH: u8 = 4;
    let fraction = (u64::from(time.subsec_nanos()) << 32) / 1_000_000_000;
    let stamp = (time.as_secs() << 32) | fraction;
    let lengths =
        [ERF_HEADER_SIZE + packet.len(), 0, packet.len()].map(|n| (n as u16).to_be_bytes());
    [&stamp.to_le_bytes()[..], &[ERF_INFINIBAND, VARYING_LENGTH], lengths.as_flattened(), packet]
        .concat()
}

fn native(envelope: &Envelope, transport: &[u8]) -> Vec<u8> {
    let Envelope { source, destination, sl, .. } = *envelope;
    let (next, global) = match source.gid.zip(destination.gid) {
        Some((from, to)) => (NEXT_GLOBAL, global_header(from, to, NEXT_TRANSPORT, TRANSPORT_SIZE)),
        None => (NEXT_LOCAL, Vec::new()),
    };
    let lane = if destination.qpn == Qpn::SMI { 15 } else { 0 };
    let lid = |end: Endpoint| end.lid.map_or(0, |lid| lid.0);
    let words = (8 + global.len() + transport.len()) as u16 / 4;
    let first = u16::from_be_bytes([lane << 4, sl << 4 | next]);
    let local = [first, lid(destination), words, lid(source)].map(u16::to_be_bytes);
    let variant_crc = [0; 2];
    [local.as_flattened(), &global, transport, &variant_crc].concat()
}

/// An IPv6 header, or a global route header, which has the same layout.
fn global_header(from: Gid, to: Gid, next: u8, length: u16) -> Vec<u8> {
    [&[0x60, 0, 0, 0][..], &length.to_be_bytes(), &[next, HOP_LIMIT], &from.0, &to.0].concat()
}

fn ipv4_header(addresses: &[u8]) -> Vec<u8> {
    let [high, low] = (20 + UDP_SIZE).to_be_bytes();
    let start = [0x45, 0, high, low, 0, 0, 0x40, 0, HOP_LIMIT, IP_UDP];
    [&start, &checksum(&[&start, addresses])[..], addresses].concat()
}

fn udp(addresses: &[u8], payload: &[u8]) -> Vec<u8> {
    let start = [0xc000, ROCE_PORT, UDP_SIZE].map(u16::to_be_bytes);
    let pseudo = [IP_UDP.into(), UDP_SIZE].map(u16::to_be_bytes);
    let sum = checksum(&[addresses, pseudo.as_flattened(), start.as_flattened(), payload]);
    // Zero would say that there is no checksum.
    let sum = if sum == [0; 2] { [0xff; 2] } else { sum };
    [start.as_flattened(), &sum, payload].concat()
}

/// The checksum of RFC 1071, over parts of even length.
fn checksum(parts: &[&[u8]]) -> [u8; 2] {
    let words = parts.iter().flat_map(|part| part.as_chunks().0);
    let sum: u32 = words.map(|&word| u32::from(u16::from_be_bytes(word))).sum();
    let folded = (sum >> 16) + (sum & 0xffff);
    (!(folded + (folded >> 16)) as u16).to_be_bytes()
}
