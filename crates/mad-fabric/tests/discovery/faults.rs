//! Mute nodes, duplicate GUIDs and lies.

use mad_fabric::{Discovered, Failure, Problem};
use mad_topology::{NodeId, Topology};
use mad_wire::smp::{NodeInfo, NodeType, PhysicalState, PortInfo};
use mad_wire::{Guid, Status};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::responder::{answer, arrival, discover, fabric, run};

#[test]
fn a_mute_node_is_listed_by_route_and_neighbor_and_the_rest_is_found() {
    let tree = Topology::fat_tree(4).unwrap();
    let mute = tree.find_described("host-0-0-1").unwrap();
    let (report, _) = run(4, |r| (arrival(&tree, r).node != mute).then(|| answer(&tree, r)));
    assert_eq!(report.topology.nodes().len(), 35);
    let json = serde_json::to_value(&report).unwrap();
    assert_eq!((&json["version"], &json["complete"]), (&json!(1), &json!(false)));
    let problem = json!({
        "kind": "mute", "route": "0,1,2", "failure": "no_reply",
        "neighbor": {"node_guid": "0x0200000200000006", "description": "leaf-0-0", "name": null, "port": 2},
        "message": "Get(NodeInfo) of the node at route 0,1,2, behind port 2 of 0x0200000200000006 \
                    \"leaf-0-0\": no reply; the node may be hung, or need an M_Key",
    });
    assert_eq!(json["problems"], json!([problem]));
}

#[test]
fn a_refusal_by_the_local_node_ends_it_at_once() {
    let (report, requests) = run(2, |request| {
        let mut mad = request.mad;
        mad.header.set_status(Status::BAD_ATTRIBUTE);
        Some(mad)
    });
    let refused = Failure::Refused(Status::BAD_ATTRIBUTE);
    assert!(
        matches!(report.problems[..], [Problem::Mute { neighbor: None, failure, .. }] if failure == refused)
    );
    assert_eq!((requests, report.topology.nodes().len()), (1, 0));
}

#[test]
fn a_switch_that_falls_silent_is_listed_once_and_soon_left_alone() {
    let fabric = fabric("Switch 200 \"s\"\nCa 1 \"h\"\n[1] \"s\"[1]", "h", 1);
    let mut silences = 0;
    let (report, _) = run(1, |request| {
        let is_silent = request.mad.header.attribute_modifier() > 1;
        silences += usize::from(is_silent);
        (!is_silent).then(|| answer(&fabric, request))
    });
    assert!(matches!(report.problems[..], [Problem::Incomplete { attribute: "PortInfo", .. }]));
    assert_eq!((silences, report.topology.links().count()), (4, 1));
}

/// Discovers `fabric` with `twin` giving the node GUID of `original`.
fn with_twin(fabric: &Topology, original: NodeId, twin: NodeId, window: usize) -> Discovered {
    let respond = |request: &_| {
        let mut mad = answer(fabric, request);
        if mad.carries::<NodeInfo>() && arrival(fabric, request).node == twin {
            mad.attribute_mut::<NodeInfo>().set_node_guid(fabric[original].guid());
        }
        Some(mad)
    };
    run(window, respond).0
}

fn assert_duplicate(report: &Discovered, expected: Guid) {
    let is_it =
        |p: &Problem| matches!(p, Problem::DuplicateNodeGuid { guid, .. } if *guid == expected);
    assert!(report.problems.iter().any(is_it), "{expected}: {:?}", report.problems);
    assert!(report.problems.leave_gap());
}

#[test]
fn any_two_nodes_of_a_tree_with_one_guid_are_noticed() {
    let tree = Topology::fat_tree(4).unwrap();
    for (original, node) in tree.nodes() {
        for (twin, _) in tree.nodes().filter(|&(twin, _)| twin != original) {
            for window in [1, 16] {
                assert_duplicate(&with_twin(&tree, original, twin, window), node.guid());
            }
        }
    }
}

#[test]
fn a_twin_cannot_take_the_port_of_a_host() {
    let text = r#"
        Switch 2 "top"
        [1] "first"[1]
        [2] "twin"[2]
        Switch 2 "first"
        [2] "host"[1]
        Switch 2 "twin"
        Ca 1 "host"
    "#;
    let fabric = fabric(text, "top", 0);
    let [first, twin] = ["first", "twin"].map(|name| fabric.find_described(name).unwrap());
    let report = with_twin(&fabric, first, twin, 1);
    assert_duplicate(&report, fabric[first].guid());
    assert!(report.problems[0].to_string().contains("route 0,2, behind port 2 of"));
    assert!(report.topology.find_described("host").is_some());
}

#[test]
fn a_port_guid_used_twice_is_reported() {
    let fabric = fabric("Ca 1 \"x\"\nCa 1 \"y\"\n[1](7) \"x\"[1](7)", "x", 1);
    let report = discover(&fabric);
    assert!(matches!(report.problems[..], [Problem::DuplicatePortGuid { guid: Guid(7), .. }]));
}

#[test]
fn a_fabric_that_makes_up_switches_without_end_meets_the_limits() {
    for ports in [3, 255] {
        let mut made_up = 0;
        let (report, _) = run(4, |request| {
            let mut mad = request.mad;
            if mad.carries::<NodeInfo>() {
                let info = mad.attribute_mut::<NodeInfo>().set_node_type(NodeType::SWITCH);
                made_up += 1;
                info.set_node_guid(Guid(made_up));
                info.set_num_ports(ports).set_local_port_num(1);
            } else if mad.carries::<PortInfo>() {
                mad.attribute_mut::<PortInfo>().set_physical_state(PhysicalState::LINK_UP);
            }
            Some(mad)
        });
        let most = Topology::MAX_NODES.min(Topology::MAX_PORTS / usize::from(ports));
        assert_eq!(
            (report.topology.nodes().len(), report.problems.to_vec()),
            (most, vec![Problem::TooLarge])
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    /// The values are few, so that the lies keep contradicting each other.
    #[test]
    fn any_answers_give_a_topology_that_reads_back(
        window in 1..6usize,
        lies in prop::collection::vec((0..12u8, 0..6u64, 0..5u8, 0..20u8), 128),
    ) {
        let mut lies = lies.into_iter().cycle();
        let (report, requests) = run(window, |request| {
            let ((kind, guid, port, luck), mut mad) = (lies.next()?, request.mad);
            if mad.carries::<NodeInfo>() {
                mad.attribute_mut::<NodeInfo>()
                    .set_node_type(if kind < 5 { NodeType(kind) } else { NodeType::SWITCH })
                    .set_node_guid(Guid(guid))
                    .set_num_ports(if luck == 1 { 3 } else { 4 })
                    .set_local_port_num(port);
            } else if luck > 3 {
                mad.attribute_mut::<PortInfo>().set_physical_state(PhysicalState::LINK_UP);
            }
            (luck > 0).then_some(mad)
        });
        let (nodes, text) = (report.topology.nodes().len(), report.topology.to_string());
        prop_assert!(requests <= 1 + nodes * (3 + 3 * 4));
        if nodes > 0 {
            let links = Topology::parse(text).unwrap().links().count();
            prop_assert_eq!(links, report.topology.links().count());
        }
    }
}
