//! A descriptor that a client passes never holds the daemon up.

use std::io::{IoSlice, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;

use mad_engine::Handle;
use mad_engine::protocol::{Request, VERSION};
use mad_sim::Fabric;
use madstack_daemon::Settings;
use madstack_daemon::stepped::Stepped;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg, setsockopt, sockopt};

use crate::bench::LIMIT;
use crate::raw::{frame, listen};

/// Sends `bytes` with a socket whose close waits until the one that is returned has been dropped.
fn pass_lingering(on: &UnixStream, bytes: &[u8]) -> TcpStream {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut full = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    full.set_nonblocking(true).unwrap();
    while full.write(&[0; 1 << 16]).is_ok() {}
    let linger = libc::linger { l_onoff: 1, l_linger: 2 * LIMIT.as_secs() as i32 };
    setsockopt(&full, sockopt::Linger, &linger).unwrap();
    let control = [ControlMessage::ScmRights(&[full.as_raw_fd()])];
    sendmsg::<()>(on.as_raw_fd(), &[IoSlice::new(bytes)], &control, MsgFlags::empty(), None)
        .unwrap();
    listener.accept().unwrap().0
}

fn serve_lingering_sockets() -> (usize, u64) {
    let (dir, host) = (tempfile::tempdir().unwrap(), Fabric::new(1).add_host("host"));
    let daemon = Stepped::start(host.transport(), Settings::default(), dir.path()).unwrap();
    let (mut client, served) = UnixStream::pair().unwrap();
    daemon.admit(served);
    let mut unread = Vec::new();

    // With the hello, and then with more requests than there may be threads to close them.
    let hello = Request::Hello { version: VERSION, session: None };
    let requests = (0..20).map(|n| listen(1 + 2 * n, 7000 + n as u16));
    for request in std::iter::once(hello).chain(requests) {
        unread.push(pass_lingering(&client, &frame(&request)));
        while daemon.round(false) {}
    }
    let listeners = daemon.status().listeners;

    // Behind garbage, so that it is still unread when the client is ended.
    client.write_all(&[0; 32 << 10]).unwrap();
    unread.push(pass_lingering(&client, &frame(&Request::Close { handle: Handle(1) })));
    while daemon.round(false) {}
    (listeners, daemon.status().clients_ended)
}

#[test]
fn a_socket_that_lingers_does_not_stall_the_daemon() {
    let (done, outcome) = mpsc::channel();
    std::thread::spawn(move || done.send(serve_lingering_sockets()));
    assert_eq!(outcome.recv_timeout(LIMIT), Ok((20, 1)));
}
