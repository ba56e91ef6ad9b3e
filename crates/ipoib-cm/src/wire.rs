//! What IPoIB's connected mode puts on the wire.

use std::fmt;

use madstack::{Connect, Gid, Offer, Psn, Qpn, ServiceId};

/// Before each packet: its EtherType, and two reserved bytes.
pub(crate) const HEADER_SIZE: usize = 4;
/// Linux's, which makes a receive size of 65524.
pub(crate) const MAX_MTU: u16 = 65520;

/// What an IPoIB hardware address holds. The queue pair is the interface's UD one, which in
/// connected mode only names the interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LinkAddress {
    pub(crate) gid: Gid,
    pub(crate) qpn: Qpn,
}

impl fmt::Display for LinkAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (QPN {:#x})", self.gid.to_ip(), self.qpn.get())
    }
}

pub(crate) fn service_id(qpn: Qpn) -> ServiceId {
    ServiceId(0x1000_0000_0000_0000 | u64::from(qpn.get()))
}

/// The private data of a REQ or a REP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Greeting {
    pub(crate) qpn: Qpn,
    /// The longest message that its sender can receive, header included.
    pub(crate) receive_size: u32,
}

impl Greeting {
    pub(crate) fn read(data: &[u8]) -> Self {
        let word = |index| data.as_chunks().0.get(index).copied().map_or(0, u32::from_be_bytes);
        Self { qpn: Qpn::from_low_bits(word(0)), receive_size: word(1) }
    }

    /// The longest packet that its sender can receive, unless that is none at all.
    pub(crate) fn mtu(self) -> Option<usize> {
        (self.receive_size as usize).checked_sub(HEADER_SIZE).filter(|&mtu| mtu > 0)
    }

    /// IP is unreliable, and one slow peer must not hold up the rest: nothing is ever repeated.
    pub(crate) fn request(self, offer: Offer) -> Connect {
        let mut request = Connect::new(self.reply(offer, 0));
        request.offer.starting_psn = Some(Psn::from_low_bits(0));
        request.retry_count = 0;
        request
    }

    pub(crate) fn reply(self, mut offer: Offer, rnr_retry_count: u8) -> Offer {
        (offer.responder_resources, offer.initiator_depth) = (0, 0);
        offer.rnr_retry_count = rnr_retry_count;
        offer.private_data([self.qpn.get(), self.receive_size].map(u32::to_be_bytes).concat())
    }
}

/// The header for `packet`, unless that is not IP.
pub(crate) fn header(packet: &[u8]) -> Option<[u8; HEADER_SIZE]> {
    match packet.first()? >> 4 {
        4 => Some([0x08, 0x00, 0, 0]),
        6 => Some([0x86, 0xdd, 0, 0]),
        _ => None,
    }
}

/// The IP packet in a message, if it has the kind that its header names.
pub(crate) fn packet_in(message: &[u8]) -> Option<&[u8]> {
    let (given, packet) = message.split_first_chunk::<HEADER_SIZE>()?;
    (header(packet)?[..2] == given[..2]).then_some(packet)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_has_the_bytes_of_linux_and_no_retries() {
        let greeting = Greeting { qpn: Qpn::from_low_bits(0x48), receive_size: 65524 };
        assert_eq!(service_id(greeting.qpn), ServiceId(0x1000_0000_0000_0048));
        let request = greeting.request(Offer::new(Qpn::from_low_bits(17)));
        assert_eq!(request.offer.private_data, [0, 0, 0, 0x48, 0, 0, 0xff, 0xf4]);
        assert_eq!((request.retry_count, request.offer.rnr_retry_count), (0, 0));
        assert_eq!(Greeting::read(&[0x80, 0, 0, 0x48, 0, 0, 0xff, 0xf4, 9]), greeting);
        assert_eq!(greeting.mtu(), Some(65520));
        assert_eq!(Greeting::read(&[0, 0, 0, 1, 0, 0, 0, 4]).mtu(), None);
        assert_eq!(Greeting::read(&[]).mtu(), None);
    }

    #[test]
    fn only_ip_under_its_own_header_is_let_in() {
        assert_eq!(packet_in(&[0x08, 0x00, 1, 2, 0x45]), Some(&[0x45][..]));
        assert_eq!(packet_in(&[0x86, 0xdd, 0, 0, 0x60]), Some(&[0x60][..]));
        for message in [&[][..], &[8, 0, 0, 0], &[8, 0, 0, 0, 0x60], &[8, 6, 0, 0, 0x45]] {
            assert_eq!(packet_in(message), None, "{message:?}");
        }
    }
}
