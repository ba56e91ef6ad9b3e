//! The checks on simulated fabrics.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use clap::Parser;
use futures_util::future::join;
use mad_sim::{Fabric, Host};
use mad_topology::Topology;
use madstack::wire::cm::Drep;
use madstack::wire::{Class, MKey, Method};
use madstack::{Offer, Qpn, RejReason};

use super::check::{Check, Verdict};
use super::machine::Adapter;
use super::*;

#[derive(Parser)]
struct Line {
    #[command(flatten)]
    args: Args,
}

async fn selftest_on(machine: Machine, host: &Host, line: String) -> Vec<Check> {
    let args = &Line::parse_from(["selftest"].into_iter().chain(line.split_whitespace())).args;
    let config = args.cm.config();
    let class = config.cm.mode.class();
    let stack = &Stack::open_on_with(host.transport(), config).unwrap();
    let peer =
        args.endpoint.as_ref().map(|it| args.destination.target(it, &PortChoice::ANY).unwrap());
    let checks =
        Suite { args, stack, machine: &machine, ports: &stack.ports(), class, peer }.run().await;
    assert!(checks.iter().all(|it| it.remedy.is_none() == (it.result == Verdict::Passed)));
    checks
}

async fn selftest(host: &Host, line: impl Into<String>) -> Vec<Check> {
    selftest_on(Machine::default(), host, line.into()).await
}

/// The names of those that passed, the names of those that failed, and the exit status.
fn verdicts(checks: Vec<Check>) -> (String, String, u8) {
    let with = |result| {
        let names = checks.iter().filter(|it| it.result == result).map(|it| it.check);
        names.collect::<Vec<_>>().join(" ")
    };
    let (passed, failed) = (with(Verdict::Passed), with(Verdict::Failed));
    let (machine, ports, findings, counters) = Default::default();
    let status = Report::new(machine, Class::CM, ports, findings, checks, counters).status();
    (passed, failed, (0..4).find(|&code| ExitCode::from(code) == status).unwrap())
}

#[track_caller]
fn assert_verdicts(checks: Vec<Check>, passed: &str, failed: &str, status: u8) {
    let text: Vec<_> = checks.iter().map(Check::to_string).collect();
    assert_eq!(verdicts(checks), (passed.into(), failed.into(), status), "{}", text.join("\n"));
}

fn says(checks: &[Check], name: &str, text: &str) -> bool {
    checks.iter().any(|it| it.check == name && it.to_string().contains(text))
}

fn tree() -> (Fabric, [Host; 3]) {
    let fabric = Fabric::from_topology(1, &Topology::fat_tree(4).unwrap());
    let hosts = ["host-0-0-0", "host-1-0-0", "host-3-1-0"].map(|it| fabric.host(it).unwrap());
    (fabric, hosts)
}

fn roce() -> (Fabric, [Host; 3]) {
    let fabric = Fabric::new(1);
    let hosts = ["a", "b", "c"].map(|name| fabric.add_host(name));
    (fabric, hosts)
}

const FABRIC: &str = "qp0_local qp0_neighbor smp_by_lid sa_path sa_table pma_local pma_remote";

#[test]
fn two_hosts_pass_all_on_infiniband_while_they_only_read_and_connect_only_to_each_other() {
    let (fabric, [manager, a, b]) = tree();
    fabric.start_sm(&manager);
    fabric.record();
    let to = |host: &Host| format!("--lid {}:7471", host.lid());
    for checks in <[_; 2]>::from(fabric.block_on(join(selftest(&a, to(&b)), selftest(&b, to(&a)))))
    {
        assert!(says(&checks, "sa_table", "36 NodeRecords"));
        assert_verdicts(checks, &format!("{FABRIC} cm_connect cm_accept"), "", 0);
    }
    fabric.settle();

    let ends = [a.name(), b.name()];
    let sent = fabric.take_trace().into_iter().filter(|it| ends.contains(&it.from.as_str()));
    // Responses come from the two nodes' own agents.
    let requests = sent.filter(|it| it.mad.header.method() != Method::GET_RESP);
    let kinds = requests.map(|packet| {
        let (class, method) = (packet.mad.header.class(), packet.mad.header.method());
        assert!(class != Class::CM || ends.contains(&packet.to.as_str()), "{packet:?}");
        (class.0, method.0)
    });
    let reading = [
        (Class::SUBNET_DIRECTED, Method::GET),
        (Class::SUBNET_LID_ROUTED, Method::GET),
        (Class::SUBNET_ADMIN, Method::GET),
        (Class::SUBNET_ADMIN, Method::GET_TABLE),
        (Class::PERFORMANCE, Method::GET),
        (Class::CM, Method::SEND),
    ];
    let reading = BTreeSet::from(reading.map(|(class, method)| (class.0, method.0)));
    assert_eq!(kinds.collect::<BTreeSet<_>>(), reading);
}

