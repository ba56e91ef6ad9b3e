//! `madstack trace`

use std::process::ExitCode;

use anyhow::{Context, Result};
use mad_fabric::{Discovered, Ending};
use mad_topology::{NameMap, PortRef, Topology};
use madstack::wire::DirectedRoute;
use madstack::{Client, Lid, Stack};

use crate::exit::{self, bad_usage};
use crate::nodes::{self, Node};
use crate::output;
use crate::sweep::{self, Outcome, SweepOptions};

const EXTRA_HELP: &str = "\
Examples:
  madstack trace 14 35
  madstack trace host-1-0-0 storage-7

Exit status: 0 for a route that arrives, 1 for no result, 2 for bad usage, 3 for a route that does \
not arrive or lacks some counters, 4 if --check found something.";

/// Show each hop of the unicast route between two InfiniBand ports, with its rate and errors
///
/// It takes the place of ibtracert. It reads the switches' forwarding tables by directed route, and
/// names the place of a loop, a missing entry or a mute switch. It only reads.
#[derive(Debug, clap::Args)]
#[command(after_long_help = EXTRA_HELP)]
pub(crate) struct Args {
    /// The source: a LID, a name, a description, or as -G or -D say
    from: String,

    /// The destination, in the same form
    to: String,

    /// FROM and TO are GUIDs of ports or nodes
    #[arg(short = 'G', long, alias = "Guid", conflicts_with = "directed")]
    guid: bool,

    /// FROM and TO are directed routes, such as 0,1,3
    #[arg(short = 'D', long, alias = "Direct")]
    directed: bool,

    /// Exit with 4 if the route does not arrive, or has a degraded link or a port with errors
    #[arg(long)]
    check: bool,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    sweep: SweepOptions,
}

enum End {
    Node(Node),
    Route(DirectedRoute),
}

impl Args {
    fn end(&self, text: &str) -> Result<End> {
        if !self.directed {
            return Node::read(text, self.guid).map(End::Node);
        }
        text.parse().map(End::Route).map_err(|error| bad_usage(format!("{text:?}: {error}")))
    }
}

impl End {
    fn port(&self, topology: &Topology) -> Result<PortRef> {
        match self {
            Self::Node(node) => {
                let port = node.only_match(&nodes::end_ports(topology), None)?;
                let id = topology.find(port.node_guid).context("the node has gone")?;
                Ok(id.port(port.number))
            }
            Self::Route(route) => {
                let step = |at: PortRef, &number: &u8| topology[at.node].port(number)?.peer();
                let end = topology.origin().and_then(|at| route.hops().iter().try_fold(at, step));
                let end = end.with_context(|| format!("the route {route} leads to no node"))?;
                Ok(topology.end_port(end))
            }
        }
    }

    fn lid(&self, client: &Client, found: &Discovered, names: &NameMap) -> Result<Lid> {
        let ports = nodes::end_ports(&found.topology);
        match self {
            // A route may be traced to a LID that no port has, to see where it ends.
            Self::Node(Node::Lid(lid)) => Ok(*lid),
            // The SA may know a node that lies behind a mute switch.
            Self::Node(node) if found.problems.leave_gap() && node.matches(&ports).is_empty() => {
                node.find_lid(client, names, None)
            }
            Self::Node(node) => node.only_match(&ports, None)?.routable_lid(),
            Self::Route(route) => Some(found.topology[self.port(&found.topology)?].lid)
                .filter(|lid| lid.is_unicast())
                .with_context(|| format!("the port at {route} has no LID; start a subnet manager")),
        }
    }
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let (from, to) = (args.end(&args.from)?, args.end(&args.to)?);
    let names = args.sweep.names.read()?;
    let client = args.sweep.open(Stack::smi)?;
    let found = sweep::discover(&client, &names)?;
    // Faults elsewhere in the fabric matter only if they may hide one of the ends.
    let from = from.port(&found.topology).inspect_err(|_| sweep::list_problems(&found.problems))?;
    let lid = to.lid(&client, &found, &names)?;
    let route = mad_fabric::trace(&client, found, from, lid).wait()?;

    let printed = if args.json { output::versioned_json(&route) } else { output::lines(&route) };
    let arrives = matches!(route.ending, Ending::Arrived(_));
    let is_sound = route.hops.iter().all(|hop| {
        !hop.link.is_degraded() && hop.from.errors().chain(hop.to.errors()).next().is_none()
    });
    let outcome = Outcome::new(true, args.check && !(arrives && is_sound));
    let status = sweep::conclude(printed, &route.problems, outcome)?;
    Ok(if arrives || args.check { status } else { exit::PARTIAL.into() })
}
