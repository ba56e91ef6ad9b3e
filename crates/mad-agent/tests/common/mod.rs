//! What the tests share.
#![allow(dead_code, unreachable_pub)]

use std::time::Duration;

use mad_agent::*;
use mad_wire::{AttributeId, Class, Guid, Lid, Mad, MadHeader, Method, PortId};

pub const PORT: PortId = PortId { guid: Guid(1), number: 1 };
pub const PEER: Address = lid(9);
pub const START: Instant = Instant::ZERO;

pub const fn lid(lid: u16) -> Address {
    Address::new(PORT, Lid(lid))
}

pub fn mad(class: Class, method: Method) -> Mad {
    Mad::new(MadHeader::of(class, 1, method, AttributeId(0x10)))
}

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn limited(change: impl FnOnce(&mut Limits)) -> Dispatcher {
    let (mut dispatcher, mut limits) = (Dispatcher::new(0), Limits::default());
    change(&mut limits);
    dispatcher.set_limits(START, limits);
    dispatcher
}

pub fn ask(dispatcher: &mut Dispatcher, to: Address, request: Mad) -> TransactionId {
    dispatcher.request(START, to, request, Patience::default()).unwrap()
}

pub fn sent(dispatcher: &mut Dispatcher) -> Vec<Transmit> {
    std::iter::from_fn(|| dispatcher.poll_transmit()).collect()
}

pub fn events(dispatcher: &mut Dispatcher) -> Vec<Event> {
    std::iter::from_fn(|| dispatcher.poll_event()).collect()
}

/// The cause in the one event that is waiting.
pub fn failure(dispatcher: &mut Dispatcher) -> Failure {
    match &events(dispatcher)[..] {
        [Event::Failed { cause, .. }] => cause.clone(),
        other => panic!("{other:?}"),
    }
}

/// Lets time pass until no timer is left, and says how much that was.
pub fn run_out(dispatcher: &mut Dispatcher) -> Duration {
    let mut now = START;
    while let Some(next) = dispatcher.poll_timeout() {
        now = now.max(next);
        dispatcher.handle_timeout(now);
    }
    now - START
}
