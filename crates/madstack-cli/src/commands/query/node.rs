//! Questions to a node, by SMPs. Each is a Get.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use madstack::wire::smp::{
    GuidInfo, LinearForwardingTable, MulticastForwardingTable, NodeDescription, NodeInfo, NodeType,
    PKeyTable, PortInfo, SlToVlTable, SmInfo, SwitchInfo, VlArbitrationTable,
};
use madstack::wire::{self, Layout, Value};
use madstack::{Cause, Client, Peer};

use super::print::{self, Cell, Rows};
use super::question::{Attribute, Destination};
use super::session::Session;

const FIRST_MULTICAST_LID: usize = 0xc000;
const MULTICAST_LIDS: usize = 0x3fff;

pub(super) fn ask(
    session: &Session<'_>,
    attribute: Attribute,
    mut place: Option<Destination<'_>>,
    port: Option<u8>,
) -> Result<ExitCode> {
    let smi = session.smi()?;
    if attribute == Attribute::SmInfo && place.is_none() {
        let local = smi.port()?;
        ensure!(local.sm_lid.is_unicast(), Cause::NoSubnetManager { port: local.to_string() });
        place = Some(Destination::Lid(local.sm_lid));
    }
    let node = Node { session, peer: session.peer(&smi, place)?, smi };
    let rows = match attribute {
        Attribute::NodeInfo => return node.print(node.get::<NodeInfo>(0)?),
        Attribute::Description => return node.print_description(),
        Attribute::PortInfo => return node.print(node.port_info(port)?),
        Attribute::SwitchInfo => return node.print(node.switch_info()?.1),
        Attribute::SmInfo => return node.print(node.get::<SmInfo>(0)?),
        Attribute::Guids => node.guids(),
        Attribute::Pkeys => node.pkeys(port),
        Attribute::SlToVl => node.lanes(port),
        Attribute::Arbitration => node.weights(port),
        Attribute::UnicastRoutes => node.unicast_routes(),
        Attribute::MulticastRoutes => node.multicast_routes(),
    };
    print::rows(session.args, &rows?)
}

struct Node<'a> {
    session: &'a Session<'a>,
    smi: Client,
    peer: Peer,
}

fn number(number: impl Into<usize>) -> Cell {
    Cell::One(Value::Number(number.into() as u64))
}

/// The numbers of the blocks that hold so many entries.
fn blocks_for(entries: usize, per_block: usize) -> std::ops::Range<u32> {
    0..entries.div_ceil(per_block) as u32
}

