//! What `tests/lab/cm-peer.c` does and prints, on madstack.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, ensure};
use madstack::{
    Lookup, MadeUpQpns, Offer, PortSpace, QKey, QpAttributes, Service, ServiceId, Stack, Target,
};

pub(crate) const UDP_QKEY: QKey = QKey(0x0123_4567);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(value_parser = ["listen", "connect"])]
    role: String,
    /// An IP address; or `ib`, to listen for requests by AF_IB; or a LID; or two GIDs as FROM,TO
    address: String,
    port: u16,
    count: usize,
    #[arg(value_parser = ["sidr"])]
    sidr: Option<String>,
}

pub(crate) fn run(stack: &Stack, args: &Args) -> Result<()> {
    let (mut qpns, ip) = (MadeUpQpns::new(), args.address.parse::<IpAddr>());
    let at = |ip: IpAddr| SocketAddr::new(ip, args.port);
    let service = ip
        .clone()
        .map_or(ServiceId::from_port(PortSpace::IB, args.port).into(), |ip| Service::from(at(ip)));
    match (args.role.as_str(), args.sidr.is_some()) {
        ("listen", true) => {
            let listener = stack.listen_for_lookups(service)?;
            println!("listening");
            for _ in 0..args.count {
                listener.next().wait()?.answer(qpns.take()?, UDP_QKEY, &[])?;
            }
        }
        ("listen", false) => {
            let (listener, mut accepted) = (stack.listen(service)?, Vec::new());
            println!("listening");
            for _ in 0..args.count {
                let (incoming, offer) = (listener.next().wait()?, Offer::new(qpns.take()?));
                if accepted.is_empty() {
                    show(&incoming.qp_attributes(&offer));
                }
                let accepting = incoming.accept(offer)?;
                // Each end is answered at once, or the peer's window of connections would fill.
                accepted.push(std::thread::spawn(|| {
                    accepting.wait().is_ok_and(|it| it.closed().wait().is_clean())
                }));
            }
            ensure!(
                accepted.into_iter().all(|it| it.join().unwrap_or(false)),
                "a connection failed"
            );
        }
        (_, is_lookup) => {
            let target = match (ip, args.address.split_once(',')) {
                (Ok(ip), _) => at(ip).into(),
                (_, Some((_, gid))) => Target::gid(gid.parse()?, at(gid.parse()?)),
                (_, None) => Target::lid(args.address.parse()?, at("::".parse()?)),
            };
            for index in 0..args.count {
                if is_lookup {
                    stack.lookup(target, Lookup::default()).wait()?;
                    continue;
                }
                let reply = stack.connect(target, Offer::new(qpns.take()?)).wait()?;
                if index == 0 {
                    show(reply.qp_attributes());
                }
                let end = reply.establish(&[])?.disconnect().wait();
                ensure!(end.is_clean(), "{end}");
            }
        }
    }
    println!("{} passed, 0 failed", args.count);
    Ok(())
}

fn show(QpAttributes { init, rtr, rts, .. }: &QpAttributes) {
    let to = rtr.address;
    let grh = to.grh.map(|grh| format!(" grh {} hops {}", grh.remote, grh.hop_limit));
    println!(
        "pkey index {} dlid {} path bits {} sl {} mtu {} rate {} depths {} {} retries {} {} timeout {}{}",
        init.pkey_index,
        to.lid.0,
        to.path_bits,
        to.sl,
        rtr.path_mtu.0,
        rtr.rate.0,
        rtr.max_dest_rd_atomic,
        rts.max_rd_atomic,
        rts.retry_count,
        rts.rnr_retry,
        rts.timeout.get(),
        grh.unwrap_or_default()
    );
}
