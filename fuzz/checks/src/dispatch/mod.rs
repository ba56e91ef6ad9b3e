//! One dispatcher under any row of calls, arrivals and clock steps, and directed routes.
//!
//! Each transaction gets exactly one outcome, a request reaches only the agent that asked for it,
//! no window or queue is overfilled, and in the end no timer is left.

mod directed;

use std::collections::BTreeMap;

use mad_agent::{
    Address, AgentId, Dispatcher, Event, GidEntry, GidKind, Instant, Limits, Patience, Port,
    Registration, TransactionId, Transmit,
};
use mad_wire::rmpp::{RmppHeader, RmppStatus};
use mad_wire::{
    AttributeId, Class, ClassPortInfo, Gid, Guid, Lid, Mad, MadHeader, Method, PKey, PortId, Qpn,
    Status,
};

use crate::choices::Choices;

const PORTS: [PortId; 2] =
    [PortId { guid: Guid(1), number: 1 }, PortId { guid: Guid(1), number: 2 }];
const CLASSES: [u8; 7] = [0x04, 0x03, 0x30, 0x81, 0x01, 0x07, 0x09];
const METHODS: [u8; 7] = [0x01, 0x02, 0x03, 0x05, 0x06, 0x12, 0x13];

/// Panics if a property does not hold.
pub fn run(bytes: &[u8]) {
    let choose = &mut Choices::new(bytes);
    let mut model = Model::new(choose);
    while choose.are_left() {
        model.step(choose);
        model.drain();
    }
    for _ in 0..100_000 {
        let Some(next) = model.dispatcher.poll_timeout() else {
            return assert!(model.open.is_empty(), "no outcome: {:?}", model.open);
        };
        model.run_to(next);
        model.drain();
    }
    panic!("the timers never end");
}

struct Model {
    dispatcher: Dispatcher,
    now: Instant,
    agents: Vec<(AgentId, PortId, Registration)>,
    /// `None` for a response of ours.
    open: BTreeMap<TransactionId, Option<Asked>>,
    ids: Vec<TransactionId>,
    sent: Vec<Transmit>,
    received: Vec<(Address, Mad)>,
}

#[derive(Debug)]
struct Asked {
    port: PortId,
    /// Its attribute modifier is its place in `ids`.
    header: MadHeader,
    tids: Vec<u32>,
}

impl Model {
    fn new(choose: &mut Choices<'_>) -> Self {
        let (mut dispatcher, mut limits) =
            (Dispatcher::new(choose.any::<u32>().into()), Limits::default());
        (limits.gsi_window, limits.queue) = (1 + choose.below(4), 2 + choose.below(8));
        (limits.transfers, limits.memory, limits.body_size) = (5, 3000, 2000);
        dispatcher.set_limits(Instant::ZERO, limits);
        let mut port = Port::default();
        (port.id, port.pkeys) = (PORTS[0], vec![PKey::DEFAULT, PKey(0x8001)]);
        port.gids.push(GidEntry::default());
        dispatcher.set_port(&port);
        let (now, agents, open, ids, sent, received) = Default::default();
        Self { dispatcher, now, agents, open, ids, sent, received }
    }

    fn step(&mut self, choose: &mut Choices<'_>) {
        let (dispatcher, now) = (&mut self.dispatcher, self.now);
        match choose.below(14) {
            0 => self.register(choose),
            1 | 2 => self.ask(choose),
            3 | 4 => self.answer_ours(choose),
            5 => self.take_request(choose),
            6 => self.respond(choose),
            7 => self.run_to(now + choose.time()),
            8 => match choose.recent(&self.sent) {
                Some(it) if choose.any() => dispatcher.handle_send_failure(now, it, &"refused"),
                Some(it) => dispatcher.handle_undelivered(now, it.to.port, &it.mad.header),
                None => {}
            },
            9 => {
                if let Some(id) = choose.recent(&self.ids) {
                    dispatcher.cancel(now, *id);
                    self.open.remove(id);
                }
            }
            10 if !self.agents.is_empty() => {
                dispatcher.unregister(self.agents.remove(choose.below(self.agents.len())).0);
            }
            11 => dispatcher.handle_port_gone(now, choose.one_of(&PORTS)),
            12 => {
                let from = any_peer(choose);
                if let Some(mad) = Mad::from_bytes(choose.bytes()) {
                    dispatcher.handle_mad(now, &from, &mad);
                }
            }
            _ => directed::walk(choose),
        }
    }

