//! The program of a crate outside the workspace. It uses only what the manual shows.

use std::net::SocketAddr;

use madstack::{Offer, Qpn, Stack};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let fabric = mad_sim::Fabric::new(1);
    let (here, there) = (fabric.add_host("client"), fabric.add_host("server"));
    let (client, server) = (Stack::open_on(here.transport())?, Stack::open_on(there.transport())?);
    fabric.set_faults(mad_sim::Faults::default().loss(0.1));

    let address = SocketAddr::from((there.ipv4(), 7471));
    let listener = server.listen(address)?;
    let serving = fabric
        .spawn(move || listener.next().wait()?.accept(Offer::new(Qpn::from_low_bits(34)))?.wait());
    let reply = client.connect(address, Offer::new(Qpn::from_low_bits(17))).wait()?;
    let peer = reply.qp_attributes().rtr.dest_qpn.get();
    let (ours, theirs) = (reply.establish(&[])?, serving.join()?);

    assert!(ours.disconnect().wait().is_clean() && theirs.closed().wait().is_clean());
    println!("connected to queue pair {peer}");
    Ok(())
}
