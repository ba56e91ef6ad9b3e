//! From `ADDRESS:PORT` and the options beside it to the target of a connection.

use std::net::{Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use mad_engine::Need;
use madstack::{AddressMap, Config, Gid, Port, PortChoice, Stack, Target};

use super::Endpoint;
use crate::exit::bad_usage;
use crate::input;

/// How to take a peer's address on InfiniBand.
#[derive(Debug, clap::Args)]
pub(crate) struct DestinationOptions {
    /// ADDRESS is a GID
    #[arg(long, conflicts_with = "lid", requires = "endpoint")]
    gid: bool,

    /// ADDRESS is a LID
    #[arg(long, requires = "endpoint")]
    lid: bool,

    /// A file of IP addresses and their GIDs, for InfiniBand without IPoIB
    #[arg(long, value_name = "FILE")]
    address_map: Option<PathBuf>,
}

impl DestinationOptions {
    /// Reads the address map, and has `config` use it.
    pub(crate) fn apply(&self, mut config: Config) -> Result<Config> {
        if let Some(path) = &self.address_map {
            let file = input::read_file(path, AddressMap::MAX_FILE_SIZE)?;
            config.address_map =
                AddressMap::parse(file).with_context(|| format!("cannot read {path:?}"))?;
        }
        Ok(config)
    }

    pub(crate) fn target(&self, endpoint: &Endpoint) -> Result<Target> {
        let Endpoint { host, port } = endpoint;
        if host.is_empty() {
            bail!(bad_usage(format!("name the peer's address too, as in 192.0.2.1:{port}")));
        }
        let mistaken = |error: &dyn std::fmt::Display| bad_usage(format!("{host:?}: {error}"));
        Ok(if self.gid {
            let gid: Gid = host.parse().map_err(|error| mistaken(&error))?;
            Target::gid(gid, SocketAddr::new(gid.to_ip(), *port))
        } else if self.lid {
            let lid = host.parse().map_err(|error| mistaken(&error))?;
            Target::lid(lid, SocketAddr::from((Ipv6Addr::UNSPECIFIED, *port)))
        } else {
            endpoint.resolve()?.into()
        })
    }
}

/// Has `target` leave by the chosen port, if there is a choice.
pub(crate) fn leaving_by(stack: &Stack, target: Target, choice: &PortChoice) -> Result<Target> {
    if *choice == PortChoice::ANY {
        return Ok(target);
    }
    // Not by opening the port, which a daemon's client may have no right to.
    through(stack, target, choice.pick(&stack.ports(), Need::Gsi)?)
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
