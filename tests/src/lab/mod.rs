//! Two Linux guests under QEMU, joined by a Soft-RoCE link and to nothing else.
//!
//! Each guest runs one script under `bash -e`, in `/out`, which is the run's folder on the host.
//! It has the device `rxe0` on `eth0`, `/dev/infiniband/umad0`, and the host's `/usr`. The
//! kernel's CM is not loaded at first, so the CM class is free. Booting takes about 13 s of
//! emulation, so put many checks into one run.
//!
//! | In a script | Meaning |
//! |---|---|
//! | `$NAME`, `$OTHER` | `a` or `b` |
//! | `$SELF`, `$PEER` | Addresses in 192.0.2.0/24 |
//! | `$SELF6`, `$PEER6` | Addresses in 2001:db8::/64 |
//! | `$SELFLL`, `$PEERLL` | Link-local addresses, to which `%eth0` must be added |
//! | `meet NAME` | Waits for the other guest's `meet NAME`; fails if its script ends first |
//! | `kernel-cm`, `no-kernel-cm` | Loads and unloads the kernel's CM |
//! | `daemon-cm [stop\|claimed]` | Starts `madstack daemon` in place of any other CM, ends it, or starts it beside the kernel's |
//! | `wait-for-listener PORT` | Waits until this guest's kernel CM listens on the port |
//! | `wait-for-text FILE TEXT` | Waits until a program has written that, such as `listening` |
//! | `kernel-counters [DEVICE [PORT]]` | Prints the kernel's four `cm_*` groups as JSON |
//! | `loss PERCENT` | Drops packets that this guest sends; `loss 0` ends it |
//! | `load-module NAME...` | Loads those in `MODULES` of `kernel.rs`, such as `8021q` or `bonding` |
//! | `second-device` | Adds `rxe1` on the [second link](Lab::second_link), in 198.51.100.0/24 |
//! | `nvme-target ADDRESS` | Offers a RAM disk by the kernel's NVMe-oF |
//! | `start-sm [FLAG...]`, `start-sm stop` | Starts OpenSM on [InfiniBand](Lab::infiniband), in place of any other, or kills it |
//! | `pair NAME [VALUE]` | Reads or sets a parameter of those adapters, such as `loss` |
//! | `cm-peer listen ADDRESS PORT COUNT`, `cm-peer connect ...` | The kernel's CM with no verbs |
//! | `cm-trial listen PORT`, `cm-trial connect PORT` | Run many connections side by side, and print their events |
//! | `probe-host STEP...` | Prints what librdmacm makes of the host's addresses, QoS and changes |
//! | `under-systemd COMMAND...` | Runs it on a host with systemd, dpkg, modprobe and a `/usr` that can be changed |
//! | `rate server PORT COUNT` | Accepts that many connections on the kernel's CM |
//! | `rate client ADDRESS PORT COUNT WINDOW` | Opens them, closes them, and prints the times |
//! | `floor server COUNT`, `floor client ADDRESS COUNT WINDOW` | Exchange the same five MADs, with no CM |
//! | `requests accept PORT`, `requests ask ADDRESS PORT COUNT WINDOW` | Count the requests that a listener sees |
//! | `sidr-peer serve PORT COUNT`, `sidr-peer ask ADDRESS PORT TEXT` | SIDR on the kernel's CM |
//! | `rmpp-peer`, `rmpp-madstack` | Move long messages by the kernel's RMPP, and by ours |
//! | `cm-script PORT`, `cm-puppet ADDRESS` | A scripted peer, and the program that it steers |
//!
//! The programs and examples in [`paths::programs`] are on the `PATH` too, as they were last built.
//! A bare `wait` hides the status of a background job: use `wait $!`.
//!
//! ```no_run
//! use madstack_tests::lab::Lab;
//!
//! let run = Lab::new("ten-connections")
//!     .a("kernel-cm; rate server 7471 10 & wait-for-listener 7471; meet up; wait $!")
//!     .b("kernel-cm; meet up; rate client $PEER6 7471 10 1; kernel-counters >b.json")
//!     .run();
//! assert_eq!(run.json("b.json")["cm_rx_msgs"]["rep"], 10);
//! ```

mod image;
mod infiniband;
mod kernel;
mod qemu;
mod relay;
mod run;
mod turns;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

pub use self::kernel::Kernel;
pub use self::run::Run;
use crate::paths;

/// One of the two guests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guest {
    /// 192.0.2.1 and 2001:db8::1.
    A,
    /// 192.0.2.2 and 2001:db8::2.
    B,
}

impl Guest {
    const BOTH: [Self; 2] = [Self::A, Self::B];
}

impl fmt::Display for Guest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::A { "a" } else { "b" })
    }
}

/// The plan of one run. Labs with different names run side by side, as far as the CPUs go.
#[derive(Clone, Debug)]
#[must_use = "nothing starts before `run`"]
pub struct Lab {
    dir: PathBuf,
    owns_dir: bool,
    scripts: [String; 2],
    kernel: Kernel,
    shares: Vec<PathBuf>,
    cpus: u32,
    memory_mib: u32,
    timeout: Duration,
    capture: bool,
    is_mostly_idle: bool,
    links: u8,
    is_infiniband: bool,
    counts_instructions: bool,
    filter: Option<relay::Filter>,
}

