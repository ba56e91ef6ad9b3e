//! Service ID resolution on madstack. It does and prints what `tests/lab/sidr-peer.c` does.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use anyhow::Result;
use clap::Parser;
use madstack::{Cause, End, Lookup, QKey, Qpn, Stack};

const SERVICE_QPN: Qpn = Qpn::from_low_bits(0x4321);
/// The key of every service in rdma_cm's UDP port space.
const UDP_QKEY: QKey = QKey(0x0123_4567);

#[derive(Parser)]
enum Role {
    /// Refuses a lookup whose private data is "refuse", and answers any other
    Serve { port: u16, count: usize },
    /// Looks a service up
    Ask { address: IpAddr, port: u16, text: String },
}

fn main() -> Result<()> {
    let (role, stack) = (Role::parse(), Stack::open()?);
    match role {
        Role::Serve { port, count } => serve(&stack, port, count)?,
        Role::Ask { address, port, text } => ask(&stack, (address, port).into(), text)?,
    }
    stack.shutdown().wait();
    Ok(())
}

fn serve(stack: &Stack, port: u16, count: usize) -> Result<()> {
    let listener = stack.listen_for_lookups(SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)))?;
    eprintln!("listening on {}", listener.service());
    for _ in 0..count {
        let incoming = listener.next().wait()?;
        let text = incoming.request().private_data.trimmed().escape_ascii().to_string();
        println!("asked: {text}");
        match text.as_str() {
            "refuse" => incoming.refuse(b"sorry")?,
            _ => incoming.answer(SERVICE_QPN, UDP_QKEY, b"here")?,
        }
    }
    Ok(())
}

fn ask(stack: &Stack, service: SocketAddr, text: String) -> Result<()> {
    let mut lookup = Lookup::default();
    lookup.private_data = text.into();
    match stack.lookup(service, lookup).wait() {
        Ok(found) => {
            let text = found.private_data.trimmed().escape_ascii();
            println!("found qpn {:#x} qkey {:#x}: {text}", found.qpn.get(), found.qkey.0);
        }
        Err(error) => match error.kind() {
            Cause::Ended(End::LookupRefused(status, data)) => {
                println!("refused with status {}: {}", status.0, data.trimmed().escape_ascii());
            }
            _ => return Err(error.into()),
        },
    }
    Ok(())
}
