//! What a node does with a directed-route SMP (IBTA volume 1, 14.2.2).
//!
//! Call [`Node::send`] on an SMP that the node itself makes, request or response, and
//! [`Node::receive`] on one that reaches it. Each moves the hop pointer, records the way back, and
//! gives the next [`Step`]. A route may begin and end with a part that goes by LID. The switches
//! within such a part forward the SMP like any packet, and call neither.
//!
//! ```
//! use mad_agent::directed::{Node, Step};
//! use mad_wire::{Attribute, Method, smp::NodeInfo};
//!
//! let (host, switch) = (Node::Adapter { port: 1 }, Node::Switch { ports: 36 });
//! let mut mad = NodeInfo::new().to_mad(Method::GET, 0);
//! mad.set_route(&"0,1".parse().unwrap());
//! assert_eq!(host.send(&mut mad), Step::Out(1));
//! assert_eq!(switch.receive(17, &mut mad), Step::Local);
//!
//! mad.header.set_method(Method::GET_RESP);
//! mad.directed_header_mut().set_returning(true);
//! assert_eq!(switch.send(&mut mad), Step::Out(17));
//! assert_eq!(host.receive(1, &mut mad), Step::Local);
//! ```

use mad_wire::smp::DirectedHeader;
use mad_wire::{Class, DirectedRoute, Lid, Mad};

/// The node that holds the SMP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    /// A channel adapter or a router. It forwards nothing, even between its own ports.
    Adapter {
        /// The port whose QP0 holds the SMP.
        port: u8,
    },
    /// A switch.
    Switch {
        /// How many ports it has, beside port 0.
        ports: u8,
    },
}

/// What to do with the SMP next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub enum Step {
    /// Send it out of this port, to the permissive LID.
    Out(u8),
    /// It has arrived. Give it to this node's agent or subnet manager.
    Local,
    /// The directed part ends at this switch. Send it on to this LID, from the switch's own.
    ByLid(Lid),
    /// The directed part begins at another node. Send it by LID, to the address that came with
    /// it: for a response, the LID that the request came from.
    AsAddressed,
    /// Drop it. No answer is owed.
    Discard(Discard),
}

/// Why an SMP is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Discard {
    /// The MAD is of another class.
    #[error("not a directed-route SMP")]
    NotDirected,
    /// The hop count is above 63.
    #[error("a directed route has at most 63 hops, not {0}")]
    TooManyHops(u8),
    /// The hop pointer is past the route, or the sender did not move it.
    #[error("hop pointer {0} does not fit the route")]
    BadHopPointer(u8),
    /// The route goes on from a node that is not a switch.
    #[error("the route passes through a node that is not a switch")]
    NotASwitch,
    /// The switch has no such external port, or it is not the adapter's port that sends.
    #[error("the route leaves by port {0}, which cannot be used from here")]
    BadPort(u8),
}

impl Node {
    /// Starts an SMP of this node's own on its way.
    pub fn send(self, mad: &mut Mad) -> Step {
        self.step(None, mad).unwrap_or_else(Step::Discard)
    }

    /// Takes an SMP that arrived by `port`, addressed to this node or to the permissive LID.
    pub fn receive(self, port: u8, mad: &mut Mad) -> Step {
        self.step(Some(port), mad).unwrap_or_else(Step::Discard)
    }

    fn step(self, arrived_by: Option<u8>, mad: &mut Mad) -> Result<Step, Discard> {
        if mad.header.class() != Class::SUBNET_DIRECTED {
            return Err(Discard::NotDirected);
        }
        let smp = mad.directed_header_mut();
        let (pointer, count) = (smp.hop_pointer(), smp.hop_count());
        if usize::from(count) > DirectedRoute::MAX_HOPS {
            return Err(Discard::TooManyHops(count));
        }
        if pointer > count + 1 {
            return Err(Discard::BadHopPointer(pointer));
        }

        // The way back mirrors the way out: the pointer runs between 0 and count + 1.
        let (start, end, source, destination) = if smp.returning() {
            (count + 1, 0, smp.dr_dlid(), smp.dr_slid())
        } else {
            (0, count + 1, smp.dr_slid(), smp.dr_dlid())
        };
        let begins_by_lid = source != Lid::PERMISSIVE;
        match arrived_by {
            _ if pointer == end => return Ok(Step::Local),
            None if pointer == start && begins_by_lid => return Ok(Step::AsAddressed),
            Some(_) if pointer == start && count > 0 && !begins_by_lid => {
                return Err(Discard::BadHopPointer(pointer));
            }
            Some(port) if pointer != start && !smp.returning() => record_arrival(smp, port),
            _ => {}
        }

        let next = if smp.returning() { pointer - 1 } else { pointer + 1 };
        smp.set_hop_pointer(next);
        if next == end {
            return self.finish(destination);
        }
        let path = if smp.returning() { smp.return_path() } else { smp.initial_path() };
        self.leave(path[usize::from(next)], arrived_by.is_none() && pointer == start)
    }

    fn finish(self, destination: Lid) -> Result<Step, Discard> {
        match self {
            _ if destination == Lid::PERMISSIVE => Ok(Step::Local),
            Self::Switch { .. } => Ok(Step::ByLid(destination)),
            Self::Adapter { .. } => Err(Discard::NotASwitch),
        }
    }

    fn leave(self, exit: u8, is_first_hop: bool) -> Result<Step, Discard> {
        let usable = match self {
            Self::Switch { ports } => (1..=ports).contains(&exit),
            Self::Adapter { port } if is_first_hop => exit == port,
            Self::Adapter { .. } => return Err(Discard::NotASwitch),
        };
        if usable { Ok(Step::Out(exit)) } else { Err(Discard::BadPort(exit)) }
    }
}

fn record_arrival(smp: &mut DirectedHeader, port: u8) {
    let mut path = smp.return_path();
    path[usize::from(smp.hop_pointer())] = port;
    smp.set_return_path(path);
}
