//! Our end of one connection. It has no state machine and no timer, and sends only when told.

use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use mad_wire::cm::{
    CmMessage, Drep, Dreq, IpHeader, Message, MessageKind, Mra, PortSpace, Rej, RejReason, Rep,
    Req, ReqPath, Rtu, Subject,
};
use mad_wire::{CommId, Gid, Guid, Lid, Mad, Mtu, PKey, Qpn, ServiceId, TimeoutExp};

use crate::link::{self, Heard, Link};

const GUID: Guid = Guid(0x0200_5c00_0000_0001);
const PUPPET_PORT: u16 = 7471;
/// The longest wait for something that must come. Only a failing run waits it out.
const PATIENCE: Duration = Duration::from_secs(60);
/// What rdma_cm asks for, about 4 s. The REQs from here do the same.
pub(crate) const TIMEOUT: TimeoutExp = TimeoutExp::saturating(20);

#[derive(Debug)]
pub(crate) struct Peer<'a> {
    link: &'a Link,
    number: u32,
    inbox: Receiver<Heard>,
    /// The ID and the QPN of the CM under test, or zero until it names them.
    pub(crate) their_id: CommId,
    their_qpn: Qpn,
    /// Our ID as the CM knows it, which is zero until it has had our REQ or REP. A message with
    /// another would not reach the connection.
    known_id: CommId,
    /// What we put in a REQ or REP, to set the length of timewait.
    pub(crate) ack_timeout: TimeoutExp,
    /// How often the CM is to repeat a message.
    pub(crate) retries: u8,
    /// The last message that the CM may repeat by itself, and how often it has come.
    repeated: Option<Box<Mad>>,
    pub(crate) copies: usize,
    /// The other messages, and the events, that have not been taken.
    pub(crate) messages: Vec<Mad>,
    pub(crate) events: Vec<String>,
}

impl<'a> Peer<'a> {
    pub(crate) fn new(link: &'a Link) -> Self {
        let (number, inbox) = link.enrol();
        Self {
            link,
            number,
            inbox,
            their_id: CommId(0),
            their_qpn: Qpn::from_low_bits(0),
            known_id: CommId(0),
            ack_timeout: TimeoutExp::saturating(25),
            retries: 15,
            repeated: None,
            copies: 0,
            messages: Vec::new(),
            events: Vec::new(),
        }
    }

    /// Has the puppet make a call.
    pub(crate) fn call(&self, call: &str) -> Result<()> {
        self.link.call(self.number, call)
    }

    /// Goes on as if the two ends had exchanged IDs.
    pub(crate) fn make_up_ids(&mut self) {
        (self.known_id, self.their_id) = (self.id(), CommId(!self.id().0));
    }

    pub(crate) fn is_known(&self) -> bool {
        self.known_id != CommId(0)
    }

    fn id(&self) -> CommId {
        link::comm_id(self.number)
    }

    fn qpn(&self) -> Qpn {
        Qpn::from_low_bits(0x10_0000 + self.number)
    }

    pub(crate) fn send_req(&mut self) -> Result<()> {
        let Link { local, remote, .. } = *self.link;
        let header = IpHeader::between((local, 40_000).into(), remote).context("mixed families")?;
        let mut path = ReqPath::new();
        path.set_local_lid(Lid(0xffff)).set_remote_lid(Lid(0xffff)).set_hop_limit(64);
        path.set_local_gid(Gid::from(local)).set_remote_gid(Gid::from(remote));
        let data = [header.as_bytes(), self.number.to_string().as_bytes()].concat();
        self.known_id = self.id();
        self.send(
            Req::new()
                .set_local_comm_id(self.id())
                .set_service_id(ServiceId::from_port(PortSpace::TCP, PUPPET_PORT))
                .set_local_ca_guid(GUID)
                .set_local_qpn(self.qpn())
                .set_remote_cm_response_timeout(TIMEOUT)
                .set_local_cm_response_timeout(TIMEOUT)
                .set_max_cm_retries(self.retries)
                .set_pkey(PKey(0xffff))
                .set_path_mtu(Mtu(3))
                .set_primary_path(*path.set_local_ack_timeout(self.ack_timeout))
                .set_private_data(padded(&data)),
        )
    }

    pub(crate) fn send_mra(&self, service_timeout: TimeoutExp) -> Result<()> {
        self.send(
            Mra::new()
                .set_local_comm_id(self.id())
                .set_remote_comm_id(self.their_id)
                .set_message_mraed(if self.is_known() { Subject::REP } else { Subject::REQ })
                .set_service_timeout(service_timeout),
        )
    }

    pub(crate) fn send_rej(&self, reason: RejReason) -> Result<()> {
        self.send(
            Rej::new()
                .set_local_comm_id(self.known_id)
                .set_remote_comm_id(self.their_id)
                .set_message_rejected(if self.is_known() { Subject::OTHER } else { Subject::REQ })
                .set_reason(reason)
                .set_private_data(padded(b"no")),
        )
    }

    pub(crate) fn send_rep(&mut self) -> Result<()> {
        self.known_id = self.id();
        self.send(
            Rep::new()
                .set_local_comm_id(self.id())
                .set_remote_comm_id(self.their_id)
                .set_local_ca_guid(GUID)
                .set_local_qpn(self.qpn())
                .set_target_ack_delay(self.ack_timeout)
                .set_private_data(padded(b"yes")),
        )
    }

    pub(crate) fn send_rtu(&self) -> Result<()> {
        self.send(Rtu::new().set_local_comm_id(self.known_id).set_remote_comm_id(self.their_id))
    }

    pub(crate) fn send_dreq(&self) -> Result<()> {
        self.send_dreq_for(self.their_qpn)
    }

