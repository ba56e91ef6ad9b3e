//! From what a user calls a node to its LID.

use anyhow::{Result, bail};
use mad_topology::{Name, NameMap, Topology};
use madstack::wire::Text;
use madstack::wire::sa::{NodeRecord, Query, query};
use madstack::wire::smp::NodeType;
use madstack::{Client, Guid, Lid, PortChoice, Sa, Stack, Table};

use crate::exit::bad_usage;
use crate::{options, output, sweep};

/// The most matches that a message lists.
const MAX_LISTED: usize = 20;

/// A node or one of its ports, as the user names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Node {
    Lid(Lid),
    /// Of a port or a node.
    Guid(Guid),
    /// In the name map, or a description.
    Name(String),
}

/// A port that has a LID of its own, or would have one: a switch's port 0, or an adapter's port.
#[derive(Clone, Debug)]
pub(crate) struct EndPort {
    pub(crate) node_guid: Guid,
    pub(crate) number: u8,
    pub(crate) lid: Lid,
    lmc: u8,
    guid: Guid,
    description: Text<64>,
    name: Option<Name>,
}

/// A port without SMI, such as a virtual function's, does for all but discovery.
pub(crate) fn open(stack: &Stack, choice: &PortChoice) -> madstack::Result<Client> {
    stack.smi(choice).or_else(|_| stack.gsi(choice))
}

/// The records of the port that has `guid`, or else those of each port of the node that has it.
pub(crate) async fn with_guid(sa: Sa, guid: Guid) -> madstack::Result<Table<NodeRecord>> {
    let ports = sa.table(query!(NodeRecord { node_info.port_guid: guid })).await?;
    if !ports.received().is_empty() {
        return Ok(ports);
    }
    sa.table(query!(NodeRecord { node_info.node_guid: guid })).await
}

impl Node {
    /// Text that looks like a number, a route or a GUID is never a name, so a slip in it is told.
    pub(crate) fn is_name(text: &str) -> bool {
        let text = text.trim();
        let is_numeric = text.chars().all(|c| c.is_ascii_digit() || ",.-+ ".contains(c));
        let is_guid = text.len() >= 16 && text.parse::<Guid>().is_ok();
        !(is_numeric || is_guid || text.to_ascii_lowercase().starts_with("0x"))
    }

    pub(crate) fn read(text: &str, is_guid: bool) -> Result<Self> {
        let node = if is_guid {
            text.parse().map(Self::Guid).map_err(|error| error.to_string())
        } else if Self::is_name(text) {
            Ok(Self::Name(text.trim().into()))
        } else {
            let lid = text.parse().ok().filter(|lid: &Lid| lid.is_unicast());
            let expected = "expected a LID from 1 to 49151, a node's name, or a GUID after -G";
            lid.map(Self::Lid).ok_or(expected.into())
        };
        node.map_err(|cause| bad_usage(format!("invalid address {text:?}: {cause}")))
    }

    /// Asks the SA, and discovers the fabric if that is not running or gives only a part.
    /// `number` chooses among the ports of an adapter.
    pub(crate) fn find_lid(
        &self,
        client: &Client,
        names: &NameMap,
        number: Option<u8>,
    ) -> Result<Lid> {
        if let Self::Lid(lid) = self {
            return Ok(*lid);
        }
        let ports = match self.ask_sa(client, names) {
            Ok(Some(ports)) if !self.matches(&ports).is_empty() => ports,
            Ok(ports) if !client.port()?.has_smi() => ports.unwrap_or_default(),
            Err(error) if !client.port()?.has_smi() => return Err(error.into()),
            _ => {
                let found = sweep::discover(client, names)?;
                let ports = end_ports(&found.topology);
                if self.matches(&ports).is_empty() {
                    found.problems.iter().for_each(output::note);
                }
                ports
            }
        };
        self.only_match(&ports, number)?.routable_lid()
    }

    fn ask_sa(&self, client: &Client, names: &NameMap) -> madstack::Result<Option<Vec<EndPort>>> {
        let stack = client.stack();
        let sa = stack.sa(&options::choice_of(&client.port()?))?;
        let table = match self {
            Self::Guid(guid) => stack.block_on(with_guid(sa, *guid))?,
            _ => sa.table(Query::all()).wait()?,
        };
        let end_port = |record: &NodeRecord| {
            let info = record.node_info();
            let is_switch = info.node_type() == NodeType::SWITCH;
            EndPort {
                node_guid: info.node_guid(),
                number: if is_switch { 0 } else { info.local_port_num() },
                lid: record.lid(),
                lmc: 0,
                guid: info.port_guid(),
                description: record.description(),
                name: names.get(info.node_guid()),
            }
        };
        Ok(table.complete().map(|records| records.iter().map(end_port).collect()))
    }

