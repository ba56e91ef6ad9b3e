//! From a frame's bytes, through its headers, to its MAD.
//!
//! The lengths and checksums in the headers are not checked: offloading and snap lengths make
//! them wrong in captures that are otherwise good.

use std::net::IpAddr;

use mad_agent::GidKind;
use mad_wire::{Gid, Lid, Mad, PKey, Psn, Qpn};

use super::{Content, Packet, Traffic};
use crate::numbers::*;
use crate::{Endpoint, Envelope};

pub(super) const LINK_RAW_IP: u16 = 101;
pub(super) const LINK_COOKED: u16 = 113;
pub(super) const LINK_INFINIBAND: u16 = 247;
pub(super) const LINK_COOKED_V2: u16 = 276;

pub(super) const ERF_PADDING: u8 = 48;
const ERF_ETHERNET: u8 = 2;
const ERF_IPV4: u8 = 22;
const ERF_IPV6: u8 = 23;
const ERF_INFINIBAND_LINK: u8 = 25;
const ERF_METADATA: u8 = 27;

const VXLAN_PORT: u16 = 4789;
const GENEVE_PORT: u16 = 6081;
/// The EtherType of a tunnel that carries whole Ethernet frames.
const ETHER_BRIDGED: u16 = 0x6558;
const UD_SEND_WITH_IMMEDIATE: u8 = 0x65;

/// ERF has no signature, but no text has these control characters.
pub(super) fn looks_like_erf(start: &[u8]) -> bool {
    let Some(header) = start.first_chunk::<ERF_HEADER_SIZE>() else { return false };
    let size = usize::from(u16::from_be_bytes([header[10], header[11]]));
    let is_known = matches!(
        header[8] & 0x7f,
        ERF_ETHERNET
            | 11
            | 16
            | 20
            | ERF_INFINIBAND
            | ERF_IPV4
            | ERF_IPV6
            | ERF_INFINIBAND_LINK
            | ERF_METADATA
    );
    // Padding's type is the digit 0, so its flags and its count of losses must tell.
    let is_padding = header[8] == ERF_PADDING && header[9] < 8 && header[12..14] == [0, 0];
    (is_known || is_padding) && (ERF_HEADER_SIZE..0x2800).contains(&size)
}

/// `is_snapped` says that the packet was longer than `data`.
pub(super) fn frame(link: u16, data: &[u8], is_snapped: bool) -> Content {
    let nowhere = Endpoint { lid: None, gid: None, qpn: Qpn::GSI };
    let envelope = Envelope::between(GidKind::InfiniBand, nowhere, nowhere);
    let mut walk = Walk { rest: data, is_snapped, envelope };
    walk.find_mad(link).map_or_else(Content::Other, Content::Mad)
}

#[derive(Clone, Copy)]
enum Layer {
    Erf,
    Ethernet,
    EtherType(u16),
    Ip,
    IpProtocol(u8),
    LocalRoute,
    GlobalRoute,
    Transport,
}

struct Walk<'a> {
    rest: &'a [u8],
    is_snapped: bool,
    envelope: Envelope,
}

/// The next layer, or what the frame is instead of a MAD.
type Step = Result<Layer, Traffic>;

