//! The host's VLANs, bonds, namespaces and QoS, under the kernel's CM and under ours.

use madstack_tests::lab::{Lab, Run};
use madstack_tests::tshark;

#[test]
fn a_program_gets_the_same_of_the_host_on_both_cms() {
    let run = Lab::new("host").a(include_str!("host/a.sh")).b(include_str!("host/b.sh")).run();
    // These lines show that the kernel did what each part is there for.
    for (part, samples) in [
        ("paths", &["route=10.1.0.2,104: from 10.1.0.1 on rxe0, SL 5, class 104"][..]),
        ("default-tos", &["route=10.1.0.2: from 10.1.0.1 on rxe0, SL 5, class 106"]),
        ("namespaces", &["route=10.11.0.1,104: from 10.11.0.1 on rxe0, SL 5", "10.12.0.1: rxe0"]),
        ("low-ports", &["564: bound", "565: EACCES", "566: bound", "567: EACCES", "568: EACCES"]),
        ("sources", &["REJECTED 28", "connected"]),
        (
            "changes",
            &["UNREACHABLE", "ADDR_CHANGE", "listen=10.4.0.1: RDMA_CM_EVENT_DEVICE_REMOVAL"],
        ),
    ] {
        let [kernel, ours] = ["kernel", "ours"].map(|cm| run.read(&format!("{cm}.{part}")));
        assert!(samples.iter().all(|sample| kernel.contains(sample)), "{part}:\n{kernel}");
        assert!(ours == kernel, "{part} on the kernel's CM:\n{kernel}\non ours:\n{ours}");
    }
    let port = &run.json("ports.json")["ports"][0];
    assert_eq!([&port["default_tos"], &port["roce_version"]], [106, 2]);
    data_has_the_same_class_on_the_wire(&run);
}

/// Each CM made one connection with the port's default ToS, and one with the program's.
fn data_has_the_same_class_on_the_wire(run: &Run) {
    let sends = "ip.src == 10.1.0.1 && infiniband.bth.opcode == 4";
    let fields = ["infiniband.bth.destqp", "ip.dsfield.dscp", "vlan.priority"];
    let mut flows = tshark::fields(&run.pcap(), sends, &fields).unwrap();
    flows.dedup();
    let classes: Vec<_> = flows.iter().map(|flow| &flow[1..]).collect();
    assert_eq!(classes.iter().map(|class| &class[0]).collect::<Vec<_>>(), ["26", "4", "26", "4"]);
    assert_eq!(classes[..2], classes[2..]);
}
