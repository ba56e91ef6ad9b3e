//! Moves, which ibsim's console cannot make, and routes that loop.

use mad_fabric::{Changes, Discovered, Discovery, Ending};
use mad_topology::Topology;
use mad_wire::smp::LinearForwardingTable;
use mad_wire::{Array, DirectedRoute};
use madstack::{PortChoice, Stack};

fn kinds(before: &str, after: &str) -> Vec<String> {
    let parse = |cables: &str| {
        let nodes = "Switch 4 \"t\"\nCa 1 \"a\"\nCa 1 \"b\"\nSwitch 4 \"s\"\n";
        Topology::parse(format!("{nodes}{}", cables.replace('\'', "\"").replace(',', "\n")))
            .unwrap()
    };
    let mut found = Discovered::default();
    found.topology = parse(after);
    let changes = serde_json::to_value(Changes::since(&parse(before), &found)).unwrap();
    let brief = |it: &serde_json::Value| {
        let moved = it["port"]["description"].as_str().unwrap_or_default();
        format!("{} {moved}", it["kind"].as_str().unwrap()).trim().to_owned()
    };
    changes["changes"].as_array().unwrap().iter().map(brief).collect()
}

#[test]
fn a_move_is_one_change_and_a_replacement_is_none() {
    let before = "[1] 'a',[2] 'b',[3] 't'[3]";
    assert_eq!(kinds(before, before), [""; 0]);
    assert_eq!(kinds(before, "[4] 'a',[2] 'b',[3] 't'[3]"), ["cable_moved a"]);
    assert_eq!(kinds(before, "[2] 'a',[1] 'b',[3] 't'[3]"), ["cable_moved a", "cable_moved b"]);
    assert_eq!(kinds(before, "[1] 'a',[2] 'b',[3] 't'[1]"), ["cable_moved s"]);
    assert_eq!(kinds(before, "[1] 'a',[2] 'b',[4] 't'[4]"), ["cable_removed", "cable_added"]);
    assert_eq!(kinds(before, "[1] 'a',[2] 'b',[3] 't'[3] w=1"), ["rate_changed"]);
    assert_eq!(
        kinds(before, "[1] 'a',[2] 'c',[3] 't'[3],Ca 1 'c'"),
        ["node_added", "cable_removed", "cable_added"]
    );
}

#[test]
fn a_route_that_loops_or_strays_is_named_where_it_does() {
    let file = "Ca 1 'a'\nCa 1 'b'\nCa 1 'c'\nSwitch 4 's'\n[1] 'a'\n[2] 't'[2]\nSwitch 4 't'\n[1] 'b'\n[3] 'c'";
    let fabric =
        mad_sim::Fabric::from_topology(1, &Topology::parse(file.replace('\'', "\"")).unwrap());
    let host = fabric.host("a").unwrap();
    fabric.start_sm(&host);
    let client = Stack::open_on(host.transport()).unwrap().smi(&PortChoice::ANY).unwrap();
    let ending = |entry: u8| {
        let table = *LinearForwardingTable::new().set_ports(Array([entry; 64]));
        client.set(DirectedRoute::new(&[1, 2]).unwrap(), &table, 0).wait().unwrap();
        let found = mad_fabric::run(&client, Discovery::new(), |_| {}).wait().unwrap();
        let (from, to) = (found.topology.origin().unwrap(), fabric.host("b").unwrap().lid());
        mad_fabric::trace(&client, found, from, to).wait().unwrap().ending
    };
    let is = |place: &mad_fabric::Place, name: &str, port| {
        (place.description.to_string(), place.port) == (name.into(), port)
    };
    assert!(matches!(ending(1), Ending::Arrived(at) if is(&at, "b", 1)));
    assert!(matches!(ending(2), Ending::Loop(at) if is(&at, "s", 2)));
    assert!(matches!(ending(3), Ending::WrongPort(at) if is(&at, "c", 1)));
    assert!(matches!(ending(4), Ending::NotActive(at) if is(&at, "t", 4)));
    assert!(matches!(ending(0), Ending::WrongPort(at) if is(&at, "t", 0)));
    assert!(matches!(ending(255), Ending::NoEntry(at) if is(&at, "t", 2)));
}
