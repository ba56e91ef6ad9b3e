//! From the facts to what is wrong, and what to do about it.

use std::fmt::{self, Display};

use madstack::daemon::{PortStatus, Status};
use madstack::{Cause, PortError, PortState};
use serde::Serialize;

use self::Level::{Note, Problem};
use super::host::{CLAIM_LINK, CLAIM_SETTINGS, Host};
use crate::inquiry::Silence;
use crate::output::{cause_and_remedy, printable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Level {
    Ok,
    /// It may be as intended.
    Note,
    Problem,
}

#[derive(Serialize)]
pub(crate) struct Finding {
    check: &'static str,
    pub(super) level: Level,
    message: String,
    remedy: Option<String>,
}

fn ok(check: &'static str, text: impl Display) -> Finding {
    Finding { check, level: Level::Ok, message: text.to_string(), remedy: None }
}

impl Level {
    fn with(self, check: &'static str, text: impl Display, remedy: impl Display) -> Finding {
        Finding { check, level: self, message: text.to_string(), remedy: Some(remedy.to_string()) }
    }

    fn of(self, check: &'static str, error: impl Display) -> Finding {
        let error = error.to_string();
        let (text, remedy) = cause_and_remedy(&error);
        self.with(check, text, remedy.unwrap_or("see the daemon's log, and `dmesg`"))
    }
}

pub(super) fn of(host: &Host) -> Vec<Finding> {
    let mut all = Vec::new();
    if host.ports.is_empty() {
        all.push(Problem.of("devices", PortError::NoDevice));
    } else {
        let labels: Vec<_> = host.ports.iter().map(|it| it.port.to_string()).collect();
        all.push(ok("devices", labels.join(", ")));
        all.extend(modules_and_permissions(host));
        all.extend(host.ports.iter().filter(|it| it.port.has_cm()).map(|it| port_state(host, it)));
    }
    all.extend(host.ports.iter().filter_map(|it| cm_class(host, it)));
    all.extend(claims(host));
    all.extend(match &host.config {
        Ok(file) => file.as_ref().map(|file| ok("config", format_args!("{file:?} is valid"))),
        Err(error) => {
            Some(Problem.with("config", error, "mend it, or the next daemon will not start"))
        }
    });
    match &host.daemon {
        Ok(status) => all.extend(daemon(status)),
        Err(absent @ Silence::Absent(_)) => all.push(Note.of("daemon", absent)),
        Err(silence) => all.push(Problem.of("daemon", silence)),
    }
    all
}

fn modules_and_permissions(host: &Host) -> Vec<Finding> {
    // A daemon's clients need no access of their own.
    let level = if host.daemon.is_ok() { Note } else { Problem };
    let has_umad = || ok("modules", "ib_umad is loaded");
    let mut all = match &host.access {
        Ok(()) => vec![has_umad(), ok("permissions", "this user can open the ports")],
        Err(Cause::Port(PortError::NoDevice)) => {
            return vec![ok(
                "modules",
                "none is needed, as the daemon's ports are not this host's",
            )];
        }
        Err(cause @ Cause::Port(PortError::UmadNotLoaded)) => vec![Problem.of("modules", cause)],
        Err(cause @ Cause::Port(PortError::Permission { .. })) => {
            vec![has_umad(), level.of("permissions", cause)]
        }
        Err(cause) => vec![level.of("devices", cause)],
    };
    if !host.has_uverbs {
        let text = "ib_uverbs is not loaded, so no program can make a queue pair";
        all.push(Note.with("modules", text, "run `modprobe ib_uverbs`"));
    }
    all
}

fn port_state(host: &Host, PortStatus { port, .. }: &PortStatus) -> Finding {
    // Many hosts have a port with no cable.
    let has_active = host.ports.iter().any(|it| it.port.state == PortState::Active);
    let level = if has_active { Note } else { Problem };
    let text = format!("{port} is {}", port.state);
    match port.state {
        PortState::Active if port.gids.is_empty() => level.with(
            "ports",
            format!("{text}, but has no GID"),
            "give its interface an IP address",
        ),
        PortState::Active => ok("ports", text),
        _ if port.is_roce() => level.with("ports", text, "check its cable, and `ip link`"),
        PortState::Down => level.with("ports", text, "check its cable, and the switch's port"),
        _ => level.with("ports", text, "start a subnet manager, such as opensm, on the fabric"),
    }
}

fn cm_class(host: &Host, status: &PortStatus) -> Option<Finding> {
    let PortStatus { port, refusal, is_left_out, .. } = status;
    let fine = |text| Some(ok("cm_class", format_args!("{port} {text}")));
    let cause = match refusal {
        _ if !port.has_cm() => return fine("carries no MADs"),
        None if !host.are_classes_known => return None,
        None if host.daemon.is_err() => return fine("is free"),
        None if host.is_beside_kernel => return fine("is served by the daemon, beside the kernel"),
        None => return fine("is served by the daemon"),
        Some(_) if *is_left_out && port.has_kernel_cm => return fine("is served by the kernel"),
        Some(cause) => cause,
    };
    if let Cause::Port(PortError::KernelHoldsCm { .. }) = cause {
        let text = format!("the configuration asks for {port}, but the kernel's ib_cm has it");
        let remedy = format!(
            "unload ib_cm, which takes away {}; run `madstack claim -- modprobe ib_cm`, and load \
             the other modules again. Or use --beside-kernel at both ends",
            host.kernel_cm_users
        );
        return Some(Problem.with("cm_class", text, remedy));
    }
    let has_usable = host.ports.iter().any(|it| it.refusal.is_none());
    let mut finding = if *is_left_out && has_usable { Note } else { Problem }.of("cm_class", cause);
    // From the daemon, this cause comes only as text.
    if finding.message.starts_with("another program") && !host.umad_users.is_empty() {
        finding.message += &format!(" (with a umad device open: {})", host.umad_users.join(", "));
    }
    Some(finding)
}

/// Whether madstack has a port, and will have it after the next boot.
fn claims(host: &Host) -> Vec<Finding> {
    let (mut all, ports) = (Vec::new(), || host.ports.iter().map(|it| &it.port));
    for choice in host.wanted.iter().filter(|choice| !ports().any(|port| choice.allows(port))) {
        let text = format!("the configuration names {choice}, which is not there");
        all.push(Note.with("claim", text, "compare its name with `madstack ports`"));
    }
    let has_kernel_cm = ports().any(|port| port.has_kernel_cm) && !host.is_beside_kernel;
    let link = format!("`ln -s {CLAIM_SETTINGS} {CLAIM_LINK}`");
    all.extend(match (host.has_claim_at_boot, host.wanted.is_empty()) {
        (true, false) => Some(ok("claim", "the configuration's devices are claimed at each boot")),
        (true, true) => Some(Problem.with(
            "claim",
            "a claim is set up for each boot, but the configuration names no `ports`",
            format_args!("name them in /etc/madstack/daemon.toml, or remove {CLAIM_LINK}"),
        )),
        _ if !has_kernel_cm => None,
        (false, false) => Some(Note.with(
            "claim",
            "ib_cm takes every device when it is next loaded",
            format_args!("run {link}"),
        )),
        (false, true) => Some(Note.with(
            "claim",
            "madstack can have only the ports that the kernel's ib_cm does not serve",
            format_args!(
                "name its devices as `ports` in /etc/madstack/daemon.toml, run {link}, and reboot; \
                 or use --beside-kernel at both ends. Unloading ib_cm takes away {}",
                host.kernel_cm_users
            ),
        )),
    });
    all
}

fn daemon(status: &Status) -> Vec<Finding> {
    let Status { pid, release, clients, clients_away, failures, .. } = status;
    let mut all = vec![ok("daemon", format_args!("process {pid} answers; clients: {clients}"))];
    if !status.is_journal_current {
        let text = "it cannot write its journal, so a restart would lose connections";
        all.push(Problem.with(
            "daemon",
            text,
            "make room in the runtime folder, or make it writable",
        ));
    }
    if release != env!("CARGO_PKG_VERSION") {
        let text = format!("it is release {release}, and this is {}", env!("CARGO_PKG_VERSION"));
        all.push(Note.with("daemon", text, "restart it, which loses no connection"));
    }
    if *clients_away > 0 {
        let text = format!("clients yet to return since its restart: {clients_away}");
        all.push(Note.with("daemon", text, "see whether their processes are stopped"));
    }
    if *failures > 0 {
        let text = format!("connections that have failed: {failures}");
        all.push(Note.with("daemon", text, "`madstack connections --failed` has the causes"));
    }
    all
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = match self.level {
            Level::Ok => "ok",
            Note => "note",
            Problem => "PROBLEM",
        };
        write!(f, "{level:8} {:12} {}", self.check, printable(&self.message))?;
        self.remedy.iter().try_for_each(|it| write!(f, "\n{:21} remedy: {}", "", printable(it)))
    }
}

