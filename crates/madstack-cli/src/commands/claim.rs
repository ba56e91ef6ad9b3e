//! `madstack claim`

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use madstack::transport::{Transport, UmadTransport};
use madstack::{Mode, PortChoice, PortError};

use super::daemon::Choices;
use crate::exit::{self, bad_usage};
use crate::{output, parse};

const PAUSE: Duration = Duration::from_millis(50);
/// Another program that holds a class for this long is taken to keep it, as a daemon does.
const HELD_FOR_GOOD: Duration = Duration::from_secs(1);

const EXTRA_HELP: &str = "\
Examples:
  madstack claim mlx5_1 -- modprobe ib_cm

If ib_cm is loaded, unload it first: `madstack doctor` gives the line for that.

For a claim that holds from each boot, put `ports = [\"mlx5_1\"]` into /etc/madstack/daemon.toml, and \
run `ln -s /usr/share/madstack/claim.conf /etc/modprobe.d/madstack-claim.conf`. Remove the link to \
undo that.

Exit status: that of COMMAND, or 3 if it succeeded but a device could not be claimed. 1 if it was \
not run, 2 for bad usage, 126 if it cannot be started, 127 if it was not found.";

/// Keep devices from the kernel's CM while a command loads it
///
/// The kernel's ib_cm passes over a device whose CM class is taken while it loads, and does not come
/// back for it. That device is then free for madstack, and the kernel serves all others. COMMAND runs
/// even if a device cannot be claimed, so that the host is never kept from its storage.
#[derive(Debug, clap::Args)]
#[command(after_long_help = EXTRA_HELP)]
pub(crate) struct Args {
    /// Each device, by name or node GUID [default: the `ports` of the daemon's configuration]
    #[arg(value_name = "DEVICE", value_parser = parse::port_choice)]
    devices: Vec<PortChoice>,

    /// The configuration [default: /etc/madstack/daemon.toml]
    #[arg(long, value_name = "FILE", conflicts_with = "devices")]
    config: Option<PathBuf>,

    /// How long to wait for a device that is yet to appear, up to 1m
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse::timeout)]
    wait: Duration,

    /// The command, and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let (program, arguments) = args.command.split_first().context("name a command to run")?;
    let wanted = match args.devices.is_empty() {
        true => Choices::load(args.config.as_deref())?.into_settings().stack.cm_ports,
        false => args.devices.clone(),
    };
    if wanted.is_empty() {
        bail!(bad_usage("name the devices to claim, here or as `ports` in the configuration"));
    }
    // Nothing is answered from it. A request that comes meanwhile is repeated by its sender.
    let mut transport = UmadTransport::open_and_watch().context("cannot claim a device")?;
    let missed = claim_all(&mut transport, &wanted, args.wait);
    for (choice, cause) in &missed {
        output::note(format_args!("cannot claim {choice}: {cause}"));
    }
    let status = match Command::new(program).args(arguments).status() {
        Ok(status) => status,
        Err(error) => return Ok(exit::cannot_run(program, &error)),
    };
    Ok(ExitCode::from(match status.code().or(status.signal().map(|signal| 128 + signal)) {
        Some(0) if !missed.is_empty() => exit::PARTIAL,
        code => code.unwrap_or(1) as u8,
    }))
}

/// Returns those that could not be claimed, each with the cause.
fn claim_all<'a>(
    transport: &mut impl Transport,
    wanted: &'a [PortChoice],
    wait: Duration,
) -> Vec<(&'a PortChoice, String)> {
    let (began, clock) = (Instant::now(), transport.scheduler());
    let mut open: Vec<_> = wanted.iter().map(|choice| (choice, None)).collect();
    let mut missed = Vec::new();
    loop {
        open.retain_mut(|(choice, taken_since)| {
            let is_late = began.elapsed() >= wait;
            let cause = match claim(transport, choice) {
                Some(Ok(())) => return false,
                // The class is kept from the kernel all the same.
                Some(Err(PortError::Taken { .. })) => {
                    return taken_since.get_or_insert_with(Instant::now).elapsed() < HELD_FOR_GOOD;
                }
                Some(Err(cause @ PortError::KernelHoldsCm { .. })) => cause.to_string(),
                _ if !is_late => return true,
                Some(Err(cause)) => cause.to_string(),
                None => format!(
                    "it has not appeared in {wait:?}; check its name with `madstack ports`, or \
                     give a longer --wait"
                ),
            };
            missed.push((*choice, cause));
            false
        });
        if open.is_empty() {
            return missed;
        }
        thread::sleep(PAUSE);
        while transport.poll(clock.now()).is_some() {}
    }
}

/// `None` if there is no such port. ib_cm gives a whole device up for one port that is taken.
fn claim(transport: &mut impl Transport, choice: &PortChoice) -> Option<Result<(), PortError>> {
    let ports = transport.ports().into_iter().filter(|port| choice.allows(port));
    let claims: Vec<_> =
        ports.map(|port| transport.claim(port.id, Mode::STANDARD.registration())).collect();
    claims
        .into_iter()
        .min_by_key(|claim| (claim.is_err(), !matches!(claim, Err(PortError::Taken { .. }))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_takes_what_it_can_and_names_the_rest() {
        let fabric = mad_sim::Fabric::new(1);
        let (host, of_kernel) = (fabric.add_host("a"), fabric.add_host("b"));
        of_kernel.load_kernel_cm();
        let wanted = ["SIM0", "mlx5_9"].map(|name| parse::port_choice(name).unwrap());
        let mut transport = host.transport();
        let [(choice, cause)] = &claim_all(&mut transport, &wanted, PAUSE)[..] else { panic!() };
        assert!(**choice == wanted[1] && cause.contains("has not appeared in 50ms"), "{cause}");
        let refusal = host.transport().claim(host.port(), Mode::STANDARD.registration());
        assert!(matches!(refusal, Err(PortError::Taken { .. })));

        let missed = claim_all(&mut of_kernel.transport(), &wanted[..1], Duration::MAX);
        assert!(missed[0].1.contains("the kernel's ib_cm holds"), "{missed:?}");
    }
}
