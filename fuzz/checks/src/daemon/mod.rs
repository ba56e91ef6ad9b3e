//! Clients that say anything to the real hub, with losses, kills and a device that comes and goes.
//!
//! Each handle gets exactly one last notice, no quota is passed, a client is ended only with a
//! reason, a bystander notices nothing, and in the end the tables and the journal are empty.

pub(crate) mod bench;

use std::sync::LazyLock;
use std::time::Duration;

use mad_cm::{Offer, Serves, Service};
use mad_engine::protocol::Request;
use mad_engine::{Decision, Handle, Notice};
use mad_sim::Faults;
use mad_wire::{QKey, Qpn, ServiceId};
use serde_json::Value;

use self::bench::{Bench, Client};
use crate::choices::Choices;
use crate::frames::frame;

/// A request of each kind, as version 1 has them.
static SAMPLES: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let lines = include_str!("../../../../crates/mad-engine/tests/v1/requests.jsonl").lines();
    lines.map(|line| serde_json::from_str(line).unwrap()).collect()
});
const WORDS: &str = "192.0.2.1:7000 192.0.2.1:7001 192.0.2.1:0 192.0.2.1:80 0.0.0.0:7000 [::]:7000 \
    [fe80::1%2]:7000 192.0.2.1 192.0.2.9 127.0.0.1 224.0.0.1 :: ::ffff:192.0.2.1 fe80::1 0x0 \
    Connections Lookups Nothing Rc Uc Xrc RoceV1 InfiniBand";
const BYSTANDER: usize = 2;
/// A socket takes this many small writes without a reader.
const MAX_STEPS: u32 = 128;

/// Panics if a property does not hold.
pub fn run(bytes: &[u8]) {
    let (choose, mut bench) = (&mut Choices::new(bytes), Bench::new());
    let quotas = &mut bench.settings.quotas;
    (quotas.listeners, quotas.ids, quotas.backlog, quotas.queued_events) = (4, 24, 3, 128);
    bench.start().unwrap();
    bench.clients = (0..=BYSTANDER).map(|_| bench.client(None)).collect();
    let (service, serves) = (Service::Id(ServiceId(0xb5)), Serves::Nothing);
    bench.clients[BYSTANDER].send(&Request::Listen {
        handle: Handle(1),
        service,
        serves,
        backlog: 0,
    });
    bench.run_for(Duration::ZERO);

    for serial in 1..=MAX_STEPS {
        if !choose.are_left() {
            break;
        }
        step(&mut bench, choose, serial);
    }
    bench.run_for(Duration::ZERO);
    let bystander = &bench.clients[BYSTANDER];
    assert!(bystander.is_heard() && bystander.news.is_empty(), "{:?}", bystander.news);
    bench.host.restore_device();
    bench.finish();
}

fn step(bench: &mut Bench, choose: &mut Choices<'_>, serial: u32) {
    let action = choose.below(32);
    let (action, who) = (action / 2, action % 2);
    let client = &mut bench.clients[who];
    match action {
        0..=4 => {
            let request = any_request(client, choose, serial);
            client.write(&frame(&request));
            // With 0 the next request comes in the same read.
            if action == 0 {
                return;
            }
        }
        5..=7 => agree(client, serial),
        8 => {
            let mut bytes = frame(&any_request(client, choose, serial));
            choose.garble(&mut bytes);
            bytes.truncate(bytes.len().saturating_sub(choose.below(256)));
            client.write(&bytes);
        }
        9 => bench.clients[who] = bench.client(None),
        10 => restart(bench),
        11 | 12 => bench.run_for(choose.time()),
        13 => bench.fabric.set_faults(choose.one_of(&[
            Faults::default(),
            Faults::default().loss(1.0),
            Faults::default().loss(0.3).duplication(0.3).jitter(Duration::from_millis(5)),
        ])),
        14 if who == 0 => bench.host.remove_device(),
        14 => bench.host.restore_device(),
        _ => bench.host.set_link_up(who == 1),
    }
    bench.run_for(Duration::from_millis(1));
    let (status, quotas) = (bench.daemon().status(), bench.settings.quotas);
    assert!(status.listeners <= quotas.listeners && status.clients <= bench.clients.len());
}

