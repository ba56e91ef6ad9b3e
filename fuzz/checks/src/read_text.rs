//! Any bytes as each text file that madstack reads, from a topology to `daemon.toml`.
//!
//! Each reader gives the same result however the text was saved, an error is one short and clean
//! line, and what is printed of a file reads back as itself.

use mad_engine::AddressMap;
use mad_fabric::{Baseline, CounterFilter};
use mad_topology::{NameMap, Topology};
use madstack_cli::print_config;

use crate::neighbours::Neighbours;

type Reader = fn(&[u8]) -> Result<String, String>;

/// Panics if a property does not hold.
pub fn run(file: &[u8]) {
    for read in [topology as Reader, address_map, peers, config, names, thresholds] {
        let result = read(file);
        match &result {
            Ok(printed) => assert_eq!(read(printed.as_bytes()), result, "{printed}"),
            Err(error) => {
                assert!(error.len() < 2000 && !error.contains(char::is_control), "{error}")
            }
        }
        if let Some(saved) = saved_otherwise(file) {
            assert_eq!(read(&saved), result);
        }
    }
}

fn saved_otherwise(file: &[u8]) -> Option<Vec<u8>> {
    let text = str::from_utf8(file).ok().filter(|text| !text.contains(['\r', '\u{feff}']))?;
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    Some(match file.len() % 2 {
        0 => text.into(),
        _ => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    })
}

fn topology(file: &[u8]) -> Result<String, String> {
    let topology = Topology::parse(file).map_err(|error| error.to_string())?;
    for (near, far) in topology.links() {
        assert_eq!((topology[near].peer(), topology[far].peer()), (Some(far), Some(near)));
    }
    serde_json::to_writer(std::io::sink(), &topology).unwrap();
    assert!(topology.dot().to_string().chars().all(|c| "\n\t".contains(c) || !c.is_control()));
    Ok(topology.to_string())
}

/// A map has no printed form, but it is also a list of peers, and must say the same as one.
fn address_map(file: &[u8]) -> Result<String, String> {
    let map = AddressMap::parse(file).map_err(|error| error.to_string())?;
    let mut list = Neighbours::default();
    list.add_lines(file).unwrap();
    assert!(list.0.iter().all(|(&ip, link)| map.gid(ip) == Some(link.gid)));
    Ok(list.0.iter().map(|(ip, link)| format!("{ip} {}\n", link.gid)).collect())
}

fn peers(file: &[u8]) -> Result<String, String> {
    let mut list = Neighbours::default();
    list.add_lines(file).map_err(|error| format!("{error:#}"))?;
    Ok(list.0.iter().map(|(ip, to)| format!("{ip} {} {:x}\n", to.gid, to.qpn.get())).collect())
}

fn config(file: &[u8]) -> Result<String, String> {
    print_config(file).map_err(|error| format!("{error:#}"))
}

/// These have no printed form, and the empty file is a valid one of each.
fn names(file: &[u8]) -> Result<String, String> {
    NameMap::parse(file).map(|_| String::new()).map_err(|error| error.to_string())
}

fn thresholds(file: &[u8]) -> Result<String, String> {
    if let Err(error) = Baseline::parse(file) {
        assert!(!error.to_string().contains(char::is_control), "{error}");
    }
    let read = CounterFilter::default().read_thresholds(file);
    read.map(|()| String::new()).map_err(|error| error.to_string())
}
