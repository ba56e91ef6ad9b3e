//! Two dispatchers on a seeded link that loses, repeats and reorders.

mod common;

use std::collections::BTreeMap;

use common::*;
use mad_agent::*;
use mad_wire::{Class, Mad, Method};

const CLIENT: usize = 0;
const SERVER: usize = 1;

struct Link {
    ends: [Dispatcher; 2],
    random: fastrand::Rng,
    loss: u8,
    /// Whether bits of the RMPP header are flipped too.
    garbles: bool,
    now: Instant,
    flying: BTreeMap<(Instant, u64), (usize, Mad)>,
    carried: u64,
}

impl Link {
    fn new(seed: u64, loss: u8) -> Self {
        let (ends, random) = ([seed, !seed].map(Dispatcher::new), fastrand::Rng::with_seed(seed));
        Self { ends, random, loss, garbles: false, now: START, flying: BTreeMap::new(), carried: 0 }
    }

    fn carry(&mut self, from: usize, mut mad: Mad) {
        if !mad.header.is_response() {
            // As umad does.
            mad.header.set_tid_high(0x100 + from as u32);
        }
        if self.garbles && self.random.u8(..20) == 0 {
            mad.data[self.random.usize(..12)] ^= 1 << self.random.u8(..8);
        }
        let mut happens = || self.random.u8(..100) < self.loss;
        let (copies, is_late) = (u8::from(!happens()) + u8::from(happens()), happens());
        for _ in 0..copies {
            self.carried += 1;
            let arrival = self.now + ms(if is_late { self.random.u64(2..300) } else { 1 });
            self.flying.insert((arrival, self.carried), (1 - from, mad));
        }
    }

    /// Runs until all is quiet, and returns the client's events. The server checks each request
    /// against `asked`, and answers with `reply`.
    fn run(&mut self, asked: Option<&[u8]>, reply: Option<&[u8]>) -> Vec<Event> {
        loop {
            for event in events(&mut self.ends[SERVER]) {
                let Event::Request { from, mad, body, .. } = event else { continue };
                assert!(self.garbles || asked.is_none() || body.complete(&mad) == asked);
                let (server, now) = (&mut self.ends[SERVER], self.now);
                _ = match reply {
                    Some(data) => server.respond_with_body(now, from, &mad, mad, data.into()).err(),
                    None => server.respond(now, from, &mad, mad).err(),
                };
            }
            for end in [CLIENT, SERVER] {
                sent(&mut self.ends[end]).iter().for_each(|transmit| self.carry(end, transmit.mad));
            }
            let arrival = self.flying.keys().next().map(|&(at, _)| at);
            let timers = self.ends.iter().filter_map(Dispatcher::poll_timeout);
            let Some(now) = timers.chain(arrival).min() else { break };
            self.now = now;
            if arrival == Some(now) {
                let (_, (to, mad)) = self.flying.pop_first().unwrap();
                self.ends[to].handle_mad(now, &PEER, &mad);
            }
            self.ends.iter_mut().for_each(|end| end.handle_timeout(now));
        }
        events(&mut self.ends[CLIENT])
    }

    fn exchange(&mut self, head: Mad, asked: Option<&[u8]>, reply: Option<&[u8]>) -> Event {
        self.ends[SERVER].register(PORT, Registration::of(&head)).unwrap();
        let (client, mut patience) = (&mut self.ends[CLIENT], Patience::default());
        patience.retries = 15;
        match asked {
            Some(data) => client.request_with_body(START, PEER, head, data.into(), patience),
            None => client.request(START, PEER, head, patience),
        }
        .unwrap();
        let [event] = self.run(asked, reply).try_into().expect("one event");
        event
    }
}

fn noise(size: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(size as u64);
    (0..size).map(|_| random.u8(..)).collect()
}

fn assert_carries(event: &Event, data: &[u8], seed: u64) {
    match event {
        Event::Response { mad, body, .. } => assert!(body.complete(mad) == Some(data), "{seed}"),
        other => panic!("seed {seed}: {other:?}"),
    }
}

#[test]
fn every_class_carries_every_awkward_size_both_ways() {
    for class in [0x03, 0x06, 0x10, 0x12, 0x30, 0x4f].map(Class) {
        let one = class.data_size();
        for size in [0, 1, one - 1, one, one + 1, 2 * one, 65 * one, 65 * one + 1, 200 * one] {
            for (seed, loss) in (0..12).zip([0, 2, 10].into_iter().cycle()) {
                let (data, mut link) = (noise(size), Link::new(seed, loss));
                let event = link.exchange(mad(class, Method::SET), Some(&data), Some(&data));
                assert_carries(&event, &data, seed);
            }
        }
    }
}

#[test]
fn the_node_records_of_50_000_nodes_cost_few_repeats() {
    let (table, mut link) = (noise(50_000 * 112), Link::new(1, 2));
    let event = link.exchange(mad(Class::SUBNET_ADMIN, Method::GET_TABLE), None, Some(&table));
    assert_carries(&event, &table, 1);
    assert!(link.carried < 2 * 28_000, "{}", link.carried);
}

#[test]
fn a_long_set_gets_a_short_response_and_a_long_send_none() {
    for seed in 0..20 {
        let data = noise(50_000);
        let event = Link::new(seed, 5).exchange(mad(Class(0x30), Method::SET), Some(&data), None);
        assert_carries(&event, &data[..216], seed);
        let event = Link::new(seed, 5).exchange(mad(Class(0x30), Method::SEND), Some(&data), None);
        assert!(matches!(event, Event::Delivered { .. }), "seed {seed}: {event:?}");
    }
}

#[test]
fn garbled_headers_end_a_transaction_once_and_leave_no_timer() {
    let mut failures = 0;
    for seed in 0..2000 {
        let (data, mut link) = (noise(seed as usize * 3), Link::new(seed, 5));
        link.garbles = true;
        let event = link.exchange(mad(Class::SUBNET_ADMIN, Method::SET), Some(&data), Some(&data));
        failures += u32::from(matches!(event, Event::Failed { .. }));
    }
    assert!((200..1800).contains(&failures), "{failures}");
}
