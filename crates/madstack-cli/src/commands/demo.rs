//! `madstack demo`

use std::collections::HashSet;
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
use crate::output;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Lose each message with this probability, such as 0.3 or 30% [default: lose the first REQ]
    #[arg(long, value_name = "P", value_parser = probability)]
    loss: Option<f64>,

    /// The same seed gives the same run
    #[arg(long, value_name = "S", default_value_t = 1)]
    seed: u64,

    /// Speak on a vendor class, as on a host where the kernel's ib_cm is loaded
    #[arg(long)]
    beside_kernel: bool,

    #[command(flatten)]
    capture: CaptureOptions,
}

fn probability(text: &str) -> Result<f64, &'static str> {
    let (number, whole) = text.trim().strip_suffix('%').map_or((text, 1.0), |n| (n, 100.0));
    let share = number.trim().parse().map(|number: f64| number / whole).ok();
    share.filter(|share| (0.0..=1.0).contains(share)).ok_or("expected 0 to 1, or 0% to 100%")
}

const ONE_WAY: Duration = Duration::from_micros(50);
const TIME_OPEN: Duration = Duration::from_millis(20);

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let fabric = Fabric::new(args.seed);
    fabric.set_faults(Faults::default().delay(ONE_WAY).loss(args.loss.unwrap_or(0.0)));
    if args.loss.is_none() {
        fabric.lose_next::<Req>();
    }
    let config = madstack::Config::default();
    let config = if args.beside_kernel { config.beside_kernel() } else { config };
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

    output::text(format_args!(
        "Two stacks on a simulated fabric (seed {}). The client connects to {address}.\n\
         A lost message is repeated after about 100 ms, or 20 ms once the peer has been timed.\n\
         Linux waits over 4 s.\n\n{}\n",
        args.seed,
        ladder(&fabric.take_trace()),
    ))?;
    for (name, stack) in [("client", &client), ("server", &server)] {
        output::text(format_args!("The {name}'s counters:\n{}\n", stack.stats().total()))?;
    }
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
