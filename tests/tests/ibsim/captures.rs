//! `--capture` on InfiniBand, as tshark reads it.

use mad_topology::Topology;
use madstack_tests::ibsim::Ibsim;
use madstack_tests::paths::program;
use madstack_tests::tshark;

#[test]
fn a_discovery_is_captured_with_an_answer_to_each_question() {
    let sim = Ibsim::start(Topology::fat_tree(4).unwrap());
    let file = sim.dir().join("discover.pcapng");
    let args = ["discover", "--capture", file.to_str().unwrap()];
    sim.on("host-0-0-0").run(program("madstack"), &args);

    let mads = tshark::assert_no_malformed_mad(&file);
    assert_eq!(tshark::assert_decode_agrees(&file, &["pcap", "pcapng"]), mads);
    let on_qp0 = "infiniband.bth.destqp == 0 && infiniband.lrh.vl == 15";
    let answers = tshark::count(&file, &format!("{on_qp0} && infiniband.mad.method == 0x81"));
    assert!(mads > 200 && 2 * answers.unwrap() == mads, "{mads}");
}

#[test]
fn the_log_of_smpquery_is_decoded_and_the_data_of_smpdump_is_not() {
    let sim = Ibsim::start(Topology::fat_tree(4).unwrap());
    let host = sim.on("host-0-0-0");
    let _opensm = sim.on("host-1-0-0").start_opensm();
    let decode = |command: &str| {
        host.run("sh", &["-c", &format!("{command} >text 2>&1")]);
        crate::discover::madstack(host, &["decode", "text"])
    };
    for (command, attribute) in [
        ("smpquery -dd nodeinfo 1", "NodeInfo"),
        ("smpquery -dd -D portinfo 0,1 2", "PortInfo"),
        ("perfquery -dd 1 1", "PortCounters"),
    ] {
        let (status, text, complaints) = decode(command);
        let has = |method: &str| text.contains(&format!("{method}({attribute})"));
        assert!(status == Some(0) && has("Get") && has("GetResp"), "{command}: {text}{complaints}");
    }
    let table = decode("saquery -dd -p --src-to-dst 1:2").1;
    assert!(table.contains("GetTableResp(PathRecord)"), "{table}");
    assert!(decode("smpquery -d nodeinfo 1").2.contains("only with -dd"));
    for command in ["smpdump 1 0x11", "smpdump 2 0x11", "smpdump -D 0,1 0x11 | head -4 | cat"] {
        let (status, text, complaints) = decode(command);
        assert!(status == Some(1) && complaints.contains("smpdump"), "{text}{complaints}");
    }
}
