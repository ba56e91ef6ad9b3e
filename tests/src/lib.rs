//! Benches on which madstack meets other people's code, without hardware.
//!
//! - [`lab`]: two Linux guests joined by Soft-RoCE, with the kernel's CM as a peer.
//! - [`ibsim`]: a simulated InfiniBand fabric, with OpenSM and infiniband-diags.
//! - [`tshark`]: Wireshark's reading of a capture.
//! - [`promtool`]: Prometheus's check of metrics.
//! - [`hosts`]: bare CMs, for the benchmarks.
//!
//! `tests/run` installs what they need. A bench whose tools are missing fails; it never skips.
//!
//! Tests run our programs as they were last built, by `tests/run`. In the lab
//! `madstack`, the examples and this package's programs are on the `PATH`. On the host,
//! [`paths::program`] finds them.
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
pub mod diags;
pub mod hosts;
pub mod ibsim;
pub mod lab;
pub mod paths;
mod process;
pub mod promtool;
pub mod tshark;

/// For a bench's own failures, which fail the test that uses it.
trait OrPanic<T> {
    /// Like `unwrap`, but prints the causes as text.
    fn or_panic(self) -> T;
}

impl<T, E: Into<anyhow::Error>> OrPanic<T> for Result<T, E> {
    #[track_caller]
    fn or_panic(self) -> T {
        match self {
            Ok(value) => value,
            Err(error) => panic!("{:#}", error.into()),
        }
    }
}
