//! A model of an InfiniBand fabric: its nodes, their ports, and the cables between them.
//!
//! A [`Topology`] is read from the text that ibnetdiscover prints and ibsim loads
//! ([`Topology::parse`]), generated ([`Topology::fat_tree`]), or built node by node. It is written
//! as that text (`Display`), for Graphviz ([`Topology::dot`]) or as JSON (`Serialize`).
//!
//! ```
//! use mad_topology::Topology;
//!
//! let topology = Topology::parse(
//!     r#"
//!     Switch 8 "leaf"
//!     [3] "host"[1]  # lid 0 4xEDR
//!
//!     Ca 2 "host"
//!     [1] "leaf"[3]
//!     "#,
//! )?;
//!
//! let host = topology.find_described("host").unwrap();
//! let far_end = topology[host.port(1)].peer().unwrap();
//! assert_eq!((topology[far_end.node].description.as_bytes(), far_end.number), (&b"leaf"[..], 3));
//! assert!(topology.to_string().contains(r#"# "host" lid 0 4xEDR"#));
//! # Ok::<(), mad_topology::ReadError>(())
//! ```
#![forbid(unsafe_code)]

mod dot;
mod fat_tree;
mod json;
mod link;
mod names;
mod node;
mod read;
mod topology;
mod write;

pub use dot::Dot;
pub use link::{Link, LinkRate};
pub use names::{Name, NameMap};
pub use node::{Node, NodeId, NodeKind, Port, PortRef};
pub use read::ReadError;
pub use topology::{BuildError, Topology};
