//! For the lab's tests of the daemon: what one user tries against another.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use mad_engine::protocol::{Decoder, Request, Response, RuntimeDir, Token, VERSION, encode};
use madstack::{Access, Config, Offer, PortSpace, Qpn, Service, Stack, Target};

/// Longer than any lab runs.
const HOLD: Duration = Duration::from_secs(600);

#[derive(Parser)]
enum Deed {
    /// Waits until a daemon answers, and all its predecessor's clients are back
    Await,
    /// Prints the users whose listeners and connections we are shown
    Owners,
    /// Connects with this queue pair, and stays connected
    Connect { peer: SocketAddr, qpn: u32 },
    /// Names the first 64 QPNs of real queue pairs, in requests to itself that it never answers
    Squat { address: SocketAddr },
    /// Accepts one request with this queue pair
    Accept { address: SocketAddr, qpn: u32 },
    /// Connects from a source port below 1024, in each way that the API has, and prints the outcomes
    LowSource { peer: SocketAddr },
    /// Prints a new session's token, and does not return after a restart
    Session,
    /// Claims a session
    Claim { high: u64, low: u64 },
}

fn main() -> Result<()> {
    let stack = || Stack::open_with(Config::default().access(Access::Daemon));
    let offer = |qpn| Offer::new(Qpn::from_low_bits(qpn));
    match Deed::parse() {
        Deed::Await => {
            let is_ready = || stack().ok()?.daemon()?.status().ok().filter(|s| s.clients_away == 0);
            let mut tries = (0..600).inspect(|_| thread::sleep(Duration::from_millis(100)));
            ensure!(tries.any(|_| is_ready().is_some()), "the daemon or a client is still away");
        }
        Deed::Owners => {
            let entries = stack()?.daemon().expect("it was asked for").entries()?;
            println!("{:?}", entries.iter().map(|entry| entry.uid).collect::<BTreeSet<_>>());
        }
        Deed::Connect { peer, qpn } => {
            let connection = stack()?.connect(peer, offer(qpn)).wait()?.establish(&[])?;
            println!("connected");
            if let Ok(end) = connection.closed().wait_timeout(HOLD) {
                println!("{end}");
            }
        }
        Deed::Squat { address } => {
            let stack = stack()?;
            let _listener = stack.listen(address)?;
            let _asked: Vec<_> = (16..80).map(|qpn| stack.connect(address, offer(qpn))).collect();
            stack.daemon().expect("it was asked for").status()?;
            println!("named");
            thread::sleep(HOLD);
        }
        Deed::Accept { address, qpn } => {
            let listener = stack()?.listen(address)?;
            println!("listening");
            drop(listener.next().wait()?.accept(offer(qpn))?.wait()?);
        }
        Deed::LowSource { peer } => {
            let stack = stack()?;
            for target in [
                Target::from(peer).with_source(SocketAddr::from(([0, 0, 0, 0], 700))),
                // With these two, the IP CM header is part of the caller's private data.
                Target::gid(peer.ip().into(), Service::from(peer).id()),
                Target::gid(peer.ip().into(), Service::Ipv6Only(PortSpace::TCP, peer.port())),
            ] {
                match stack.connect(target, offer(0x7000)).wait() {
                    Ok(_) => println!("connected"),
                    Err(error) => println!("{error}"),
                }
            }
        }
        Deed::Session => {
            let (_socket, Token([high, low])) = hello(None)?;
            println!("{high} {low}\nholding");
            thread::sleep(HOLD);
        }
        Deed::Claim { high, low } => {
            let claimed = Token([high, low]);
            ensure!(hello(Some(claimed))?.1 == claimed, "the daemon does not know the session");
        }
    }
    Ok(())
}

fn hello(session: Option<Token>) -> Result<(UnixStream, Token)> {
    let mut socket = UnixStream::connect(RuntimeDir::new(None).path().join(RuntimeDir::SOCKET))?;
    let (mut frame, mut input, mut buffer) = (Vec::new(), Decoder::for_responses(), [0; 4096]);
    encode(&Request::Hello { version: VERSION, session }, &mut frame)?;
    socket.write_all(&frame)?;
    loop {
        let count = socket.read(&mut buffer)?;
        input.extend(&buffer[..count]);
        match input.take()? {
            Some(Response::Welcome { session, .. }) => return Ok((socket, session)),
            None if count > 0 => {}
            other => bail!("no welcome, but {other:?}"),
        }
    }
}
