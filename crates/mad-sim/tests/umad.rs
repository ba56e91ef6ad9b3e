//! The transport keeps umad's contract.

mod common;

use std::net::Ipv4Addr;
use std::time::Duration;

use common::{CM, Pair, address, fates, inputs, received, resolve};
use mad_agent::{Address, Instant, PortState, Registration, Transmit};
use mad_port::{Error, Input, Sent, Transport};
use mad_sim::{Fabric, Fate};
use mad_wire::cm::{CmMessage, Req};
use mad_wire::{Class, ClassPortInfo, Mad, MadHeader, Method, Status};

const NOW: Instant = Instant::ZERO;
const SECOND: Duration = Duration::from_secs(1);

fn get(to: Address, response_timeout: Option<Duration>) -> Transmit {
    let mut header = MadHeader::of(Class(0x0a), 1, Method::GET, ClassPortInfo::ID);
    let mut transmit = Transmit::new(to, Mad::new(*header.set_tid_high(0xdead).set_tid_low(7)));
    transmit.response_timeout = response_timeout;
    transmit
}

#[test]
fn a_response_finds_the_process_that_asked() {
    let Pair { fabric, hosts, mut client, mut server, to } = Pair::new(0);
    let (mut other, request) = (hosts[0].transport(), get(to, Some(SECOND)));
    server.claim(hosts[1].port(), Registration::of(&request.mad)).unwrap();
    client.send(NOW, &request).unwrap();
    other.send(NOW, &request).unwrap();
    fabric.run_for(SECOND / 2);

    let [(_, first), (from, mut second)] = received(&mut server)[..] else { panic!() };
    assert_eq!((first.header.tid_low(), second.header.tid_low()), (7, 7));
    assert!(![0xdead, first.header.tid_high()].contains(&second.header.tid_high()));
    second.header.set_method(Method::GET_RESP);
    server.send(NOW, &Transmit::new(from, second)).unwrap();
    server.send(NOW, &Transmit::new(from, second)).unwrap();

    assert_eq!(fates(&fabric)[2..], [Fate::Delivered, Fate::Unclaimed]);
    assert_eq!(received(&mut other), [(to, second)]);
    assert!(matches!(inputs(&mut client)[..], [Input::Undelivered(_, h)] if h == first.header));
    assert_eq!(fabric.now(), NOW + SECOND);
}

#[test]
fn the_kernel_answers_an_unclaimed_get_if_that_was_announced_and_not_over_ipv4() {
    let Pair { fabric, hosts, mut client, to, .. } = Pair::new(0);
    let over_ipv4 = address(&fabric, &mut client, hosts[1].ipv4());
    let mut statuses = |request| {
        client.send(NOW, &request).unwrap();
        fabric.settle();
        received(&mut client).iter().map(|(_, mad)| mad.header.status()).collect::<Vec<_>>()
    };
    assert_eq!(statuses(get(to, Some(SECOND))), [Status::BAD_ATTRIBUTE]);
    assert_eq!(statuses(get(to, None)), []);
    assert_eq!(statuses(get(over_ipv4, Some(SECOND))), []);
}

#[test]
fn a_class_has_one_owner_on_a_host() {
    let Pair { hosts: [host, _], mut client, .. } = Pair::new(0);
    let (mut other, port) = (host.transport(), host.port());
    client.claim(port, CM).unwrap();
    client.release(port, CM);
    assert!(matches!(other.claim(port, CM), Err(Error::Taken { .. })));
    drop(client);
    other.claim(port, CM).unwrap();

    other.release(port, CM);
    host.load_kernel_cm();
    assert!(matches!(other.claim(port, CM), Err(Error::KernelHoldsCm { .. })));
    let smi = Registration::new(Class::SUBNET_DIRECTED, 1);
    assert!(matches!(other.claim(port, smi), Err(Error::NoSmi { .. })));
}

#[test]
fn a_mad_to_the_own_address_comes_back() {
    let Pair { fabric, hosts, mut client, .. } = Pair::new(0);
    let own = address(&fabric, &mut client, hosts[0].ipv4());
    assert_eq!(client.send(NOW, &Transmit::new(own, Req::new().to_mad())), Ok(Sent::Now));
    fabric.settle();
    assert_eq!(received(&mut client)[0].0, own);
}

#[test]
fn a_mute_neighbour_fails_after_three_seconds() {
    let Pair { fabric, hosts, mut client, server: _server, to } = Pair::new(0);
    hosts[1].set_mute(true);
    assert!(matches!(resolve(&fabric, &mut client, hosts[1].ipv4()), Err(Error::Unreachable(_))));
    assert_eq!(fabric.now(), NOW + 3 * SECOND);

    // Its IPv6 address stays in the cache for a while.
    let request = Transmit::new(to, Req::new().to_mad());
    assert_eq!(client.send(NOW, &request), Ok(Sent::Now));
    fabric.run_for(60 * SECOND);
    assert_eq!(client.send(NOW, &request), Ok(Sent::Parked));
    fabric.run_for(SECOND);
    hosts[1].set_mute(false);
    assert_eq!(fates(&fabric), [Fate::Unreachable, Fate::Delivered]);
    assert!(matches!(inputs(&mut client)[..], [Input::Unparked(_, Ok(()))]));
}

#[test]
fn addresses_off_the_network_have_no_route() {
    let fabric = Fabric::new(0);
    let hosts: Vec<_> = (0..300).map(|number| fabric.add_host(&number.to_string())).collect();
    let mut first = hosts[0].transport();
    assert_eq!(hosts[254].ipv4(), Ipv4Addr::new(198, 18, 0, 1));
    assert_eq!(resolve(&fabric, &mut first, hosts[299].ipv4()).unwrap().source, hosts[0].ipv4());
    assert!(matches!(resolve(&fabric, &mut first, [203, 0, 113, 1]), Err(Error::NoRoute(_))));
    let loopback = resolve(&fabric, &mut first, [127, 0, 0, 1]).unwrap();
    assert_eq!(loopback.path.remote_gid.to_ip(), hosts[0].ipv4());
}

#[test]
fn a_restart_kills_the_old_transports() {
    let Pair { fabric, hosts, mut client, to, .. } = Pair::new(0);
    let (port, request) = (hosts[0].port(), Transmit::new(to, Req::new().to_mad()));
    hosts[0].restart();
    assert_eq!(client.send(NOW, &request), Err(Error::PortGone(port)));
    assert!(matches!(inputs(&mut client)[..], [Input::PortRemoved(_)]));
    assert_eq!(client.ports(), []);

    hosts[0].transport().claim(port, CM).unwrap();
    assert_eq!(fates(&fabric), []);
}

#[test]
fn a_device_that_returns_has_no_claims() {
    let mut pair = Pair::new(0);
    let host = pair.hosts[1].clone();
    host.rename_device("mlx5_0");
    host.set_link_up(false);
    host.remove_device();
    host.set_link_up(true);
    host.restore_device();
    let news = inputs(&mut pair.server);
    let [
        Input::PortChanged(renamed),
        Input::PortChanged(down),
        Input::PortRemoved(_),
        Input::PortAdded(back),
    ] = &news[..]
    else {
        panic!("{news:?}")
    };
    assert_eq!(
        (renamed.to_string(), down.state, back),
        ("mlx5_0/1".into(), PortState::Down, renamed)
    );
    pair.send(Req::new().to_mad());
    assert_eq!(fates(&pair.fabric), [Fate::Unclaimed]);
}
