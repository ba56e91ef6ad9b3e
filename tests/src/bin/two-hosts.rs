//! The lab, for use by hand.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use madstack_tests::lab::{Kernel, Lab};

const SCRIPT_HELP: &str = "\
In a script:
  $SELF $PEER, $SELF6 $PEER6, $SELFLL $PEERLL   addresses; add %eth0 to the link-local ones
  meet NAME                 wait until the other guest has said `meet NAME` too
  kernel-cm, no-kernel-cm   load or unload the kernel's CM, which is not loaded at first
  wait-for-listener PORT    wait until this guest's kernel CM listens on the port
  wait-for-text FILE TEXT   wait until a program has written that
  kernel-counters           print the kernel CM's counters as JSON
  loss PERCENT              drop packets that this guest sends; `loss 0` ends it
  load-module NAME...       load one such as veth, macvlan, bonding or 8021q
  second-device             add rxe1 on the second link
  start-sm [FLAG...]        start OpenSM on the InfiniBand adapters
  rate, and the programs and examples built in the same profile as this one

Example:
  cargo run -p madstack-tests --features peers --bin two-hosts -- --out /tmp/run \\
    --a 'kernel-cm; rping -s -C 3 & wait-for-listener 7174; meet up; wait $!' \\
    --b 'kernel-cm; meet up; rping -c -a $PEER -C 3 -v'";

/// Runs a script on each of two Linux guests that are joined by a Soft-RoCE link.
///
/// Exits with 0 if both scripts did.
#[derive(Parser)]
#[command(name = "two-hosts", after_help = SCRIPT_HELP)]
struct Args {
    /// The script of guest a, run by `bash -e`
    #[arg(long, value_name = "SCRIPT")]
    a: String,
    /// The script of guest b, run by `bash -e`
    #[arg(long, value_name = "SCRIPT", default_value = "")]
    b: String,
    /// The folder for the logs and wire.pcap, which the guests see as /out
    #[arg(long, value_name = "FOLDER")]
    out: PathBuf,
    /// A folder that the guests see read-only, at the same path
    #[arg(long, value_name = "FOLDER")]
    share: Vec<PathBuf>,
    /// The guests' kernel
    #[arg(long, default_value_t)]
    kernel: Kernel,
    /// CPUs for each guest
    #[arg(long, default_value_t = 1)]
    cpus: u32,
    /// Memory for each guest
    #[arg(long, value_name = "MIB", default_value_t = 2048)]
    memory: u32,
    /// The limit for the whole run
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    timeout: u64,
    /// Do not capture the link
    #[arg(long)]
    no_pcap: bool,
    /// Join the guests by eth1 too, for `second-device`
    #[arg(long)]
    second_link: bool,
    /// Run guest a alone, with the InfiniBand adapters hca_a and hca_b
    #[arg(long, conflicts_with_all = ["b", "kernel", "second_link"])]
    infiniband: bool,
}

fn main() -> anyhow::Result<ExitCode> {
    let args = Args::parse();
    let lab = Lab::in_dir(args.out)
        .a(args.a)
        .b(args.b)
        .kernel(args.kernel)
        .cpus(args.cpus)
        .memory_mib(args.memory)
        .timeout(Duration::from_secs(args.timeout))
        .capture(!args.no_pcap);
    let lab = if args.second_link { lab.second_link() } else { lab };
    let lab = if args.infiniband { lab.infiniband() } else { lab };
    let run = args.share.into_iter().fold(lab, Lab::share).try_run()?;
    println!("{run}");
    Ok(if run.passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
