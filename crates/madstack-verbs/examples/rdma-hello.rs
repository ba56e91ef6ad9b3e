//! One message each way, over RC or UD.
//!
//! | Role | Its peer, or that of librdmacm's examples |
//! |---|---|
//! | `connect` | `accept`, `rdma_server` |
//! | `accept` | `connect`, `rdma_client` |
//! | `lookup` | `answer`, `udaddy -C 1` on port 7174 |
//! | `answer` | `lookup`, `udaddy -C 1 -s ADDRESS` |

use std::error::Error;
use std::net::SocketAddr;
use std::time::Duration;

use madstack::{Lookup, Stack};
use madstack_verbs::{Buffer, Completion, Depth, Device, QueuePair, Work};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: rdma-hello connect|accept|lookup|answer ADDRESS:PORT";
const DEPTH: Depth = Depth::new(1, 1);
const GREETING: &[u8] = b"hello from Rust";

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let run = match arguments.next().as_deref() {
        Some("connect") => connect,
        Some("accept") => accept,
        Some("lookup") => lookup,
        Some("answer") => answer,
        _ => return Err(USAGE.into()),
    };
    let address = arguments.next().ok_or(USAGE)?.parse()?;
    let stack = Stack::open()?;
    let outcome = run(&stack, address);
    let _ = stack.shutdown().wait_timeout(Duration::from_secs(5));
    outcome
}

fn connect(stack: &Stack, server: SocketAddr) -> Result<()> {
    let device = Device::toward(stack, server).wait()?;
    let mut qp = QueuePair::rc(&device, DEPTH)?;
    qp.receive(1, Buffer::new(&device, 1024)?)?;
    let connection = qp.connect(server, qp.offer()).wait()?;
    qp.send(2, Buffer::copy_of(&device, GREETING)?)?;
    next(&mut qp, Work::Receive)?;
    println!("{}", connection.disconnect().wait());
    Ok(())
}

fn accept(stack: &Stack, address: SocketAddr) -> Result<()> {
    let listener = stack.listen(address)?;
    println!("listening on {}", listener.service());
    let incoming = listener.next().wait()?;
    let device = Device::open(stack, incoming.request().path.port)?;
    let mut qp = QueuePair::rc(&device, DEPTH)?;
    qp.receive(1, Buffer::new(&device, 1024)?)?;
    let accepting = qp.accept(incoming, qp.offer());
    // The first message stands in for an RTU that is lost.
    next(&mut qp, Work::Receive)?;
    let connection = accepting.wait()?;
    println!("established by {:?}", connection.confirmation());
    qp.send(2, Buffer::copy_of(&device, GREETING)?)?;
    println!("{}", connection.closed().wait());
    Ok(())
}

fn lookup(stack: &Stack, server: SocketAddr) -> Result<()> {
    let device = Device::toward(stack, server).wait()?;
    let mut qp = QueuePair::ud(&device, DEPTH)?;
    qp.receive(1, Buffer::new(&device, qp.mtu())?)?;
    let (peer, _) = qp.lookup(server, Lookup::default()).wait()?;
    // udaddy answers the queue pair that the immediate data names.
    qp.send_to(2, Buffer::copy_of(&device, GREETING)?, &peer, Some(qp.qpn().get()))?;
    next(&mut qp, Work::Receive).map(drop)
}

fn answer(stack: &Stack, address: SocketAddr) -> Result<()> {
    let listener = stack.listen_for_lookups(address)?;
    println!("listening on {}", listener.service());
    let lookup = listener.next().wait()?;
    let device = Device::open(stack, lookup.request().from.port)?;
    let mut qp = QueuePair::ud(&device, DEPTH)?;
    qp.receive(1, Buffer::new(&device, qp.mtu())?)?;
    qp.answer(lookup, &[])?;
    let message = next(&mut qp, Work::Receive)?;
    let peer = qp.sender_of(&message)?;
    qp.send_to(2, Buffer::copy_of(&device, GREETING)?, &peer, None)?;
    next(&mut qp, Work::Send).map(drop)
}

/// Prints completions until there is one of this kind.
fn next<Kind>(qp: &mut QueuePair<Kind>, work: Work) -> Result<Completion> {
    loop {
        let completion = qp.wait(Duration::from_secs(60))?.ok_or("the peer is silent")?;
        println!("{completion}");
        let completion = completion.successful()?;
        if completion.work == work {
            return Ok(completion);
        }
    }
}
