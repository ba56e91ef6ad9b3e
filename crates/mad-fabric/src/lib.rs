//! Sweeps of a whole InfiniBand fabric.
//!
//! [`Discovery`] finds the nodes and cables by directed route, so it needs no subnet manager and
//! no LIDs. [`CounterSweep`] reads the counters of one port or of all. Neither changes anything,
//! and each lists the [`Problem`]s that it met. Both are a [`Sweep`], which does no I/O: it hands
//! out [`Request`]s and takes their outcomes.
//!
//! [`Links`], [`Changes`] and [`trace`] build on a discovery, and [`Rises`] on a counter sweep.
//!
//! [`run`] drives a sweep on a port. Here that is on a simulated fabric; on a real one the stack comes
//! from `Stack::open`.
//!
//! ```
//! use mad_fabric::topology::Topology;
//! use mad_fabric::{CounterSweep, Discovery};
//! use madstack::{PortChoice, Stack};
//!
//! let fabric = mad_sim::Fabric::from_topology(1, &Topology::fat_tree(4)?);
//! let host = fabric.host("host-0-0-0").unwrap();
//! fabric.start_sm(&host);
//! fabric.host("host-3-1-0").unwrap().set_mute(true);
//!
//! let client = Stack::open_on(host.transport())?.smi(&PortChoice::ANY)?;
//! let found = mad_fabric::run(&client, Discovery::new(), |_| {}).wait()?;
//! assert_eq!(found.topology.nodes().len(), 35);
//! assert!(found.problems[0].to_string().contains("leaf-3-1"));
//!
//! let readings = mad_fabric::run(&client, CounterSweep::of_fabric(&found), |_| {}).wait()?;
//! assert!(readings.ports.iter().all(|port| port.is_complete()));
//! println!("{}", readings.prometheus());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod changes;
mod counters;
mod discovery;
mod driver;
mod links;
mod problem;
mod sweep;
mod trace;

pub use changes::{Change, Changes};
pub use counters::{
    Baseline, CounterFilter, CounterSweep, FilterError, KnownCables, Reading, Readings, Rises,
};
pub use discovery::{Discovered, Discovery};
pub use driver::run;
pub use links::{Links, Listed};
pub use mad_topology as topology;
pub use problem::{Failure, Place, Problem, Problems};
pub use sweep::{Progress, Request, Sweep, Token};
pub use trace::{Ending, Hop, Route, trace};

/// The version of the JSON and of the metrics.
const VERSION: u32 = 1;
