//! Starting the two guests, and stopping them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Guest, Lab, Run, image};
use crate::process::{Background, tethered, wait_until};
use crate::{ibsim, paths};

/// With a number, each socket that joins the guests. It is relative, since a socket's path has only
/// 108 bytes.
const LINK: &str = "link";
/// The socket by which guest b reaches the relay, if there is one.
const RELAY: &str = "relay";
/// How long a guest may go on after the other has failed, to finish its log.
const GRACE: Duration = Duration::from_secs(10);

/// Runs both guests to their end. Returns false if the lab's timeout came first.
pub(super) fn run_guests(lab: &Lab, run: &Run) -> Result<bool> {
    let machine = Machine::prepare(lab)?;
    let mut a = Background::start(&mut machine.command(Guest::A, run)?)?;
    if lab.is_infiniband {
        return Ok(wait_until(lab.timeout, || run.status(Guest::A).is_some() || a.has_ended()));
    }
    let last_link = machine.scratch.path().join(format!("{LINK}{}", lab.links - 1));
    wait_until(lab.timeout, || last_link.exists() || a.has_ended());
    if let Some(filter) = lab.filter.clone() {
        let scratch = machine.scratch.path();
        filter.relay(&scratch.join(format!("{LINK}0")), &scratch.join(RELAY))?;
    }
    let mut b = Background::start(&mut machine.command(Guest::B, run)?)?;

    let statuses = || Guest::BOTH.map(|guest| run.status(guest));
    let both_ended = || statuses().iter().all(Option::is_some);
    let one_failed = || statuses().iter().flatten().any(|&status| status != 0);
    let in_time =
        wait_until(lab.timeout, || both_ended() || one_failed() || a.has_ended() || b.has_ended());
    if one_failed() {
        wait_until(GRACE, both_ended);
    }
    Ok(in_time)
}

/// What both guests are made from.
struct Machine<'a> {
    lab: &'a Lab,
    kernel: PathBuf,
    image: PathBuf,
    shares: Vec<PathBuf>,
    scratch: tempfile::TempDir,
}

impl<'a> Machine<'a> {
    fn prepare(lab: &'a Lab) -> Result<Self> {
        let mut shares = vec![PathBuf::from("/usr")];
        for share in &lab.shares {
            let found = share.canonicalize();
            shares.push(found.with_context(|| format!("cannot share {}", share.display()))?);
        }
        shares.extend(lab.is_infiniband.then(ibsim::fetch_opensm).transpose()?);
        fs::create_dir_all(paths::programs())?;
        let kernel = lab.kernel.fetch()?;
        let scratch = tempfile::tempdir()?;
        let image = image::build(lab, &kernel, &shares, scratch.path())?;
        Ok(Self { lab, kernel, image, shares, scratch })
    }

    fn command(&self, guest: Guest, run: &Run) -> Result<std::process::Command> {
        let mut qemu = tethered("qemu-system-x86_64");
        qemu.current_dir(&self.scratch).stderr(File::create(run.path(format!("{guest}.qemu")))?);
        // Emulation works everywhere, also inside virtual machines whose /dev/kvm does not.
        // No cmpxchg16b: a guest has died with corrupt flags in the slab allocator that uses it.
        qemu.args(["-accel", "tcg", "-cpu", "max,-cx16", "-nodefaults", "-no-reboot"]);
        qemu.args(["-display", "none", "-kernel"]).arg(self.kernel.join("vmlinux"));
        qemu.arg("-initrd").arg(&self.image);

        let mut option = |name: &str, value: String| _ = qemu.arg(name).arg(value);
        option("-smp", self.lab.cpus.to_string());
        if self.lab.counts_instructions {
            // Each takes 2³ ns.
            option("-icount", "shift=3".into());
        }
        option("-m", self.lab.memory_mib.to_string());
        option("-serial", format!("file:{}", run.path(format!("{guest}.console")).display()));
        // On a busy host, the kernel's check of its timer fails for no good reason.
        let settings = "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests";
        option("-append", format!("{settings} no_timer_check NAME={guest}"));

        let server = if guest == Guest::A { "on" } else { "off" };
        for n in 0..self.lab.links {
            let is_relayed = (guest, n) == (Guest::B, 0) && self.lab.filter.is_some();
            let name = if is_relayed { RELAY.into() } else { format!("{LINK}{n}") };
            let socket = format!("addr.type=unix,addr.path={name}");
            option("-netdev", format!("stream,id=link{n},server={server},{socket}"));
            let mac = format!("52:54:00:00:0{n}:0{guest}");
            option("-device", format!("virtio-net-pci,netdev=link{n},romfile=,mac={mac}"));
        }
        if guest == Guest::A && self.lab.capture {
            let pcap = escape(&run.pcap());
            option("-object", format!("filter-dump,id=dump,netdev=link0,file={pcap}"));
        }

        let mut share = |tag: &str, folder: &Path, read_only: &str| {
            let access = format!("security_model=none,multidevs=remap,readonly={read_only}");
            option("-virtfs", format!("local,path={},mount_tag={tag},{access}", escape(folder)));
        };
        share("out", run.dir(), "off");
        share("programs", &paths::programs(), "on");
        for (index, folder) in self.shares.iter().enumerate() {
            share(&format!("share{index}"), folder, "on");
        }
        Ok(qemu)
    }
}

/// A path as the value in a list of QEMU's options.
fn escape(path: &Path) -> String {
    path.display().to_string().replace(',', ",,")
}
