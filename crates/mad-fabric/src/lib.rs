//! Sweeps of a whole InfiniBand fabric.
//!
//! [`Discovery`] finds the nodes and cables by directed route, so it needs no subnet manager and
//! no LIDs. [`CounterSweep`] reads the counters of one port or of all. Neither changes anything,
//! and each lists the [`Problem`]s that it met. Both are a [`Sweep`], which does no I/O: it hands
//! out [`Request`]s and takes their outcomes.
//!
//! ```
//! use mad_fabric::{Discovery, Sweep};
//! use mad_wire::smp::{NodeInfo, NodeType, PhysicalState, PortInfo};
//! use mad_wire::{Guid, Mad};
//!
//! // An adapter whose link is up, with a neighbour that never answers.
//! fn ask(mut mad: Mad) -> Option<Mad> {
//!     if mad.directed_header().hop_count() > 0 {
//!         return None;
//!     } else if mad.carries::<NodeInfo>() {
//!         let info = mad.attribute_mut::<NodeInfo>().set_node_type(NodeType::CA);
//!         info.set_node_guid(Guid(0xa)).set_num_ports(1).set_local_port_num(1);
//!     } else if mad.carries::<PortInfo>() {
//!         mad.attribute_mut::<PortInfo>().set_physical_state(PhysicalState::LINK_UP);
//!     }
//!     Some(mad)
//! }
//!
//! let mut discovery = Discovery::new();
//! while let Some(request) = discovery.poll_request() {
//!     match ask(request.mad) {
//!         Some(response) => discovery.handle_response(request.token, &response),
//!         None => discovery.handle_failure(request.token),
//!     }
//! }
//! let report = discovery.finish();
//! assert_eq!(report.topology.nodes().len(), 1);
//! assert!(report.problems.leave_gap());
//! assert!(report.problems[0].to_string().contains("at route 0,1"));
//! ```
#![forbid(unsafe_code)]

mod counters;
mod discovery;
mod problem;
mod problems;
mod sweep;

pub use counters::{CounterSweep, Reading, Readings};
pub use discovery::{Discovered, Discovery};
pub use problem::{Failure, Place, Problem};
pub use problems::Problems;
pub use sweep::{Progress, Request, Sweep, Token};