/// A folder for [`Lab::share`] with Debian's nvme-cli. Installing that would start its services.
pub fn nvme_cli() -> Result<PathBuf> {
    let packages = ["nvme-cli", "libnvme1", "libjson-c5"];
    crate::cache::folder("nvme-cli", |folder| {
        packages.iter().try_for_each(|package| crate::cache::unpack_package(package, folder))
    })
}

impl Lab {
    /// A guest that counts instructions runs this many in each second of its clock, unless it is idle.
    pub const INSTRUCTIONS_A_SECOND: f64 = 125e6;

    /// Ties each guest's clock to its instructions, or not.
    pub fn count_instructions(self, counts_instructions: bool) -> Self {
        Self { counts_instructions, ..self }
    }

    /// A lab whose files go to `target/lab/NAME`, which each run empties first.
    pub fn new(name: impl AsRef<str>) -> Self {
        let name = name.as_ref();
        let is_plain = !matches!(name, "" | "." | "..") && !name.contains('/');
        assert!(is_plain, "a lab's name must be a plain file name, not {name:?}");
        Self { owns_dir: true, ..Self::in_dir(paths::target().join("lab").join(name)) }
    }

    /// A lab whose files go to `dir`. Other files there are left alone.
    pub fn in_dir(dir: impl Into<PathBuf>) -> Self {
        Self {
            dir: dir.into(),
            owns_dir: false,
            scripts: Default::default(),
            kernel: Kernel::default(),
            shares: Vec::new(),
            cpus: 1,
            memory_mib: 2048,
            timeout: Duration::from_secs(600),
            capture: true,
            is_mostly_idle: false,
            links: 1,
            is_infiniband: false,
            counts_instructions: false,
            filter: None,
        }
    }

    /// Sets the script of guest a.
    pub fn a(mut self, script: impl Into<String>) -> Self {
        self.scripts[Guest::A as usize] = script.into();
        self
    }

    /// Sets the script of guest b.
    pub fn b(mut self, script: impl Into<String>) -> Self {
        self.scripts[Guest::B as usize] = script.into();
        self
    }

    /// Sets the kernel of both guests. The default is 6.12.
    pub fn kernel(self, kernel: Kernel) -> Self {
        Self { kernel, ..self }
    }

    /// Shows a folder of the host to both guests, read-only and at the same path.
    pub fn share(mut self, folder: impl Into<PathBuf>) -> Self {
        self.shares.push(folder.into());
        self
    }

    /// Sets the number of CPUs of each guest. The default is 1.
    pub fn cpus(self, cpus: u32) -> Self {
        Self { cpus, ..self }
    }

    /// Sets the memory of each guest. The default is 2048 MiB.
    pub fn memory_mib(self, memory_mib: u32) -> Self {
        Self { memory_mib, ..self }
    }

    /// Limits the whole run, booting included. The default is 600 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets whether the link is captured, as it is by default.
    pub fn capture(self, capture: bool) -> Self {
        Self { capture, ..self }
    }

    /// Lets this lab run beside others whatever the CPUs, since its guests mostly wait.
    pub fn mostly_idle(self) -> Self {
        Self { is_mostly_idle: true, ..self }
    }

    /// Lets only those Ethernet frames cross the first link for which `passes` says so.
    pub fn filter(self, passes: impl Fn(&[u8]) -> bool + Send + Sync + 'static) -> Self {
        Self { filter: Some(relay::Filter(Arc::new(passes))), ..self }
    }

    /// Joins the guests by `eth1` too, for `second-device`.
    pub fn second_link(self) -> Self {
        Self { links: 2, ..self }
    }

    /// Runs guest a alone, on Linux 6.12, with two InfiniBand adapters in place of `rxe0`: `hca_a`
    /// and `hca_b`, cabled back to back. They carry datagrams, and have no verbs for programs.
    pub fn infiniband(self) -> Self {
        Self { is_infiniband: true, capture: false, ..self }
    }

    /// Runs both scripts. Panics, showing both logs, unless both end with status 0.
    #[track_caller]
    pub fn run(&self) -> Run {
        match self.try_run() {
            Ok(run) if run.passed() => run,
            Ok(run) => panic!("the lab failed on Linux {}\n{run}", self.kernel),
            Err(error) => panic!("the lab could not start: {error:#}"),
        }
    }

    /// Runs both scripts, and leaves it to the caller to judge their statuses.
    pub fn try_run(&self) -> Result<Run> {
        let mut run = Run::claim(&self.dir, |name| self.owns_dir || Run::is_own_file(name))?;
        if self.is_infiniband {
            std::fs::write(run.path(".b.status"), "0")?;
        }
        // The guests mostly take turns, so the two of them keep about one CPU busy.
        let cpus = if self.is_mostly_idle { 0 } else { self.cpus as usize };
        let _turn = turns::Turn::wait_for(cpus);
        run.timed_out = !qemu::run_guests(self, &run)?;
        Ok(run)
    }
}