impl Node<'_> {
    fn print(&self, attribute: impl Layout) -> Result<ExitCode> {
        print::records(self.session, &[attribute], None)
    }

    fn print_description(&self) -> Result<ExitCode> {
        let description: NodeDescription = self.get(0)?;
        let info = (!self.session.names.is_empty()).then(|| self.get::<NodeInfo>(0)).transpose()?;
        print::named_records(self.session, [(&description, info.map(|it| it.node_guid()))], None)
    }

    fn get<A: wire::Attribute + Send + 'static>(&self, modifier: u32) -> Result<A> {
        self.session.wait(self.smi.get(self.peer, modifier))
    }

    /// Reads a table's blocks, and has `rows` turn those that came into its rows.
    fn table<A: wire::Attribute + Send + 'static>(
        &self,
        columns: &'static [&'static str],
        modifiers: impl IntoIterator<Item = u32>,
        rows: impl FnOnce(Vec<A>) -> Vec<Vec<Cell>>,
    ) -> Result<Rows> {
        let (blocks, failure) = self.session.blocks(&self.smi, self.peer, modifiers)?;
        let gap = failure.map(|error| error.to_string());
        Ok(Rows { kind: A::NAME, columns, rows: rows(blocks), gap })
    }

    /// The node, and the number by which its tables know the port. On an adapter that is 0, since
    /// only the port by which a request arrives can be read.
    fn table_port(&self, port: Option<u8>) -> Result<(NodeInfo, u8)> {
        let node = self.with_port(port)?;
        if node.node_type() == NodeType::SWITCH {
            return Ok((node, port.unwrap_or(0)));
        }
        let (peer, reached) = (self.peer, node.local_port_num());
        ensure!(
            port.is_none_or(|port| port == 0 || port == reached),
            "{peer} leads to port {reached} of an adapter; ask another port by its own LID or route"
        );
        Ok((node, 0))
    }

    fn with_port(&self, port: Option<u8>) -> Result<NodeInfo> {
        let node: NodeInfo = self.get(0)?;
        let (peer, port, last) = (self.peer, port.unwrap_or(0), node.num_ports());
        ensure!(port <= last, "the node at {peer} has no port {port}; its last is {last}");
        Ok(node)
    }

    fn port_info(&self, port: Option<u8>) -> Result<PortInfo> {
        if port.is_some() {
            self.with_port(port)?;
        }
        self.get(port.unwrap_or(0).into())
    }

    fn switch_info(&self) -> Result<(NodeInfo, SwitchInfo)> {
        let node: NodeInfo = self.get(0)?;
        let (peer, kind) = (self.peer, node.node_type());
        ensure!(kind == NodeType::SWITCH, "the node at {peer} is no switch; its type is {kind}");
        Ok((node, self.get(0)?))
    }

    fn guids(&self) -> Result<Rows> {
        let count = self.get::<PortInfo>(0)?.guid_cap().into();
        self.table(&["index", "guid"], blocks_for(count, 8), |blocks: Vec<GuidInfo>| {
            let guids = blocks.iter().flat_map(|block| block.guids().0).take(count).enumerate();
            let used = guids.filter(|(_, guid)| guid.0 != 0);
            used.map(|(index, guid)| vec![number(index), Cell::One(Value::Guid(guid))]).collect()
        })
    }

    fn pkeys(&self, port: Option<u8>) -> Result<Rows> {
        let (node, port) = self.table_port(port)?;
        let count = match port {
            0 => node.partition_cap(),
            _ => self.get::<SwitchInfo>(0)?.partition_enforcement_cap(),
        };
        let (count, port) = (usize::from(count), u32::from(port));
        let modifiers = blocks_for(count, 32).map(|block| port << 16 | block);
        self.table(&["index", "pkey"], modifiers, |blocks: Vec<PKeyTable>| {
            let keys = blocks.iter().flat_map(|block| block.pkeys().0).take(count).enumerate();
            let used = keys.filter(|(_, key)| key.partition() != 0);
            used.map(|(at, key)| vec![number(at), Cell::One(Value::Hex(key.0.into(), 16))])
                .collect()
        })
    }

    fn lanes(&self, port: Option<u8>) -> Result<Rows> {
        let (node, out) = self.table_port(port)?;
        let last = if node.node_type() == NodeType::SWITCH { node.num_ports() } else { 0 };
        let modifiers = (0..=last).map(|arrival| u32::from(arrival) << 8 | u32::from(out));
        self.table(&["in_port", "out_port", "lanes"], modifiers, |maps: Vec<SlToVlTable>| {
            let row = |(arrival, map): (usize, &SlToVlTable)| {
                vec![number(arrival), number(out), Cell::Many(map.lanes().to_vec())]
            };
            maps.iter().enumerate().map(row).collect()
        })
    }

    fn weights(&self, port: Option<u8>) -> Result<Rows> {
        let (_, port) = self.table_port(port)?;
        let info: PortInfo = self.get(port.into())?;
        let low = ("low", 1, info.vl_arbitration_low_cap());
        // Each block's modifier, its priority, and the places in that priority's table.
        let mut parts = Vec::new();
        for (priority, first_block, count) in [low, ("high", 3, info.vl_arbitration_high_cap())] {
            let count = usize::from(count.min(64));
            parts.extend(blocks_for(count, 32).map(|block| {
                let modifier = (first_block + block) << 16 | u32::from(port);
                (modifier, priority, 32 * block as usize..count)
            }));
        }
        let modifiers: Vec<u32> = parts.iter().map(|part| part.0).collect();
        let columns = &["priority", "index", "vl", "weight"];
        self.table(columns, modifiers, |blocks: Vec<VlArbitrationTable>| {
            let rows = parts.into_iter().zip(blocks).flat_map(|((_, priority, places), block)| {
                places.zip(block.entries().0).map(move |(index, turn)| {
                    let priority = Cell::One(Value::Text(priority.as_bytes()));
                    vec![priority, number(index), number(turn.vl()), number(turn.weight())]
                })
            });
            rows.collect()
        })
    }

    fn unicast_routes(&self) -> Result<Rows> {
        let (_, switch) = self.switch_info()?;
        let count = (usize::from(switch.linear_fdb_top().0) + 1)
            .min(switch.linear_fdb_cap().into())
            .min(FIRST_MULTICAST_LID);
        self.table(&["lid", "port"], blocks_for(count, 64), |blocks: Vec<LinearForwardingTable>| {
            let ports = blocks.iter().flat_map(|block| block.ports().0).take(count).enumerate();
            let routed = ports.skip(1).filter(|&(_, port)| port != LinearForwardingTable::NO_PORT);
            routed.map(|(lid, port)| vec![number(lid), number(port)]).collect()
        })
    }

    fn multicast_routes(&self) -> Result<Rows> {
        let (node, switch) = self.switch_info()?;
        let room = usize::from(switch.multicast_fdb_cap()).min(MULTICAST_LIDS);
        // A switch that keeps no top gives zero.
        let count = match usize::from(switch.multicast_fdb_top().0) {
            0 => room,
            top => (top + 1).saturating_sub(FIRST_MULTICAST_LID).min(room),
        };
        let groups = blocks_for(usize::from(node.num_ports()) + 1, 16);
        let per_block = groups.len();
        let modifiers = blocks_for(count, 32)
            .flat_map(|block| groups.clone().map(move |group| group << 28 | block));
        self.table(&["mlid", "ports"], modifiers, |blocks: Vec<MulticastForwardingTable>| {
            let entries = blocks.chunks_exact(per_block).flat_map(|groups| {
                let masks: Vec<_> = groups.iter().map(|group| group.port_masks()).collect();
                (0..32).map(move |entry| {
                    let is_set =
                        |&port: &u8| masks[usize::from(port / 16)][entry] >> (port % 16) & 1 != 0;
                    (0..=node.num_ports()).filter(is_set).collect::<Vec<u8>>()
                })
            });
            let row = |(mlid, ports): (usize, Vec<u8>)| {
                let mlid = Cell::One(Value::Hex(mlid as u64, 16));
                (!ports.is_empty()).then(|| vec![mlid, Cell::Many(ports)])
            };
            (FIRST_MULTICAST_LID..).zip(entries).take(count).filter_map(row).collect()
        })
    }
}
