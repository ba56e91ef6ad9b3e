//! Connects to the example server, says hello, and disconnects: `client ADDRESS:PORT`.

use std::net::SocketAddr;

use madstack::{MadeUpQpns, Offer, Stack};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let server: SocketAddr =
        std::env::args().nth(1).ok_or("usage: client ADDRESS:PORT")?.parse()?;
    let stack = Stack::open()?;
    // A ULP gives the number of a real queue pair.
    let mut qpns = MadeUpQpns::new();

    let reply = stack.connect(server, Offer::new(qpns.take()?).private_data("hello")).wait()?;
    println!("ready the queue pair with {:#?}", reply.qp_attributes());
    let connection = reply.establish(&[])?;

    println!("the server says {}", connection.remote().private_data.trimmed().escape_ascii());
    println!("{}", connection.disconnect().wait());
    Ok(())
}