#[test]
fn what_lacks_a_subnet_manager_a_cable_or_a_peer_is_not_run() {
    let (fabric, [manager, a, _]) = tree();
    let checks = fabric.block_on(selftest(&a, ""));
    assert!(says(&checks, "sa_path", "remedy: start a subnet manager"));
    assert_verdicts(checks, "qp0_local qp0_neighbor", "", 3);

    fabric.start_sm(&manager);
    assert_verdicts(fabric.block_on(selftest(&a, "")), FABRIC, "", 3);
    let switch = fabric.host("leaf-1-0").unwrap();
    assert_verdicts(fabric.block_on(selftest(&switch, "")), FABRIC, "", 3);
    a.set_plugged(1, false);
    assert_verdicts(fabric.block_on(selftest(&a, "")), "qp0_local", "", 3);
}

#[test]
fn a_node_that_does_not_answer_fails_its_checks() {
    let (fabric, [manager, a, _]) = tree();
    fabric.start_sm(&manager);
    fabric.host("leaf-1-0").unwrap().set_m_key(MKey(7), 2);
    let passed = "qp0_local sa_path sa_table pma_local pma_remote";
    assert_verdicts(fabric.block_on(selftest(&a, "")), passed, "qp0_neighbor", 1);
    assert_verdicts(fabric.block_on(selftest(&a, "-y 7")), FABRIC, "", 3);

    fabric.lose_if(|packet| packet.mad.header.class().qpn() != Qpn::SMI);
    let began = fabric.now();
    let checks = fabric.block_on(selftest(&a, "-y 7 --timeout 1m"));
    assert!(says(&checks, "sa_table", "did not end in 30s") && verdicts(checks).2 == 1);
    assert!(fabric.now() - began <= Duration::from_secs(4 * 30));
}

#[test]
fn roce_alone_runs_nothing_which_is_no_success_and_nor_is_a_connection_to_itself() {
    let (fabric, [a, ..]) = roce();
    assert_verdicts(fabric.block_on(selftest(&a, "")), "", "", 1);
    assert_verdicts(fabric.block_on(selftest(&a, format!("{}:1", a.ipv4()))), "", "", 1);
}

#[test]
fn a_late_peer_is_met_beside_the_kernel_despite_loss_and_a_virtual_function_is_judged_by_that() {
    let (fabric, [a, b, clock]) = roce();
    a.load_kernel_cm();
    let checks = fabric.block_on(selftest(&a, format!("{}:1", b.ipv4())));
    assert!(says(&checks, "cm_accept", "--beside-kernel"));
    assert_verdicts(checks, "", "", 1);

    // Whoever ends first must stay to answer the repeats.
    (0..6).for_each(|_| fabric.lose_next::<Drep>());
    let to = |host: &Host| format!("{}:1 --beside-kernel", host.ipv4());
    let (mut machine, mut adapter) = (Machine::default(), Adapter::default());
    (adapter.device, adapter.is_virtual_function) = ("sim0".into(), true);
    machine.adapters.push(adapter);
    let late = async {
        Stack::open_on(clock.transport()).unwrap().sleep(Duration::from_secs(40)).await;
        selftest(&b, to(&a)).await
    };
    let (first, second) = fabric.block_on(join(selftest_on(machine, &a, to(&b)), late));
    assert_verdicts(first, "vendor_connect vendor_accept without_qp0 virtual_function", "", 0);
    assert_verdicts(second, "vendor_connect vendor_accept without_qp0", "", 0);
}

#[test]
fn a_silent_peer_is_a_failure_and_one_with_no_listener_is_not() {
    let (fabric, [a, b, _]) = roce();
    let (line, began) = (format!("{}:1", b.ipv4()), fabric.now());
    assert_verdicts(fabric.block_on(selftest(&a, &line)), "", "cm_connect without_qp0", 1);
    assert!(fabric.now() - began < Duration::from_secs(62));

    let stack = Stack::open_on(b.transport()).unwrap();
    stack.claim_cm(b.port()).unwrap();
    let checks = fabric.block_on(selftest(&a, line));
    assert!(says(&checks, "cm_connect", "invalid service ID"));
    assert_verdicts(checks, "", "", 1);
}

#[test]
fn a_stranger_is_refused_and_the_peer_is_accepted_after_it() {
    let (fabric, [a, b, c]) = roce();
    let address = SocketAddr::from((a.ipv4(), 1));
    let others = async {
        let [peer, stranger] = [&b, &c].map(|it| Stack::open_on(it.transport()).unwrap());
        let offer = || Offer::new(Qpn::from_low_bits(7));
        stranger.sleep(Duration::from_secs(5)).await;
        let refusal = stranger.connect(address, offer()).await.unwrap_err();
        assert_eq!(refusal.rejection().unwrap().reason, RejReason::CONSUMER);
        // Like ucmatose, it leaves the closing to the listener.
        let connection = peer.connect(address, offer()).await.unwrap().establish(&[]).unwrap();
        assert!(connection.closed().await.is_clean());
        connection.disconnect().await;
        peer
    };
    let line = format!("{}:1 --role accept", b.ipv4());
    let (checks, _peer) = fabric.block_on(join(selftest(&a, line), others));
    assert_verdicts(checks, "cm_accept without_qp0", "", 0);
}
