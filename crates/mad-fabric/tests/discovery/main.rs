//! Discovery of sound fabrics. `faults` has the others.

mod faults;
mod responder;

use mad_fabric::{Discovery, Problem, Sweep};
use mad_topology::Topology;
use mad_wire::smp::{LinkSpeed, MlnxExtendedPortInfo};
use responder::{answer, discover, fabric, run};

const MIXED: &str = r#"
    devid=0xc738
    Switch 8 "a"  # "a" enhanced port 0 lid 1 lmc 0
    [1] "b"[2]  # lid 2 12xDDR
    [2] "b"[1]  # lid 2 4xFDR10
    [3] "dual"[2]  # lid 8 1xQDR
    [4] "router"[2]  # lid 5 8xFDR
    Switch 8 "b"  # "b" base port 0 lid 2 lmc 0
    [3] "router"[1]  # lid 6 2xHDR
    Ca 3 "dual"
    [1] "b"[8]  # lid 12 lmc 2 "b" lid 2 4xXDR
    Rt 2 "router"
"#;

#[test]
fn a_fat_tree_takes_as_many_requests_as_ibnetdiscover_at_any_window() {
    let tree = Topology::fat_tree(12).unwrap();
    for window in [1, 2, 64, 10_000] {
        let (report, requests) = run(window, |request| Some(answer(&tree, request)));
        assert!(report.topology.to_string() == tree.to_string(), "window {window}");
        assert_eq!((report.problems.to_vec(), requests), (vec![], 5546));
    }
}

#[test]
fn every_kind_of_port_can_be_the_start() {
    for (start, port) in [("a", 0), ("b", 0), ("dual", 1), ("dual", 2), ("router", 2)] {
        let fabric = fabric(MIXED, start, port);
        let report = discover(&fabric);
        assert_eq!(report.topology.to_string(), fabric.to_string());
        assert_eq!(report.problems.to_vec(), []);
    }
}

#[test]
fn two_adapters_back_to_back_find_each_other_at_every_rate() {
    for (lanes, speed) in
        [1, 2, 4, 8, 12].iter().flat_map(|n| LinkSpeed::ALL.iter().map(move |s| (n, s)))
    {
        let text = format!("devid=1003\nCa 1 \"x\"\nCa 2 \"y\"\n[2] \"x\"[1] # {lanes}x{speed}");
        let found = discover(&fabric(&text, "y", 2)).topology.to_string();
        assert_eq!(found.matches(&format!(" {lanes}x{speed}\n")).count(), 2, "{found}");
    }
}

#[test]
fn only_known_devices_at_qdr_are_asked_about_fdr10() {
    for (ids, speed, asked) in [
        ("devid=101b", "QDR", 1),
        ("devid=101b", "FDR", 0),
        ("devid=1021", "QDR", 0),
        ("devid=1b33", "QDR", 0),
        ("vendid=119f\ndevid=1b33", "QDR", 1),
    ] {
        let text = format!("Ca 1 \"x\"\n{ids}\nCa 1 \"y\"\n[1] \"x\"[1] # 4x{speed}");
        let (fabric, mut count) = (fabric(&text, "x", 1), 0);
        run(2, |request| {
            count += usize::from(request.mad.carries::<MlnxExtendedPortInfo>());
            Some(answer(&fabric, request))
        });
        assert_eq!(count, asked, "{ids} at {speed}");
    }
}

#[test]
fn loopback_cables_and_plugs_are_kept_and_reported() {
    for (kind, start, cables, loops) in [
        ("Switch", 0, "[1] \"x\"[2]\n[4] \"x\"[4]", 2),
        ("Ca", 2, "[1] \"x\"[2]", 1),
        ("Ca", 1, "[1] \"x\"[1]", 1),
    ] {
        let fabric = fabric(&format!("{kind} 4 \"x\"\n{cables}"), "x", start);
        let report = discover(&fabric);
        assert_eq!(report.topology.to_string(), fabric.to_string());
        assert!(report.problems.iter().all(|problem| matches!(problem, Problem::Loopback { .. })));
        assert_eq!((report.problems.len(), !report.problems.leave_gap()), (loops, true));
    }
}

#[test]
fn the_hop_limit_is_reported_only_where_it_hides_something() {
    let switches = |count: usize, closed: bool| {
        let mut text = String::new();
        for n in 0..count {
            text += &format!("Switch 2 \"{n}\"\n");
            if closed || n + 1 < count {
                text += &format!("[1] \"{}\"[2]\n", (n + 1) % count);
            }
        }
        let fabric = fabric(&text, "0", 0);
        run(1, |request| Some(answer(&fabric, request))).0
    };
    assert_eq!(switches(64, false).problems[..], []);
    let chain = switches(70, false);
    let [Problem::HopLimit { neighbor, .. }] = &chain.problems[..] else { panic!("{chain:?}") };
    assert_eq!((neighbor.description.as_bytes(), neighbor.port), (&b"63"[..], 1));
    assert_eq!(chain.topology.nodes().len(), 64);
    let ring = switches(126, true);
    assert_eq!((ring.topology.links().count(), ring.problems.to_vec()), (126, vec![]));
}

#[test]
fn an_unplugged_adapter_and_an_early_end_are_not_complete() {
    let report = discover(&fabric("Ca 1 \"x\"", "x", 1));
    assert!(matches!(report.problems[..], [Problem::LocalLinkDown { .. }]));
    assert!(report.problems.leave_gap());
    assert_eq!(Discovery::new().finish().problems[..], [Problem::Interrupted]);
}
