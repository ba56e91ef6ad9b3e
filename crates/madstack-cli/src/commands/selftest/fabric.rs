//! The checks of one port's fabric. Each request is a Get or a GetTable.

use std::time::Duration;

use mad_fabric::{CounterSweep, Failure, Problem};
use madstack::wire::DirectedRoute;
use madstack::wire::sa::{NodeRecord, Query, query};
use madstack::wire::smp::{self, NodeDescription, NodeInfo, NodeType, PortInfo};
use madstack::{Cause, Client, Lid, Port, PortState, Sa, ServiceId, Target};

use super::check::{Check, Miss, Outcome, not_run, within};
use super::suite::Suite;
use crate::options::choice_of;

pub(super) const NAMES: [&str; 7] =
    ["qp0_local", "qp0_neighbor", "smp_by_lid", "sa_path", "sa_table", "pma_local", "pma_remote"];

/// For each check, whatever `--timeout` says.
const LIMIT: Duration = Duration::from_secs(30);

pub(super) async fn check(suite: &Suite<'_>, port: &Port) -> impl Iterator<Item = Check> {
    let (on, stack) = (Probe { suite, port }, suite.stack);
    let local = within(stack, LIMIT, on.own_node()).await;
    let neighbour = within(stack, LIMIT, on.neighbour()).await;
    let outcomes = [
        local,
        neighbour.as_ref().map(Neighbour::to_string).map_err(Miss::clone),
        within(stack, LIMIT, on.by_lid(neighbour.as_ref())).await,
        within(stack, LIMIT, on.path()).await,
        within(stack, LIMIT, on.table()).await,
        within(stack, LIMIT, on.counters(port.lid, port.id.number)).await,
        within(stack, LIMIT, on.remote_counters(neighbour.as_ref().ok())).await,
    ];
    NAMES.into_iter().zip(outcomes).map(|(name, outcome)| Check::new(name, Some(port), outcome))
}

struct Probe<'a> {
    suite: &'a Suite<'a>,
    port: &'a Port,
}

/// The node at the other end of the cable.
struct Neighbour {
    route: DirectedRoute,
    node: NodeInfo,
    description: NodeDescription,
    lid: Lid,
}

impl std::fmt::Display for Neighbour {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { route, node, description, .. } = self;
        let (kind, guid, port) = (node.node_type(), node.node_guid(), node.local_port_num());
        write!(f, "route {route} leads to port {port} of {kind} {guid} \"{}\"", description.text())
    }
}

/// Why a port has no client of some kind.
fn unusable(error: madstack::Error) -> Miss {
    match error.kind() {
        Cause::Incapable { reason, .. } => Miss::Inapplicable((*reason).into()),
        cause => not_run(cause),
    }
}