#[cfg(test)]
mod tests {
    use madstack::{Config, GidEntry, Mode, Port, PortChoice};

    use super::*;

    /// A host with no daemon, and one port that is free.
    fn healthy() -> Host {
        let mut port = Port::default();
        (port.device, port.state) = ("mlx5_0".into(), PortState::Active);
        (port.gids, port.capabilities.has_cm) = (vec![GidEntry::default()], true);
        Host {
            config: Ok(None),
            daemon: Err(Silence::Absent("/run/madstack".into())),
            is_beside_kernel: false,
            ports: vec![PortStatus::new(port, None, &Config::default())],
            are_classes_known: true,
            access: Ok(()),
            has_uverbs: true,
            kernel_cm_users: "SRP (`modprobe -r ib_srp ib_cm`)".into(),
            wanted: Vec::new(),
            has_claim_at_boot: false,
            umad_users: vec!["ulp\n[7]".into()],
        }
    }

    fn give_to_kernel(host: &mut Host, wanted: &[&str]) {
        let (mut port, mut config) = (host.ports[0].port.clone(), Config::default());
        port.has_kernel_cm = true;
        config.cm_ports = wanted.iter().map(|&it| PortChoice::new(Some(it.into()), None)).collect();
        let refusal = PortError::KernelHoldsCm { port: port.to_string(), users: String::new() };
        host.ports[0] = PortStatus::new(port, Some(refusal.into()), &config);
        host.wanted = config.cm_ports;
    }