    /// The ports that fit best. A name may differ in case, or be one word of a longer one.
    pub(crate) fn matches<'a>(&self, ports: &'a [EndPort]) -> Vec<&'a EndPort> {
        let rank = |port: &EndPort| match self {
            Self::Lid(lid) => (lid.0.checked_sub(port.lid.0)? >> port.lmc == 0).then_some(0),
            Self::Guid(guid) => [port.guid, port.node_guid].iter().position(|it| it == guid),
            Self::Name(name) => {
                let name = name.as_bytes();
                let own = port.name.as_ref().map(Name::as_bytes).unwrap_or_default();
                let both = [own, port.description.as_bytes().trim_ascii()];
                let words =
                    both.iter().flat_map(|text| text.split(|byte| b" \t;:/".contains(byte)));
                let fits = [
                    own == name,
                    both[1] == name,
                    both.iter().any(|text| text.eq_ignore_ascii_case(name)),
                    words.into_iter().any(|word| word.eq_ignore_ascii_case(name)),
                ];
                fits.iter().position(|&fits| fits)
            }
        };
        let best = ports.iter().filter_map(rank).min();
        ports.iter().filter(|port| best.is_some() && rank(port) == best).collect()
    }

    /// The one port that is meant.
    pub(crate) fn only_match(&self, ports: &[EndPort], number: Option<u8>) -> Result<EndPort> {
        let mut matches = self.matches(ports);
        let is_one_node = matches.windows(2).all(|it| it[0].node_guid == it[1].node_guid);
        if let (true, 2.., Some(number)) = (is_one_node, matches.len(), number) {
            let guid = matches[0].node_guid;
            matches.retain(|port| port.number == number);
            anyhow::ensure!(!matches.is_empty(), "{guid} has no port {number} with a link here");
        }
        self.only(matches)
    }

    /// A port of the one node that is meant.
    pub(crate) fn only_node(&self, ports: &[EndPort]) -> Result<EndPort> {
        let mut matches = self.matches(ports);
        matches.dedup_by_key(|port| port.node_guid);
        self.only(matches)
    }

    fn only(&self, matches: Vec<&EndPort>) -> Result<EndPort> {
        let what = match self {
            Self::Lid(lid) => format!("LID {lid}"),
            Self::Guid(guid) => format!("the GUID {guid}"),
            Self::Name(name) => format!("the name or description {name:?}"),
        };
        let listed = matches.iter().take(MAX_LISTED).map(|port| format!("\n  {port}"));
        let more = if matches.len() > MAX_LISTED { "\n  ..." } else { "" };
        match matches[..] {
            [port] => Ok(port.clone()),
            [] => bail!("no node here has {what}; `madstack links` lists them"),
            _ => bail!(
                "several ports go by {what}; give the LID of one of these {}:{}{more}",
                matches.len(),
                listed.collect::<String>()
            ),
        }
    }
}

impl EndPort {
    pub(crate) fn routable_lid(&self) -> Result<Lid> {
        anyhow::ensure!(self.lid.is_unicast(), "{self} has no LID yet; start a subnet manager");
        Ok(self.lid)
    }
}

impl std::fmt::Display for EndPort {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let name = Name::or(&self.name, &self.description);
        write!(f, "port {} of {} \"{name}\", LID {}", self.number, self.node_guid, self.lid)
    }
}

/// Those that discovery reached, by node.
pub(crate) fn end_ports(topology: &Topology) -> Vec<EndPort> {
    let ports = topology.sorted().into_iter().flat_map(|(id, node)| {
        let own = (0..=node.port_count()).map(move |number| id.port(number));
        let own = own.filter(|&at| topology.end_port(at) == at && topology[at].guid != Guid(0));
        own.map(|at| EndPort {
            node_guid: node.guid(),
            number: at.number,
            lid: topology[at].lid,
            lmc: topology[at].lmc,
            guid: topology[at].guid,
            description: node.description,
            name: node.name.clone(),
        })
    });
    ports.collect()
}
