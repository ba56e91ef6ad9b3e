//! Ports that change, go and come back.

use crate::harness::*;

#[test]
fn removal_ends_each_connection_once_and_sends_nothing() {
    let mut net = Net::roce();
    let closed = net.established();
    net.disconnect(A, closed.0);
    net.disconnect(B, closed.1);
    let closing = net.established();
    net.disconnect(A, closing.0);
    let pairs = [closed, closing, net.established(), net.replied(), net.requested()];
    for host in [A, B] {
        net.call(host, |cm, now| cm.remove_port(now, port_id(host, 1)));
        assert!(net.hosts[host].cm.ids().is_empty());
    }
    let gone = "Closed(PortGone), Released";
    assert_eq!(
        pairs.map(|(a, _)| net.story(A, a)),
        ["Closed(Disconnected), Released", gone, gone, &format!("Replied, {gone}"), gone]
    );
    let (told, undecided) = ("Closed(PeerDisconnected), Released", &format!("Requested, {gone}"));
    assert_eq!(pairs.map(|(_, b)| net.story(B, b)), [told, told, gone, undecided, undecided]);
    net.drain();
    assert_eq!(net.wire.ladder(), "");
}

#[test]
fn requests_that_waited_for_their_turn_do_not_leave_by_a_removed_port() {
    let mut net = Net::roce_with(|config| config.window = 1);
    net.requested();
    let waiting = net.connect();
    let (service, route) = net.target(A, B);
    let lookup =
        net.call(A, |cm, now| cm.lookup(now, service, &route, &Lookup::default())).unwrap();
    net.call(A, |cm, now| cm.remove_port(now, port_id(A, 1)));
    assert_eq!(net.wire.ladder(), "");
    assert_eq!([waiting, lookup].map(|id| net.story(A, id)), ["Closed(PortGone), Released"; 2]);
    assert_eq!(
        net.try_connect(A, (service, route), |_| {}),
        Err(Error::UnknownPort(port_id(A, 1)))
    );
    net.drain();
}

#[test]
fn a_listener_resumes_and_the_counters_go_on_when_the_port_returns_with_a_new_name() {
    let mut net = Net::fixed_roce();
    net.requested();
    net.call(B, |cm, now| cm.remove_port(now, port_id(B, 1)));
    net.abandon(A, net.hosts[A].cm.ids()[0]);
    let a = net.connect();
    assert_eq!(net.wire.ladder(), "A:REJ4 A:REQ");
    assert_eq!(net.counters(B).drops[DropReason::NoAgent], 2);

    let mut port = net.hosts[B].ports[0].clone();
    port.device = "renamed".into();
    net.hosts[B].cm.set_port(port);
    net.wait(secs(6));
    net.complete(a);
    assert_eq!(net.hosts[B].cm.stats().port(port_id(B, 1)).cm_rx_msgs[Kind::Req], 2);
}

#[test]
fn another_ports_connections_and_counters_are_its_own() {
    let mut net = Net::infiniband();
    let (first, _) = net.established();
    let second = net.try_connect(A, (BY_ID, Route::new(infiniband_path(A, B, 2))), |_| {}).unwrap();
    net.call(A, |cm, now| cm.remove_port(now, port_id(A, 2)));
    assert_eq!([first, second].map(|id| net.state(A, id)), [Some(State::Established), None]);
    let sent = |number| net.hosts[A].cm.stats().port(port_id(A, number)).cm_tx_msgs.total();
    assert_eq!([1, 2].map(sent), [2, 1]);
}

#[test]
fn a_connection_ends_with_the_port_of_its_path_though_its_req_came_to_another() {
    let mut net = Net::infiniband();
    let second = infiniband_path(A, B, 2);
    net.wire.edit(move |req: &mut Req| {
        let mut path = req.primary_path();
        req.set_primary_path(
            *path.set_remote_gid(second.remote_gid).set_remote_lid(second.remote_lid),
        )
    });
    let (_, b) = net.established();
    assert_eq!(net.attributes(B, b).init.port, port_id(B, 2));
    net.call(B, |cm, now| cm.remove_port(now, port_id(B, 2)));
    assert_eq!(net.story(B, b), "Closed(PortGone), Released");
}

#[test]
fn only_what_the_device_took_counts_as_sent() {
    let mut net = Net::roce();
    let ((service, route), cm) = (net.target(A, B), &mut net.hosts[A].cm);
    cm.connect(net.now, service, &route, &offer(1).into()).unwrap();
    let transmit = cm.poll_transmit().unwrap();
    assert_eq!((cm.stats().total().cm_tx_msgs.total(), transmit.response_timeout), (0, None));
    cm.count_sent(&transmit);
    assert_eq!(cm.stats().total().cm_tx_msgs[Kind::Req], 1);
}
