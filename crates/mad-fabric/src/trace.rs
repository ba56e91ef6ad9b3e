//! The unicast route to a LID, read from the switches' forwarding tables.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fmt::{self, Display, Formatter};

use mad_topology::{Link, NodeId, PortRef, Topology};
use mad_wire::smp::{LinearForwardingTable, PortState, SwitchInfo};
use mad_wire::{DirectedRoute, Lid};
use madstack::{Client, Pending, Result};
use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use crate::driver::is_local;
use crate::{CounterSweep, Discovered, Place, Problems, Reading, VERSION};

/// The LIDs in one block of a forwarding table.
const BLOCK: u16 = 64;

/// The way that packets take to a LID, as far as it goes.
///
/// `Display` has a line for each hop and one for the ending. As JSON it has `version` (1), the
/// public fields, and the keys of [`Problems`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Route {
    /// Where it begins.
    pub from: Place,
    /// The destination.
    pub lid: Lid,
    /// The links that it crosses.
    pub hops: Vec<Hop>,
    /// Where it ends, and why.
    pub ending: Ending,
    /// Why some of the hops' counters were not read.
    pub problems: Problems,
}

/// One link of a [`Route`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Hop {
    /// The port by which packets leave.
    #[serde(serialize_with = "with_errors")]
    pub from: Reading,
    /// The port at which they arrive.
    #[serde(serialize_with = "with_errors")]
    pub to: Reading,
    /// The link between the two.
    #[serde(flatten)]
    pub link: Link,
}

/// How a [`Route`] ends, and at which port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", content = "place", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Ending {
    /// This port has the LID.
    Arrived(Place),
    /// The route comes back to this switch.
    Loop(Place),
    /// This switch has no entry for the LID, or one that names a port which it lacks.
    NoEntry(Place),
    /// The route leaves by this port, which is down or not yet active.
    NotActive(Place),
    /// This switch does not give its forwarding table.
    MuteSwitch(Place),
    /// The node behind this port does not say who it is.
    MuteNeighbor(Place),
    /// The route ends at this port, which has another LID.
    WrongPort(Place),
}

/// Follows the route from the end port `from` to `lid`, and reads the counters along it.
///
/// The tables are read by directed route, so a broken route can be followed up to its fault. It
/// fails only for a fault of the local port.
pub fn trace(
    client: &Client,
    fabric: Discovered,
    from: PortRef,
    lid: Lid,
) -> Pending<Result<Route>> {
    let (stack, client) = (client.stack(), client.clone());
    stack.pending(async move {
        let topology = &fabric.topology;
        let mut cables = Vec::new();
        let ending = follow(&client, topology, from, lid, &mut cables).await?;
        let sweep = CounterSweep::of_ports(topology, cables.as_flattened());
        let readings = crate::run(&client, sweep, |_| {}).await?;
        let reading = |at: PortRef| {
            let place = Some(Place::of(topology, at));
            readings.ports.iter().find(|port| port.place() == place).cloned()
        };
        let hops = cables.iter().filter_map(|&[from, to]| {
            Some(Hop { from: reading(from)?, to: reading(to)?, link: topology.link(from) })
        });
        let (from, hops) = (Place::of(topology, from), hops.collect());
        Ok(Route { from, lid, hops, ending, problems: readings.problems })
    })
}

async fn follow(
    client: &Client,
    topology: &Topology,
    mut at: PortRef,
    lid: Lid,
    cables: &mut Vec<[PortRef; 2]>,
) -> Result<Ending> {
    let (routes, mut visited) = (directed_routes(topology), HashSet::new());
    let place = |port: PortRef| Place::of(topology, port);
    loop {
        let (node, own) = (&topology[at.node], topology.end_port(at));
        let offset = lid.0.checked_sub(topology[own].lid.0);
        if offset.is_some_and(|offset| offset >> topology[own].lmc == 0) {
            return Ok(Ending::Arrived(place(own)));
        }
        let exit = if !node.is_switch() {
            Some(at).filter(|_| cables.is_empty())
        } else if !visited.insert(at.node) {
            return Ok(Ending::Loop(place(at)));
        } else {
            let Some(&route) = routes.get(&at.node) else {
                return Ok(Ending::MuteSwitch(place(at)));
            };
            match table_entry(client, route, lid).await {
                Ok(0) => None,
                Ok(number) if number <= node.port_count() => Some(at.node.port(number)),
                Ok(_) => return Ok(Ending::NoEntry(place(at))),
                Err(error) if is_local(&error) => return Err(error),
                Err(_) => return Ok(Ending::MuteSwitch(place(at))),
            }
        };
        let Some(exit) = exit else { return Ok(Ending::WrongPort(place(own))) };
        at = match (topology.link(exit).state, topology[exit].peer()) {
            (Some(PortState::ACTIVE) | None, Some(peer)) => peer,
            (Some(PortState::ACTIVE) | None, None) => return Ok(Ending::MuteNeighbor(place(exit))),
            (Some(_), _) => return Ok(Ending::NotActive(place(exit))),
        };
        cables.push([exit, at]);
    }
}

