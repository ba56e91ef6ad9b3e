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