    fn run_to(&mut self, time: Instant) {
        self.now = self.now.max(time);
        self.dispatcher.handle_timeout(self.now);
    }

    fn agent_for(&self, port: PortId, wanted: &Registration) -> Option<AgentId> {
        self.agents.iter().find(|it| it.1 == port && it.2.overlaps(wanted)).map(|it| it.0)
    }

    fn register(&mut self, choose: &mut Choices<'_>) {
        let (port, wanted) = (choose.one_of(&PORTS), Registration::of(&any_request(choose)));
        let agent = self.dispatcher.register(port, wanted);
        assert_eq!(agent.is_err(), self.agent_for(port, &wanted).is_some());
        self.agents.extend(agent.map(|agent| (agent, port, wanted)));
    }

    fn ask(&mut self, choose: &mut Choices<'_>) {
        let (to, mut mad, mut patience) =
            (any_peer(choose), any_request(choose), Patience::default());
        mad.header.set_attribute_modifier(self.ids.len() as u32);
        if choose.any() {
            (patience.timeout, patience.retries) = (choose.time(), choose.any());
            patience.deadline = choose.any::<bool>().then(|| choose.time());
        }
        let asked = match any_body(choose) {
            Some(body) => self.dispatcher.request_with_body(self.now, to, mad, body, patience),
            None => self.dispatcher.request(self.now, to, mad, patience),
        };
        if let Ok(id) = asked {
            self.begin(id, Some(Asked { port: to.port, header: mad.header, tids: Vec::new() }));
        }
    }

    fn begin(&mut self, id: TransactionId, asked: Option<Asked>) {
        assert!(!self.ids.contains(&id));
        self.ids.push(id);
        self.open.insert(id, asked);
    }

    /// The peer answers or acknowledges something that we sent, at any time and any number of times.
    fn answer_ours(&mut self, choose: &mut Choices<'_>) {
        let Some(&Transmit { to, mut mad, .. }) = choose.recent(&self.sent) else { return };
        let method = mad.header.method();
        mad.header.set_method(choose.one_of(&[Method(method.0 ^ 0x80), method.response()]));
        mad.header.set_status(choose.one_of(&[Status(0), Status::BUSY, Status::REDIRECT]));
        *mad.rmpp_header_mut() = any_rmpp(choose);
        if mad.header.status() == Status::REDIRECT {
            let mut info = ClassPortInfo::new();
            info.set_redirect_lid(Lid(choose.one_of(&[9, 2, 0, 0xc000])));
            info.set_redirect_qpn(Qpn::from_low_bits(choose.one_of(&[1, 0, 5])));
            info.set_redirect_gid(Gid([choose.one_of(&[0, 0xfe]); 16]));
            info.set_redirect_pkey(PKey(choose.one_of(&[0, 0x8001, 0x8002])));
            let bytes = info.as_bytes();
            let room = bytes.len().min(mad.payload().len());
            mad.payload_mut()[..room].copy_from_slice(&bytes[..room]);
        }
        choose.garble(&mut mad.data);
        self.dispatcher.handle_mad(self.now, &to, &mad);
    }

    fn take_request(&mut self, choose: &mut Choices<'_>) {
        let (from, mut mad) = (any_peer(choose), any_request(choose));
        mad.header.set_tid_low(choose.below(8) as u32);
        *mad.rmpp_header_mut() = any_rmpp(choose);
        let before = self.received.len();
        self.dispatcher.handle_mad(self.now, &from, &mad);
        self.drain();
        if !mad.header.class().uses_rmpp() {
            let is_wanted = self.agent_for(from.port, &Registration::of(&mad)).is_some();
            assert_eq!(self.received[before..], [(from, mad)][..is_wanted.into()]);
        }
    }

