//! What `ib_read_bw` and `ib_write_bw` do, on the safe API. It also counts its allocations.

use std::alloc::System;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use madstack::{Config, Stack};
use madstack_verbs::{
    Buffer, Depth, Device, QueuePair, Rc, Region, RemoteAccess, RemoteMemory, Status,
};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const SIZE: usize = 4096;
const DEPTH: usize = 16;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Parser)]
enum Role {
    /// Offer one client some memory, and print the immediate data of a write
    Serve {
        address: SocketAddr,
    },
    Read {
        address: SocketAddr,
        count: usize,
    },
    Write {
        address: SocketAddr,
        count: usize,
    },
    /// Write with immediate data, read that back, and then read beyond the end
    Check {
        address: SocketAddr,
    },
}

fn main() -> Result<()> {
    // perftest runs with no CM, and so beside any.
    let stack = Stack::open_with(Config::default().beside_kernel())?;
    match Role::parse() {
        Role::Serve { address } => serve(&stack, address),
        Role::Read { address, count } => client(&stack, address, |qp, free, at| {
            repeat(qp, free, count, |qp, it| qp.read(0, it, at))
        }),
        Role::Write { address, count } => client(&stack, address, |qp, free, at| {
            repeat(qp, free, count, |qp, it| qp.write(0, it, at))
        }),
        Role::Check { address } => client(&stack, address, check),
    }?;
    stack.shutdown().wait();
    Ok(())
}

fn serve(stack: &Stack, address: SocketAddr) -> Result<()> {
    let listener = stack.listen(address)?;
    eprintln!("listening");
    let incoming = listener.next().wait()?;
    let device = Device::open(stack, incoming.request().path.port)?;
    let mut qp = QueuePair::rc(&device, Depth::new(1, 1))?;
    let region = Region::with_access(&device, SIZE, RemoteAccess::ReadWrite)?;
    qp.receive(0, Buffer::new(&device, 0)?)?;
    let connection =
        qp.accept(incoming, qp.offer().private_data(region.remote().to_bytes())).wait()?;
    let end = connection.closed().wait();
    if let Some(done) = qp.poll()?.filter(|done| done.status == Status::SUCCESS) {
        let mut bytes = vec![0; done.written.context("it was no write")?];
        region.copy_out(3, &mut bytes)?;
        println!("{:?} {} {end:?}", done.immediate, bytes.escape_ascii());
    }
    Ok(())
}

fn client(
    stack: &Stack,
    address: SocketAddr,
    work: impl FnOnce(&mut QueuePair<Rc>, Vec<Buffer>, RemoteMemory) -> Result<()>,
) -> Result<()> {
    let device = Device::toward(stack, address).wait()?;
    let mut qp = QueuePair::rc(&device, Depth::new(DEPTH as u32, 1))?;
    let connection = qp.connect(address, qp.offer()).wait()?;
    let place = RemoteMemory::from_bytes(&connection.remote().private_data).context("no place")?;
    work(&mut qp, Buffer::many(&device, DEPTH, SIZE)?, place)?;
    connection.disconnect_with(b"bye", None)?.wait();
    Ok(())
}

fn repeat(
    qp: &mut QueuePair<Rc>,
    mut free: Vec<Buffer>,
    count: usize,
    post: impl Fn(&mut QueuePair<Rc>, Buffer) -> madstack_verbs::Result<()>,
) -> Result<()> {
    let allocations = || ALLOCATOR.stats().allocations + ALLOCATOR.stats().reallocations;
    let (before, mut left) = (allocations(), count);
    while left > 0 || free.len() < DEPTH {
        while let Some(buffer) = free.pop_if(|_| left > 0) {
            post(qp, buffer)?;
            left -= 1;
        }
        free.push(qp.wait(PATIENCE)?.context("the peer is silent")?.successful()?.buffer);
    }
    eprintln!("allocations {}", allocations() - before);
    Ok(())
}

fn check(qp: &mut QueuePair<Rc>, mut free: Vec<Buffer>, place: RemoteMemory) -> Result<()> {
    const TEXT: &[u8] = b"neither end of this is aligned";
    free[0].fill_from(TEXT)?;
    free[1].resize(TEXT.len())?;
    qp.write_with_immediate(1, free.remove(0), place.at(3), 0x0102_0304)?;
    qp.read(2, free.remove(0), place.at(3))?;
    let mut next = || qp.wait(PATIENCE)?.context("the peer is silent");
    next()?.successful()?;
    ensure!(*next()?.successful()?.buffer == *TEXT, "the read gave other bytes");
    qp.read(3, free.remove(0), place.at(1))?;
    let status = qp.wait(PATIENCE)?.map(|done| done.status);
    ensure!(status == Some(Status::REMOTE_ACCESS), "a read beyond the end gave {status:?}");
    Ok(())
}
