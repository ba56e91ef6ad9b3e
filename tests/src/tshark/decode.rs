//! `madstack decode` beside tshark.

use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use crate::process::{output, tool};
use crate::{OrPanic, paths};

/// Saves `pcap` again with editcap, whose `options` such as `-F pcapng` say how.
pub fn convert(pcap: &Path, options: &str, to: &Path) -> Result<()> {
    output(tool("editcap").args(options.split(' ')).arg(pcap).arg(to)).map(drop)
}

/// The frame, class, method, attribute and microsecond of each MAD.
type Found = Vec<[u64; 5]>;

fn micros(seconds: f64) -> u64 {
    (seconds * 1e6).round() as u64
}

fn found_by_us(pcap: &Path) -> Result<Found> {
    let lines = output(tool(paths::program("madstack")).args(["decode", "--json"]).arg(pcap))?;
    let row = |line| {
        let mad: Value = serde_json::from_str(line)?;
        let [a, b, c, d] = ["frame", "class", "method", "attribute_id"]
            .map(|key| mad[key].as_u64().expect("it is a number"));
        Ok([a, b, c, d, micros(mad["time"].as_f64().expect("it is a number"))])
    };
    lines.lines().map(row).collect()
}

fn found_by_tshark(pcap: &Path) -> Result<Found> {
    let names = [
        "frame.number",
        "infiniband.mad.mgmtclass",
        "infiniband.mad.method",
        "infiniband.mad.attributeid",
        "frame.time_epoch",
    ];
    let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16);
    let row = |row: &Vec<String>| {
        Ok([row[0].parse()?, hex(&row[1])?, hex(&row[2])?, hex(&row[3])?, micros(row[4].parse()?)])
    };
    super::fields(pcap, "infiniband.mad", &names)?.iter().map(row).collect()
}

/// Panics unless `decode --json` finds exactly the MADs that tshark finds in `pcap`, once it is
/// saved in each of editcap's `formats`. Returns how many there are.
#[track_caller]
pub fn assert_decode_agrees(pcap: &Path, formats: &[&str]) -> usize {
    let theirs = found_by_tshark(pcap).or_panic();
    let copy = tempfile::NamedTempFile::new().or_panic();
    for format in formats {
        convert(pcap, &format!("-F {format}"), copy.path()).or_panic();
        let ours = found_by_us(copy.path()).or_panic();
        for (ours, theirs) in ours.iter().zip(&theirs) {
            let is_same = ours[..4] == theirs[..4] && ours[4].abs_diff(theirs[4]) <= 1;
            assert!(is_same, "as {format}, we find {ours:?} and tshark {theirs:?}");
        }
        assert_eq!(ours.len(), theirs.len(), "as {format}");
    }
    theirs.len()
}
