//! One owner of the CM for many processes.
//!
//! A [`Daemon`] holds the CM class of every port, and does the CM's work for the clients on its
//! socket. It writes each change to a journal before the peer or the client learns of it, so a
//! successor takes over with nothing lost. `madstack daemon` runs one.
//!
//! ```
//! use madstack_daemon::{Daemon, Settings};
//!
//! let dir = tempfile::tempdir()?;
//! let mut settings = Settings::default();
//! (settings.runtime_dir, settings.is_simulated) = (Some(dir.path().into()), true);
//! let daemon = Daemon::start(settings)?;
//! let monitor = daemon.monitor();
//! let running = std::thread::spawn(|| daemon.run());
//!
//! let mut config = madstack::Config::default();
//! config.runtime_dir = Some(dir.path().into());
//! let stack = madstack::Stack::open_with(config)?;
//! let _listener = stack.listen(madstack::ServiceId(42))?;
//! assert_eq!(monitor.status().listeners, 1);
//!
//! monitor.stop();
//! running.join().unwrap()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![deny(unsafe_code)]

mod alarm;
mod client;
mod daemon;
mod entry;
mod error;
mod folder;
mod hub;
mod journal;
#[allow(unsafe_code, reason = "it installs a signal handler")]
mod linger;
#[allow(unsafe_code, reason = "it maps a file, and calls the C library's allocator")]
mod memory;
mod namespace;
mod passed;
mod privilege;
mod publish;
mod settings;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod stepped;

pub use daemon::{Daemon, Monitor};
pub use error::Error;
#[doc(hidden)]
pub use publish::{Server as MetricsServer, prometheus};
pub use settings::{Quotas, Settings};
