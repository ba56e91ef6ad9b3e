//! The local port, the finding of nodes, and waiting.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use madstack::wire::sa::{NodeRecord, query};
use madstack::wire::smp::NodeInfo;
use madstack::wire::{Attribute, DirectedRoute};
use madstack::{Client, Guid, Lid, Patience, Peer, Pending, PortChoice, Sa, Stack};

use super::Args;
use super::question::Place;

/// How often the progress line is drawn. A shorter wait shows none.
const REDRAW: Duration = Duration::from_millis(200);

pub(super) struct Session<'a> {
    pub(super) args: &'a Args,
    stack: Stack,
    patience: Patience,
}

impl<'a> Session<'a> {
    pub(super) fn open(args: &'a Args) -> Result<Self> {
        let mut patience = Patience::default();
        patience.timeout = args.timeout;
        let config = madstack::Config::default().access(madstack::Access::Direct);
        Ok(Self { args, stack: Stack::open_with(args.capture.apply(config)?)?, patience })
    }

    pub(super) fn smi(&self) -> Result<Client> {
        let client = self.stack.smi(&self.args.port.choice())?.with_patience(self.patience);
        Ok(client.with_m_key(self.args.m_key.unwrap_or_default()))
    }

    pub(super) fn sa(&self) -> Result<Sa> {
        self.sa_on(&self.args.port.choice())
    }

    fn sa_on(&self, choice: &PortChoice) -> Result<Sa> {
        let sa = self.stack.sa(choice)?.with_patience(self.patience);
        Ok(sa.with_sm_key(self.args.sm_key.unwrap_or_default()))
    }

    /// Where SMPs for a node go.
    pub(super) fn peer(&self, smi: &Client, place: Option<Place>) -> Result<Peer> {
        match place.unwrap_or(Place::Route(DirectedRoute::LOCAL)) {
            Place::Route(route) => Ok(route.into()),
            Place::Lid(lid) => Ok(lid.into()),
            other => {
                // Another port may be on another subnet, where the LID means another node.
                let port = smi.port()?;
                let sa = self.sa_on(&PortChoice::new(Some(port.device), Some(port.id.number)))?;
                self.lid(&sa, other).map(Peer::Lid)
            }
        }
    }

    pub(super) fn lid(&self, sa: &Sa, place: Place) -> Result<Lid> {
        match place {
            Place::Lid(lid) => Ok(lid),
            Place::Guid(guid) => self.lid_of(sa, guid),
            Place::Gid(gid) => self.lid_of(sa, gid.guid()),
            Place::Route(route) => {
                let node = self.wait(self.smi()?.get::<NodeInfo>(route, 0))?;
                self.lid_of(sa, node.port_guid())
            }
        }
    }

    fn lid_of(&self, sa: &Sa, guid: Guid) -> Result<Lid> {
        let as_port = query!(NodeRecord { node_info.port_guid: guid });
        for search in [as_port, query!(NodeRecord { node_info.node_guid: guid })] {
            let found = self.wait(sa.table(search));
            let found = found.with_context(|| format!("cannot find the LID of GUID {guid}"))?;
            match (found.complete(), found.received()) {
                (Some([node]), _) => return Ok(node.lid()),
                (_, []) => {}
                _ => bail!("several ports have GUID {guid}; give one's own GUID, or its LID"),
            }
        }
        bail!("the subnet administrator knows no port or node with GUID {guid}")
    }

    /// Waits, and if that takes long, shows it on a terminal.
    pub(super) fn wait<T>(&self, pending: Pending<madstack::Result<T>>) -> Result<T> {
        Ok(wait_showing(&progress("{spinner} waiting for the answer, {elapsed}")?, pending)?)
    }

    /// Reads the blocks of a table, up to the first that fails. It is an error if none came.
    pub(super) fn blocks<A: Attribute + Send + 'static>(
        &self,
        smi: &Client,
        peer: Peer,
        modifiers: impl IntoIterator<Item = u32>,
    ) -> Result<(Vec<A>, Option<madstack::Error>)> {
        let asked: Vec<_> = modifiers.into_iter().map(|block| smi.get(peer, block)).collect();
        let bar = progress("{spinner} reading block {human_pos} of {human_len}, {elapsed}")?;
        let (count, mut blocks) = (asked.len() as u64, Vec::new());
        let start = self.stack.now();
        for pending in asked {
            match wait_showing(&bar, pending) {
                Ok(block) => blocks.push(block),
                Err(error) if blocks.is_empty() => return Err(error.into()),
                Err(error) => return Ok((blocks, Some(error))),
            }
            if self.stack.now() - start > REDRAW {
                bar.set_length(count);
                bar.set_position(blocks.len() as u64);
            }
        }
        Ok((blocks, None))
    }
}

fn progress(template: &str) -> Result<ProgressBar> {
    let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template(template)?);
    Ok(bar.with_finish(ProgressFinish::AndClear))
}

fn wait_showing<T>(bar: &ProgressBar, mut pending: Pending<T>) -> T {
    loop {
        match pending.wait_timeout(REDRAW) {
            Ok(result) => return result,
            Err(unfinished) => pending = unfinished,
        }
        bar.tick();
    }
}
