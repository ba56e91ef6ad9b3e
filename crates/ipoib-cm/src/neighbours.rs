//! The static list of peers, which takes the place of ARP and neighbour discovery.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use mad_text::{Text, shown};
use madstack::{Gid, Qpn};

use crate::wire::LinkAddress;

/// Of an interface that is given no other.
pub(crate) const DEFAULT_QPN: &str = "0x48";
const MAX_FILE_SIZE: usize = 4 << 20;

/// The link address of each IP address.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Neighbours(pub(crate) BTreeMap<IpAddr, LinkAddress>);

impl Neighbours {
    pub(crate) fn add_file(&mut self, path: &Path) -> Result<()> {
        let mut bytes = Vec::new();
        let limit = MAX_FILE_SIZE as u64 + 1;
        let read = File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes));
        let added = read.map_err(Into::into).and_then(|_| self.add_lines(&bytes));
        added.with_context(|| format!("cannot read the peers in {path:?}"))
    }

    pub(crate) fn add_lines(&mut self, file: &[u8]) -> Result<()> {
        let text = Text::decode(file, MAX_FILE_SIZE)?;
        Ok(text.read_lines(|_, line| self.add(line))?)
    }

    /// Adds `IP GID [QPN]`, unless the line is blank.
    pub(crate) fn add(&mut self, line: &str) -> Result<()> {
        let words: Vec<&str> = mad_text::words(line).collect();
        let (ip, gid, qpn) = match words[..] {
            [] => return Ok(()),
            [ip, gid] => (ip, gid, DEFAULT_QPN),
            [ip, gid, qpn] => (ip, gid, qpn),
            _ => bail!(
                "expected an IP address, a GID and perhaps a QPN, as in `10.0.0.7 fe80::7`, \
                 and found {}",
                shown(line)
            ),
        };
        let ip: IpAddr = ip.parse().map_err(|_| anyhow!("{} is not an IP address", shown(ip)))?;
        let link = LinkAddress { gid: parse_gid(gid)?, qpn: parse_qpn(qpn)? };
        match self.0.insert(ip.to_canonical(), link) {
            Some(other) if other != link => bail!("{ip} is also at {other}; keep one of the two"),
            _ => Ok(()),
        }
    }
}

fn parse_gid(text: &str) -> Result<Gid> {
    let by_ip = || text.parse::<IpAddr>().ok().map(Gid::from);
    let gid = mad_text::gid(text).or_else(by_ip);
    gid.ok_or_else(|| {
        anyhow!("{} is not a GID, a port GUID or a RoCE port's IP address", shown(text))
    })
}

/// Reads hex, with or without `0x`.
pub(crate) fn parse_qpn(text: &str) -> Result<Qpn> {
    let digits = text.trim().to_ascii_lowercase();
    let number = u32::from_str_radix(digits.strip_prefix("0x").unwrap_or(&digits), 16);
    let qpn = number.ok().and_then(Qpn::new);
    qpn.ok_or_else(|| anyhow!("{} is not a QPN of up to six hex digits", shown(text)))
}

/// Where an IP packet is going.
pub(crate) fn destination(packet: &[u8]) -> Option<IpAddr> {
    match packet.first()? >> 4 {
        4 => Some((*packet.get(16..)?.first_chunk::<4>()?).into()),
        6 => Some((*packet.get(24..)?.first_chunk::<16>()?).into()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "10.0.0.7 192.0.2.7\nfd00::a fe80::2:c903:0:ab 0x4f\n";

    fn parse(file: impl AsRef<[u8]>) -> Result<Neighbours, String> {
        let mut list = Neighbours::default();
        list.add_lines(file.as_ref()).map(|()| list).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_list_reads_the_same_however_it_was_saved() {
        let links: Vec<_> = parse(CLEAN).unwrap().0.values().map(ToString::to_string).collect();
        assert_eq!(links, ["192.0.2.7 (QPN 0x48)", "fe80::2:c903:0:ab (QPN 0x4f)"]);
        let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [
            utf16,
            CLEAN.replace('\n', "\r\n\r\n").into_bytes(),
            CLEAN.replace('\n', "\r").into_bytes(),
            CLEAN.replace(' ', "\u{a0}").repeat(2).into_bytes(),
            format!("\u{feff}# peers\n{}", CLEAN.to_uppercase().trim_end()).into_bytes(),
            b"\"10.0.0.7\"=::ffff:192.0.2.7,48 # caf\xe9\nfd00::a\t0x0002c903000000ab\t4f".into(),
        ] {
            assert_eq!(parse(&saved), parse(CLEAN), "{saved:?}");
        }
    }

    #[test]
    fn a_bad_line_is_named_with_its_cause() {
        for (line, cause) in [
            ("10.0.0.8", "line 3: expected an IP address, a GID"),
            ("node\x1b[2J fe80::1", r#"line 3: "node\u{1b}[2J" is not an IP address"#),
            ("10.0.0.8 node8", r#"line 3: "node8" is not a GID"#),
            ("10.0.0.8 4f", r#"line 3: "4f" is not a GID"#),
            ("10.0.0.8 49151", r#"line 3: "49151" is not a GID"#),
            ("10.0.0.8 fe80::8 1000000", r#"line 3: "1000000" is not a QPN"#),
            ("10.0.0.7 fe80::9", "line 3: 10.0.0.7 is also at 192.0.2.7"),
        ] {
            let error = parse(format!("{CLEAN}{line}")).unwrap_err();
            assert!(error.starts_with(cause), "{error}");
        }
    }
}
