//! The library's API, through the daemon.

use std::net::{SocketAddr, SocketAddrV6};
use std::time::Duration;

use mad_engine::protocol::Request;
use mad_engine::{Decision, Handle, Notice};
use madstack::daemon::Party;
use madstack::{Access, Cause, CmError, End, Lookup, PortError, QKey, Qpn, RejReason, Stack};
use madstack_daemon::Daemon;

use crate::bench::{Bench, connect, offer, own, wait};
use crate::raw::{Raw, ask_for, listen};

#[test]
fn two_clients_connect_by_the_hosts_own_address() {
    let bench = Bench::with_fixed_timers();
    let (client, server) = (bench.client(), bench.client());
    let listener = server.listen(own(0)).unwrap();
    let address = listener.local_addr().unwrap();
    let reply = client.connect(address, offer(10).private_data("hi"));
    let incoming = wait(listener.next()).unwrap();
    assert_eq!(incoming.request().remote.private_data.trimmed(), b"hi");
    assert_eq!(incoming.request().remote.private_data.len(), 56);
    let accepting = incoming.accept(offer(11)).unwrap();
    let active = wait(reply).unwrap().establish(b"go").unwrap();
    let passive = wait(accepting).unwrap();
    assert_eq!(active.qp_attributes().rts.sq_psn, passive.qp_attributes().rtr.rq_psn);
    assert_eq!((active.local_addr(), passive.local_addr()), (passive.peer_addr(), Some(address)));

    let entries = client.daemon().unwrap().entries().unwrap();
    let states: Vec<&str> = entries.iter().map(|entry| entry.state.as_str()).collect();
    assert_eq!(states, ["ESTABLISHED", "LISTEN", "ESTABLISHED"]);
    assert_eq!(bench.status().states["ESTABLISHED"], 2);

    let closed = active.disconnect();
    assert!(matches!(wait(passive.closed()), End::PeerDisconnected(_)));
    drop(passive);
    assert!(wait(closed).is_clean());
    wait(active.released());
    wait(server.shutdown());
    bench.await_status(|status| status.listeners == 0 && status.tables.connections == 0);
    assert!(bench.status().states.values().all(|&count| count == 0));
    assert_eq!(client.stats().total().cm_tx_msgs.total(), 5);
}

#[test]
fn a_link_local_address_keeps_its_scope_and_lookups_pass() {
    let bench = Bench::new();
    let (client, server) = (bench.client(), bench.client());
    let entry = client.ports()[0].gids[0];
    let address = SocketAddr::from(SocketAddrV6::new(entry.gid.0.into(), 7000, 0, entry.interface));
    let listener = server.listen_for_lookups(address).unwrap();
    let found = client.lookup(address, Lookup::default());
    let incoming = wait(listener.next()).unwrap();
    assert_eq!(incoming.request().ip.unwrap().local, address);
    incoming.answer(Qpn::from_low_bits(9), QKey(1), &[]).unwrap();
    assert_eq!(wait(found).unwrap().qpn.get(), 9);
    assert_eq!(wait(client.find_path(address)).unwrap().local_gid, entry);
    assert_eq!(client.daemon().unwrap().failures().unwrap(), []);
}

#[test]
fn causes_arrive_whole_and_failures_are_on_record() {
    let bench = Bench::with_fixed_timers();
    let client = bench.client();
    let _listener = client.listen(own(7000)).unwrap();
    let in_use = bench.client().listen(own(7000)).unwrap_err();
    assert!(matches!(in_use.kind(), Cause::Cm(CmError::InUse(_))), "{in_use}");
    let far = wait(client.connect(SocketAddr::from(([203, 0, 113, 1], 1)), offer(2))).unwrap_err();
    assert!(matches!(far.kind(), Cause::Port(PortError::NoRoute(_))), "{far}");
    let refused = wait(client.connect(own(7001), offer(2))).unwrap_err();
    assert_eq!(refused.rejection().unwrap().reason, RejReason::INVALID_SERVICE_ID);
    let huge = wait(client.connect(own(7000), offer(2).private_data([1; 100_000]))).unwrap_err();
    assert!(huge.to_string().contains("limit is 56"), "{huge}");
    let mut hurried = madstack::Connect::new(offer(2));
    (hurried.timing.timeout, hurried.timing.deadline) =
        (Duration::from_secs(1), Some(Duration::from_millis(300)));
    wait(client.connect(own(7000), hurried)).unwrap_err();

    let failures = client.daemon().unwrap().failures().unwrap();
    let seen = failures.iter().map(|it| (it.gave_up, it.entry.state.as_str(), it.tries));
    let expected = [
        (Party::Daemon, "ROUTING", 0),
        (Party::Peer, "REQ_SENT", 1),
        (Party::Daemon, "REQ_SENT", 1),
    ];
    assert_eq!(seen.take(3).collect::<Vec<_>>(), expected, "{failures:#?}");
    assert!(failures[1].reason.contains("no listener"));
}

