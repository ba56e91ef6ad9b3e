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
    UmadTransport::open_in(tree.sysfs(), Box::new(devices.clone()))?.with_some_port()
}

fn get(port: PortId, class: Class) -> Transmit {
    let mad = Mad::new(MadHeader::of(class, 1, Method::GET, AttributeId(0x11)));
    Transmit::new(Address::new(port, Lid(7)), mad)
}

/// What a driver would be told in a turn at this time.
fn turn(transport: &mut UmadTransport, seconds: u64) -> Vec<Input> {
    transport.reactor.wait(Duration::ZERO);
    let now = Instant::ZERO + Duration::from_secs(seconds);
    std::iter::from_fn(|| transport.next_input(now)).collect()
}
