//! IP addresses on an InfiniBand fabric that has no IPoIB.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use mad_agent::Port;
use mad_text::{Text, shown};
use mad_wire::{Gid, Lid};

/// The GIDs of IP addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AddressMap {
    gids: BTreeMap<IpAddr, Gid>,
    /// The same, the other way round: each connection looks up its own address.
    addresses: BTreeSet<(Gid, IpAddr)>,
}

/// What is wrong with an address map, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct AddressMapError(mad_text::BadFile);

impl AddressMapError {
    /// The line's number, from 1. `None` if the fault is the whole file's.
    pub fn line(&self) -> Option<usize> {
        self.0.line
    }
}

impl AddressMap {
    /// The largest file, which holds 200,000 lines. Read no more than this and one byte.
    pub const MAX_FILE_SIZE: usize = 16 << 20;

    /// Reads lines of an IP address and a GID. A port GUID stands for its GID in the default
    /// subnet, and `#` begins a comment.
    ///
    /// The file is UTF-8, or UTF-16 with a BOM. Spaces, tabs, commas, semicolons or `=` part the
    /// two, and either may be in quotes. Line endings, blank lines and letter case do not matter.
    pub fn parse(file: impl AsRef<[u8]>) -> Result<Self, AddressMapError> {
        let text = Text::decode(file.as_ref(), Self::MAX_FILE_SIZE).map_err(AddressMapError)?;
        let mut map = Self::default();
        text.read_lines(|_, line| map.add_line(line)).map_err(AddressMapError)?;
        Ok(map)
    }

    fn add_line(&mut self, line: &str) -> Result<(), String> {
        let mut words = mad_text::words(line);
        let (ip, gid) = match (words.next(), words.next(), words.next()) {
            (None, ..) => return Ok(()),
            (Some(ip), Some(gid), None) => (ip, gid),
            _ => return Err("expected an IP address and a GID, as in `10.0.0.7 fe80::7`".into()),
        };
        let ip = ip.parse().map_err(|_| format!("{} is not an IP address", shown(ip)))?;
        if gid.parse::<Lid>().is_ok() {
            return Err(format!(
                "{gid:.64} looks like a LID, which can change; give the port's GID"
            ));
        }
        let neither = || {
            format!("what follows {ip} is neither a GID nor a port GUID; the IP address goes first")
        };
        let gid = mad_text::gid(gid).ok_or_else(neither)?;
        match self.insert(ip, gid) {
            Some(earlier) if earlier != gid => {
                Err(format!("an earlier line gives {ip} the GID {earlier}; keep one of the two"))
            }
            _ => Ok(()),
        }
    }

    /// Gives `ip` a GID, and returns the one that it had.
    pub fn insert(&mut self, ip: IpAddr, gid: Gid) -> Option<Gid> {
        let ip = ip.to_canonical();
        let earlier = self.gids.insert(ip, gid);
        if let Some(earlier) = earlier {
            self.addresses.remove(&(earlier, ip));
        }
        self.addresses.insert((gid, ip));
        earlier
    }

    /// Whether it has no address.
    pub fn is_empty(&self) -> bool {
        self.gids.is_empty()
    }

    /// The GID of `ip`.
    pub fn gid(&self, ip: IpAddr) -> Option<Gid> {
        self.gids.get(&ip.to_canonical()).copied()
    }

    /// The addresses of `gid`, with those of IPv4 first.
    pub(crate) fn addresses(&self, gid: Gid) -> impl Iterator<Item = IpAddr> {
        let from_first = self.addresses.range((gid, Ipv4Addr::UNSPECIFIED.into())..);
        from_first.map_while(move |&(of, ip)| (of == gid).then_some(ip))
    }

    /// An address of `gid` in the same family as `peer`.
    pub(crate) fn address(&self, gid: Gid, peer: IpAddr) -> Option<IpAddr> {
        self.addresses(gid).find(|ip| ip.is_ipv4() == peer.is_ipv4())
    }

    /// The addresses that it gives a local port.
    pub(crate) fn of_port(&self, port: &Port) -> impl Iterator<Item = IpAddr> {
        let gids = port.gids.iter().filter(|_| port.has_sa());
        gids.flat_map(|entry| self.addresses(entry.gid))
    }

