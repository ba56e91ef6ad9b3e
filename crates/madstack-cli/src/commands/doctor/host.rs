//! Gathering the facts.

use std::fs;
use std::path::{Path, PathBuf};

use mad_engine::protocol::RuntimeDir;
use madstack::daemon::{PortStatus, Status};
use madstack::{Access, Cause, Port, PortChoice, PortError, Stack};

use crate::commands::daemon::Choices;
use crate::inquiry::{self, Silence};
use crate::options::{FolderOption, ModeOptions};
use crate::processes;

/// The package's settings for modprobe, and the link that switches them on.
pub(super) const CLAIM_SETTINGS: &str = "/usr/share/madstack/claim.conf";
pub(super) const CLAIM_LINK: &str = "/etc/modprobe.d/madstack-claim.conf";

pub(super) struct Host {
    /// The configuration that the next daemon would read, or what is wrong with it.
    pub(super) config: Result<Option<PathBuf>, String>,
    pub(super) daemon: Result<Status, Silence>,
    pub(super) is_beside_kernel: bool,
    /// The daemon's, or else those in sysfs.
    pub(super) ports: Vec<PortStatus>,
    /// Whether a port with no refusal is known to be served, or free.
    pub(super) are_classes_known: bool,
    /// Whether this user can open a port.
    pub(super) access: Result<(), Cause>,
    pub(super) has_uverbs: bool,
    /// What unloading `ib_cm` would take away, and the command for that.
    pub(super) kernel_cm_users: String,
    /// The ports that the configuration names.
    pub(super) wanted: Vec<PortChoice>,
    /// Whether modprobe is set to claim those whenever it loads `ib_cm`.
    pub(super) has_claim_at_boot: bool,
    /// The other processes that have a umad device open, as far as we may see.
    pub(super) umad_users: Vec<String>,
}

impl Host {
    /// `own` is the stack that this process has on the ports already, in the mode of `flags`.
    pub(super) fn examine(folder: &FolderOption, flags: &ModeOptions, own: Option<&Stack>) -> Self {
        let choices = Choices::load(None);
        let config = choices.as_ref().map(|it| it.file.clone()).map_err(|it| format!("{it:#}"));
        let mut choices = choices.unwrap_or_default();
        choices.take_flags(flags);
        let wanted = choices.into_settings().stack.access(Access::Direct);
        let mut is_beside_kernel =
            own.map_or(wanted.cm.mode.is_beside_kernel(), |_| flags.beside_kernel);

        let (daemon, kernel_cm_users) = (inquiry::status(folder), mad_port::kernel_cm_users());
        let stack = own.cloned().map_or_else(|| Stack::open_with(wanted.clone()), Ok);
        let stack = stack.map_err(|error| error.kind().clone());
        let (ports, are_classes_known) = match (&daemon, &stack) {
            (Ok(status), _) => {
                is_beside_kernel = status.class.is_plain_vendor();
                (status.ports.clone(), true)
            }
            // Only taking a class shows that it is free, and it is given back at once. That would
            // turn away a daemon that is due.
            (Err(Silence::Absent(dir)), Ok(stack)) if !is_starting(dir) => {
                let refusal = |id| stack.claim_cm(id).err().map(|error| error.kind().clone());
                let ports = stack.ports().into_iter().map(|port| (refusal(port.id), port));
                (
                    ports.map(|(refusal, port)| PortStatus::new(port, refusal, &wanted)).collect(),
                    true,
                )
            }
            _ => {
                let status = |port: Port| {
                    let (label, users) = (port.to_string(), kernel_cm_users.clone());
                    let refusal = PortError::KernelHoldsCm { port: label, users };
                    let is_refused = port.has_kernel_cm && !is_beside_kernel;
                    PortStatus::new(port, is_refused.then(|| refusal.into()), &wanted)
                };
                (
                    mad_port::list_ports().unwrap_or_default().into_iter().map(status).collect(),
                    false,
                )
            }
        };
        let access = stack.map(drop);
        let daemons_pid = daemon.as_ref().map_or(0, |status| status.pid);
        Self {
            config,
            daemon,
            is_beside_kernel,
            ports,
            are_classes_known,
            access,
            has_uverbs: Path::new("/sys/class/infiniband_verbs").exists(),
            kernel_cm_users,
            wanted: wanted.cm_ports,
            has_claim_at_boot: Path::new(CLAIM_LINK).exists(),
            umad_users: processes::umad_users([std::process::id(), daemons_pid]),
        }
    }
}

/// A daemon names its process before it takes the ports, and opens its socket after.
fn is_starting(dir: &Path) -> bool {
    let pid = fs::read_link(dir.join(RuntimeDir::PID));
    pid.is_ok_and(|pid| Path::new("/proc").join(pid).exists())
}
