//! A drop-in `librdmacm.so.1`, whose connection manager is the madstack daemon.
//!
//! It has no Rust API. `madstack run` preloads it into a program that was linked with the original:
//!
//! ```text
//! madstack daemon --sim &
//! madstack run -- PROGRAM ARGUMENTS
//! ```
//!
//! The work is cut where Linux cuts it:
//!
//! | Module | Does | In Linux |
//! |---|---|---|
//! | `cm` | IDs, their states and their events, in safe code | The kernel's `rdma_cm` and `rdma_ucm` |
//! | `c` | The structs that C sees, and their queue pairs | librdmacm |
//! | `entry` | The exported functions | librdmacm |
//!
//! docs/librdmacm.md lists what works, and each difference from the original.

#[allow(unsafe_code, reason = "these structs are shared with C, and hold objects of libibverbs")]
mod c;
mod cm;
#[allow(unsafe_code, reason = "C calls these")]
mod entry;
mod errors;
