//! `madstack links` beside iblinkinfo, and `discover --diff` beside ibnetdiscover's.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::discover::madstack;
use crate::faults::{Faulty, list, places};

/// The LID and number, rate, states, and far LID and number in a line of `iblinkinfo -l`.
fn their_port(line: &str) -> String {
    let (near, rest) = line.split_once("[  ] ==(").unwrap();
    let (link, far) = rest.split_once(")==>").unwrap();
    let last_two = |text: &str| {
        let words: Vec<_> = text.split_whitespace().collect();
        words[words.len().saturating_sub(2)..].join(" ")
    };
    let link = link.replace(['/', 'X'], " ").replace("Gbps", "");
    let link = link.split_whitespace().collect::<Vec<_>>().join(" ");
    format!("{} {link} {}", last_two(near), last_two(far.split_once("[  ]").unwrap().0))
}

fn our_port(port: &Value) -> String {
    let text = |key: &str| port[key].as_str().unwrap();
    let (near, states) = (
        format!("{} {}", port["lid"], port["port"]),
        [text("state"), text("physical_state")].join(" "),
    );
    if port["peer"].is_null() {
        return format!("{near} {states} ");
    }
    let speeds = json!({"SDR": 2.5, "DDR": 5.0, "QDR": 10.0, "FDR": 14.0625, "EDR": 25.78125, "HDR": 53.125});
    let (lanes, peer) = (text("width").trim_end_matches('x'), &port["peer"]);
    format!("{near} {lanes} {} {states} {} {}", speeds[text("speed")], peer["lid"], peer["port"])
}

#[test]
fn links_agree_with_iblinkinfo_and_the_faults_are_found() {
    let fabric = Faulty::start();
    let was_down = places(list(&fabric.json(&["links", "--down"]).1["ports"]));
    fabric.pull();
    let (status, ours) = fabric.json(&["links"]);
    let ours: BTreeSet<_> = list(&ours["ports"]).iter().map(our_port).collect();
    let theirs: BTreeSet<_> =
        fabric.host().run("iblinkinfo", &["-l"]).lines().map(their_port).collect();
    assert_eq!(ours.symmetric_difference(&theirs).take(6).collect::<Vec<_>>(), [""; 0]);
    assert!(status == 0 && ours.len() > 300);

    let (status, down) = fabric.json(&["links", "--down", "--check"]);
    let mut down = places(list(&down["ports"]));
    down.retain(|place| !was_down.contains(place));
    assert_eq!(
        (status, down),
        (4, fabric.places(&[fabric.pulled[0][0], fabric.pulled[0][1], fabric.pulled[1][1]]))
    );

    // ibsim enables no more than the slow link's speed, so that one runs as it was set.
    let (status, degraded) = fabric.json(&["links", "--degraded"]);
    let [link] = list(&degraded["ports"]) else { panic!("{degraded}") };
    assert_eq!(places([link, &link["peer"]]), fabric.places(&fabric.narrow));
    assert_eq!(
        (status, &link["width"], &link["could_be"]["width"]),
        (0, &"1x".into(), &"4x".into())
    );
    let (status, text, _) = madstack(fabric.host(), &["links", "--degraded", "--check"]);
    assert!(status == Some(4) && text.contains("(degraded: could be 4x "), "{text}");

    let guid = fabric.sound[fabric.slow[0].node].guid().to_string();
    let (status, one) = fabric.json(&["links", "-G", &guid, "--check"]);
    assert_eq!((status, places(list(&one["ports"]))), (0, fabric.places(&fabric.slow[..1])));
}

#[test]
fn changes_agree_with_ibnetdiscovers_and_include_rates() {
    let fabric = Faulty::start();
    let host = fabric.host();
    fs::write(fabric.sim.dir().join("sound"), fabric.sound.to_string()).unwrap();
    // With its progress, as a terminal's log would have it.
    fs::write(fabric.sim.dir().join("saved"), host.run("ibnetdiscover", &["-s"])).unwrap();
    host.run("ibnetdiscover", &["--cache", "cache"]);
    let (status, same) = fabric.json(&["discover", "--diff", "saved", "--check"]);
    assert_eq!((status, &same["changes"]), (0, &json!([])));
    fabric.pull();

    let theirs = host.command("ibnetdiscover").args(["--diff", "cache"]).output().unwrap().stdout;
    let theirs = String::from_utf8(theirs).unwrap();
    let gone = |start: &str| {
        let lines = theirs.lines().filter(|line| line.starts_with(start));
        let place = |line: &str| {
            let (id, rest) = line.split_once('"').unwrap().1.split_once('"').unwrap();
            let port = rest.strip_prefix('[').and_then(|it| it.split(']').next());
            json!({"node_guid": format!("0x{}", &id[2..]), "port": port})
        };
        places(&lines.map(place).collect::<Vec<_>>())
    };
    assert!(!theirs.contains("\n> "), "{theirs}");

    let (status, ours) = fabric.json(&["discover", "--diff", "sound"]);
    let of_kind =
        |kind: &'static str| list(&ours["changes"]).iter().filter(move |it| it["kind"] == kind);
    let ends = |kind| places(of_kind(kind).flat_map(|change| list(&change["ends"])));
    let nodes: Vec<_> =
        of_kind("node_removed").map(|it| json!({"node_guid": it["guid"]})).collect();
    assert_eq!((ends("cable_removed"), places(&nodes)), (gone("< ["), gone("< Ca")), "{theirs}");
    assert_eq!(ends("cable_removed"), fabric.places(fabric.pulled.as_flattened()));
    assert_eq!(ends("rate_changed"), fabric.places(&[fabric.narrow, fabric.slow].concat()));
    assert_eq!((status, list(&ours["changes"]).len()), (0, 5));
    assert_eq!(fabric.json(&["discover", "--diff", "saved", "--check"]).0, 4);

    let graph = madstack(host, &["discover", "--dot", "--diff", "saved"]).1;
    let count =
        |mark: &str| graph.lines().filter(|it| it.contains(" -- ") && it.contains(mark)).count();
    assert_eq!((count("color=red"), count("color=darkorange")), (2, 1));
    assert!(graph.contains(" adapters\\ndown: "), "{graph}");
}

#[test]
fn what_ibnetdiscover_saves_is_read_or_refused_by_name() {
    let fabric = Faulty::start();
    let diff = |command: &str| {
        fabric.host().run("sh", &["-c", &format!("{command} >saved 2>&1; true")]);
        madstack(fabric.host(), &["discover", "--diff", "saved", "--check"])
    };
    for flags in ["", "-s", "-g", "-f", "-m", "-v", "-d", "-dd", "-e -s -g -f"] {
        let (status, text, complaints) = diff(&format!("ibnetdiscover {flags}"));
        assert_eq!(status, Some(0), "{flags}: {text}{complaints}");
    }
    for (command, form) in [
        ("ibnetdiscover -p", "ibnetdiscover -p"),
        ("ibnetdiscover -l", "ibnetdiscover -l"),
        ("ibnetdiscover -S", "ibnetdiscover -l"),
        ("ibnetdiscover --cache cache >/dev/null; cat cache", "--cache"),
        ("iblinkinfo", "iblinkinfo"),
        ("iblinkinfo -l", "iblinkinfo"),
    ] {
        let (status, _, complaints) = diff(command);
        assert!(status == Some(1) && complaints.contains(form), "{command}: {complaints}");
    }
}