impl Probe<'_> {
    fn smi(&self) -> Result<Client, Miss> {
        let smi = self.suite.stack.smi(&choice_of(self.port)).map_err(unusable)?;
        Ok(self.suite.args.requests.apply(smi))
    }

    fn sa(&self) -> Result<Sa, Miss> {
        let sa = self.suite.stack.sa(&choice_of(self.port)).map_err(unusable)?;
        self.is_routed()?;
        Ok(sa.with_patience(self.suite.args.requests.patience()))
    }

    fn is_routed(&self) -> Result<(), Miss> {
        match self.port.state {
            PortState::Down => Err(not_run("it is down; check its cable, or choose another by -C")),
            PortState::Active if self.port.lid.is_unicast() => Ok(()),
            state => Err(not_run(format!(
                "it is {state}, with LID {}; start a subnet manager",
                self.port.lid
            ))),
        }
    }

    async fn own_node(&self) -> Outcome {
        let (smi, port) = (self.smi()?, self.port);
        let node: NodeInfo = smi.get(DirectedRoute::LOCAL, 0).await?;
        let info: PortInfo = smi.get(DirectedRoute::LOCAL, 0).await?;
        let (guid, lid) = (node.node_guid(), info.lid());
        // Where QP0 is on a device of its own, only the port's GUID is the same.
        let is_ours =
            guid == port.id.guid || port.gids.iter().any(|it| it.gid.guid() == node.port_guid());
        if !is_ours || (port.lid.is_unicast() && lid != port.lid) {
            let (ours, our_lid) = (port.id.guid, port.lid);
            return Err(Miss::Failed(format!(
                "QP0 says node {guid} and LID {lid}, but sysfs says {ours} and LID {our_lid}"
            )));
        }
        Ok(format!(
            "NodeInfo and PortInfo agree with sysfs: node {guid}, device {:#06x}, LID {lid}",
            node.device_id()
        ))
    }

    async fn neighbour(&self) -> Result<Neighbour, Miss> {
        let smi = self.smi()?;
        let own = smi.get::<NodeInfo>(DirectedRoute::LOCAL, 0).await;
        let own = own.map_err(|_| not_run("this node does not answer on QP0; see qp0_local"))?;
        let number = self.port.id.number;
        let exits =
            if own.node_type() == NodeType::SWITCH { 1..=own.num_ports() } else { number..=number };
        for exit in exits {
            let info: PortInfo = smi.get(DirectedRoute::LOCAL, exit.into()).await?;
            let Some(route) = DirectedRoute::LOCAL.then(exit) else { continue };
            if info.state() != smp::PortState::DOWN {
                let (node, description) = (smi.get(route, 0).await?, smi.get(route, 0).await?);
                let lid = smi.get::<PortInfo>(route, 0).await?.lid();
                return Ok(Neighbour { route, node, description, lid });
            }
        }
        Err(not_run("it has no link; check its cable, or choose another by -C"))
    }

    async fn by_lid(&self, neighbour: Result<&Neighbour, &Miss>) -> Outcome {
        let smi = self.smi()?;
        self.is_routed()?;
        let unknown = |_| not_run("the neighbour's LID is not known; see qp0_neighbor");
        let Neighbour { node, lid, .. } = neighbour.map_err(unknown)?;
        let (expected, found) = (node.node_guid(), smi.get::<NodeInfo>(*lid, 0).await?.node_guid());
        if found != expected {
            return Err(Miss::Failed(format!("LID {lid} leads to {found}, but {expected} has it")));
        }
        Ok(format!("LID {lid} leads to the neighbour, {found}"))
    }

    /// The way in which the CM finds its paths.
    async fn path(&self) -> Outcome {
        self.sa()?;
        let (port, lid) = (self.port, self.port.sm_lid);
        let path =
            self.suite.stack.find_path(Target::lid(lid, ServiceId(0)).leaving_by(port.id)).await?;
        let evidence =
            format!("the path to the subnet manager is {}", super::peer::describe(&path));
        if path.remote_lid == lid { Ok(evidence) } else { Err(Miss::Failed(evidence)) }
    }

    async fn table(&self) -> Outcome {
        let table = self.sa()?.table(Query::<NodeRecord>::all()).await?;
        let is_ours = |node: &NodeRecord| node.lid() == self.port.lid;
        match table.complete() {
            None if self.suite.machine.ibsim => {
                Err(not_run("ibsim has no RMPP, and cuts a table to one MAD; run it on hardware"))
            }
            None => Err(Miss::Failed("the table of nodes was cut to one MAD".into())),
            // So few fit into one MAD.
            Some([] | [_]) => Err(not_run("the SA knows too few nodes for RMPP; connect another")),
            Some(nodes) if nodes.iter().any(is_ours) => {
                Ok(format!("{} NodeRecords came by RMPP, one of them with our LID", nodes.len()))
            }
            Some(nodes) => {
                Err(Miss::Failed(format!("none of {} NodeRecords has our LID", nodes.len())))
            }
        }
    }

    /// The neighbour's, or without QP0 those of the subnet manager's port.
    async fn remote_counters(&self, neighbour: Option<&Neighbour>) -> Outcome {
        let sa = self.sa()?;
        if let Some(Neighbour { node, lid, .. }) = neighbour {
            return self.counters(*lid, node.local_port_num()).await;
        }
        let lid = self.port.sm_lid;
        match sa.get(query!(NodeRecord { lid: lid })).await {
            Ok(node) if lid != self.port.lid => {
                self.counters(lid, node.node_info().local_port_num()).await
            }
            _ => Err(not_run("no other node is known; see qp0_neighbor and sa_table")),
        }
    }

    async fn counters(&self, lid: Lid, number: u8) -> Outcome {
        // A port has LIDs and counters to ask for exactly if it has an SA.
        self.sa()?;
        let gsi = self.suite.args.requests.apply(self.suite.stack.gsi(&choice_of(self.port))?);
        let read = mad_fabric::run(&gsi, CounterSweep::of_lid(lid, Some(number)), |_| {}).await?;
        match read.ports.iter().find(|port| port.is_complete()) {
            Some(port) => Ok(format!(
                "port {number} at LID {lid} gave {} counters, {} of which show errors",
                port.counters().count(),
                port.errors().count()
            )),
            None if matches!(
                read.problems[..],
                [Problem::Unread { failure: Failure::LimitedMember, .. }]
            ) =>
            {
                Err(Miss::Inapplicable(Failure::LimitedMember.to_string()))
            }
            None => {
                let problems: Vec<_> = read.problems.iter().map(ToString::to_string).collect();
                Err(Miss::Failed(format!(
                    "port {number} at LID {lid} was not read: {}",
                    problems.join(", ")
                )))
            }
        }
    }
}
