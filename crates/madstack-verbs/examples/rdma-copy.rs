//! Moves a file by RDMA write, and checks it.
//!
//! The REQ has the file's size, and the REP says where to write it. The sender follows its writes
//! with a checksum, and the receiver answers once it has compared that and saved the file.

use std::error::Error;
use std::net::SocketAddr;
use std::time::Duration;
use std::{env, fs};

use madstack::{RejReason, Stack};
use madstack_verbs::{
    Buffer, Completion, Depth, Device, QueuePair, Rc, Region, RemoteMemory, Work,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: rdma-copy send|receive ADDRESS:PORT FILE";
/// The whole file is held in memory.
const MAX_SIZE: u64 = 4 << 30;
const CHUNK_SIZE: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(600);

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [role, address, path] = &arguments[..] else { return Err(USAGE.into()) };
    let run = match role.as_str() {
        "send" => send,
        "receive" => receive,
        _ => return Err(USAGE.into()),
    };
    let stack = Stack::open()?;
    let outcome = run(&stack, address.parse()?, path);
    let _ = stack.shutdown().wait_timeout(Duration::from_secs(5));
    outcome
}

fn send(stack: &Stack, server: SocketAddr, path: &str) -> Result<()> {
    let file = fs::read(path).map_err(|error| format!("cannot read {path}: {error}"))?;
    let device = Device::toward(stack, server).wait()?;
    let mut qp = QueuePair::rc(&device, Depth::new(4, 1))?;
    qp.receive(0, Buffer::new(&device, 0)?)?;
    let offer = qp.offer().private_data((file.len() as u64).to_be_bytes());
    let connection = qp.connect(server, offer).wait()?;
    let place =
        RemoteMemory::from_bytes(&connection.remote().private_data).ok_or("no place given")?;

    for (offset, chunk) in (0..).step_by(CHUNK_SIZE).zip(file.chunks(CHUNK_SIZE)) {
        // One place in the queue is kept for the checksum.
        let mut buffer = match qp.room().sends {
            1 => next(&mut qp)?.buffer,
            _ => Buffer::new(&device, CHUNK_SIZE)?,
        };
        buffer.resize(chunk.len())?;
        buffer.copy_from_slice(chunk);
        qp.write(offset, buffer, place.at(offset))?;
    }
    qp.send(0, Buffer::copy_of(&device, &checksum(&file))?)?;
    while next(&mut qp)?.work != Work::Receive {}
    println!("sent {} bytes, and the peer has checked them", file.len());
    connection.disconnect().wait();
    Ok(())
}

fn receive(stack: &Stack, address: SocketAddr, path: &str) -> Result<()> {
    let listener = stack.listen(address)?;
    println!("listening on {}", listener.service());
    let incoming = listener.next().wait()?;
    let size = u64::from_be_bytes(incoming.request().remote.private_data[..8].try_into()?);
    if size > MAX_SIZE {
        incoming.reject(RejReason::CONSUMER, b"too large")?;
        return Err(format!("the file has {size} bytes, and the limit is {MAX_SIZE}").into());
    }
    let device = Device::open(stack, incoming.request().path.port)?;
    let region = Region::new(&device, size.try_into()?)?;
    let mut qp = QueuePair::rc(&device, Depth::new(1, 1))?;
    qp.receive(0, Buffer::new(&device, 8)?)?;
    let offer = qp.offer().private_data(region.remote().to_bytes());
    let connection = qp.accept(incoming, offer).wait()?;

    let expected = next(&mut qp)?.buffer;
    let file = region.into_bytes()?;
    if *expected != checksum(&file) {
        return Err("the file's checksum is not the sender's".into());
    }
    fs::write(path, file).map_err(|error| format!("cannot write {path}: {error}"))?;
    qp.send(0, Buffer::new(&device, 0)?)?;
    println!("received {size} bytes; {}", connection.closed().wait());
    Ok(())
}

fn next(qp: &mut QueuePair<Rc>) -> Result<Completion> {
    Ok(qp.wait(PATIENCE)?.ok_or("the peer is silent")?.successful()?)
}

/// FNV-1a.
fn checksum(bytes: &[u8]) -> [u8; 8] {
    let step = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, step).to_be_bytes()
}
