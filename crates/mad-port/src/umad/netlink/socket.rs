//! One netlink socket. Nothing here waits.
//!
//! A client may have kept a copy of the socket that it passed. So only the kernel's datagrams count,
//! sequence numbers cannot be guessed, and every loop is bounded.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use netlink_packet_core::{
    NLM_F_MULTIPART, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NetlinkMessage,
    NetlinkSerializable, NlasIterator,
};
use netlink_packet_route::RouteNetlinkMessage;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{RecvFlags, SendFlags, bind, recvfrom, sendto};

/// The kernel fills no datagram beyond this.
const DATAGRAM_SIZE: usize = 32 * 1024;
/// The most datagrams of one answer. They hold some 80,000 interfaces.
const MAX_DATAGRAMS: usize = 4096;

#[derive(Debug)]
pub(super) struct Socket(pub(super) OwnedFd);

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Socket {
    pub(super) fn subscribe(&self, groups: &[u32]) -> io::Result<()> {
        let mask = groups.iter().fold(0, |mask, group| mask | 1 << (group - 1));
        Ok(bind(self, &SocketAddrNetlink::new(0, mask))?)
    }

    /// Reads one datagram, and passes each of its messages to `take`.
    pub(super) fn receive(&self, mut take: impl FnMut(NetlinkBuffer<&[u8]>)) -> io::Result<()> {
        let mut buffer = Vec::with_capacity(DATAGRAM_SIZE);
        let spare = rustix::buffer::spare_capacity(&mut buffer);
        let (_, _, sender) = recvfrom(self, spare, RecvFlags::DONTWAIT)?;
        let sender = sender.and_then(|sender| SocketAddrNetlink::try_from(sender).ok());
        let mut rest = if sender.is_some_and(|it| it.pid() == 0) { &buffer[..] } else { &[] };
        while let Ok(message) = NetlinkBuffer::new_checked(rest) {
            rest = rest.get((message.length() as usize).next_multiple_of(4)..).unwrap_or_default();
            take(message);
        }
        Ok(())
    }

    /// Passes the payload of each answer to `take`. The inner error is the number that the kernel
    /// refused with.
    pub(super) fn ask(
        &self,
        request: RouteNetlinkMessage,
        flags: u16,
        take: impl FnMut(&[u8]),
    ) -> io::Result<Result<(), i32>> {
        self.exchange(NetlinkMessage::from(request), flags, take)
    }

    /// The same, for any family.
    pub(super) fn exchange(
        &self,
        mut request: NetlinkMessage<impl NetlinkSerializable>,
        flags: u16,
        mut take: impl FnMut(&[u8]),
    ) -> io::Result<Result<(), i32>> {
        let sequence = fastrand::u32(1..);
        request.header.flags = NLM_F_REQUEST | flags;
        request.header.sequence_number = sequence;
        request.finalize();
        let mut bytes = vec![0; request.buffer_len()];
        request.serialize(&mut bytes);
        sendto(self, &bytes, SendFlags::DONTWAIT, &SocketAddrNetlink::new(0, 0))?;

        let mut outcome = None;
        for _ in 0..MAX_DATAGRAMS {
            // The kernel has answered by the time that `sendto` returns.
            self.receive(|message| match message.message_type() {
                _ if message.sequence_number() != sequence => {}
                NLMSG_DONE => outcome = Some(Ok(())),
                NLMSG_ERROR => {
                    let code = number(message.payload()).unwrap_or(0) as i32;
                    outcome = Some(Err(code.wrapping_abs()));
                }
                _ => {
                    take(message.payload());
                    if message.flags() & NLM_F_MULTIPART == 0 {
                        outcome = Some(Ok(()));
                    }
                }
            })?;
            if let Some(outcome) = outcome {
                return Ok(outcome);
            }
        }
        Err(io::Error::other("the answer does not end"))
    }
}

/// The kind and the value of each attribute, as far as they are whole.
pub(super) fn attributes(bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    NlasIterator::new(bytes).map_while(Result::ok).map(|attribute| {
        let (kind, length) = (attribute.kind(), usize::from(attribute.length()));
        (kind, &attribute.into_inner()[4..length])
    })
}

/// The 32 bits at the start of `bytes`.
pub(super) fn number(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_ne_bytes)
}
