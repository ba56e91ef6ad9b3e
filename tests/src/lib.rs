//! Benches on which madstack meets other people's code, without hardware.
//!
//! - [`lab`]: two Linux guests joined by Soft-RoCE, with the kernel's CM as a peer.
//! - [`tshark`]: Wireshark's reading of a capture.
//!
//! `tests/run` installs what they need. A bench whose tools are missing fails; it never skips.
//!
//! ```
//! use madstack_tests::lab::{Kernel, Lab};
//!
//! // Nothing starts before `run`.
//! let lab = Lab::new("rping")
//!     .kernel(Kernel::V6_1)
//!     .a("kernel-cm; rping -s -C 1 & wait-for-listener 7174; meet up; wait $!")
//!     .b("kernel-cm; meet up; rping -c -a $PEER -C 1");
//! ```

mod cache;
pub mod lab;
pub mod paths;
mod process;
pub mod tshark;
