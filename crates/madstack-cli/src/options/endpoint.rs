//! `ADDRESS:PORT`, as people type it.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6, ToSocketAddrs};
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use nix::net::if_::if_nametoindex;

/// A port, and the text before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Endpoint {
    pub(crate) host: String,
    pub(crate) port: u16,
}

/// An IPv6 address may have brackets or not: the port is always last.
impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (host, port) = text.rsplit_once(':').unwrap_or(("", text));
        let is_cut = host.ends_with(':') && host.parse::<Ipv6Addr>().is_err();
        match port.parse() {
            Ok(port) if !is_cut => {
                Ok(Self { host: host.trim_matches(['[', ']']).to_owned(), port })
            }
            _ => Err("expected a port from 0 to 65535 at the end, \
                      as in 192.0.2.1:7471 or [2001:db8::1]:7471"
                .into()),
        }
    }
}

impl Endpoint {
    /// Takes the host for an IP address or a host name. With none, it is any address.
    pub(crate) fn resolve(&self) -> Result<SocketAddr> {
        let Self { host, port } = self;
        match host.split_once('%') {
            _ if matches!(host.as_str(), "" | "*") => Ok((Ipv6Addr::UNSPECIFIED, *port).into()),
            Some((ip, interface)) => {
                let Ok(ip) = ip.parse() else { bail!("{ip:?} is not an IPv6 address") };
                let scope = interface.parse().or_else(|_| if_nametoindex(interface)).ok();
                let scope = scope.with_context(|| {
                    format!("this host has no interface {interface:?}; `ip link` lists them")
                })?;
                Ok(SocketAddrV6::new(ip, *port, 0, scope).into())
            }
            None => match host.parse::<IpAddr>() {
                Ok(ip) => Ok((ip.to_canonical(), *port).into()),
                Err(_) => {
                    let unknown = || format!("{host:?} is no IP address, and no name of a host");
                    let mut found =
                        (host.as_str(), *port).to_socket_addrs().with_context(unknown)?;
                    found.next().with_context(unknown)
                }
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_type_them() {
        for (typed, meant) in [
            (" 192.0.2.1:7471\r\n", "192.0.2.1:7471"),
            ("[::ffff:192.0.2.1]:1", "192.0.2.1:1"),
            ("[2001:DB8::A]:7471", "[2001:db8::a]:7471"),
            ("2001:db8::a:7471", "[2001:db8::a]:7471"),
            ("[fe80::1%lo]:7", "[fe80::1%1]:7"),
            ("fe80::1%4:7", "[fe80::1%4]:7"),
            ("7471", "[::]:7471"),
            (":::7471", "[::]:7471"),
        ] {
            assert_eq!(typed.parse::<Endpoint>().unwrap().resolve().unwrap().to_string(), meant);
        }
    }

    #[test]
    fn a_missing_port_or_interface_is_named() {
        for typed in ["192.0.2.1", "192.0.2.1:", "192.0.2.1:65536", "2001:db8::1", "[2001:db8::1]"]
        {
            assert!(typed.parse::<Endpoint>().unwrap_err().contains("expected a port"), "{typed}");
        }
        let error = "[fe80::1%nowhere]:7".parse::<Endpoint>().unwrap().resolve().unwrap_err();
        assert!(error.to_string().contains("no interface \"nowhere\""));
    }
}
