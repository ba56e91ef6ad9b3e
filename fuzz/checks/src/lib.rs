//! What the fuzz targets do and assert, one module for each.
//!
//! This crate is in the main workspace, so `cargo test -p fuzz-checks --all-features` replays the
//! seeds on stable. A new target needs a module, a line in `tests/seeds.rs` and in both manifests,
//! a file in `fuzz_targets/`, and files named `seed-*` in `corpus/NAME/`.

pub mod parse_mad;
pub mod read_capture;
