//! The Linux umad ABI: `/dev/infiniband/umad*`, `issm*` and their sysfs files, without libibumad.
//!
//! The same binary runs on a kernel and under ibsim's preload library. That library replaces
//! only `open`, `close`, `read`, `write`, `ioctl`, `poll` and `opendir`, and invents descriptors
//! that no other call knows. So everything here goes through exactly those functions, and glibc
//! must be linked dynamically. Under the preload, the process waits at exit for the responses that
//! are still to come, and 200 ms for those that never do.
//!
//! ```
//! use umad_sys::{Umad, sysfs};
//!
//! // A host without RDMA has no such folder.
//! for name in sysfs::list("/sys/class/infiniband_mad").unwrap_or_default() {
//!     if name.starts_with("umad") {
//!         println!("{name}: {:?}", Umad::open(format!("/dev/infiniband/{name}")));
//!     }
//! }
//! ```

mod abi;
mod descriptor;
mod exit;
mod issm;
#[allow(unsafe_code, reason = "no kept crate has this socket option")]
mod namespace;
mod refusal;
pub mod sysfs;
mod umad;

pub use abi::{ABI_VERSION, Header};
pub use issm::Issm;
#[doc(hidden)]
pub use namespace::namespace_cookie;
pub use refusal::refuse_unclaimed;
pub use umad::{AgentId, Readiness, Registration, Umad};