#[test]
fn the_peers_of_a_client_that_goes_get_what_they_are_owed() {
    let bench = Bench::new();
    let (client, server) = (bench.client(), bench.client());
    let listener = server.listen(own(7000)).unwrap();
    let (active, passive) = connect(&client, &listener, 10);
    let reply = client.connect(own(7000), offer(20));
    bench.await_status(|status| status.states["REQ_RCVD"] == 1);
    drop((passive, listener, server));
    assert!(matches!(wait(active.closed()), End::PeerDisconnected(_)));
    assert_eq!(wait(reply).unwrap_err().rejection().unwrap().reason, RejReason::CONSUMER);
    bench.await_status(|status| status.clients == 1);
}

#[test]
fn a_second_daemon_is_refused_and_names_the_first() {
    let bench = Bench::new();
    let error = Daemon::start(bench.settings.clone()).unwrap_err().to_string();
    assert!(error.contains(&format!("process {}", std::process::id())), "{error}");
    drop(bench.client().listen(own(7000)).unwrap());
}

#[test]
fn a_daemon_that_left_nobody_behind_is_not_waited_for() {
    let mut bench = Bench::new();
    drop(bench.client());
    bench.await_status(|status| status.clients == 0);
    bench.stop();
    let error = Stack::open_with(bench.config()).unwrap_err();
    assert!(matches!(error.kind(), Cause::NoDaemon { .. }), "{error}");
}

#[test]
fn a_client_in_another_mode_is_told_so_and_a_long_folder_works() {
    let mut long = None;
    let bench = Bench::with(|settings| {
        settings.runtime_dir = settings.runtime_dir.take().map(|dir| dir.join("x".repeat(200)));
        long.clone_from(&settings.runtime_dir);
    });
    let mut config = bench.config().access(Access::Auto);
    config.runtime_dir = long;
    assert!(Stack::open_with(config.clone()).unwrap().daemon().is_some());
    let error = Stack::open_with(config.beside_kernel()).unwrap_err().to_string();
    assert!(error.contains("speaks on class 0x07"), "{error}");
}

#[test]
fn a_client_that_leaves_many_connections_has_them_all_closed() {
    let bench = Bench::new();
    let (client, server) = (bench.client(), bench.client());
    let listener = server.listen(own(7000)).unwrap();
    let (mut raw, _) = Raw::welcomed(&bench);
    let mut accepting = Vec::new();
    for number in 0..600 {
        let handle = Handle(2 * u64::from(number) + 1);
        raw.send(&ask_for(handle.0, 7000, offer(10 + 2 * number)));
        accepting.push(wait(listener.next()).unwrap().accept(offer(11 + 2 * number)).unwrap());
        raw.find(|notice| matches!(notice, Notice::Replied(_)).then_some(()));
        raw.decide(handle, Decision::Establish(Vec::new()));
    }
    raw.send(&listen(2001, 7001));
    raw.sync();
    drop(raw);
    let open: Vec<_> = accepting.into_iter().map(|accepting| wait(accepting).unwrap()).collect();
    wait(open[0].closed());
    // Its port is free as soon as the first of them has gone.
    drop(client.listen(own(7001)).unwrap());
    assert!(open.iter().all(|it| matches!(wait(it.closed()), End::PeerDisconnected(_))));
}

#[test]
fn a_notice_that_only_confirms_comes_without_another() {
    let bench = Bench::new();
    let mut raw = Raw::mute(&bench);
    raw.send(&Request::Hello { version: 1, session: None });
    raw.send(&listen(1, 7000));
    raw.sync();
    raw.send(&Request::Close { handle: Handle(1) });
    assert!(matches!(raw.find(Some), Notice::Failed(Cause::Closed)));
}

#[test]
fn source_ports_come_in_turn_and_are_no_listeners() {
    let bench = Bench::with(|it| it.stack.cm.ephemeral_ports = 5000..=5003);
    let client = bench.client();
    let _listener = client.listen(own(5001)).unwrap();
    let mut ports = client.source_ports(madstack::PortSpace::TCP, 3);
    ports.sort_unstable();
    assert_eq!((ports, bench.status().listeners), (vec![5000, 5002, 5003], 1));
}
