//! The writers, and the generator.

use mad_topology::{BuildError, NodeKind, Topology};
use mad_wire::{Guid, Text};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

fn host_on_a_switch(description: Text<64>) -> Topology {
    let mut topology = Topology::new();
    let host = topology.add_node(NodeKind::Adapter, Guid(0xa), 2).unwrap();
    let switch = topology.add_node(NodeKind::Switch, Guid(0xb), 4).unwrap();
    topology.connect(host.port(2), switch.port(3)).unwrap();
    topology[host].description = description;
    topology[switch].description = description;
    topology[switch.port(0)].lid.0 = 7;
    topology
}

#[test]
fn a_description_stays_text_in_every_form() {
    let topology = host_on_a_switch(Text::new(b"a\"\n\x1b\xff\xc3\xa9\\N&lt;#").unwrap());
    assert!(topology.to_string().contains("\t\t# \"a\"     \\N&lt;#\"\n"));
    let dot = topology.dot().to_string();
    assert!(
        dot.contains(r#"label="a\"\\n\\u{1b}\\xffé\\\\N&amp;lt;#\n0x000000000000000a""#),
        "{dot}"
    );
    let json = serde_json::to_value(&topology).unwrap();
    assert_eq!(json["nodes"][0]["description"], "a\"\n\x1b\u{fffd}é\\N&lt;#");
}

#[test]
fn json_has_a_version_and_fixed_keys() {
    let json = serde_json::to_value(host_on_a_switch(Text::truncating("x"))).unwrap();
    let zero = "0x0000000000000000";
    let port = |number, peer| {
        json!({"number": number, "guid": zero, "lid": 7, "lmc": 0,
               "width": null, "speed": null, "peer": peer})
    };
    let switch = json!({
        "kind": "switch", "guid": "0x000000000000000b", "description": "x", "name": null,
        "system_image_guid": zero, "vendor_id": 0, "device_id": 0, "port_count": 4,
        "enhanced_port0": false,
        "ports": [port(0, json!(null)), port(3, json!({"node_guid": "0x000000000000000a", "port": 2}))],
    });
    assert_eq!((&json["version"], &json["origin"]), (&json!(1), &json!(null)));
    assert_eq!(json["nodes"][0], switch);
}

#[test]
fn fat_trees_are_full() {
    for (radix, nodes, links) in [(2, 7, 6), (12, 612, 1296), (32, 9472, 24_576)] {
        let tree = Topology::fat_tree(radix).unwrap();
        assert_eq!((tree.nodes().len(), tree.links().count()), (nodes, links));
        assert!(tree.nodes().all(|(_, n)| n.linked_ports().count() == usize::from(n.port_count())));
        assert_eq!(tree.dot().to_string().matches(" -- ").count(), links);
        let text = tree.to_string();
        assert!(Topology::parse(&text).unwrap().to_string() == text);
    }
    for radix in [0, 3, 58] {
        assert_eq!(Topology::fat_tree(radix).unwrap_err(), BuildError::BadRadix(radix));
    }
}

#[test]
fn a_port_takes_one_cable() {
    let mut topology = host_on_a_switch(Text::truncating(""));
    let (host, switch) = topology.links().next().unwrap();
    let (free, own) = (switch.node.port(1), switch.node.port(0));
    assert_eq!(topology.connect(free, host), Err(BuildError::PortTaken(host)));
    assert_eq!(topology.connect(free, own), Err(BuildError::NoSuchPort(own)));
    assert_eq!(topology.disconnect(switch), Some(host));
    assert_eq!(topology.connect(free, host), Ok(()));
    assert_eq!(topology.links().collect::<Vec<_>>(), [(host, free)]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn any_description_reads_back(
        bytes in prop::array::uniform(prop_oneof![1..=255u8, Just(b'"'), Just(b'#')]),
    ) {
        let text = host_on_a_switch(Text(bytes)).to_string();
        prop_assert!(text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\t' | b'\n')));
        let read = Topology::parse(&text).unwrap();
        let printable = bytes.map(|byte| if (0x20..0x7f).contains(&byte) { byte } else { b' ' });
        prop_assert!(read.nodes().all(|(_, node)| node.description.0 == printable));
        prop_assert_eq!(read.to_string(), text);
    }
}
