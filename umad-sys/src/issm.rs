//! The device that marks a port as a subnet manager's.
#![allow(unsafe_code)]

use std::path::Path;
use std::sync::OnceLock;
use std::{env, io};

use crate::descriptor::Descriptor;
use crate::exit;

/// An open `/dev/infiniband/issmN`. While it is held, the port tells the fabric that it runs a
/// subnet manager.
#[derive(Debug)]
pub struct Issm {
    /// An invented one is with the exit handler instead.
    held: Option<Descriptor>,
}

impl Issm {
    /// Opens the device. Fails with [`io::ErrorKind::WouldBlock`] if another process holds it.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let descriptor = Descriptor::open(path.as_ref())?;
        if descriptor.is_invented() {
            exit::keep_mark(descriptor);
            return Ok(Self { held: None });
        }
        Ok(Self { held: Some(descriptor) })
    }

    /// Whether the process runs under ibsim's preload with `SIM_SET_ISSM`, and so should open the
    /// device once it has its agents.
    ///
    /// The preload would set the mark before any agent exists, and the first MAD to come would
    /// crash the process. So the variable is taken out of the environment before the preload starts.
    pub fn is_asked_for() -> bool {
        const VARIABLE: &str = "SIM_SET_ISSM";
        static IS_ASKED: OnceLock<bool> = OnceLock::new();
        *IS_ASKED.get_or_init(|| {
            let preloads = env::var_os("LD_PRELOAD").unwrap_or_default();
            let is_asked =
                env::var_os(VARIABLE).is_some() && preloads.to_string_lossy().contains("umad2sim");
            if is_asked {
                // SAFETY: std's readers of the environment take its lock. The preload needs glibc,
                // whose `unsetenv` only moves pointers and frees nothing that C code may be reading.
                unsafe { env::remove_var(VARIABLE) };
            }
            is_asked
        })
    }
}

impl Drop for Issm {
    fn drop(&mut self) {
        if self.held.is_none() {
            exit::release_mark();
        }
    }
}
