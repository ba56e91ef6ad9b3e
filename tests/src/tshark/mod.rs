//! Wireshark's reading of a capture.

mod capture;
mod cm;
mod decode;

use std::path::Path;
use std::process::Command;

use anyhow::Result;

pub use self::capture::assert_captured_from;
pub use self::cm::{Comparison, compare_cm};
pub use self::decode::{assert_decode_agrees, convert};
use crate::process::{output, tool};

/// A tshark that reads the packets of `pcap` that match the display filter.
fn read(pcap: &Path, filter: &str) -> Command {
    let mut tshark = tool("tshark");
    // The user's own preferences must not change the verdict.
    tshark.env("WIRESHARK_CONFIG_DIR", "/nonexistent");
    // RoCE v2 has a CRC of its own, and leaves the UDP checksum zero even over IPv6.
    tshark.args(["-o", "udp.ignore_ipv6_zero_checksum:TRUE"]);
    tshark.args(["-n", "-Y", filter, "-r"]).arg(pcap);
    tshark
}

/// A row for each packet that matches the display filter, with the value of each named field.
///
/// A field that a packet lacks is empty.
pub fn fields(pcap: &Path, filter: &str, names: &[&str]) -> Result<Vec<Vec<String>>> {
    let mut tshark = read(pcap, filter);
    tshark.args(["-T", "fields"]).args(names.iter().flat_map(|name| ["-e", name]));
    let table = output(&mut tshark)?;
    Ok(table.lines().map(|row| row.split('\t').map(str::to_owned).collect()).collect())
}

/// How many packets match the display filter.
pub fn count(pcap: &Path, filter: &str) -> Result<usize> {
    Ok(fields(pcap, filter, &["frame.number"])?.len())
}

/// Panics unless `pcap` has MADs, and tshark finds fault with none. Returns how many it has.
#[track_caller]
pub fn assert_no_malformed_mad(pcap: &Path) -> usize {
    // A packet to QP0 or QP1 counts even if it is too broken to be shown as a MAD.
    let filter = "infiniband.mad || infiniband.bth.destqp <= 1";
    let names = ["frame.number", "infiniband.mad.attributeid", "_ws.malformed", "_ws.expert"];
    let packets = fields(pcap, filter, &names).unwrap_or_else(|error| panic!("{error:#}"));
    assert!(!packets.is_empty(), "{} has no MAD", pcap.display());
    let is_sound = |row: &[String]| !row[1].is_empty() && row[2..].iter().all(String::is_empty);
    let faulty: Vec<_> = packets.iter().filter(|row| !is_sound(row)).take(10).collect();
    assert!(faulty.is_empty(), "tshark finds fault in {}:\n{names:?}\n{faulty:?}", pcap.display());
    packets.len()
}
