//! From `ADDRESS:PORT` and the options beside it to the target of a connection.

use std::net::{Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Result, bail};
use mad_engine::Need;
use madstack::{Access, AddressMap, Config, Gid, PKey, Port, PortChoice, Stack, Target};

use super::{Endpoint, NamesOption};
use crate::exit::bad_usage;
use crate::input;
use crate::nodes::{self, Node};

/// How to take a peer's address on InfiniBand.
#[derive(Debug, clap::Args)]
pub(crate) struct DestinationOptions {
    /// ADDRESS is a GID
    #[arg(long, conflicts_with = "lid", requires = "endpoint")]
    gid: bool,

    /// ADDRESS is a LID, or a node's name or description
    #[arg(long, requires = "endpoint")]
    lid: bool,

    /// A file of IP addresses and their GIDs, for InfiniBand without IPoIB
    #[arg(long, value_name = "FILE")]
    address_map: Option<PathBuf>,

    /// The InfiniBand partition, in hex [default: that of IPoIB, or else the default partition]
    #[arg(long, value_name = "PKEY", requires = "endpoint", value_parser = pkey)]
    pkey: Option<PKey>,

    #[command(flatten)]
    names: NamesOption,
}

impl DestinationOptions {
    /// Reads the address map, and has `config` use it.
    pub(crate) fn apply(&self, mut config: Config) -> Result<Config> {
        if let Some(path) = &self.address_map {
            let parse = |file: &[u8]| AddressMap::parse(file);
            config.address_map = input::parse_file(path, AddressMap::MAX_FILE_SIZE, parse)?;
        }
        Ok(config)
    }

    /// A node's name is looked up through the port of `choice`.
    pub(crate) fn target(&self, endpoint: &Endpoint, choice: &PortChoice) -> Result<Target> {
        let Endpoint { host, port } = endpoint;
        if host.is_empty() {
            bail!(bad_usage(match (self.lid, self.gid) {
                (true, _) => format!("give a LID and then a port, as in --lid {port}:7471"),
                (_, true) =>
                    format!("name the peer's GID too, as in --gid fe80::2:c903:0:7:{port}"),
                _ => format!("name the peer's address too, as in 192.0.2.1:{port}"),
            }));
        }
        let mistaken = |error: &dyn std::fmt::Display| bad_usage(format!("{host:?}: {error}"));
        let target = if self.gid {
            let gid: Gid = host.parse().map_err(|error| mistaken(&error))?;
            Target::gid(gid, SocketAddr::new(gid.to_ip(), *port))
        } else if self.lid {
            let lid = match Node::is_name(host) {
                true => {
                    let stack = Stack::open_with(Config::default().access(Access::Direct))?;
                    let (client, node) = (nodes::open(&stack, choice)?, Node::Name(host.clone()));
                    node.find_lid(&client, &self.names.read()?, None)?
                }
                false => host.parse().map_err(|error| mistaken(&error))?,
            };
            Target::lid(lid, SocketAddr::from((Ipv6Addr::UNSPECIFIED, *port)))
        } else {
            endpoint.resolve()?.into()
        };
        Ok(self.pkey.map_or(target, |pkey| target.in_partition(pkey)))
    }

    /// Has `target` leave by the chosen port, and name the addresses that a map gives its two ends.
    pub(crate) fn complete(
        &self,
        (stack, map): (&Stack, &AddressMap),
        mut target: Target,
        choice: &PortChoice,
    ) -> Result<Target> {
        if *choice != PortChoice::ANY {
            // Not by opening the port, which a daemon's client may have no right to.
            target = through(stack, target, choice.pick(&stack.ports(), Need::Gsi)?)?;
        }
        let is_by_daemon = stack.daemon().is_some()
            && stack.port_statuses().iter().any(|status| !status.mapped_addresses.is_empty());
        let may_map = self.names_no_address() && (is_by_daemon || !map.is_empty());
        // If there is no path, each connection reports that.
        let path = (may_map || self.pkey.is_some()).then(|| stack.find_path(target).wait().ok());
        let Some(path) = path.flatten() else { return Ok(target) };
        if self.pkey.is_some_and(|pkey| pkey.partition() != path.pkey.partition()) {
            bail!("cannot connect to {target} in that partition: RoCE has none; leave out --pkey");
        }
        Ok(if may_map { target.to_any_address().with_mapped_addresses(map, &path) } else { target })
    }

    /// Whether the peer is named by its GID or its LID.
    pub(crate) const fn names_no_address(&self) -> bool {
        self.gid || self.lid
    }
}

/// As OpenSM and `ip link` write it: in hex, with or without `0x`.
fn pkey(text: &str) -> Result<PKey, &'static str> {
    let digits = text.trim().trim_start_matches("0x").trim_start_matches("0X");
    let pkey = u16::from_str_radix(digits, 16).ok().map(PKey).filter(|it| it.partition() != 0);
    pkey.ok_or("expected a P_Key in hex, such as 0x8001; `madstack ports` lists them")
}

/// The host's routes pick the port for an IP address. Times from another port than the one that
/// was named would mislead.
fn through(stack: &Stack, target: Target, port: &Port) -> Result<Target> {
    let target = target.leaving_by(port.id);
    // If there is no path, each connection reports that.
    if let Ok(path) = stack.find_path(target).wait()
        && path.port != port.id
        && let Some(other) = stack.ports().iter().find(|other| other.id == path.port)
    {
        bail!(
            "cannot connect to {target} from {port}: the route to it leaves by {other}; \
             name that port, or change the route"
        );
    }
    Ok(target)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_port_that_the_route_does_not_take_is_refused() {
        let fabric = mad_sim::Fabric::new(1);
        let (here, there) = (fabric.add_host("here"), fabric.add_host("there"));
        let stack = Stack::open_on(here.transport()).unwrap();
        let (target, mut port) =
            (SocketAddr::from((there.ipv4(), 1)).into(), stack.ports().remove(0));
        assert!(through(&stack, target, &port).is_ok());
        port.id.number = 2;
        let error = through(&stack, target, &port).unwrap_err().to_string();
        assert!(error.contains("from sim0/2: the route to it leaves by sim0/1"), "{error}");
    }
}
