//! The configuration file.

use madstack::{Cause, Target};

use crate::harness::{Host, address};

const EXAMPLE: &str = include_str!("../../daemon.toml");
const CHANGED: &str = "beside_kernel = true\nvendor_class = 0x0e\n\
    [quotas]\nlisteners = 1 # few\n[timers]\ndeadline = \"90s\"\n";

fn printed(file: impl AsRef<[u8]>, flags: &str) -> String {
    let host = Host::new();
    host.write("daemon.toml", file);
    let (status, text, errors) =
        host.run(&format!("daemon --config daemon.toml --print-config {flags}"));
    assert_eq!(status, Some(0), "{errors}");
    text
}

#[test]
fn the_example_has_every_key_with_its_default() {
    let defaults = printed("", "");
    assert_eq!(printed(EXAMPLE, ""), defaults);
    assert_eq!(printed(&defaults, ""), defaults);
    let keys = EXAMPLE.lines().filter(|line| line.starts_with(char::is_alphabetic));
    assert_eq!(keys.count(), defaults.lines().count());
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = printed(CHANGED, "");
    assert!(
        clean.contains("class = 0x0e\n") && clean.contains("deadline = \"1m 30s\"\n"),
        "{clean}"
    );
    let utf16 = |order: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{CHANGED}").encode_utf16().flat_map(order).collect()
    };
    for saved in [
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        format!("\u{feff}\n\n{}", CHANGED.trim_end()).into_bytes(),
        CHANGED.replace('\n', " \r\n\r\n\t").into_bytes(),
        CHANGED.replace('\n', "\r").into_bytes(),
        CHANGED.replace(" = ", "\u{a0}=\u{a0}").into_bytes(),
        CHANGED.to_uppercase().into_bytes(),
        CHANGED.replace("0x0e", "0e").replace("\"90s\"", "90").replace('_', "-").into_bytes(),
        CHANGED.replace("0x0e", "14").replace('"', "").into_bytes(),
        [b"# caf\xe9\n", CHANGED.as_bytes()].concat(),
    ] {
        assert_eq!(printed(&saved, ""), clean, "{}", saved.escape_ascii());
    }
}

#[test]
fn values_at_the_edges_are_printed_so_that_they_read_back() {
    let text = printed("timers.mra = 2h\nmetrics.file = \"/a\\u007f\"", "");
    assert_eq!(printed(&text, ""), text);
}

#[test]
fn a_capture_is_shown_only_if_there_is_one_and_the_daemon_writes_it() {
    let text = printed("capture.file = \"/a\"\ncapture.limit = 2M", "--capture /b");
    assert!(text.ends_with("capture.file = \"/b\"\ncapture.limit = \"2097152\"\n"), "{text}");
    assert_eq!(printed(&text, ""), text);

    let host = Host::new();
    host.write("daemon.toml", "[capture]\nfile = 'cm.pcapng'");
    let daemon = host.start("");
    assert_eq!(host.run("ping 192.0.2.1:1").0, Some(1));
    daemon.stop();
    assert!(host.run("decode cm.pcapng #").1.contains("no listener"));
}

#[test]
fn the_roce_defaults_of_a_port_go_before_those_of_all() {
    let file = "[RoCE.\"SIM0/1\"]\nToS = 0x6a\n[RoCE.\"a-b.c\"]\nversion = \"IB/RoCE v1\"\n\
                [RoCE]\ntos = 8\nversion = v2";
    let text = printed(file, "");
    assert!(text.contains("roce.tos = 8\nroce.version = 2\n"), "{text}");
    assert!(text.ends_with("roce.\"sim0/1\".tos = 106\nroce.\"a-b.c\".version = 1\n"), "{text}");
    assert_eq!(printed(&text, ""), text);

    let host = Host::new();
    host.write("daemon.toml", file);
    let _daemon = host.start("");
    assert_eq!(host.json("ports")["ports"][0]["default_tos"], 106);
    let (stack, target) = (host.join(), Target::from(address(7000)));
    let classes = [target, target.with_tos(0)].map(|to| stack.find_path(to).wait().unwrap());
    assert_eq!(classes.map(|path| path.traffic_class), [106, 0]);
}