impl Walk<'_> {
    /// Each turn uses up bytes or leads to one that does, so tunnels cannot make this loop.
    fn find_mad(&mut self, link: u16) -> Result<Packet, Traffic> {
        let mut layer = self.link(link)?;
        loop {
            layer = match layer {
                Layer::Erf => self.erf(),
                Layer::Ethernet => self.ether_type_after(12),
                Layer::EtherType(kind) => self.ether_type(kind),
                Layer::Ip => self.ip(),
                Layer::IpProtocol(protocol) => self.ip_protocol(protocol),
                Layer::LocalRoute => self.local_route(),
                Layer::GlobalRoute => self.global_route(),
                Layer::Transport => return self.transport(),
            }?;
        }
    }

    fn too_short(&self) -> Traffic {
        if self.is_snapped { Traffic::Snapped } else { Traffic::Runt }
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N], Traffic> {
        let (taken, rest) = self.rest.split_first_chunk().ok_or(self.too_short())?;
        self.rest = rest;
        Ok(*taken)
    }

    fn skip(&mut self, count: usize) -> Result<(), Traffic> {
        self.rest = self.rest.get(count..).ok_or(self.too_short())?;
        Ok(())
    }

    fn short(&mut self) -> Result<u16, Traffic> {
        self.take().map(u16::from_be_bytes)
    }

    fn then(&mut self, skipped: usize, layer: Layer) -> Step {
        self.skip(skipped).map(|()| layer)
    }

    fn ether_type_after(&mut self, skipped: usize) -> Step {
        self.skip(skipped)?;
        self.short().map(Layer::EtherType)
    }

    fn link(&mut self, link: u16) -> Step {
        match link {
            LINK_ETHERNET => Ok(Layer::Ethernet),
            LINK_INFINIBAND => Ok(Layer::LocalRoute),
            LINK_ERF => Ok(Layer::Erf),
            LINK_COOKED => self.ether_type_after(14),
            LINK_COOKED_V2 => self.ether_type_after(0).and_then(|next| self.then(18, next)),
            // Raw IP has had several numbers, and has one for each version.
            LINK_RAW_IP | 12 | 14 | 228 | 229 => Ok(Layer::Ip),
            // BSD's loopback, in both byte orders.
            0 | 108 => self.then(4, Layer::Ip),
            _ => Err(Traffic::UnknownLink(link)),
        }
    }

    fn erf(&mut self) -> Step {
        let [.., kind, _, _, _, _, _, high, low] = self.take::<ERF_HEADER_SIZE>()?;
        let mut has_extension = kind & 0x80 != 0;
        while has_extension {
            has_extension = self.take::<8>()?[0] & 0x80 != 0;
        }
        let layer = match kind & 0x7f {
            ERF_INFINIBAND => Layer::LocalRoute,
            // Ethernet, plain and in three coloured forms.
            ERF_ETHERNET | 11 | 16 | 20 => self.then(2, Layer::Ethernet)?,
            ERF_IPV4 | ERF_IPV6 => Layer::Ip,
            ERF_INFINIBAND_LINK => return Err(Traffic::LinkControl),
            ERF_METADATA => return Err(Traffic::Metadata),
            _ => return Err(Traffic::OtherErf),
        };
        self.is_snapped |= self.rest.len() < usize::from(u16::from_be_bytes([high, low]));
        Ok(layer)
    }

    fn ether_type(&mut self, kind: u16) -> Step {
        match kind {
            ETHER_IPV4 | ETHER_IPV6 => Ok(Layer::Ip),
            ETHER_ROCE => {
                self.envelope.carrier = GidKind::RoceV1;
                Ok(Layer::GlobalRoute)
            }
            // VLAN tags, inner and outer.
            0x8100 | 0x88a8 | 0x9100 => self.ether_type_after(2),
            ETHER_BRIDGED => Ok(Layer::Ethernet),
            // MPLS, whose last label is marked.
            0x8847 => match self.take::<4>()?[2] & 1 {
                0 => Ok(Layer::EtherType(kind)),
                _ => Ok(Layer::Ip),
            },
            // A length, and then LLC and SNAP.
            ..=1500 if self.rest.starts_with(&[0xaa, 0xaa, 3, 0, 0, 0]) => self.ether_type_after(6),
            0x0806 => Err(Traffic::Arp),
            _ => Err(Traffic::OtherEthernet),
        }
    }

    fn ip(&mut self) -> Step {
        match self.rest.first().ok_or(self.too_short())? >> 4 {
            4 => {
                let [first, .., fragment_high, fragment_low, _, protocol, _, _] =
                    self.take::<12>()?;
                self.envelope.source.gid = Some(IpAddr::from(self.take::<4>()?).into());
                self.envelope.destination.gid = Some(IpAddr::from(self.take::<4>()?).into());
                let is_first_fragment = fragment_high & 0x1f == 0 && fragment_low == 0;
                match usize::from(first & 0xf).checked_sub(5).filter(|_| is_first_fragment) {
                    Some(options) => self.then(4 * options, Layer::IpProtocol(protocol)),
                    None => Err(Traffic::OtherIp),
                }
            }
            6 => self.addresses_and_next_header().map(Layer::IpProtocol),
            _ => Err(Traffic::OtherIp),
        }
    }

    /// Reads an IPv6 header, or a global route header, which has the same layout.
    fn addresses_and_next_header(&mut self) -> Result<u8, Traffic> {
        let [.., next, _] = self.take::<8>()?;
        self.envelope.source.gid = Some(Gid(self.take()?));
        self.envelope.destination.gid = Some(Gid(self.take()?));
        Ok(next)
    }

    fn ip_protocol(&mut self, protocol: u8) -> Step {
        match protocol {
            IP_UDP => self.udp(),
            // IPv6's hop-by-hop, routing and destination options.
            0 | 43 | 60 => {
                let [next, more, ..] = self.take::<8>()?;
                self.then(8 * usize::from(more), Layer::IpProtocol(next))
            }
            // Of IPv6's fragments, only the first has the next header.
            44 => match self.take::<8>()? {
                [next, _, 0, 0..8, ..] => Ok(Layer::IpProtocol(next)),
                _ => Err(Traffic::OtherIp),
            },
            // The authentication header.
            51 => {
                let [next, words, ..] = self.take::<8>()?;
                self.then(4 * usize::from(words), Layer::IpProtocol(next))
            }
            4 | 41 => Ok(Layer::Ip),
            47 => self.gre(),
            6 => Err(Traffic::Tcp),
            1 | 58 => Err(Traffic::Icmp),
            _ => Err(Traffic::OtherIp),
        }
    }

    fn udp(&mut self) -> Step {
        match (self.short()?, self.short()?) {
            (_, VXLAN_PORT) => self.then(4 + 8, Layer::Ethernet),
            (_, GENEVE_PORT) => {
                let [_, _, _, _, options, _, high, low, ..] = self.take::<12>()?;
                let next = Layer::EtherType(u16::from_be_bytes([high, low]));
                self.then(4 * usize::from(options & 0x3f), next)
            }
            (_, ROCE_PORT) | (ROCE_PORT, _) => {
                self.envelope.carrier = GidKind::RoceV2;
                self.then(4, Layer::Transport)
            }
            _ => Err(Traffic::Udp),
        }
    }

    /// Switches mirror their ports through GRE.
    fn gre(&mut self) -> Step {
        const CHECKSUM_KEY_SEQUENCE: u16 = 0xb000;
        const SEQUENCE: u16 = 0x1000;
        let (flags, kind) = (self.short()?, self.short()?);
        self.skip(4 * (flags & CHECKSUM_KEY_SEQUENCE).count_ones() as usize)?;
        match kind {
            // ERSPAN: type I has no header, and type III may have two.
            0x88be => self.then(if flags & SEQUENCE == 0 { 0 } else { 8 }, Layer::Ethernet),
            0x22eb => {
                let [.., last] = self.take::<12>()?;
                self.then(8 * usize::from(last & 1), Layer::Ethernet)
            }
            _ => Ok(Layer::EtherType(kind)),
        }
    }

    fn local_route(&mut self) -> Step {
        let [_, level_and_next] = self.take()?;
        self.envelope.sl = level_and_next >> 4;
        self.envelope.destination.lid = Some(Lid(self.short()?));
        self.skip(2)?;
        self.envelope.source.lid = Some(Lid(self.short()?));
        match level_and_next & 3 {
            NEXT_LOCAL => Ok(Layer::Transport),
            NEXT_GLOBAL => Ok(Layer::GlobalRoute),
            _ => Err(Traffic::LinkControl),
        }
    }

    fn global_route(&mut self) -> Step {
        match self.addresses_and_next_header()? {
            NEXT_TRANSPORT => Ok(Layer::Transport),
            _ => Err(Traffic::LinkControl),
        }
    }

    fn transport(&mut self) -> Result<Packet, Traffic> {
        let [opcode] = self.take()?;
        if !matches!(opcode, UD_SEND | UD_SEND_WITH_IMMEDIATE) {
            return Err(Traffic::Rdma);
        }
        let qpn = |word| Qpn::from_low_bits(u32::from_be_bytes(word));
        self.skip(1)?;
        self.envelope.pkey = PKey(self.short()?);
        self.envelope.destination.qpn = qpn(self.take()?);
        let psn = Some(Psn::from_low_bits(u32::from_be_bytes(self.take()?)));
        self.skip(4)?;
        self.envelope.source.qpn = qpn(self.take()?);
        // After a redirection, only one end is QP1.
        if self.envelope.source.qpn.get() > 1 && self.envelope.destination.qpn.get() > 1 {
            return Err(Traffic::Rdma);
        }
        self.skip(if opcode == UD_SEND { 0 } else { 4 })?;

        let crcs = ICRC_SIZE + if self.envelope.carrier == GidKind::InfiniBand { 2 } else { 0 };
        let length = match self.rest.len() {
            Mad::SIZE.. => Mad::SIZE,
            length if self.is_snapped => length,
            length => length.saturating_sub(crcs),
        };
        let mad = Mad::from_bytes(&self.rest[..length]).ok_or(self.too_short())?;
        let is_snapped = self.is_snapped && length < Mad::SIZE;
        Ok(Packet { envelope: Some(self.envelope), psn, mad, length, is_snapped })
    }
}
