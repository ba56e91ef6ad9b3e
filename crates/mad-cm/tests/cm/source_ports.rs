//! The choice of ephemeral ports.

use crate::harness::*;

fn unheard(ports: std::ops::RangeInclusive<u16>) -> Net {
    let mut net = Net::roce_with(|config| config.ephemeral_ports = ports);
    net.wire.lose(Kind::Req, ALL);
    net
}

fn port_of(net: &Net, id: CommId) -> u16 {
    net.hosts[A].cm.source(id).unwrap().port()
}

fn next_port(net: &mut Net) -> u16 {
    let id = net.connect();
    port_of(net, id)
}

#[test]
fn the_last_free_ones_are_found_among_many() {
    let mut net = unheard(1000..=1299);
    net.connect_many((A, B), 300, Timing::default());
    // At the edges of the range, and of the blocks that a search passes over.
    for port in [1023, 1299, 1024, 1000, 1087, 1280, 1279, 1088, 1151, 1026, 1152] {
        let holder = net.hosts[A].cm.ids().into_iter().find(|&id| port_of(&net, id) == port);
        net.abandon(A, holder.unwrap());
        assert_eq!(next_port(&mut net), port);
    }
}

#[test]
fn free_ones_are_taken_in_turn_however_often_they_were_used() {
    let mut net = unheard(1024..=1151);
    let mut last = None;
    for _ in 0..400 {
        let id = net.connect();
        let port = port_of(&net, id);
        assert!(last.is_none_or(|last| port == 1024 + (last + 1) % 128), "{last:?}, then {port}");
        last = Some(port);
        net.abandon(A, id);
    }
}

#[test]
fn whole_blocks_are_shared_in_turn_too() {
    let mut net = unheard(1024..=1087);
    for _ in 0..2 {
        let mut ports = [(); 64].map(|()| next_port(&mut net));
        ports.sort_unstable();
        assert!(ports.into_iter().eq(1024..=1087), "{ports:?}");
    }
}

#[test]
fn one_that_a_listener_gives_up_is_taken_before_any_is_shared() {
    let mut net = unheard(1000..=1009);
    let listener = net.listen(A, tcp("10.0.0.1:1005"), 1);
    while next_port(&mut net) != 1006 || net.hosts[A].cm.ids().len() < 10 {}
    net.hosts[A].cm.unlisten(listener);
    assert_eq!(next_port(&mut net), 1005);
}
