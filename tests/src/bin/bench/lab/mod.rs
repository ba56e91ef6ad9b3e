//! Benchmarks between the lab's two guests. Each boots once, and its rows take turns.

pub(crate) mod bandwidth;
pub(crate) mod connect;
pub(crate) mod ghosts;
pub(crate) mod instructions;
pub(crate) mod loss;
mod plan;
mod plot;
pub(crate) mod storm;
pub(crate) mod verbs;

use clap::ValueEnum;
use madstack_tests::lab::Kernel;

use crate::spread::Spread;

#[derive(clap::Args)]
struct LabArgs {
    /// The guests' kernel
    #[arg(long, default_value_t)]
    kernel: Kernel,
}

/// The CM of one guest, and the program on it. Each listens on, or connects to, port 7471.
#[derive(Clone, Copy, PartialEq)]
enum End {
    /// `rate` on the kernel's CM.
    Kernel,
    /// `madstack ping` or `madstack listen`, which open the port themselves.
    Library,
    /// `rate` under `madstack run`.
    Daemon,
    /// `rate` under `madstack run --direct`.
    Direct,
    /// `floor`, which is no CM.
    Floor,
}

impl End {
    /// Gives the guest this CM, with its counters at zero, whichever came before.
    fn prepare(self) -> String {
        let start = match self {
            Self::Kernel => "kernel-cm",
            Self::Library | Self::Direct | Self::Floor => ":",
            Self::Daemon => "daemon-cm",
        };
        format!("daemon-cm stop; no-kernel-cm; rm -rf /run/madstack; {start}")
    }

    /// Runs a librdmacm program in the background, and waits until it listens on `port`.
    fn start_program(self, program: &str, port: u16) -> String {
        match self {
            Self::Kernel => format!("{program} >/tmp/served & wait-for-listener {port}"),
            _ => format!(
                ": >/tmp/said; MADSTACK_DEBUG=1 {} >/tmp/served 2>/tmp/said &
                 wait-for-text /tmp/said listening",
                self.run_program(program)
            ),
        }
    }

    /// Runs a librdmacm program.
    fn run_program(self, program: &str) -> String {
        match self {
            Self::Daemon => format!("madstack run -- {program}"),
            Self::Direct => format!("madstack run --direct -- {program}"),
            Self::Kernel | Self::Library | Self::Floor => program.into(),
        }
    }

    /// Starts a listener that accepts until it is stopped.
    fn listen(self) -> String {
        self.listen_for(60_000)
    }

    /// Starts one that ends once `count` connections have closed.
    fn listen_for(self, count: u32) -> String {
        let program = match self {
            Self::Library => {
                format!("madstack listen 7471 --direct --json --count {count} --linger 0")
            }
            Self::Floor => format!("floor server {count}"),
            _ => format!("rate server 7471 {count}"),
        };
        self.start_program(&program, 7471)
    }

    /// Opens connections, closes them, and prints the times.
    fn connect(self, count: u32, window: u32) -> String {
        match self {
            Self::Library => {
                format!("madstack ping $PEER:7471 --direct --json -c {count} -w {window}")
            }
            Self::Floor => format!("floor client $PEER {count} {window}"),
            _ => self.run_program(&format!("rate client $PEER 7471 {count} {window}")),
        }
    }
}

/// Stops the last listener that was started.
const STOP: &str = "kill $!; wait $! || :";

/// Who is at each end.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Row {
    /// What every other row is divided by. It always runs
    #[value(skip)]
    Kernel,
    /// The kernel again: its distance from 1 is the noise
    Control,
    /// `madstack ping` and `madstack listen`
    Library,
    /// librdmacm programs under `madstack run`
    Daemon,
    /// librdmacm programs under `madstack run --direct`
    Direct,
    /// Five bare MADs, for `instructions`
    Floor,
    /// `madstack ping` to the kernel
    ToLinux,
    /// The kernel to `madstack listen`
    FromLinux,
    /// A librdmacm program under `madstack run`, to the kernel
    #[value(skip)]
    DaemonToLinux,
}

impl Row {
    /// The rows of a table, the kernel's first.
    fn beside_kernel(chosen: &[Self]) -> Vec<Self> {
        let others = Self::value_variants().iter().filter(|row| chosen.contains(row));
        [Self::Kernel].into_iter().chain(others.copied()).collect()
    }

    /// The listener's end, and the requester's.
    fn ends(self) -> [End; 2] {
        match self {
            Self::Kernel | Self::Control => [End::Kernel; 2],
            Self::Library => [End::Library; 2],
            Self::Daemon => [End::Daemon; 2],
            Self::Direct => [End::Direct; 2],
            Self::Floor => [End::Floor; 2],
            Self::ToLinux => [End::Kernel, End::Library],
            Self::FromLinux => [End::Library, End::Kernel],
            Self::DaemonToLinux => [End::Kernel, End::Daemon],
        }
    }

    fn label(self) -> &'static str {
        match self {
            Self::Kernel => "Kernel",
            Self::Control => "Kernel, as the control",
            Self::Library => "Library",
            Self::Daemon => "Daemon",
            Self::Direct => "Direct",
            Self::Floor => "Floor",
            Self::ToLinux => "Library to a Linux listener",
            Self::FromLinux => "Linux to the library's listener",
            Self::DaemonToLinux => "Daemon to a Linux listener",
        }
    }
}

/// The cell of a figure with its spread.
fn cell(samples: &[f64]) -> String {
    Spread::of(samples.iter().copied()).to_string()
}
