//! The options that several commands share.

mod destination;
mod endpoint;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use mad_topology::NameMap;
use madstack::wire::MKey;
use madstack::{Access, Client, Config, Mode, Patience, Port, PortChoice, TimerProfile};

pub(crate) use self::destination::DestinationOptions;
pub(crate) use self::endpoint::Endpoint;
use crate::{input, parse};

/// The choice of the local port, as in infiniband-diags.
#[derive(Debug, clap::Args)]
pub(crate) struct PortOptions {
    /// The local device, by name or node GUID [default: any that will do]
    #[arg(short = 'C', long = "ca", alias = "Ca", value_name = "DEVICE")]
    device: Option<String>,

    /// The local port's number [default: any that will do]
    #[arg(short = 'P', long = "port", alias = "Port", value_name = "NUMBER", id = "local_port")]
    #[arg(value_parser = parse::port_number)]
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
    /// Speak on a vendor class, which works on a port that the kernel's ib_cm serves. The peer must be
    /// madstack with the same option
    #[arg(long)]
    pub(crate) beside_kernel: bool,

    /// The vendor class for --beside-kernel, from 0x09 to 0x0f [default: 0x0f]
    #[arg(long, value_name = "CLASS", requires = "beside_kernel", value_parser = parse::vendor_class)]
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
    pub(crate) mode: ModeOptions,

    /// Insist on the daemon [default: use it if there is one]
    #[arg(long, conflicts_with = "direct")]
    daemon: bool,

    /// Open the port itself, even if there is a daemon
    #[arg(long)]
    direct: bool,

    #[command(flatten)]
    pub(crate) folder: FolderOption,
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
    #[arg(long, value_name = "PROFILE", value_parser = parse::timer_profile, conflicts_with = "daemon")]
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

/// How SMPs and other requests are sent.
#[derive(Debug, clap::Args)]
pub(crate) struct RequestOptions {
    /// The wait for each try of a request, up to 1m
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse::timeout)]
    pub(crate) timeout: Duration,

    /// The M_Key for SMPs
    #[arg(short = 'y', long, alias = "m_key", value_name = "KEY", value_parser = parse::m_key)]
    m_key: Option<MKey>,
}

impl RequestOptions {
    pub(crate) fn patience(&self) -> Patience {
        let mut patience = Patience::default();
        patience.timeout = self.timeout;
        patience
    }

    pub(crate) fn apply(&self, client: Client) -> Client {
        client.with_patience(self.patience()).with_m_key(self.m_key.unwrap_or_default())
    }
}

/// What nodes are called.
#[derive(Debug, clap::Args)]
pub(crate) struct NamesOption {
    /// A file of node GUIDs and their names [default: /etc/rdma/ib-node-name-map, if it exists]
    #[arg(long, value_name = "FILE")]
    node_name_map: Option<PathBuf>,
}

impl NamesOption {
    pub(crate) fn read(&self) -> Result<NameMap> {
        let read = |path| input::parse_file(path, NameMap::MAX_FILE_SIZE, |it| NameMap::parse(it));
        let usual = Path::new(NameMap::DEFAULT_FILE);
        match &self.node_name_map {
            Some(path) => read(path),
            // A file that the user has not asked for must not keep them from their fabric.
            None if usual.exists() => Ok(read(usual).unwrap_or_else(|error| {
                crate::output::note(format_args!("{error:#}; going on without names"));
                NameMap::default()
            })),
            None => Ok(NameMap::default()),
        }
    }
}

/// The choice of this very port.
pub(crate) fn choice_of(port: &Port) -> PortChoice {
    PortChoice::new(Some(port.device.clone()), Some(port.id.number))
}
