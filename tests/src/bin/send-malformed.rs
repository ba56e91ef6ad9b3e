//! Sends three CM messages that mean nothing, and that a kernel passes on to its umad agent.

use std::net::{IpAddr, SocketAddr};

use clap::Parser;
use madstack::wire::AttributeId;
use madstack::wire::cm::{CmMessage, Mra, Req, Subject};
use madstack::{Gid, PortChoice, Stack};

#[derive(Parser)]
struct Args {
    /// The other guest
    address: IpAddr,
}

fn main() -> anyhow::Result<()> {
    let peer = SocketAddr::new(Args::parse().address, 0);
    let (mut req, gid) = (Req::new(), Gid::from(peer.ip()));
    let path = *req.primary_path().set_local_gid(gid).set_remote_gid(gid);
    let without_id = req.set_primary_path(path).to_mad();
    let of_no_message = Mra::new().set_message_mraed(Subject(3)).to_mad();
    let mut of_no_kind = without_id;
    of_no_kind.header.set_attribute_id(AttributeId(0x1b));

    let stack = Stack::open()?;
    let client = stack.gsi(&PortChoice::ANY)?;
    for mad in [without_id, of_no_message, of_no_kind] {
        client.send(peer, mad).wait()?;
    }
    stack.shutdown().wait();
    Ok(())
}
