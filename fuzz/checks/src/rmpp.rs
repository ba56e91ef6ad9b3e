//! Transfers between two dispatchers, on a link where the fuzzer loses, repeats, reorders, delays
//! and garbles.
//!
//! What is put together is what was sent, each transfer gets exactly one outcome, and without a
//! fault or a tight limit that outcome is success.

use std::collections::{BTreeMap, VecDeque};

use mad_agent::{
    Address, Body, Dispatcher, Event, Instant, Limits, Patience, Registration, TransactionId,
};
use mad_wire::{AttributeId, Class, Guid, Lid, Mad, MadHeader, Method, PortId};

use crate::choices::Choices;

const PEER: Address = Address::new(PortId { guid: Guid(1), number: 1 }, Lid(9));
const CLASSES: [Class; 4] = [Class(0x03), Class(0x06), Class(0x10), Class(0x30)];
const METHODS: [Method; 3] = [Method::SET, Method::GET_TABLE, Method::SEND];
const MAX_EXCHANGES: usize = 8;

/// Panics if a property does not hold.
pub fn run(bytes: &[u8]) {
    let choose = &mut Choices::new(bytes);
    let mut link = Link::new(choose);
    link.begin(choose);
    while choose.are_left() {
        link.step(choose);
    }
    for _ in 0..1_000_000 {
        if let Some(packet) = link.flying.pop_front() {
            link.deliver(packet);
        } else if let Some(next) = link.ends.iter().filter_map(Dispatcher::poll_timeout).min() {
            link.run_to(next);
        } else {
            return assert!(link.open.is_empty(), "no outcome: {:?}", link.open);
        }
    }
    panic!("the link never falls quiet");
}

struct Link {
    ends: [Dispatcher; 2],
    now: Instant,
    /// Each with the end that it goes to.
    flying: VecDeque<(usize, Mad)>,
    /// The sizes of a request and its response, by their attribute modifier.
    sizes: Vec<[usize; 2]>,
    open: BTreeMap<(usize, TransactionId), usize>,
    may_fail: bool,
    is_garbled: bool,
}

/// No two segments of any two messages are alike.
fn content(exchange: usize, is_response: bool, size: usize) -> Vec<u8> {
    let first = ((2 * exchange + usize::from(is_response)) as u32) << 24;
    (first..).flat_map(u32::to_be_bytes).take(size).collect()
}

impl Link {
    fn new(choose: &mut Choices<'_>) -> Self {
        let (mut ends, may_fail) = ([1, 2].map(Dispatcher::new), choose.any());
        for end in &mut ends {
            let mut limits = Limits::default();
            if may_fail {
                (limits.body_size, limits.memory) =
                    (100 * choose.below(256), 200 * choose.below(256));
                limits.transfers = choose.below(16);
                limits.transfer_time = choose.time();
            }
            end.set_limits(Instant::ZERO, limits);
            for (class, method) in CLASSES.iter().flat_map(|&class| METHODS.map(|it| (class, it))) {
                end.register(PEER.port, Registration::of(&head(class, method))).unwrap();
            }
        }
        let (now, flying, sizes, open) = Default::default();
        Self { ends, now, flying, sizes, open, may_fail, is_garbled: false }
    }

    fn begin(&mut self, choose: &mut Choices<'_>) {
        let (end, exchange) = (choose.below(2), self.sizes.len());
        let mut mad = head(choose.one_of(&CLASSES), choose.one_of(&METHODS));
        mad.header.set_attribute_modifier(exchange as u32);
        let segment = mad.header.class().data_size();
        let mut size =
            || segment * choose.one_of(&[0, 1, 2, 3, 9, 33, 64, 65, 130]) + choose.below(segment);
        self.sizes.push([size(), size()]);
        let (asker, patience) = (&mut self.ends[end], Patience::default());
        let asked = if mad.header.method() == Method::GET_TABLE {
            asker.request(self.now, PEER, mad, patience)
        } else {
            let body = content(exchange, false, self.sizes[exchange][0]);
            asker.request_with_body(self.now, PEER, mad, body, patience)
        };
        assert!(asked.is_ok() || self.may_fail);
        self.open.extend(asked.map(|id| ((end, id), exchange)));
        self.drain(end);
    }

    fn step(&mut self, choose: &mut Choices<'_>) {
        let (action, number) = (choose.below(8), choose.below(256));
        let place = number % self.flying.len().max(1);
        match action {
            0 if self.sizes.len() < MAX_EXCHANGES => return self.begin(choose),
            0..=2 => {
                for _ in 0..=number {
                    let Some(packet) = self.flying.pop_front() else { break };
                    self.deliver(packet);
                }
                return;
            }
            3 => {
                // What is in flight is thereby delayed, which is a fault too.
                self.may_fail = true;
                self.run_to(self.now + choose.time());
            }
            _ if self.flying.is_empty() => return,
            4 => drop(self.flying.remove(place)),
            5 => self.flying.push_back(self.flying[place]),
            6 => self.flying.swap(0, place),
            _ => {
                choose.garble(&mut self.flying[place].1.data[..12]);
                self.is_garbled = true;
            }
        }
        self.may_fail = true;
    }

    fn run_to(&mut self, time: Instant) {
        self.now = self.now.max(time);
        for end in 0..2 {
            self.ends[end].handle_timeout(self.now);
            self.drain(end);
        }
    }

    fn deliver(&mut self, (end, mad): (usize, Mad)) {
        self.ends[end].handle_mad(self.now, &PEER, &mad);
        self.drain(end);
    }

    fn drain(&mut self, end: usize) {
        while let Some(event) = self.ends[end].poll_event() {
            self.take(end, event);
        }
        while let Some(transmit) = self.ends[end].poll_transmit() {
            let mut mad = transmit.mad;
            if !mad.header.is_response() {
                // As umad does.
                mad.header.set_tid_high(0x100 + end as u32);
            }
            self.flying.push_back((1 - end, mad));
        }
    }

    fn take(&mut self, end: usize, event: Event) {
        let mut close = |id| self.open.remove(&(end, id)).expect("a second outcome");
        match event {
            Event::Request { from, mad, body, .. } => {
                let exchange = mad.header.attribute_modifier() as usize;
                if mad.header.method() != Method::GET_TABLE {
                    self.check(end, exchange, &mad, body);
                }
                let body = content(exchange, true, self.sizes[exchange][1]);
                let sent = self.ends[end].respond_with_body(self.now, from, &mad, mad, body);
                self.open.extend(sent.map(|id| ((end, id), exchange)));
            }
            Event::Response { transaction, mad, body, .. } => {
                let exchange = close(transaction);
                self.check(end, exchange, &mad, body);
            }
            Event::Delivered { transaction, .. } => drop(close(transaction)),
            Event::Failed { transaction, cause, .. } => {
                close(transaction);
                assert!(self.may_fail, "{cause}");
            }
            other => panic!("{other:?}"),
        }
    }

    fn check(&self, end: usize, exchange: usize, mad: &Mad, body: Body) {
        let (is_response, limits) = (mad.header.is_response(), self.ends[end].limits());
        let size = self.sizes[exchange][usize::from(is_response)];
        assert!(self.is_garbled || body == Body::Reassembled(content(exchange, is_response, size)));
        if let Body::Reassembled(data) = body {
            assert!(data.capacity() <= limits.body_size.min(limits.memory));
        }
    }
}

fn head(class: Class, method: Method) -> Mad {
    Mad::new(MadHeader::of(class, 1, method, AttributeId(0x10)))
}
