//! Both sweeps on a stack, over the simulator. Its timeouts are real, though its clock is not.

use std::time::Duration;

use mad_fabric::{CounterSweep, Discovered, Discovery, Problem, run};
use mad_sim::{Fabric, Faults};
use mad_topology::Topology;
use madstack::{Client, PortChoice, Stack};

fn routed_tree(radix: u8) -> (Fabric, Client) {
    let fabric = Fabric::from_topology(1, &Topology::fat_tree(radix).unwrap());
    let host = fabric.host("host-0-0-0").unwrap();
    fabric.start_sm(&host);
    let client = Stack::open_on(host.transport()).unwrap().smi(&PortChoice::ANY).unwrap();
    (fabric, client)
}

fn discover(client: &Client) -> Discovered {
    run(client, Discovery::new(), |_| {}).wait().unwrap()
}

#[test]
fn lost_mads_are_repeated_and_leave_no_gap() {
    let (fabric, client) = routed_tree(6);
    let whole = discover(&client).topology.to_string();
    let mut faults = Faults::default();
    faults.loss = 0.02;
    fabric.set_faults(faults);
    let found = discover(&client);
    assert!(found.topology.to_string() == whole);
    let readings = run(&client, CounterSweep::of_fabric(&found), |_| {}).wait().unwrap();
    assert_eq!((readings.ports.len(), &readings.problems[..]), (45 * 7 + 54, &[][..]));
}

#[test]
fn mute_switches_cost_a_counter_sweep_one_timeout_in_all() {
    let (fabric, client) = routed_tree(8);
    let saved = discover(&client).topology;
    (0..8).for_each(|pod| fabric.host(&format!("spine-{pod}-1")).unwrap().set_mute(true));
    let start = fabric.now();
    let readings = run(&client, CounterSweep::of_saved(&saved), |_| {}).wait().unwrap();
    // Four tries of a second each.
    assert!(fabric.now() < start + Duration::from_secs(5));
    assert!(readings.problems.iter().all(|problem| matches!(problem, Problem::Unread { .. })));
    let unread = readings.ports.iter().filter(|port| !port.is_complete()).count();
    assert_eq!((readings.problems.len(), unread), (8, 8 * 9));
}

#[test]
fn m_keys_on_every_node_hold_up_a_saved_topology_only_briefly() {
    let (fabric, client) = routed_tree(8);
    let saved = discover(&client).topology;
    for (_, node) in saved.nodes() {
        fabric.host_by_guid(node.guid()).unwrap().set_m_key(mad_wire::MKey(7), 2);
    }
    let start = fabric.now();
    let readings = run(&client, CounterSweep::of_saved(&saved), |_| {}).wait().unwrap();
    assert!(fabric.now() < start + Duration::from_secs(30));
    assert!(matches!(readings.problems[..], [Problem::UncheckedLid { .. }]));
    assert!(readings.ports.iter().all(|port| port.is_complete()));
}

#[test]
fn the_loss_of_the_local_port_is_an_error_and_not_a_mute_fabric() {
    let (fabric, client) = routed_tree(4);
    let sweep = run(&client, Discovery::new(), |_| {});
    let sweep = sweep.wait_timeout(Duration::from_micros(100)).unwrap_err();
    fabric.host("host-0-0-0").unwrap().remove_device();
    let error = sweep.wait().unwrap_err().to_string();
    assert!(error.contains("gone"), "{error}");
}
