//! For the lab's tests of ports: what needs several peers, or both ends, in one process.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use madstack::wire::{Class, ClassPortInfo, Mad, MadHeader, Method};
use madstack::{Address, MadeUpQpns, Offer, Patience, PortChoice, Stack, Target};

/// Connects to each address in turn, and prints the port that it took.
#[derive(Parser)]
#[command(name = "connect-each")]
struct Args {
    /// Accept the connections ourselves, on this port
    #[arg(long, value_name = "PORT")]
    listen: Option<u16>,
    /// Start from this address of ours
    #[arg(long, value_name = "ADDRESS")]
    from: Option<IpAddr>,
    /// First start a connection and a Get to this address, where nobody answers ARP
    #[arg(long, value_name = "ADDRESS")]
    mute: Vec<IpAddr>,
    #[arg(value_name = "ADDRESS:PORT")]
    peers: Vec<SocketAddr>,
}

fn main() -> Result<()> {
    let (args, stack, mut qpns) = (Args::parse(), Stack::open()?, MadeUpQpns::new());
    let everywhere = args.listen.map(|port| SocketAddr::from(([0u16; 8], port)));
    let listener = everywhere.map(|address| stack.listen(address)).transpose()?;

    let mut patience = Patience::default();
    patience.timeout = Duration::from_secs(30);
    let mut doomed = Vec::new();
    for &ip in &args.mute {
        let connecting = stack.connect(SocketAddr::new(ip, 7471), Offer::new(qpns.take()?));
        doomed.push(stack.pending(async { connecting.await.map(drop) }));

        // A full address goes to the port at once, as an answer to a peer does.
        let client = stack.gsi(&PortChoice::ANY)?.with_patience(patience);
        let port = client.port()?;
        let own = port.gids.iter().find(|own| own.gid.to_ip().is_ipv4() == ip.is_ipv4());
        let to = Address::global(port.id, *own.context("the port has no such GID")?, ip.into());
        let get = Mad::new(MadHeader::of(Class::PERFORMANCE, 1, Method::GET, ClassPortInfo::ID));
        let asking = client.request(to, get);
        doomed.push(stack.pending(async { asking.await.map(drop) }));
    }

    for peer in args.peers {
        let mut target = Target::from(peer);
        if let Some(from) = args.from {
            target = target.with_source(SocketAddr::new(from, 0));
        }
        let reply = stack.connect(target, Offer::new(qpns.take()?));
        let accepting = match &listener {
            Some(listener) => {
                let incoming = listener.next().wait_timeout(Duration::from_secs(20)).ok();
                let incoming = incoming.with_context(|| format!("nothing came to {peer}"))??;
                Some(incoming.accept(Offer::new(qpns.take()?))?)
            }
            None => None,
        };
        let connection = reply.wait()?.establish(&[])?;
        let accepted = accepting.map(|accepting| accepting.wait()).transpose()?;
        let id = stack.find_path(target).wait()?.port;
        let port = stack.ports().into_iter().find(|port| port.id == id).context("no port")?;
        println!("{peer} by {port}");
        drop((connection, accepted));
    }

    let still_waiting =
        doomed.into_iter().filter_map(|work| work.wait_timeout(Duration::ZERO).err());
    for work in still_waiting.collect::<Vec<_>>() {
        println!("later: {}", work.wait().err().context("a mute address answered")?);
    }
    stack.shutdown().wait();
    Ok(())
}