    pub(crate) fn send_dreq_for(&self, qpn: Qpn) -> Result<()> {
        let mut dreq = Dreq::new();
        dreq.set_local_comm_id(self.known_id).set_remote_comm_id(self.their_id);
        self.send(dreq.set_remote_qpn(qpn))
    }

    pub(crate) fn send_drep(&self) -> Result<()> {
        self.send(Drep::new().set_local_comm_id(self.known_id).set_remote_comm_id(self.their_id))
    }

    fn send(&self, message: &impl CmMessage) -> Result<()> {
        self.link.send(message.to_mad())
    }

    fn note(&mut self, heard: Heard) {
        match heard {
            Heard::Event(event) => self.events.push(event),
            Heard::Message(mad) if self.repeated.as_ref().is_some_and(|it| it.data == mad.data) => {
                self.copies += 1;
            }
            Heard::Message(mad) => self.messages.push(*mad),
        }
    }

    /// Listens until `is_done`, but no longer than `limit`. Says whether it is done.
    pub(crate) fn listen(&mut self, limit: Duration, is_done: impl Fn(&Self) -> bool) -> bool {
        let end = Instant::now() + limit;
        while !is_done(self) {
            match self.inbox.recv_timeout(end.saturating_duration_since(Instant::now())) {
                Ok(heard) => self.note(heard),
                Err(_) => return false,
            }
        }
        true
    }

    /// Waits for a message that the script needs, and learns from it.
    pub(crate) fn expect(&mut self, kind: MessageKind) -> Result<()> {
        let is_it = |mad: &Mad| mad.header.attribute_id() == kind.attribute_id();
        self.listen(PATIENCE, |peer| peer.messages.iter().any(is_it));
        let Some(at) = self.messages.iter().position(is_it) else {
            bail!("no {kind} came, but {:?}", self.take_answers());
        };
        let mad = self.messages.remove(at);
        self.their_id = link::ids(&mad)[0];
        match Message::parse(&mad)? {
            Message::Req(req) => {
                (self.their_qpn, self.retries) = (req.local_qpn(), req.max_cm_retries());
            }
            Message::Rep(rep) => self.their_qpn = rep.local_qpn(),
            Message::Dreq(_) => {}
            _ => return Ok(()),
        }
        let early = self.messages.extract_if(.., |other| other.data == mad.data).count();
        (self.repeated, self.copies) = (Some(Box::new(mad)), 1 + early);
        Ok(())
    }

    pub(crate) fn expect_event(&mut self, name: &str) -> Result<()> {
        if !self.listen(PATIENCE, |peer| peer.events.iter().any(|event| event.starts_with(name))) {
            bail!("no {name} came, but {:?}", self.take_answers());
        }
        self.events.retain(|event| !event.starts_with(name));
        Ok(())
    }

    /// Waits until the CM and the puppet have worked off all that was sent to them, and takes in
    /// what they said. So silence is proved by order, and not by waiting.
    ///
    /// A new REQ goes up to the puppet, and its REJ comes back, each behind all that went before.
    /// Cells that wait together share one such round trip.
    pub(crate) fn settle(&mut self) -> Result<()> {
        let asked = Instant::now();
        let mut began = self.link.last_round_trip.lock().unwrap();
        if *began <= asked {
            let (now, mut marker) = (Instant::now(), Self::new(self.link));
            marker.send_req()?;
            marker.expect_event("CONNECT_REQUEST")?;
            marker.call("destroy")?;
            marker.expect(MessageKind::Rej)?;
            *began = now;
        }
        drop(began);
        self.listen(Duration::ZERO, |_| false);
        Ok(())
    }

    /// The messages, and then the events, as text.
    pub(crate) fn take_answers(&mut self) -> Vec<String> {
        let messages = self.messages.iter().map(|mad| self.describe(mad)).collect::<Vec<_>>();
        self.messages.clear();
        messages.into_iter().chain(self.events.drain(..)).collect()
    }

    pub(crate) fn describe_repeated(&self) -> Option<String> {
        self.repeated.as_ref().map(|mad| self.describe(mad))
    }

    /// The kind of a message, its telling fields, and any ID that is not the connection's.
    fn describe(&self, mad: &Mad) -> String {
        let name = |subject: Subject| subject.name().unwrap_or("nothing");
        let mut text = match Message::view(mad) {
            Some(Message::Req(_)) => return "REQ".into(),
            Some(Message::Mra(mra)) => {
                format!("MRA of {} for {}", name(mra.message_mraed()), mra.service_timeout())
            }
            Some(Message::Rej(rej)) => {
                format!("REJ {} of {}", rej.reason().0, name(rej.message_rejected()))
            }
            Some(Message::Dreq(dreq)) if dreq.remote_qpn() != self.qpn() => {
                "DREQ for another QPN".into()
            }
            Some(other) => other.kind().to_string(),
            None => format!("{mad:?}"),
        };
        let expected = [("from", self.their_id), ("to", self.id())];
        for (id, (side, expected)) in link::ids(mad).into_iter().zip(expected) {
            if id != expected {
                text += &format!(" {side} {}", if id.0 == 0 { "ID 0" } else { "another ID" });
            }
        }
        text
    }
}

impl Drop for Peer<'_> {
    /// Stops any repeats. A failure here will fail the next cell too.
    fn drop(&mut self) {
        if self.repeated.is_some() {
            _ = self.send_rej(RejReason::CONSUMER);
        }
    }
}

fn padded<const N: usize>(data: &[u8]) -> [u8; N] {
    std::array::from_fn(|at| data.get(at).copied().unwrap_or(0))
}
