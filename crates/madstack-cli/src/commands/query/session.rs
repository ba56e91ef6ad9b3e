//! The local port, the finding of nodes, and waiting.

use anyhow::{Context, Result, bail};
use mad_topology::NameMap;
use madstack::wire::smp::NodeInfo;
use madstack::wire::{Attribute, DirectedRoute};
use madstack::{Client, Guid, Lid, Peer, Pending, PortChoice, Sa, Stack};

use super::Args;
use super::question::Destination;
use crate::nodes::{self, Node};
use crate::{options, progress};

pub(super) struct Session<'a> {
    pub(super) args: &'a Args,
    pub(super) names: NameMap,
    stack: Stack,
}

impl<'a> Session<'a> {
    pub(super) fn open(args: &'a Args) -> Result<Self> {
        let config = madstack::Config::default().access(madstack::Access::Direct);
        Ok(Self {
            args,
            names: args.names.read()?,
            stack: Stack::open_with(args.capture.apply(config)?)?,
        })
    }

    pub(super) fn smi(&self) -> Result<Client> {
        Ok(self.args.requests.apply(self.stack.smi(&self.args.port.choice())?))
    }

    pub(super) fn sa(&self) -> Result<Sa> {
        self.sa_on(&self.args.port.choice())
    }

    fn sa_on(&self, choice: &PortChoice) -> Result<Sa> {
        let sa = self.stack.sa(choice)?.with_patience(self.args.requests.patience());
        Ok(sa.with_sm_key(self.args.sm_key.unwrap_or_default()))
    }

    /// Where SMPs for a node go.
    pub(super) fn peer(&self, smi: &Client, place: Option<Destination<'_>>) -> Result<Peer> {
        match place.unwrap_or(Destination::Route(DirectedRoute::LOCAL)) {
            Destination::Route(route) => Ok(route.into()),
            Destination::Lid(lid) => Ok(lid.into()),
            Destination::Name(name) => self.lid_of_name(smi, name).map(Peer::Lid),
            other => {
                // Another port may be on another subnet, where the LID means another node.
                let sa = self.sa_on(&options::choice_of(&smi.port()?))?;
                self.lid(&sa, other).map(Peer::Lid)
            }
        }
    }

    pub(super) fn lid(&self, sa: &Sa, place: Destination<'_>) -> Result<Lid> {
        match place {
            Destination::Lid(lid) => Ok(lid),
            Destination::Guid(guid) => self.lid_of(sa, guid),
            Destination::Gid(gid) => self.lid_of(sa, gid.guid()),
            Destination::Name(name) => {
                let client = nodes::open(&self.stack, &options::choice_of(&sa.port()?))?;
                self.lid_of_name(&self.args.requests.apply(client), name)
            }
            Destination::Route(route) => {
                let node = self.wait(self.smi()?.get::<NodeInfo>(route, 0))?;
                self.lid_of(sa, node.port_guid())
            }
        }
    }

    fn lid_of_name(&self, client: &Client, name: &str) -> Result<Lid> {
        // A number after an adapter's name also says which of its LIDs is meant.
        let number = self.args.second.as_ref().and_then(|word| crate::parse::number(word));
        let is_path = self.args.what == super::What::Path;
        Node::Name(name.into()).find_lid(client, &self.names, number.filter(|_| !is_path))
    }

    fn lid_of(&self, sa: &Sa, guid: Guid) -> Result<Lid> {
        let found = self.wait(self.stack.pending(nodes::with_guid(sa.clone(), guid)));
        let found = found.with_context(|| format!("cannot find the LID of GUID {guid}"))?;
        match (found.complete(), found.received()) {
            (Some([node]), _) => Ok(node.lid()),
            (_, []) => bail!("the subnet administrator knows no port or node with GUID {guid}"),
            _ => bail!("several ports have GUID {guid}; give one's own GUID, or its LID"),
        }
    }

    /// Waits, and if that takes long, shows it on a terminal.
    pub(super) fn wait<T>(&self, pending: Pending<madstack::Result<T>>) -> Result<T> {
        let bar = progress::line("{spinner} waiting for the answer, {elapsed}")?;
        Ok(progress::wait(pending, || bar.tick())?)
    }

    /// Reads the blocks of a table, up to the first that fails. It is an error if none came.
    pub(super) fn blocks<A: Attribute + Send + 'static>(
        &self,
        smi: &Client,
        peer: Peer,
        modifiers: impl IntoIterator<Item = u32>,
    ) -> Result<(Vec<A>, Option<madstack::Error>)> {
        let asked: Vec<_> = modifiers.into_iter().map(|block| smi.get(peer, block)).collect();
        let bar = progress::line("{spinner} reading block {human_pos} of {human_len}, {elapsed}")?;
        let (count, mut blocks) = (asked.len() as u64, Vec::new());
        let start = self.stack.now();
        for pending in asked {
            match progress::wait(pending, || bar.tick()) {
                Ok(block) => blocks.push(block),
                Err(error) if blocks.is_empty() => return Err(error.into()),
                Err(error) => return Ok((blocks, Some(error))),
            }
            if self.stack.now() - start > progress::REDRAW {
                bar.set_length(count);
                bar.set_position(blocks.len() as u64);
            }
        }
        Ok((blocks, None))
    }
}
