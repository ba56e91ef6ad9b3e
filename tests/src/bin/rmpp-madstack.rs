//! The counterpart of tests/lab/rmpp-peer.c, with madstack's RMPP in place of the kernel's.

use std::net::IpAddr;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use madstack::wire::{Attribute, AttributeId, Class, ManagementClass, Method, Oui, Status, layout};
use madstack::{Body, Client, Gid, Message, PortChoice, Registration, Stack};

/// Moves bodies whose byte i is i % 251, and checks every byte that arrives.
#[derive(Parser)]
#[command(name = "rmpp-madstack")]
enum Role {
    /// Answers requests, until it is killed
    Serve,
    /// Makes one request
    Ask {
        address: IpAddr,
        /// The bytes in the request; 0 sends a plain Get
        send: u32,
        /// The bytes in the response; 0 asks for a plain GetResp
        reply: u32,
    },
}

enum Vendor {}

impl ManagementClass for Vendor {
    const CLASS: Class = Class(0x30);
    const VERSION: u8 = 1;
    const OUI: Option<Oui> = Oui::new(0x00_1405);
}

layout! {
    /// The data of a MAD that stands alone.
    struct Plain[216] {
        /// The pattern.
        bytes: [u8; 216] = 0,
    }
}

impl Attribute for Plain {
    type Class = Vendor;
    const ID: AttributeId = AttributeId(0xff00);
}

fn pattern(size: u32) -> Vec<u8> {
    (0..size).map(|index| (index % 251) as u8).collect()
}

fn plain() -> Plain {
    Plain::from_bytes(std::array::from_fn(|index| index as u8))
}

/// The size of the message's data, if all of it is as it should be.
fn checked_size(message: &Message) -> Result<usize> {
    let data = message.data().context("the message was cut short")?;
    ensure!(data == pattern(data.len().try_into()?), "the {} bytes are WRONG", data.len());
    Ok(data.len())
}

fn serve(client: &Client) -> Result<()> {
    let registration = Registration::of_class::<Vendor>().method(Method::GET).method(Method::SET);
    let server = client.serve(registration)?;
    println!("ready");
    loop {
        let request = server.next().wait()?;
        let size = if request.body == Body::Single { 0 } else { checked_size(&request)? };
        println!("received {size} bytes, right");
        let answered = match request.mad.header.attribute_modifier() {
            0 => request.answer(&plain()),
            reply => request.respond_with_body(request.mad, pattern(reply)).wait(),
        };
        // The kernel may have given up on this try, and will make another.
        if let Err(error) = answered {
            println!("{error}");
        }
    }
}

fn ask(client: &Client, peer: Gid, send: u32, reply: u32) -> Result<()> {
    let start = Instant::now();
    let response = match send {
        0 => client.request(peer, plain().to_mad(Method::GET, reply)),
        _ => client.request_with_body(peer, plain().to_mad(Method::SET, reply), pattern(send)),
    };
    let response = response.wait()?;
    let (status, size) = (response.mad.header.status(), checked_size(&response)?);
    ensure!(status == Status::SUCCESS, "the response says {status}");
    ensure!(reply == 0 || size == reply as usize, "received {size} bytes, not {reply}");
    println!("sent {send} bytes, received {size}, right, {:.2} s", start.elapsed().as_secs_f64());
    Ok(())
}

fn main() -> Result<()> {
    let role = Role::parse();
    let stack = Stack::open()?;
    let client = stack.gsi(&PortChoice::ANY)?;
    match role {
        Role::Serve => serve(&client)?,
        Role::Ask { address, send, reply } => ask(&client, address.into(), send, reply)?,
    }
    // The last ACK may still be on its way out.
    stack.shutdown().wait();
    Ok(())
}