/// A switch ignores the entries above its table's top, whatever they hold.
async fn table_entry(client: &Client, switch: DirectedRoute, lid: Lid) -> Result<u8> {
    if lid > client.get::<SwitchInfo>(switch, 0).await?.linear_fdb_top() {
        return Ok(LinearForwardingTable::NO_PORT);
    }
    let block: LinearForwardingTable = client.get(switch, (lid.0 / BLOCK).into()).await?;
    Ok(block.ports().0[usize::from(lid.0 % BLOCK)])
}

/// A shortest directed route to each switch.
fn directed_routes(topology: &Topology) -> HashMap<NodeId, DirectedRoute> {
    let mut routes = HashMap::new();
    let mut queue = VecDeque::from_iter(topology.origin().map(|at| (at, DirectedRoute::LOCAL)));
    while let Some((at, route)) = queue.pop_front() {
        let node = &topology[at.node];
        if node.is_switch() && *routes.entry(at.node).or_insert(route) != route {
            continue;
        }
        // Of the adapters, only the local one is ever here, and it has one port to leave by.
        let exits = node.linked_ports().filter(|&(n, ..)| node.is_switch() || n == at.number);
        let onward = exits.filter(|(.., peer)| topology[peer.node].is_switch());
        queue.extend(onward.filter_map(|(number, _, peer)| Some((peer, route.then(number)?))));
    }
    routes
}

impl Ending {
    fn explain(&self, lid: Lid) -> String {
        let resweep = "check that the subnet manager runs, and let it sweep";
        match self {
            Self::Arrived(place) => format!("Arrived at {place}, LID {lid}"),
            Self::Loop(place) => {
                format!("The route to LID {lid} loops: it comes back at {place}; {resweep}")
            }
            Self::NoEntry(place) => format!(
                "The route ends at {place}: that switch has no entry for LID {lid}; \
                 if a port has that LID, {resweep}"
            ),
            Self::NotActive(place) => format!(
                "The route to LID {lid} leaves by {place}, which is not active; \
                 check its cable, and let the subnet manager sweep"
            ),
            Self::MuteSwitch(place) => format!(
                "The route to LID {lid} is unknown beyond {place}: that switch does not give its \
                 forwarding table; it may be hung, or need an M_Key"
            ),
            Self::MuteNeighbor(place) => format!(
                "The route to LID {lid} is unknown beyond {place}: the node behind it does not \
                 answer; it may be hung, or need an M_Key"
            ),
            Self::WrongPort(place) => {
                format!("The route ends at {place}, which does not have LID {lid}; {resweep}")
            }
        }
    }
}

impl Display for Route {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "From {}", self.from)?;
        for (number, Hop { from, to, link }) in (1..).zip(&self.hops) {
            writeln!(f, "{number:>3}  {link}")?;
            for (word, end) in [("out of", from), ("into  ", to)] {
                write!(f, "     {word} {}", end.heading())?;
                let errors = end.errors().map(|it| format!("{} {}", it.name, it.value));
                let unread = (!end.is_complete()).then(|| "counters not read".into());
                match errors.chain(unread).collect::<Vec<_>>() {
                    remarks if remarks.is_empty() => writeln!(f)?,
                    remarks => writeln!(f, ": {}", remarks.join(", "))?,
                }
            }
        }
        writeln!(f, "{}", self.ending.explain(self.lid))
    }
}

fn with_errors<S: Serializer>(port: &Reading, to: S) -> Result<S::Ok, S::Error> {
    let errors = port.errors().map(|counter| (counter.name.into(), counter.value.into()));
    let mut object = to.serialize_struct("End", 7)?;
    object.serialize_field("node_guid", &port.node_guid)?;
    object.serialize_field("description", &port.description)?;
    object.serialize_field("name", &port.name)?;
    object.serialize_field("port", &port.port)?;
    object.serialize_field("lid", &port.lid.0)?;
    object.serialize_field("complete", &port.is_complete())?;
    object.serialize_field("errors", &serde_json::Map::from_iter(errors))?;
    object.end()
}

impl Serialize for Route {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Json<'a> {
            version: u32,
            from: &'a Place,
            lid: u16,
            hops: &'a [Hop],
            ending: &'a Ending,
            message: String,
            #[serde(flatten)]
            problems: &'a Problems,
        }

        let Self { from, lid, hops, ending, problems } = self;
        let message = ending.explain(*lid);
        Json { version: VERSION, from, lid: lid.0, hops, ending, message, problems }
            .serialize(serializer)
    }
}
