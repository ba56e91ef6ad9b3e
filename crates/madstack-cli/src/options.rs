//! The options that several commands share.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use madstack::wire::{Class, MKey};
use madstack::{Access, Config, Mode, PortChoice, TimerProfile};

/// The choice of the local port, as in infiniband-diags.
#[derive(Debug, clap::Args)]
pub(crate) struct PortOptions {
    /// The local device, by name or node GUID [default: any that will do]
    #[arg(short = 'C', long = "ca", alias = "Ca", value_name = "DEVICE")]
    device: Option<String>,

    /// The local port's number
    #[arg(short = 'P', long = "port", alias = "Port", value_name = "NUMBER", id = "local_port")]
    number: Option<u8>,
}

impl PortOptions {
    pub(crate) fn choice(&self) -> PortChoice {
        PortChoice::new(self.device.clone(), self.number)
    }
}

/// The class that the CM speaks on.
#[derive(Debug, clap::Args)]
pub(crate) struct ModeOptions {
    /// Speak on a vendor class, which works while the kernel's ib_cm is loaded. The peer must be
    /// madstack with the same option
    #[arg(long)]
    pub(crate) beside_kernel: bool,

    /// The vendor class for --beside-kernel, from 0x09 to 0x0f [default: 0x0f]
    #[arg(long, value_name = "CLASS", requires = "beside_kernel", value_parser = vendor_class)]
    pub(crate) vendor_class: Option<Mode>,
}

impl ModeOptions {
    pub(crate) fn config(&self) -> Config {
        let mut config = Config::default();
        if self.beside_kernel {
            config.cm.mode = self.vendor_class.unwrap_or(Mode::BESIDE_KERNEL);
        }
        config
    }
}

/// Whose CM a command uses, and on which class.
#[derive(Debug, clap::Args)]
pub(crate) struct CmOptions {
    #[command(flatten)]
    mode: ModeOptions,

    /// Insist on the daemon [default: use it if there is one]
    #[arg(long, conflicts_with = "direct")]
    daemon: bool,

    /// Open the port itself, even if there is a daemon
    #[arg(long)]
    direct: bool,

    #[command(flatten)]
    folder: FolderOption,
}

impl CmOptions {
    pub(crate) fn config(&self) -> Config {
        let mut config = self.mode.config().access(match (self.daemon, self.direct) {
            (true, _) => Access::Daemon,
            (_, true) => Access::Direct,
            _ => Access::Auto,
        });
        config.runtime_dir.clone_from(&self.folder.runtime_dir);
        config
    }
}

/// When a CM of the command's own repeats its messages.
#[derive(Debug, clap::Args)]
pub(crate) struct TimersOption {
    /// `adaptive` repeats a lost message within milliseconds, and `linux` at the kernel's fixed
    /// interval. With it the port is opened directly [default: adaptive, or the daemon's]
    #[arg(long, value_name = "PROFILE", value_parser = timer_profile, conflicts_with = "daemon")]
    timers: Option<TimerProfile>,
}

impl TimersOption {
    pub(crate) fn apply(&self, mut config: Config) -> Config {
        let Some(profile) = self.timers else { return config };
        config.cm.timers = profile;
        config.access(Access::Direct)
    }
}

/// Where the daemon is.
#[derive(Debug, clap::Args)]
pub(crate) struct FolderOption {
    /// The daemon's folder [default: $MADSTACK_RUNTIME_DIR, or else /run/madstack]
    #[arg(long, value_name = "DIR")]
    pub(crate) runtime_dir: Option<PathBuf>,
}

pub(crate) fn vendor_class(text: &str) -> Result<Mode, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let number = match text.strip_prefix("0x") {
        Some(hex) => u8::from_str_radix(hex, 16),
        None => text.parse().or_else(|_| u8::from_str_radix(&text, 16)),
    };
    let mode = number.ok().and_then(|number| Mode::beside_kernel_on(Class(number)));
    mode.ok_or("expected a class from 0x09 to 0x0f")
}

pub(crate) fn timer_profile(text: &str) -> Result<TimerProfile, &'static str> {
    match text.trim().to_ascii_lowercase().as_str() {
        "adaptive" => Ok(TimerProfile::Adaptive),
        "linux" => Ok(TimerProfile::Linux),
        _ => Err("expected adaptive or linux"),
    }
}

/// Reads `250ms` or `2m`, or a bare number of seconds.
pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let duration = seconds.or_else(|| humantime::parse_duration(&text).ok());
    duration.ok_or("expected a time such as 250ms, 10s or 2m")
}

/// The upper limit also catches milliseconds without their unit, as infiniband-diags takes them.
pub(crate) fn timeout(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(1)..=Duration::from_secs(60);
    let timeout = Some(duration(text)?).filter(|timeout| allowed.contains(timeout));
    timeout.ok_or("expected a time from 1ms to 1m; a bare number is seconds")
}

pub(crate) fn m_key(text: &str) -> Result<MKey, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let key = text.strip_prefix("0x").map_or(text.parse(), |hex| u64::from_str_radix(hex, 16));
    key.map(MKey).map_err(|_| "expected a number of 64 bits, in decimal or after 0x")
}

/// Reads a file, or standard input for `-`. One byte over `limit` is read, for its parser to refuse.
pub(crate) fn read_file(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let source = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
    let read =
        File::open(source).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {path:?}"))?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_classes_are_read_as_people_type_them() {
        for text in ["1.5", "1500ms", " 1500MS ", "1s 500ms", "1.5s"] {
            assert_eq!(duration(text), Ok(Duration::from_millis(1500)), "{text}");
        }
        assert!(["-1", "NaN", "1e30", "soon", ""].iter().all(|text| duration(text).is_err()));
        for text in ["0x0e", "0X0E", "0e", "E", "14"] {
            assert_eq!(vendor_class(text).map(Mode::class), Ok(Class(0x0e)), "{text}");
        }
        assert!(vendor_class("7").is_err());
    }
}
