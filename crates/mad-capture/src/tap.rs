//! A transport that shows its MADs to a [`Capture`].

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, SystemTime};

use mad_agent::{Address, GidKind, Instant, Namespace, Port, Registration, Transmit};
use mad_port::{
    Destination, Error, Flow, Input, IpRoute, NamespaceSockets, Scheduler, Sent, Transport,
};
use mad_wire::{Lid, Mad, PKey, PortId, Qpn};

use crate::{Capture, Endpoint, Envelope};

/// The most MADs that are remembered on their way back to this host.
const MAX_ECHOES: usize = 1024;

#[derive(Debug)]
pub(crate) struct Tap {
    inner: Box<dyn Transport>,
    capture: Capture,
    /// An address has the places of our LID and P_Key, and these have their values.
    ports: Vec<Port>,
    /// One moment on the transport's clock, and as the time since 1970.
    began: (Instant, Duration),
    /// What we sent to our own host. It may come back to us, and must not look like a repeat.
    echoes: VecDeque<Mad>,
}

impl Tap {
    pub(crate) fn new(inner: Box<dyn Transport>, capture: Capture) -> Self {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let began = (inner.scheduler().now(), since_1970);
        Self { began, ports: inner.ports(), inner, capture, echoes: VecDeque::new() }
    }

    fn record(&self, now: Instant, envelope: Envelope, mad: &Mad) {
        self.capture.record(self.began.1 + (now - self.began.0), envelope, mad);
    }

    fn record_sent(&mut self, now: Instant, Transmit { to, mad, .. }: &Transmit) {
        self.record(now, self.way_to(to, mad), mad);
        if self.is_own(to) {
            if self.echoes.len() == MAX_ECHOES {
                self.echoes.pop_front();
            }
            self.echoes.push_back(*mad);
        }
    }

    fn record_received(&mut self, now: Instant, from: &Address, mad: &Mad) {
        let is_echo = |sent: &Mad| {
            let mut header = sent.header;
            *header.set_tid_high(mad.header.tid_high()) == mad.header && sent.data == mad.data
        };
        match self.is_own(from).then(|| self.echoes.iter().position(is_echo)).flatten() {
            Some(place) => drop(self.echoes.remove(place)),
            None => self.record(now, self.way_to(from, mad).reversed(), mad),
        }
    }

    fn is_own(&self, peer: &Address) -> bool {
        self.ports.iter().any(|port| match peer.grh {
            Some(grh) => port.find_gid(grh.remote).is_some(),
            None => peer.lid.0 - u16::from(port.path_bits(peer.lid)) == port.lid.0,
        })
    }

    fn way_to(&self, peer: &Address, mad: &Mad) -> Envelope {
        let port = self.ports.iter().find(|port| port.id == peer.port);
        let carrier = match (port.is_none_or(Port::is_roce), peer.grh) {
            // An entry that calls itself InfiniBand on a RoCE port is RoCE v1.
            (true, Some(grh)) if grh.local.kind == GidKind::RoceV2 => GidKind::RoceV2,
            (true, Some(_)) => GidKind::RoceV1,
            _ => GidKind::InfiniBand,
        };
        let own_lid = match peer.lid {
            Lid::PERMISSIVE => Lid::PERMISSIVE,
            _ => Lid(port.map_or(0, |port| port.lid.0) | u16::from(peer.path_bits)),
        };
        let end = |lid, gid, qpn| Endpoint {
            lid: (carrier == GidKind::InfiniBand).then_some(lid),
            gid,
            qpn,
        };
        let qpn = mad.header.class().qpn();
        let ours = end(own_lid, peer.grh.map(|grh| grh.local.gid), qpn);
        let theirs = end(peer.lid, peer.grh.map(|grh| grh.remote), peer.qpn.unwrap_or(qpn));
        let pkey = port.and_then(|port| port.pkeys.get(usize::from(peer.pkey_index)));
        let pkey = pkey.copied().unwrap_or(PKey::DEFAULT);
        Envelope { pkey, sl: peer.sl, ..Envelope::between(carrier, ours, theirs) }
    }
}

impl Transport for Tap {
    fn send(&mut self, now: Instant, transmit: &Transmit) -> Result<Sent, Error> {
        let sent = self.inner.send(now, transmit)?;
        if sent == Sent::Now {
            self.record_sent(now, transmit);
        }
        Ok(sent)
    }

    fn poll(&mut self, now: Instant) -> Option<Input> {
        let input = self.inner.poll(now)?;
        match &input {
            Input::Received(from, mad) => self.record_received(now, from, mad),
            Input::Unparked(transmit, Ok(())) => self.record_sent(now, transmit),
            Input::PortAdded(_) | Input::PortChanged(_) | Input::PortRemoved(_) => {
                self.ports = self.inner.ports();
            }
            _ => {}
        }
        Some(input)
    }

    fn scheduler(&self) -> Arc<dyn Scheduler> {
        self.inner.scheduler()
    }

    fn seed(&mut self) -> u64 {
        self.inner.seed()
    }

    fn ports(&self) -> Vec<Port> {
        self.inner.ports()
    }

    fn claim(&mut self, port: PortId, registration: Registration) -> Result<(), Error> {
        self.inner.claim(port, registration)
    }

    fn release(&mut self, port: PortId, registration: Registration) {
        self.inner.release(port, registration);
    }

    fn set_is_sm(&mut self, port: PortId, is_sm: bool) -> Result<(), Error> {
        self.inner.set_is_sm(port, is_sm)
    }

    fn resolve(&mut self, now: Instant, destination: Destination) -> Poll<Result<IpRoute, Error>> {
        self.inner.resolve(now, destination)
    }

    fn poll_timeout(&self) -> Option<Instant> {
        self.inner.poll_timeout()
    }

    fn refresh(&mut self, now: Instant) {
        self.inner.refresh(now);
    }

    fn has_route(&mut self, flow: Flow) -> bool {
        self.inner.has_route(flow)
    }

    fn need_status(&mut self, now: Instant) -> bool {
        self.inner.need_status(now)
    }

    fn recheck(&mut self, now: Instant, port: PortId) {
        self.inner.recheck(now, port);
    }

    fn kernel_may_join(&self, port: PortId) -> bool {
        self.inner.kernel_may_join(port)
    }

    fn user_of(&self, port: PortId, qpn: Qpn) -> Option<u32> {
        self.inner.user_of(port, qpn)
    }

    fn add_namespace(&mut self, id: Namespace, sockets: NamespaceSockets) -> Result<(), Error> {
        self.inner.add_namespace(id, sockets)
    }

    fn remove_namespace(&mut self, id: Namespace) {
        self.inner.remove_namespace(id);
    }
}
