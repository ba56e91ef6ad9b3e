//! Comparing our output with that of infiniband-diags.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

/// The lines of the form `Name:....value`.
pub fn their_fields(text: &str) -> Vec<(&str, &str)> {
    let fields = text.lines().filter(|line| !line.starts_with('#'));
    let fields = fields.filter_map(|line| line.split_once(":.").or(line.split_once("..")));
    fields.map(|(name, value)| (name.trim(), value.trim_start_matches('.').trim())).collect()
}

/// The fields of a record in our JSON, with nested ones in their places.
pub fn our_fields(record: &Value) -> Vec<(&str, &Value)> {
    // infiniband-diags 44 is older than XDR.
    let fields = record.as_object().unwrap().iter().filter(|(name, _)| *name != "link_speed_ext2");
    let flat = fields.flat_map(|(name, value)| match value {
        Value::Object(_) => our_fields(value),
        _ => vec![(name.as_str(), value)],
    });
    flat.collect()
}

/// A number in decimal, or in hex after `0x`.
pub fn number(text: &str) -> Option<u64> {
    text.strip_prefix("0x").map_or(text.parse(), |hex| u64::from_str_radix(hex, 16)).ok()
}

/// The number on the wire, from the words that infiniband-diags has for it.
fn decode(name: &str, text: &str) -> Option<u64> {
    let word = |word: &str| match word {
        "No Extended Speed" => Some(0),
        "1X" | "2.5 Gbps" | "14.0625 Gbps" | "Channel Adapter" | "Down" | "VL0" => Some(1),
        "4X" | "5.0 Gbps" | "25.78125 Gbps" | "Switch" | "Initialize" | "Polling" => Some(2),
        "8X" | "10.0 Gbps" | "53.125 Gbps" | "Active" | "VL0-7" => Some(4),
        "LinkUp" => Some(5),
        "12X" | "106.25 Gbps" => Some(8),
        "2X" => Some(16),
        bytes if name.ends_with("MTU") || name == "MtuCap" => {
            number(bytes).map(|bytes| u64::from(bytes.ilog2() - 7))
        }
        other => number(other),
    };
    text.split(" or ").map(word).sum()
}

/// Both print the fields in the order of the wire, so they are compared by place.
#[track_caller]
pub fn assert_agree(ours: &[(&str, &Value)], theirs: &str) {
    let mut fields = their_fields(theirs);
    fields.retain(|(name, _)| !["Mkey", "reserved", "resv2"].contains(name));
    assert_eq!(ours.len(), fields.len(), "{ours:?}\n{theirs}");
    for (&(our_name, ours), (name, theirs)) in ours.iter().zip(fields) {
        let as_number = ours.as_u64().or(ours.as_bool().map(u64::from));
        let agree = match as_number.or_else(|| number(ours.as_str()?)) {
            Some(ours) => decode(name, theirs) == Some(ours),
            None => ours == theirs,
        };
        assert!(agree, "our {our_name} is {ours}, and their {name} is {theirs}");
    }
}

/// The lines of each node, as they are, by the line that names it.
pub fn records(text: &str) -> BTreeMap<&str, BTreeSet<&str>> {
    let is_heading = |line: &&str| ["Switch\t", "Ca\t", "Rt\t"].iter().any(|k| line.starts_with(k));
    let records = text.split("\n\n").skip(1);
    records
        .map(|lines| (lines.lines().find(is_heading).unwrap(), lines.lines().collect()))
        .collect()
}

/// The counters that perfquery has printed, by name in lower case.
pub fn perfquery_counters(text: &str) -> BTreeMap<String, u64> {
    let counter = |line: &str| {
        let (name, value) = line.split_once(':').filter(|(name, _)| !name.contains("Select"))?;
        Some((name.to_lowercase(), value.trim_start_matches('.').parse().ok()?))
    };
    let mut counters: BTreeMap<_, _> = text.lines().filter_map(counter).collect();
    // perfquery prints it even where the agent does not claim to keep it, as ibsim's does not.
    counters.remove("qp1dropped");
    counters
}

/// The queries are traffic too, so our reading must lie between two of perfquery's.
#[track_caller]
pub fn assert_between(before: &BTreeMap<String, u64>, port: &Value, after: &BTreeMap<String, u64>) {
    let ours = port["counters"].as_object().unwrap();
    // perfquery prints PortXmitWait even if the agent says that it has none.
    let lacks_wait = !ours.contains_key("port_xmit_wait") && after["portxmitwait"] == 0;
    assert_eq!((ours.len() + usize::from(lacks_wait), before.len()), (21, 21), "{port} {before:?}");
    for (name, value) in ours {
        let name = name.replace('_', "");
        let range = before[&name]..=after[&name];
        assert!(range.contains(&value.as_u64().unwrap()), "{name} is not in {range:?}: {port}");
    }
}
