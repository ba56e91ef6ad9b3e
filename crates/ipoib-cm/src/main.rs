//! IP between TUN devices over RC connections, in the format of IPoIB's connected mode.
//!
//! It has not been tried against the kernel's IPoIB, which needs InfiniBand hardware.

mod counters;
mod host;
mod interface;
mod neighbours;
mod receiver;
mod sender;
mod tun;
mod wire;

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{ArgAction, Parser, value_parser};
use madstack::{Config, PortChoice, PortId, Qpn, Stack};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use tracing::Level;

use crate::host::Host;
use crate::interface::Interface;
use crate::neighbours::{DEFAULT_QPN, Neighbours, parse_qpn};
use crate::wire::{Greeting, HEADER_SIZE, MAX_MTU};

/// How long the peers get to confirm our DREQs.
const GOODBYE: Duration = Duration::from_secs(2);

/// IP between TUN devices over RC connections, in the format of IPoIB's connected mode.
#[derive(Debug, Parser)]
#[command(name = "ipoib-cm", version)]
struct Args {
    /// The TUN device to make. Give it an address and bring it up with ip(8)
    #[arg(value_parser = tun::parse_name)]
    interface: String,

    /// A peer: its address on the interface, the GID of its port (on RoCE, that port's IP address),
    /// and its --qpn if it has one. May be repeated
    #[arg(long, value_name = "IP=GID[,QPN]")]
    peer: Vec<String>,

    /// A file of peers, one on each line
    #[arg(long, value_name = "FILE")]
    peers: Option<PathBuf>,

    /// The number that names this interface in its service ID, in hex
    #[arg(long, default_value = DEFAULT_QPN, value_parser = parse_qpn)]
    qpn: Qpn,

    /// The interface's MTU. Use the same on all peers
    #[arg(long, default_value_t = MAX_MTU, value_parser = value_parser!(u16).range(68..=MAX_MTU.into()))]
    mtu: u16,

    /// The InfiniBand device to connect from [default: one with an active port]
    #[arg(short = 'C', long = "ca", value_name = "DEVICE")]
    device: Option<String>,

    /// The number of its port
    #[arg(short = 'P', long, value_name = "NUMBER")]
    port: Option<u8>,

    /// Speak on a vendor class, which works while the kernel's ib_cm is loaded. The peers must do
    /// the same
    #[arg(long)]
    beside_kernel: bool,

    /// Print the counters of the ipoib-cm that serves the interface, as JSON
    #[arg(long, conflicts_with_all = ["peer", "peers"])]
    counters: bool,

    /// Log each connection and each retry error; twice, log everything
    #[arg(short, long, action = ArgAction::Count)]
    verbose: u8,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let level = [Level::INFO, Level::DEBUG, Level::TRACE][usize::from(args.verbose.min(2))];
    let logger = tracing_subscriber::fmt().with_writer(io::stderr).log_internal_errors(false);
    logger.with_max_level(level).with_target(false).init();

    let Err(error) = (if args.counters { print_counters(&args) } else { serve(&args) }) else {
        return ExitCode::SUCCESS;
    };
    let _ = writeln!(io::stderr(), "ipoib-cm: {error:#}");
    ExitCode::FAILURE
}

fn print_counters(args: &Args) -> Result<()> {
    match writeln!(io::stdout(), "{:#}", counters::fetch(&args.interface)?) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot print the counters"),
    }
}

fn serve(args: &Args) -> Result<()> {
    let neighbours = read_peers(args)?;
    // Before any thread starts, so that each inherits the mask.
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    let stop = signals.thread_block().and_then(|()| SignalFd::new(&signals));
    let stop = stop.context("cannot catch signals")?;

    let config = Config::default();
    let stack = Stack::open_with(if args.beside_kernel { config.beside_kernel() } else { config })?;
    let port = chosen_port(&stack, args)?;
    let readers = counters::listen(&args.interface)?;
    let tun = tun::open(&args.interface, args.mtu)?;
    let greeting =
        Greeting { qpn: args.qpn, receive_size: u32::from(args.mtu) + HEADER_SIZE as u32 };
    let interface = Interface::listen(Host::new(stack.clone(), tun, greeting, port)?, neighbours)?;
    tracing::info!("serving {}", args.interface);

    let outcome = interface.run(stop.as_fd(), &readers);
    let _ = stack.shutdown().wait_timeout(GOODBYE);
    outcome
}

fn read_peers(args: &Args) -> Result<Neighbours> {
    let mut neighbours = Neighbours::default();
    for peer in &args.peer {
        neighbours
            .add(peer)
            .with_context(|| format!("cannot read --peer {}", mad_text::shown(peer)))?;
    }
    args.peers.iter().try_for_each(|path| neighbours.add_file(path))?;
    ensure!(!neighbours.0.is_empty(), "there is no peer; give --peer IP=GID or --peers FILE");
    neighbours.0.iter().for_each(|(ip, link)| tracing::debug!("{ip} is at {link}"));
    Ok(neighbours)
}

fn chosen_port(stack: &Stack, args: &Args) -> Result<Option<PortId>> {
    let choice = PortChoice::new(args.device.clone(), args.port);
    Ok(if choice == PortChoice::ANY { None } else { Some(stack.gsi(&choice)?.port()?.id) })
}
