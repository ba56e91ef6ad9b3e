//! Two hosts, each with a stack, and a listener on the second.

use std::cell::Cell;
use std::net::SocketAddr;
use std::time::Duration;

use mad_sim::{Fabric, Fate, Host};
use madstack::wire::cm::Message;
use madstack::{Connection, Listener, Offer, Qpn, Stack};

pub(crate) const SECOND: Duration = Duration::from_secs(1);

pub(crate) struct Pair {
    pub(crate) fabric: Fabric,
    pub(crate) here: Host,
    pub(crate) there: Host,
    pub(crate) client: Stack,
    pub(crate) server: Stack,
    pub(crate) listener: Listener,
    pub(crate) address: SocketAddr,
    last_qpn: Cell<u32>,
}

pub(crate) fn offer(qpn: u32) -> Offer {
    Offer::new(Qpn::from_low_bits(qpn))
}

impl Pair {
    pub(crate) fn new() -> Self {
        let fabric = Fabric::new(1);
        let (here, there) = (fabric.add_host("client"), fabric.add_host("server"));
        let [client, server] =
            [&here, &there].map(|host| Stack::open_on(host.transport()).unwrap());
        let listener = server.listen("[::]:7471".parse::<SocketAddr>().unwrap()).unwrap();
        let address = SocketAddr::from((there.ipv4(), 7471));
        fabric.record();
        Self { fabric, here, there, client, server, listener, address, last_qpn: Cell::new(0x100) }
    }

    pub(crate) fn offer(&self) -> Offer {
        self.last_qpn.set(self.last_qpn.get() + 1);
        offer(self.last_qpn.get())
    }

    /// The client's end and the server's.
    pub(crate) fn connect(&self) -> (Connection, Connection) {
        let reply = self.client.connect(self.address, self.offer());
        let accepting = self.listener.next().wait().unwrap().accept(self.offer()).unwrap();
        let active = reply.wait().unwrap().establish(&[]).unwrap();
        (active, accepting.wait().unwrap())
    }

    /// The messages since the last call: `>` from the client, `<` to it, and `!` if lost.
    pub(crate) fn messages(&self) -> String {
        let packets = self.fabric.take_trace().into_iter().map(|packet| {
            let name = Message::view(&packet.mad).unwrap().kind().name();
            let way = if packet.from == "client" { ">" } else { "<" };
            format!("{way}{name}{}", if packet.fate == Fate::Lost { "!" } else { "" })
        });
        packets.collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    pub(crate) fn assert_drains(&self) {
        self.fabric.settle();
        assert_eq!([self.client.tables(), self.server.tables()], [Default::default(); 2]);
    }
}