#[test]
fn flags_win() {
    let file = "vendor_class = 10\nmetrics.address = \"127.0.0.1:1\"\nmetrics.file = \"/a\"";
    let text = printed(file, "--beside-kernel --metrics-address [::1]:2 --metrics-file /b");
    for part in ["beside_kernel = true", "= 0x0a", "\"[::1]:2\"", "\"/b\""] {
        assert!(text.contains(part), "{text}");
    }
    assert!(printed(file, "--beside-kernel --vendor-class 9").contains("= 0x09"));
}

#[test]
fn a_mistake_is_named_with_its_line_and_key_and_nothing_starts() {
    let host = Host::new();
    host.write("map", "10.0.0.1");
    for (lines, expected) in [
        ("\nprots = []", "line 3, key prots: no such key; expected one of version, ports"),
        ("[quota]\nids = 1", "line 2, key quota: no such key"),
        ("[limits]\nids = 1", "line 3, key limits.ids: no such key here; move it into [quotas]"),
        ("[quotas]\nids = 0", "line 3, key quotas.ids: expected a number from 1"),
        ("[quotas]\nids = -1", "line 3, key quotas.ids: expected a number"),
        ("[quotas]\nids = [1]", "line 3, key quotas.ids: expected a single value"),
        ("[quotas]\nids = 1\nIDs = 2", "line 4, key quotas.ids: line 3 sets it already"),
        ("[quotas]\nids = 1,000", "line 3, `ids = 1,000`"),
        ("[timers]\ndeadline = 0", "line 3, key timers.deadline: expected a time"),
        ("[timers]\ndrep_grace = 500", "a bare number is seconds"),
        ("vendor_class = 7", "line 2, key vendor_class: expected a class"),
        ("[roce]\ntos = 256", "line 3, key roce.tos: expected a number from 0 to 255"),
        ("[roce.mlx5_0]\nversion = 3", "line 3, key roce.mlx5_0.version: expected 1 or 2"),
        ("[roce.mlx5_0]\ndscp = 26", "line 3, key roce.mlx5_0.dscp: no such key"),
        ("version = 2", "line 2, key version"),
        ("ports = \"a, b\"", "line 2, key ports: expected names"),
        ("ephemeral_ports = \"9-1\"", "line 2, key ephemeral_ports"),
        ("metrics.address = 9464", "line 2, key metrics.address: expected an IP address"),
        ("address_map = \"map\"", "map\": line 1: expected an IP address and a GID"),
        ("\"\\u001b\" = 1", r"key \u{1b}: no such key"),
    ] {
        host.write("daemon.toml", format!("# first\r\n{lines}"));
        let (status, _, errors) = host.run("daemon --sim --config daemon.toml");
        assert!(status == Some(1) && errors.contains(expected), "{lines}: {errors}");
    }
    assert!(host.run("daemon --sim --config absent.toml").2.contains("cannot read"));
    assert!(!host.path("run").exists());
}

#[test]
fn the_daemon_does_as_its_file_says() {
    let host = Host::new();
    host.write("daemon.toml", format!("ports = [\"SIM0/1\", \"typo\"]\n{CHANGED}"));
    let daemon = host.start("");
    assert_eq!(host.json("stats")["class"], 0x0e);
    let stack = host.join();
    let _first = stack.listen(address(7000)).unwrap();
    let refusal = stack.listen(address(7001)).unwrap_err();
    assert!(matches!(refusal.kind(), Cause::Quota { limit: 1, .. }), "{refusal}");
    assert!(host.read("log").contains("names device typo"));
    drop(daemon);

    let host = Host::new();
    host.write("daemon.toml", "ports = \"sim0/2\"");
    let _daemon = host.start("");
    assert_eq!(host.json("stats")["ports"][0]["cm_available"], false);
    assert!(!host.path("run/sim0").exists());
}