    fn respond(&mut self, choose: &mut Choices<'_>) {
        let Some(&(to, request)) = choose.recent(&self.received) else { return };
        let (dispatcher, now) = (&mut self.dispatcher, self.now);
        let Some(body) = any_body(choose) else {
            return dispatcher.respond(now, to, &request, request).unwrap_or_default();
        };
        if let Ok(id) = dispatcher.respond_with_body(now, to, &request, request, body) {
            self.begin(id, None);
        }
    }

    fn drain(&mut self) {
        while let Some(transmit) = self.dispatcher.poll_transmit() {
            let header = transmit.mad.header;
            if transmit.response_timeout.is_some()
                && let Some(id) = self.ids.get(header.attribute_modifier() as usize)
                && let Some(Some(asked)) = self.open.get_mut(id)
            {
                asked.tids.push(header.tid_low());
            }
            self.sent.push(transmit);
        }
        while let Some(event) = self.dispatcher.poll_event() {
            self.take(event);
        }
        let limits = self.dispatcher.limits();
        for (qpn, window) in [(Qpn::SMI, limits.smi_window), (Qpn::GSI, limits.gsi_window)] {
            for port in PORTS {
                let all = self.open.values().flatten();
                let lane = all.filter(|it| it.port == port && it.header.class().qpn() == qpn);
                assert!(lane.clone().count() <= window + limits.queue);
                assert!(lane.filter(|it| !it.tids.is_empty()).count() <= window);
            }
        }
    }

    fn take(&mut self, event: Event) {
        let mut end = |id| self.open.remove(&id).expect("a second outcome, or one after cancel");
        match event {
            Event::Request { agent, from, mad, .. } => {
                assert!(!mad.header.is_response());
                assert_eq!(Some(agent), self.agent_for(from.port, &Registration::of(&mad)));
                self.received.push((from, mad));
            }
            Event::Response { transaction, from, mad, .. } => {
                let asked = end(transaction).expect("a response has no response");
                assert_eq!((from.port, mad.header.class()), (asked.port, asked.header.class()));
                let is_send = asked.header.method() == Method::SEND;
                assert!(is_send || asked.tids.contains(&mad.header.tid_low()), "an unsent TID");
            }
            Event::Delivered { transaction, .. } => {
                assert!(end(transaction).is_none_or(|it| it.header.method() == Method::SEND));
            }
            Event::Failed { transaction, .. } => drop(end(transaction)),
            other => panic!("{other:?}"),
        }
    }
}

fn any_peer(choose: &mut Choices<'_>) -> Address {
    let which = choose.below(8);
    let port = PORTS[which / 4];
    let local =
        GidEntry::new(0, Gid::from(std::net::IpAddr::from([192, 0, 2, 1])), GidKind::RoceV2, 1);
    match which % 4 {
        3 => Address::global(port, local, Gid::from(std::net::IpAddr::from([192, 0, 2, 2]))),
        lid => Address::new(port, Lid(1 + lid as u16)),
    }
}

fn any_request(choose: &mut Choices<'_>) -> Mad {
    let (class, method) = (Class(choose.one_of(&CLASSES)), Method(choose.one_of(&METHODS)));
    Mad::new(MadHeader::of(class, 1, method, AttributeId(0x10)))
}

fn any_body(choose: &mut Choices<'_>) -> Option<Vec<u8>> {
    choose.one_of(&[None, Some(0), Some(300), Some(2000), Some(2001)]).map(|size| vec![7; size])
}

fn any_rmpp(choose: &mut Choices<'_>) -> RmppHeader {
    let (kind, number) = (choose.below(7), choose.below(12) as u32);
    match kind {
        0 => RmppHeader::new(),
        1 => RmppHeader::data(number, false, 0),
        2 => RmppHeader::data(number, true, 100),
        3 => RmppHeader::ack(number, number + 1),
        4 => RmppHeader::ack(number, number + 64),
        5 => RmppHeader::stop(),
        _ => RmppHeader::abort(RmppStatus::UNSPECIFIED),
    }
}
