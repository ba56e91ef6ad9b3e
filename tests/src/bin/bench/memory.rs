//! How much memory this process, or another, takes.

use std::alloc::System;
use std::fmt::Display;
use std::fs;

use anyhow::{Context, Result};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// The bytes that we have asked for and not freed, whether or not they were ever touched.
pub(crate) fn heap_bytes() -> f64 {
    let stats = HEAP.stats();
    (stats.bytes_allocated - stats.bytes_deallocated) as f64
}

/// How often we have asked for memory, or for more.
pub(crate) fn allocations() -> usize {
    let stats = HEAP.stats();
    stats.allocations + stats.reallocations
}

/// `process` is an ID, or `self`. Files in memory that it has mapped, such as a journal, are left out.
pub(crate) fn resident_bytes(process: impl Display) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let bytes = |name: &str| {
        let kib = status.split_whitespace().skip_while(|&word| word != name).nth(1);
        anyhow::Ok(kib.context("the process has died")?.parse::<f64>()? * 1024.0)
    };
    Ok(bytes("VmRSS:")? - bytes("RssShmem:")?)
}
