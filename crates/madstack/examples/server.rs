//! Accepts one connection on port 7471, and waits for its end.

use std::net::SocketAddr;

use madstack::{MadeUpQpns, Offer, Stack};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let stack = Stack::open()?;
    let listener = stack.listen("[::]:7471".parse::<SocketAddr>()?)?;
    // A ULP gives the number of a real queue pair.
    let mut qpns = MadeUpQpns::new();
    println!("listening on {}", listener.service());

    let incoming = listener.next().wait()?;
    println!("the client says {}", incoming.request().remote.private_data.trimmed().escape_ascii());
    let offer = Offer::new(qpns.take()?).private_data("welcome");
    println!("ready the queue pair with {:#?}", incoming.qp_attributes(&offer));
    let connection = incoming.accept(offer)?.wait()?;

    println!("{}", connection.closed().wait());
    stack.shutdown().wait();
    Ok(())
}