    fn problems(change: impl FnOnce(&mut Host)) -> String {
        let mut host = healthy();
        change(&mut host);
        let all = of(&host);
        assert!(all.iter().all(|it| it.remedy.is_some() == (it.level != Level::Ok)));
        all.iter().filter(|it| it.level == Problem).map(Finding::to_string).collect()
    }

    #[test]
    fn each_fault_is_a_problem_with_its_remedy() {
        fn taken(host: &mut Host) {
            let (port, registration) = ("mlx5_0/0".into(), Mode::STANDARD.registration());
            host.ports[0].refusal = Some(PortError::Taken { port, registration }.into());
        }
        let denied =
            |it: &mut Host| it.access = Err(PortError::Permission { path: "umad0".into() }.into());
        for (fault, expected) in [
            (taken as fn(&mut Host), r"open: ulp\n[7])"),
            (denied, "remedy: run as root"),
            (|it| it.ports.clear(), "remedy: load its adapter's driver"),
            (
                |it| it.access = Err(PortError::UmadNotLoaded.into()),
                "remedy: run `modprobe ib_umad`",
            ),
            (|it| it.ports[0].port.state = PortState::Init, "remedy: start a subnet manager"),
            (|it| give_to_kernel(it, &["mlx5_0"]), "`madstack claim -- modprobe ib_cm`"),
            (|it| it.has_claim_at_boot = true, "names no `ports`"),
            (|it| it.config = Err("line 3".into()), "the next daemon will not start"),
            (|it| it.daemon = Ok(Status::default()), "remedy: make room"),
        ] {
            assert!(problems(fault).contains(expected), "{expected}: {}", problems(fault));
        }
    }

    #[test]
    fn what_may_be_intended_is_no_problem() {
        let problems = problems(|host| {
            host.ports.push(host.ports[0].clone());
            give_to_kernel(host, &[]);
            host.ports[1].port.state = PortState::Down;
        });
        assert_eq!(problems, "");
    }
}
