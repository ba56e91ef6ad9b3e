//! `madstack trace` beside ibtracert.

use serde_json::Value;

use crate::discover::madstack;
use crate::faults::{Faulty, id, list, places};

/// The port of departure, the port of arrival and the LID in a line of ibtracert.
fn their_hop(line: &str) -> Option<String> {
    let out = line.strip_prefix('[')?.split(']').next()?;
    let (port, lid) = line.split_once("}[")?.1.split_once("] lid ")?;
    Some(format!("{out} {port} {}", lid.split('-').next()?))
}

fn our_hop(hop: &Value) -> String {
    format!("{} {} {}", hop["from"]["port"], hop["to"]["port"], hop["to"]["lid"])
}

#[test]
fn a_hundred_routes_agree_with_ibtracert() {
    let fabric = Faulty::start();
    fabric.pull();
    let links = fabric.json(&["links"]).1;
    let mut lids: Vec<_> = list(&links["ports"]).iter().map(|it| it["lid"].to_string()).collect();
    lids.dedup();
    let (mut rng, mut hops) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..100 {
        let [from, to] = [(); 2].map(|()| rng.choice(&lids).unwrap().as_str());
        let theirs = fabric.host().run("ibtracert", &[from, to]);
        let (status, ours) = fabric.json(&["trace", from, to, "-o", "64"]);
        let ours: Vec<_> = list(&ours["hops"]).iter().map(our_hop).collect();
        assert_eq!(ours, Vec::from_iter(theirs.lines().filter_map(their_hop)), "{theirs}");
        assert_eq!(status, 0);
        hops += ours.len();
    }
    assert!(hops > 200);
}

#[test]
fn errors_and_faults_are_named_where_they_are() {
    let fabric = Faulty::start();
    let [adapter, switch] = fabric.pulled[1];
    let (leaf, guid) = (id(&fabric.sound, switch), fabric.sound[adapter.node].guid().to_string());
    let lid = fabric.json(&["links", "-G", &guid]).1["ports"][0]["lid"].to_string();
    let own = crate::addresses::lid(fabric.host());
    let trace = |to: &str| fabric.json(&["trace", &own, to, "--timeout", "200ms"]);
    let ending = |(status, route): (i32, Value)| {
        (
            status,
            route["ending"]["kind"].as_str().unwrap().to_owned(),
            places([&route["ending"]["place"]]),
        )
    };

    let number = switch.number;
    fabric.sim.console(&format!(
        r#"PerformanceSet "{leaf}"[{number}] PortCounters.SymbolErrorCounter=77"#
    ));
    let (status, text, _) = madstack(fabric.host(), &["trace", &own, &lid, "--check"]);
    assert!(status == Some(4) && text.contains(": symbol_error_counter 77"), "{text}");
    assert_eq!(ending(trace(&lid)), (0, "arrived".into(), fabric.places(&[adapter])));
    assert_eq!(ending(trace("40000")).1, "no_entry");

    // The switch answers for everything but its forwarding table, attribute 25.
    let entry = trace(&lid).1;
    let entry = &list(&entry["hops"]).iter().nth_back(1).unwrap()["to"];
    let ports = 1..=fabric.sound[switch.node].port_count();
    let lose = |rate: u8| {
        ports
            .clone()
            .for_each(|n| drop(fabric.sim.console(&format!(r#"Error "{leaf}"[{n}] {rate} 25"#))))
    };
    lose(100);
    assert_eq!(ending(trace(&lid)), (3, "mute_switch".into(), places([entry])));
    lose(0);
    fabric.sim.console(&format!(r#"Unlink "{leaf}"[{number}]"#));
    assert_eq!(ending(trace(&lid)), (3, "not_active".into(), fabric.places(&[switch])));
}