    /// The local address that has the longest prefix in common with `peer`, and its port. On a host
    /// with a port in each of several fabrics, that is the one in the peer's.
    pub(crate) fn nearest<'a>(
        &self,
        ports: impl Iterator<Item = &'a Port>,
        peer: IpAddr,
    ) -> Option<(&'a Port, IpAddr)> {
        let peer = peer.to_canonical();
        let bits = |ip: IpAddr| u128::from_be_bytes(Gid::from(ip).0);
        let own = ports.flat_map(|port| self.of_port(port).map(move |ip| (port, ip)));
        own.filter(|(_, ip)| ip.is_ipv4() == peer.is_ipv4()).min_by_key(|&(port, ip)| {
            Reverse((port.state, (bits(ip) ^ bits(peer)).leading_zeros()))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "10.0.0.7 fe80::2:c903:0:ab\n2001:db8::a fe80::2:c903:0:1\n";

    #[test]
    fn a_map_reads_the_same_however_it_was_saved() {
        let clean = AddressMap::parse(CLEAN).unwrap();
        assert_eq!(clean.gid("::ffff:10.0.0.7".parse().unwrap()), "fe80::2:c903:0:ab".parse().ok());
        let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [
            utf16,
            CLEAN.replace('\n', "\r\n\r\n").into_bytes(),
            CLEAN.replace('\n', "\r").into_bytes(),
            CLEAN.replace(' ', "\u{a0}").repeat(2).into_bytes(),
            format!("\u{feff}# hosts\n{}", CLEAN.to_uppercase().trim_end()).into_bytes(),
            b"\"10.0.0.7\",0x0002c903000000ab # caf\xe9\n2001:db8::a\t0002:c903:0000:0001".into(),
        ] {
            assert_eq!(AddressMap::parse(&saved).as_ref(), Ok(&clean), "{saved:?}");
        }
    }

    #[test]
    fn a_port_has_its_latest_address_in_each_family() {
        let mut map = AddressMap::parse(CLEAN).unwrap();
        let [v4, v6] = ["10.0.0.7", "2001:db8::a"].map(|ip| ip.parse().unwrap());
        let (old, new) = (map.gid(v4).unwrap(), map.gid(v6).unwrap());
        assert_eq!([map.address(old, v4), map.address(new, v4)], [Some(v4), None]);
        map.insert(v4, new);
        assert_eq!([map.address(new, v4), map.address(new, v6)], [Some(v4), Some(v6)]);
        assert_eq!(map.address(old, v4), None);
    }

    #[test]
    fn a_host_with_several_rails_starts_from_the_one_of_the_peer() {
        let map = AddressMap::parse("10.1.0.7 fe80::1\n10.2.0.7 fe80::2").unwrap();
        let ports = ["fe80::1", "fe80::2"].map(|gid| {
            let mut port = Port::default();
            port.capabilities = mad_agent::Capabilities::INFINIBAND;
            port.gids =
                vec![mad_agent::GidEntry::new(0, gid.parse().unwrap(), Default::default(), 0)];
            port
        });
        for (peer, own) in [("10.1.3.9", "10.1.0.7"), ("10.2.0.1", "10.2.0.7")] {
            let (_, nearest) = map.nearest(ports.iter(), peer.parse().unwrap()).unwrap();
            assert_eq!(nearest.to_string(), own);
        }
    }

    #[test]
    fn a_bad_line_is_named_with_its_cause() {
        for (line, cause) in [
            ("10.0.0.8", "line 3: expected an IP address and a GID"),
            ("node\x1b[2J fe80::1", r#"line 3: "node\u{1b}[2J" is not an IP address"#),
            ("10.0.0.8 10.0.0.9", "line 3: what follows 10.0.0.8 is neither"),
            ("10.0.0.8 35", "line 3: 35 looks like a LID"),
            ("10.0.0.7 fe80::9", "line 3: an earlier line gives 10.0.0.7"),
        ] {
            let error = AddressMap::parse(format!("{CLEAN}{line}")).unwrap_err().to_string();
            assert!(error.starts_with(cause), "{error}");
        }
    }
}
