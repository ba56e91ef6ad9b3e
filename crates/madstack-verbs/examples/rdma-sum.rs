//! A tokio server that reads its clients' memory.
//!
//! A client asks for the sum of some bytes by sending their place and their length. The server
//! fetches them by RDMA read, and answers with the sum as immediate data. Each client is one task.
#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::error::Error;
use std::net::SocketAddr;
use std::time::Duration;

use madstack::{Incoming, Stack};
use madstack_verbs::{
    Buffer, Depth, Device, QueuePair, Region, RemoteAccess, RemoteMemory, Status, Work,
};
use tokio::task::JoinSet;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const USAGE: &str = "usage: rdma-sum serve ADDRESS:PORT, or rdma-sum ask ADDRESS:PORT CLIENTS";
const DEPTH: Depth = Depth::new(2, 1);
const MAX_LENGTH: usize = 16 << 10;
const ROUNDS: usize = 10;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (arguments, stack) = (std::env::args().skip(1).collect::<Vec<_>>(), Stack::open()?);
    let outcome = match &arguments[..] {
        [role, address] if role == "serve" => serve(&stack, address.parse()?).await,
        [role, address, count] if role == "ask" => {
            ask(&stack, address.parse()?, count.parse()?).await
        }
        _ => Err(USAGE.into()),
    };
    let _ = tokio::time::timeout(Duration::from_secs(5), stack.shutdown()).await;
    outcome
}

async fn serve(stack: &Stack, address: SocketAddr) -> Result<()> {
    let (listener, mut devices) = (stack.listen_async(address).await?, HashMap::new());
    println!("listening on {}", listener.service());
    loop {
        let incoming = listener.next().await?;
        let device = match devices.entry(incoming.request().path.port) {
            Entry::Occupied(known) => Device::clone(known.get()),
            Entry::Vacant(new) => {
                let device = Device::open(stack, *new.key())?;
                new.insert(device).clone()
            }
        };
        tokio::spawn(async move {
            let client = incoming.peer_addr();
            match answer(&device, incoming).await {
                Ok(count) => println!("{client:?} asked {count} times"),
                Err(error) => println!("{client:?} failed: {error}"),
            }
        });
    }
}

/// Serves one client until it disconnects, and returns how often it has asked.
async fn answer(device: &Device, incoming: Incoming) -> Result<usize> {
    let (mut qp, mut count) = (QueuePair::rc(device, DEPTH)?, 0);
    // One for the question, one for its bytes, and one for an answer that is still on its way.
    let mut free = Buffer::many(device, 3, MAX_LENGTH)?;
    qp.receive(0, free.pop().ok_or("no buffer")?)?;
    let _connection = qp.accept(incoming, qp.offer()).await?;
    loop {
        let done = qp.completion().await?;
        // The end of the connection stops the queue pair, which flushes the receive.
        if done.status == Status::FLUSHED {
            return Ok(count);
        }
        let mut done = done.successful()?;
        match done.work {
            Work::Receive => {
                let place = RemoteMemory::from_bytes(&done.buffer).ok_or("a short question")?;
                let mut bytes = free.pop().ok_or("it asks before it has its answer")?;
                bytes.resize(done.immediate.ok_or("a question with no length")? as usize)?;
                qp.receive(0, done.buffer)?;
                qp.read(0, bytes, place)?;
            }
            Work::Read => {
                let sum = sum_of(&done.buffer);
                done.buffer.resize(0)?;
                qp.send_with_immediate(0, done.buffer, sum)?;
                count += 1;
            }
            _ => free.push(done.buffer),
        }
    }
}

async fn ask(stack: &Stack, server: SocketAddr, clients: usize) -> Result<()> {
    let device = Device::toward(stack, server).await?;
    let tasks: JoinSet<_> = (0..clients).map(|n| client(device.clone(), server, n)).collect();
    tasks.join_all().await.into_iter().collect::<Result<()>>()?;
    println!("{} sums were right", clients * ROUNDS);
    Ok(())
}

async fn client(device: Device, server: SocketAddr, number: usize) -> Result<()> {
    let mut qp = QueuePair::rc(&device, DEPTH)?;
    let mut region = Region::with_access(&device, MAX_LENGTH, RemoteAccess::Read)?;
    let mut free = Buffer::many(&device, 2, 12)?;
    let connection = qp.connect(server, qp.offer()).await?;
    for round in 0..ROUNDS {
        let bytes: Vec<u8> = (0..1000 * round + 1).map(|at| (at * number + round) as u8).collect();
        region.copy_in(0, &bytes)?;
        qp.receive(0, free.pop().ok_or("no buffer")?)?;
        let mut question = free.pop().ok_or("no buffer")?;
        question.fill_from(&region.remote().to_bytes())?;
        qp.send_with_immediate(0, question, bytes.len() as u32)?;
        while free.len() < 2 {
            let done = qp.completion().await?.successful()?;
            if done.work == Work::Receive && done.immediate != Some(sum_of(&bytes)) {
                return Err("the server's sum is wrong".into());
            }
            free.push(done.buffer);
        }
    }
    connection.disconnect().await;
    Ok(())
}

fn sum_of(bytes: &[u8]) -> u32 {
    bytes.iter().map(|&byte| u32::from(byte)).sum()
}
