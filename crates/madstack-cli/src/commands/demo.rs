//! `madstack demo`

use std::collections::HashSet;
use std::fmt;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::{Either, select};
use mad_sim::{Fabric, Fate, Faults, Packet};
use madstack::wire::cm::{Message, Req};
use madstack::{End, Listener, Offer, Qpn, Stack};

use crate::capture::CaptureOptions;
use crate::ladder::{Ladder, Rung, meaning};
use crate::options::ModeOptions;
use crate::{output, parse};

const EXTRA_HELP: &str = "\
Examples:
  madstack demo --loss 30% --seed 7

Exit status: 0 if the two connected, 1 if not, 2 for bad usage.";

/// Show a connection, a loss and its repair on a simulated fabric; needs no device
///
/// Two real stacks connect and disconnect. Their messages are drawn as a ladder, and their counters
/// follow.
#[derive(Debug, clap::Args)]
#[command(after_long_help = EXTRA_HELP)]
pub(crate) struct Args {
    /// Lose each message with this probability, such as 0.3 or 30% [default: lose the first REQ]
    #[arg(long, value_name = "P", value_parser = parse::probability)]
    loss: Option<f64>,

    /// The same seed gives the same run
    #[arg(long, value_name = "S", default_value_t = 1)]
    seed: u64,

    #[command(flatten)]
    mode: ModeOptions,

    #[command(flatten)]
    capture: CaptureOptions,
}

const ONE_WAY: Duration = Duration::from_micros(50);
const TIME_OPEN: Duration = Duration::from_millis(20);

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let fabric = Fabric::new(args.seed);
    fabric.set_faults(Faults::default().delay(ONE_WAY).loss(args.loss.unwrap_or(0.0)));
    if args.loss.is_none() {
        fabric.lose_next::<Req>();
    }
    let config = args.mode.config();
    let (here, there) = (fabric.add_host("client"), fabric.add_host("server"));
    let client = Stack::open_on_with(here.transport(), args.capture.apply(config.clone())?)?;
    let server = Stack::open_on_with(there.transport(), config)?;
    let address = SocketAddr::from((there.ipv4(), 7471));
    let listener = server.listen(address)?;

    fabric.record();
    let outcome = fabric.block_on(async {
        match select(Box::pin(dial(&client, address)), Box::pin(serve(&listener))).await {
            Either::Left((outcome, _)) => outcome,
            Either::Right((_, client)) => client.await,
        }
    });
    fabric.settle();

    let printed = output::lines(fmt::from_fn(|f| {
        writeln!(
            f,
            "Two stacks on a simulated fabric (seed {}). The client connects to {address}.\n\
             A lost message is repeated after about 100 ms, or 20 ms once the peer has been timed.\n\
             Linux waits over 4 s.\n\n{}\n",
            args.seed,
            ladder(&fabric.take_trace()),
        )?;
        [("client", &client), ("server", &server)].iter().try_for_each(|(name, stack)| {
            writeln!(f, "The {name}'s counters:\n{}\n", stack.stats().total())
        })
    }));
    output::even_if_unread(printed)?;
    let (took, end) = outcome?;
    output::text(format_args!("Connected in {took:.1?}, then {end}."))?;
    Ok(ExitCode::SUCCESS)
}

async fn dial(stack: &Stack, server: SocketAddr) -> madstack::Result<(Duration, End)> {
    let offer = Offer::new(Qpn::from_low_bits(0x11)).private_data("hello");
    let began = stack.now();
    let connection = stack.connect(server, offer).await?.establish(&[])?;
    let took = stack.now() - began;
    stack.sleep(TIME_OPEN).await;
    Ok((took, connection.disconnect().await))
}

async fn serve(listener: &Listener) -> madstack::Result<End> {
    let offer = Offer::new(Qpn::from_low_bits(0x22)).private_data("welcome");
    let connection = listener.next().await?.accept(offer)?.await?;
    Ok(connection.closed().await)
}

fn ladder(trace: &[Packet]) -> Ladder {
    let mut seen = HashSet::new();
    let rungs = trace.iter().filter_map(|packet| {
        let message = Message::view(&packet.mad)?;
        let is_lost = packet.fate == Fate::Lost;
        let is_first = seen.insert((&packet.from, message.kind().name()));
        let remark = match (is_first, is_lost) {
            (true, false) => meaning(message).to_string(),
            (true, true) => format!("{}: lost", meaning(message)),
            (false, false) => "repeated".into(),
            (false, true) => "repeated: lost".into(),
        };
        let (time, is_from_left) = (packet.sent - trace[0].sent, packet.from == "client");
        Some(Rung { time, is_from_left, message: message.kind().name(), is_lost, remark })
    });
    Ladder { left: "client".into(), right: "server".into(), rungs: rungs.collect() }
}
