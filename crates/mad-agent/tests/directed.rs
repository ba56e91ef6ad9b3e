//! Directed-route SMPs, walked from node to node.

use mad_agent::directed::{Discard, Node, Step};
use mad_wire::smp::NodeInfo;
use mad_wire::{Attribute, DirectedRoute, Lid, Mad, Method};

const HOST: Node = Node::Adapter { port: 1 };
const SWITCH: Node = Node::Switch { ports: 8 };

fn get(route: &str) -> Mad {
    *NodeInfo::new().to_mad(Method::GET, 0).set_route(&route.parse().unwrap())
}

fn turn_around(mad: &mut Mad) {
    mad.header.set_method(Method::GET_RESP);
    mad.directed_header_mut().set_returning(true);
}

#[test]
fn a_response_retraces_the_ports_by_which_its_request_arrived() {
    let (mut mad, far) = (get("0,1,3,8"), Node::Adapter { port: 2 });
    assert_eq!(HOST.send(&mut mad), Step::Out(1));
    assert_eq!(SWITCH.receive(5, &mut mad), Step::Out(3));
    assert_eq!(SWITCH.receive(6, &mut mad), Step::Out(8));
    assert_eq!(far.receive(2, &mut mad), Step::Local);
    assert_eq!(mad.directed_header().hop_pointer(), 4);
    assert_eq!(mad.directed_header().return_path()[..5], [0, 5, 6, 2, 0]);

    turn_around(&mut mad);
    assert_eq!(far.send(&mut mad), Step::Out(2));
    assert_eq!(SWITCH.receive(8, &mut mad), Step::Out(6));
    assert_eq!(SWITCH.receive(3, &mut mad), Step::Out(5));
    assert_eq!(HOST.receive(1, &mut mad), Step::Local);
    assert_eq!(mad.directed_header().hop_pointer(), 0);
}

#[test]
fn a_route_of_no_hops_stays_on_the_node() {
    for node in [HOST, SWITCH] {
        let mut mad = get("0");
        assert_eq!(node.send(&mut mad), Step::Local);
        turn_around(&mut mad);
        assert_eq!(node.send(&mut mad), Step::Local);
        assert_eq!(mad.directed_header().hop_pointer(), 0);
    }
}

#[test]
fn the_longest_route_goes_there_and_back() {
    let mut mad = get("0");
    mad.set_route(&DirectedRoute::new(&[1; 63]).unwrap());
    for (there, back) in [(1, 2), (2, 1)] {
        assert_eq!(SWITCH.send(&mut mad), Step::Out(there));
        for _ in 1..63 {
            assert_eq!(SWITCH.receive(back, &mut mad), Step::Out(there));
        }
        assert_eq!(SWITCH.receive(back, &mut mad), Step::Local);
        turn_around(&mut mad);
    }
}

#[test]
fn a_route_can_begin_and_end_by_lid() {
    let mut mad = get("0,4");
    mad.directed_header_mut().set_dr_slid(Lid(10)).set_dr_dlid(Lid(20));
    assert_eq!(HOST.send(&mut mad), Step::AsAddressed);
    assert_eq!(SWITCH.receive(7, &mut mad), Step::Out(4));
    assert_eq!(SWITCH.receive(2, &mut mad), Step::ByLid(Lid(20)));
    assert_eq!(HOST.receive(1, &mut mad), Step::Local);

    turn_around(&mut mad);
    assert_eq!(HOST.send(&mut mad), Step::AsAddressed);
    assert_eq!(SWITCH.receive(5, &mut mad), Step::Out(2));
    assert_eq!(SWITCH.receive(4, &mut mad), Step::ByLid(Lid(10)));
    assert_eq!(HOST.receive(1, &mut mad), Step::Local);
}

#[test]
fn a_discard_says_why() {
    let at_second_node = |node: Node, route| {
        let mut mad = get(route);
        assert_eq!(HOST.send(&mut mad), Step::Out(1));
        node.receive(1, &mut mad)
    };
    assert_eq!(at_second_node(HOST, "0,1,1"), Step::Discard(Discard::NotASwitch));
    assert_eq!(at_second_node(SWITCH, "0,1,9"), Step::Discard(Discard::BadPort(9)));
    assert_eq!(at_second_node(SWITCH, "0,1,0"), Step::Discard(Discard::BadPort(0)));
    assert_eq!(HOST.send(&mut get("0,2")), Step::Discard(Discard::BadPort(2)));
    assert_eq!(SWITCH.receive(1, &mut get("0,1")), Step::Discard(Discard::BadHopPointer(0)));
    let mut by_lid = NodeInfo::new().to_mad(Method::GET, 0);
    assert_eq!(HOST.send(&mut by_lid), Step::Discard(Discard::NotDirected));
}

#[test]
fn any_pointer_and_count_come_to_an_end() {
    for (pointer, count) in (0..=255).flat_map(|pointer| (0..=255).map(move |n| (pointer, n))) {
        for returning in [false, true] {
            let mut mad = get("0");
            mad.data[104..].fill(1);
            let smp = mad.directed_header_mut();
            smp.set_returning(returning).set_hop_pointer(pointer).set_hop_count(count);
            let steps = [SWITCH.send(&mut mad)].into_iter();
            let mut steps = steps.chain((0..63).map(|_| SWITCH.receive(1, &mut mad)));
            let expected = match count {
                64.. => Step::Discard(Discard::TooManyHops(count)),
                _ if pointer > count + 1 => Step::Discard(Discard::BadHopPointer(pointer)),
                _ => Step::Local,
            };
            assert_eq!(steps.find(|step| *step != Step::Out(1)), Some(expected));
        }
    }
}
