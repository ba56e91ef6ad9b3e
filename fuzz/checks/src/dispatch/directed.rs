//! One SMP with any route, walked from node to node and back.

use mad_agent::directed::{Node, Step};
use mad_wire::{Class, DirectedRoute, Lid, Mad, MadHeader};

use crate::choices::Choices;

pub(super) fn walk(choose: &mut Choices<'_>) {
    let mut mad = Mad::new(*MadHeader::new().set_class(Class::SUBNET_DIRECTED));
    let mut path = mad.directed_header().initial_path();
    path.fill(1);
    choose.garble(&mut path[..]);
    let lids = [Lid::PERMISSIVE, Lid(7)];
    let smp = mad.directed_header_mut().set_initial_path(path).set_hop_count(choose.any());
    smp.set_dr_slid(choose.one_of(&lids)).set_dr_dlid(choose.one_of(&lids));
    if choose.any() {
        smp.set_hop_pointer(choose.any()).set_returning(choose.any());
    }
    let began = *smp;

    // The odd node out, if the route gets that far. The others are switches.
    let (place, odd) = (choose.below(66), any_node(choose));
    let (first, first_port) = (any_node(choose), choose.below(8));
    let node = |hop| match hop {
        0 => first,
        _ if hop == place => odd,
        _ => Node::Switch { ports: 8 },
    };
    let entrance = |hop: usize| match node(hop) {
        Node::Adapter { port } => port,
        Node::Switch { ports } => (1 + (first_port + hop) % usize::from(ports.max(1))) as u8,
    };

    let mut exits = Vec::new();
    let mut step = take(first, None, &mut mad);
    while let Step::Out(exit) = step {
        exits.push(exit);
        assert!(exits.len() <= DirectedRoute::MAX_HOPS);
        step = take(node(exits.len()), Some(entrance(exits.len())), &mut mad);
    }
    let is_plain = began.hop_pointer() == 0 && !began.returning();
    if step == Step::AsAddressed {
        assert_ne!(take(odd, Some(1), &mut mad), Step::AsAddressed);
    } else if step == Step::Local && is_plain {
        assert_eq!(exits, path[1..=began.hop_count().into()]);
        mad.directed_header_mut().set_returning(true);
        let mut step = take(node(exits.len()), None, &mut mad);
        for hop in (1..=exits.len()).rev() {
            if node(hop) == (Node::Switch { ports: 0 }) {
                return;
            }
            assert_eq!(step, Step::Out(entrance(hop)), "a response goes the way that it came");
            step = take(node(hop - 1), Some(exits[hop - 1]), &mut mad);
        }
        assert_eq!(step, Step::Local);
    }
}

fn any_node(choose: &mut Choices<'_>) -> Node {
    match choose.any() {
        true => Node::Switch { ports: choose.any() },
        false => Node::Adapter { port: choose.one_of(&[1, 2]) },
    }
}

/// A node changes only the pointer and the way back, and uses only a port that it has.
fn take(node: Node, arrived_by: Option<u8>, mad: &mut Mad) -> Step {
    let mut expected = *mad;
    let step = match arrived_by {
        Some(port) => node.receive(port, mad),
        None => node.send(mad),
    };
    let (smp, before) = (mad.directed_header(), expected.directed_header_mut());
    before.set_hop_pointer(smp.hop_pointer()).set_return_path(smp.return_path());
    assert_eq!(*mad, expected);
    match (step, node) {
        (Step::Out(exit), Node::Switch { ports }) => assert!((1..=ports).contains(&exit)),
        (Step::Out(exit), Node::Adapter { port }) => assert!(exit == port && arrived_by.is_none()),
        (Step::ByLid(_), Node::Adapter { .. }) => panic!("an adapter forwards nothing"),
        _ => {}
    }
    step
}