/// Each client returns to the successor, and has it check its handles.
fn restart(bench: &mut Bench) {
    bench.run_for(Duration::ZERO);
    bench.start().unwrap();
    for old in std::mem::take(&mut bench.clients) {
        let mut new = bench.client(old.token);
        if old.goodbye.is_none() {
            let checks = old
                .open
                .iter()
                .flat_map(|&handle| frame(&Request::Check { handle, phase: Default::default() }));
            new.write(&checks.collect::<Vec<_>>());
            (new.open, new.known, new.news) = (old.open, old.known, old.news);
        }
        bench.clients.push(new);
    }
}

/// Says yes to all that waits for a decision.
pub(crate) fn agree(client: &mut Client, serial: u32) {
    let mut frames = Vec::new();
    for ((handle, notice), count) in std::mem::take(&mut client.news).into_iter().zip(1..) {
        let qpn = Qpn::from_low_bits(serial << 8 | count);
        let (handle, decision) = match notice {
            Notice::Requested(new, _) => (new, Decision::Accept(Offer::new(qpn))),
            Notice::LookupRequested(new, _) => (new, Decision::AnswerLookup(qpn, QKey(1), vec![])),
            Notice::Replied(_) => (handle, Decision::Establish(Vec::new())),
            _ => continue,
        };
        frames.extend(frame(&Request::Decide { handle, decision }));
    }
    client.write(&frames);
}

/// A sample with a handle that fits, in which up to three values are changed.
fn any_request(client: &Client, choose: &mut Choices<'_>, serial: u32) -> Value {
    let mut request = SAMPLES[choose.below(SAMPLES.len())].clone();
    let Some((kind, fields)) = request.as_object_mut().and_then(|it| it.iter_mut().next()) else {
        return request;
    };
    let recent = choose.recent(&client.known).map_or(1, |handle| handle.0);
    let is_new =
        ["Listen", "Connect", "Lookup", "FindRoute", "Join", "FindGroup"].contains(&&kind[..]);
    fields["handle"] = if is_new { 2 * u64::from(serial) + 1 } else { recent }.into();
    if let Some(qpn) = fields.pointer_mut("/connect/offer/qpn") {
        *qpn = (serial << 8).into();
    }
    for _ in 0..choose.below(4) {
        let mut all = Vec::new();
        leaves(fields, &mut all);
        let place = choose.below(all.len());
        *all[place] = any_value(all[place], choose);
    }
    request
}

fn leaves<'a>(value: &'a mut Value, all: &mut Vec<&'a mut Value>) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(|field| leaves(field, all)),
        // Private data counts as one value.
        Value::Array(_) if value.as_array().unwrap().iter().all(Value::is_u64) => all.push(value),
        Value::Array(items) => items.iter_mut().for_each(|item| leaves(item, all)),
        leaf => all.push(leaf),
    }
}

fn any_value(like: &Value, choose: &mut Choices<'_>) -> Value {
    let words: Vec<_> = WORDS.split_whitespace().collect();
    match like {
        Value::Bool(truth) => (!truth).into(),
        Value::Number(_) => any_number(choose).into(),
        Value::Array(_) => vec![7; choose.below(256)].into(),
        Value::Null if choose.any() => {
            serde_json::json!({ "secs": any_number(choose), "nanos": 0 })
        }
        Value::Null if choose.any() => any_number(choose).into(),
        _ => choose.one_of(&words).into(),
    }
}

/// A small number, or the largest of some width.
fn any_number(choose: &mut Choices<'_>) -> u64 {
    match choose.below(256) {
        small @ ..192 => small as u64,
        wide => u64::MAX >> (wide - 192),
    }
}
