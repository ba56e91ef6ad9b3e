//! The transport on made-up sysfs trees and devices. The lab checks it against the kernel.

mod changes;
mod devices;
mod scan;
mod traffic;
pub(super) mod tree;

use std::time::Duration;

use mad_agent::{Address, Instant, Registration, Transmit};
use mad_wire::{AttributeId, Class, Lid, Mad, MadHeader, Method, PortId};

use self::devices::Devices;
use self::tree::Tree;
use super::UmadTransport;
use crate::{Error, Input};

const CM: Registration = Registration::new(Class::CM, 2).method(Method::SEND);
const SMI: Registration = Registration::new(Class::SUBNET_DIRECTED, 1);

fn open(tree: &Tree, devices: &Devices) -> Result<UmadTransport, Error> {
    UmadTransport::open_in(tree.sysfs(), tree.namespaces(), Box::new(devices.clone()))?
        .with_some_port()
}

fn get(port: PortId, class: Class) -> Transmit {
    let mad = Mad::new(MadHeader::of(class, 1, Method::GET, AttributeId(0x11)));
    Transmit::new(Address::new(port, Lid(7)), mad)
}

/// What a driver would be told at this time, in as many turns as its reactor gives it.
fn turn(transport: &mut UmadTransport, seconds: u64) -> Vec<Input> {
    let (now, mut inputs) = (Instant::ZERO + Duration::from_secs(seconds), Vec::new());
    loop {
        let (was_ready, before) = (transport.reactor.wait(Duration::ZERO), inputs.len());
        inputs.extend(std::iter::from_fn(|| transport.next_input(now)));
        transport.ports.wait_for_status();
        inputs.extend(std::iter::from_fn(|| transport.next_input(now)));
        if !was_ready || inputs.len() == before {
            return inputs;
        }
    }
}
