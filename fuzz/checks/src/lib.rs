//! What the fuzz targets do and assert, one module for each.
//!
//! This crate is in the main workspace, so `cargo test -p fuzz-checks --all-features` replays the
//! seeds on stable. A new target needs a module, a line in `tests/seeds.rs` and in both manifests,
//! a file in `fuzz_targets/`, and files named `seed-*` in `corpus/NAME/`.

mod choices;
pub mod cm;
#[cfg(feature = "programs")]
pub mod daemon;
pub mod dispatch;
pub mod frames;
#[cfg(feature = "programs")]
pub mod journal;
pub mod parse_mad;
#[cfg(feature = "rdmacm")]
pub mod rdmacm;
#[cfg(feature = "programs")]
pub mod read_capture;
#[cfg(feature = "programs")]
pub mod read_text;
pub mod rmpp;

// ipoib-cm is a program that links libibverbs, so its reader of peers is compiled here once more.
#[cfg(feature = "programs")]
#[path = "../../../crates/ipoib-cm/src/neighbours.rs"]
#[allow(dead_code)]
mod neighbours;
#[cfg(feature = "programs")]
#[path = "../../../crates/ipoib-cm/src/wire.rs"]
#[allow(dead_code)]
mod wire;
