//! Applying each case's faults to the MADs of its VLAN, on the host. No guest knows of them.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use mad_wire::Mad;
use mad_wire::cm::{MessageKind, Req};

use super::cases::{Case, Fault};

/// After the headers of Ethernet with a VLAN, IPv4, UDP, BTH and DETH.
const MAD_OFFSET: usize = 18 + 20 + 8 + 12 + 8;
const EARLIER_LOSS: [Fault; 2] = [Fault::Loss(MessageKind::Req), Fault::Loss(MessageKind::Dreq)];

/// Each fault, and when it struck.
type Schedule = Vec<(Fault, Option<Instant>)>;

pub(super) struct Faults {
    cases: Vec<Case>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The port that each VLAN's latest REQ has asked for.
    ports: HashMap<u16, u16>,
    schedules: HashMap<(u16, u16), Schedule>,
}

impl Faults {
    pub(super) fn new(cases: &[Case]) -> Self {
        Self { cases: cases.into(), state: Mutex::default() }
    }

    pub(super) fn passes(&self, frame: &[u8]) -> bool {
        let Some((vlan, mad, kind)) = read(frame) else { return true };
        let State { ports, schedules } = &mut *self.state.lock().unwrap();
        if kind == MessageKind::Req {
            ports.insert(vlan, mad.body::<Req>().service_id().to_port().unwrap().1);
        }
        let (port, now) = (ports[&vlan], Instant::now());
        let faults = match port % 2 {
            0 => &EARLIER_LOSS[..],
            _ => &self.cases[usize::from(vlan) - 1].faults,
        };
        let schedule = schedules.entry((vlan, port));
        let schedule = schedule.or_insert_with(|| faults.iter().map(|&it| (it, None)).collect());
        !schedule.iter_mut().any(|(fault, struck)| match *fault {
            Fault::Loss(of) => of == kind && struck.replace(now).is_none(),
            Fault::Outage(of, seconds) => {
                *struck = struck.or((of == kind).then_some(now));
                struck.is_some_and(|began| now - began < Duration::from_secs(seconds))
            }
            Fault::Crash => {
                *struck = struck.or((kind == MessageKind::Rej).then_some(now));
                kind == MessageKind::Dreq && struck.is_none()
            }
        })
    }

    /// Whether each fault has met its message, in the round with this first port.
    pub(super) fn have_all_struck(&self, vlan: u16, first_port: u16) -> bool {
        let schedules = &self.state.lock().unwrap().schedules;
        (first_port + u16::from(!self.cases[usize::from(vlan) - 1].follows_loss)..=first_port + 1)
            .all(|port| {
                schedules.get(&(vlan, port)).is_some_and(|it| it.iter().all(|(_, at)| at.is_some()))
            })
    }
}

fn read(frame: &[u8]) -> Option<(u16, Mad, MessageKind)> {
    let [0x81, 0, high, low, 8, 0] = *frame.get(12..)?.first_chunk()? else { return None };
    let mad = Mad::from_bytes(frame.get(MAD_OFFSET..MAD_OFFSET + size_of::<Mad>())?)?;
    let kind = MessageKind::from_attribute_id(mad.header.attribute_id())?;
    Some((u16::from_be_bytes([high, low]) & 0xfff, mad, kind))
}
