//! `madstack counters`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use mad_fabric::CounterSweep;
use mad_topology::Topology;
use madstack::{Client, Guid, Lid, PortState};

use crate::exit::bad_usage;
use crate::sweep::{self, SweepOptions};
use crate::{input, nodes, options, output, parse};

const EXTRA_HELP: &str = "\
Examples:
  # Port 1 of the node at LID 30
  madstack counters 30 1
  # The fabric's ports that have errors
  madstack counters --errors

Exit status: 0 for a complete result, even with errors in it, 1 for none, 2 for bad usage, 3 for a \
partial result.";

/// Read the counters of one InfiniBand port, or of the whole fabric
///
/// It never resets them. Counters travel by LID, so a subnet manager must have made the local port
/// active. A counter that is stuck at its maximum is marked.
#[derive(Debug, clap::Args)]
#[command(after_long_help = EXTRA_HELP)]
pub(crate) struct Args {
    /// The node's LID, or with -G a GUID [default: the local port]
    #[arg(value_name = "NODE")]
    address: Option<String>,

    /// The port's number [default: every port of a switch, or the adapter's port that NODE names]
    #[arg(value_name = "PORT", value_parser = parse::port_number)]
    number: Option<u8>,

    /// NODE is the GUID of a port or a node
    #[arg(short = 'G', long, alias = "Guid", requires = "address")]
    guid: bool,

    /// Discover the fabric, and read every port
    #[arg(long, conflicts_with = "address")]
    all: bool,

    /// Read every port of a topology that discover or ibnetdiscover saved; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "address")]
    topology: Option<PathBuf>,

    /// Show only the ports with errors, and ask each switch for the sum of its ports first. With
    /// no NODE or topology, this implies --all
    #[arg(long, conflicts_with = "prometheus")]
    errors: bool,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    /// Print metrics in Prometheus's text format
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,

    #[command(flatten)]
    sweep: SweepOptions,
}

/// Whose counters are wanted.
enum Scope {
    Local,
    Lid(Lid),
    Guid(Guid),
    Fabric,
    Saved(Topology),
}

impl Args {
    fn scope(&self) -> Result<Scope> {
        Ok(match (&self.address, &self.topology) {
            (Some(text), _) => address(text, self.guid)
                .map_err(|cause| bad_usage(format!("invalid address {text:?}: {cause}")))?,
            (None, Some(file)) => Scope::Saved(load(file)?),
            (None, None) if self.all || self.errors => Scope::Fabric,
            (None, None) => Scope::Local,
        })
    }
}

fn address(text: &str, is_guid: bool) -> Result<Scope, String> {
    if is_guid {
        return text.parse().map(Scope::Guid).map_err(|error| error.to_string());
    }
    let lid = text.parse().ok().filter(|lid: &Lid| lid.is_unicast());
    lid.map(Scope::Lid).ok_or("expected a LID from 1 to 49151, or a GUID after -G".into())
}

fn load(file: &Path) -> Result<Topology> {
    let text = input::read_file(file, Topology::MAX_FILE_SIZE)?;
    Topology::parse(text).with_context(|| format!("cannot read {file:?}"))
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let scope = args.scope()?;
    // A port without SMI, such as a virtual function's, does for all but discovery.
    let client = args.sweep.open(|stack, choice| match stack.smi(choice) {
        Err(_) if !matches!(scope, Scope::Fabric) => stack.gsi(choice),
        client => client,
    })?;
    let plan = plan(&client, scope, args.number)?;
    let plan = if args.errors { plan.only_errors() } else { plan };
    let template = "reading counters {wide_bar} {human_pos}/{human_len} LIDs, {elapsed}";
    let readings = sweep::run(&client, plan, template)?;

    let has_counters = readings.clean_ports > Some(0)
        || readings.ports.iter().any(|port| port.counters().next().is_some());
    let printed = match args {
        Args { json: true, .. } => output::versioned_json(&readings),
        Args { prometheus: true, .. } => output::lines(readings.prometheus()),
        _ => output::lines(&readings),
    };
    sweep::conclude(printed, &readings.problems, has_counters)
}

fn plan(client: &Client, scope: Scope, number: Option<u8>) -> Result<CounterSweep> {
    let port = client.port()?;
    let refusal = format!("cannot read counters through {port}");
    ensure!(
        !port.is_roce(),
        "{refusal}: RoCE has no SMI and no LIDs; `rdma statistic` shows the local counters"
    );
    let trouble = match port.state {
        PortState::Down => Some("it is down; check its cable"),
        _ if !port.lid.is_unicast() => Some("it has no LID; start a subnet manager"),
        PortState::Active => None,
        _ => Some("it is not active; start a subnet manager"),
    };
    if let Some(trouble) = trouble {
        let (device, number) = (port.device.escape_debug(), port.id.number);
        let folder = format!("/sys/class/infiniband/{device}/ports/{number}/counters");
        bail!("{refusal}: {trouble}. Meanwhile Linux shows its own counters in {folder}");
    }
    Ok(match scope {
        Scope::Local => CounterSweep::of_lid(port.lid, None),
        Scope::Lid(lid) => CounterSweep::of_lid(lid, number),
        Scope::Guid(guid) => CounterSweep::of_lid(find_lid(client, guid, number)?, number),
        Scope::Fabric => CounterSweep::of_fabric(&sweep::discover(client)?),
        Scope::Saved(topology) => CounterSweep::of_saved(&topology),
    })
}

/// Asks the SA. Discovery finds what that cannot: any GUID when no SA is running, and which port
/// of an adapter is meant by its node GUID and `number`.
fn find_lid(client: &Client, guid: Guid, number: Option<u8>) -> Result<Lid> {
    let port = client.port()?;
    match ask_sa(client, guid) {
        Ok(Some(lid)) => return Ok(lid),
        Err(error) if !port.has_smi() => return Err(error.into()),
        outcome => tracing::debug!("the SA gave no LID for {guid}: {outcome:?}"),
    }

    let found = sweep::discover(client)?;
    let ports = found.topology.nodes().flat_map(|(_, node)| {
        let is_meant = move |n| node.guid() == guid && number.is_none_or(|number| number == n);
        (0..=node.port_count())
            .filter_map(move |n| node.end_port(n).filter(|port| port.guid == guid || is_meant(n)))
    });
    let mut lids: Vec<_> = ports.map(|port| port.lid).filter(|lid| lid.is_unicast()).collect();
    lids.dedup();
    if lids.is_empty() {
        found.problems.iter().for_each(output::note);
    }
    ensure!(lids.len() < 2, "several ports go by the GUID {guid}; give a port number, or a LID");
    let number = number.map(|number| format!(" {number}")).unwrap_or_default();
    lids.pop().with_context(|| {
        format!("{guid} has no port{number} with a LID here; `madstack discover` lists the GUIDs")
    })
}

fn ask_sa(client: &Client, guid: Guid) -> madstack::Result<Option<Lid>> {
    let sa = client.stack().sa(&options::choice_of(&client.port()?))?;
    Ok(match client.stack().block_on(nodes::with_guid(sa, guid))?.complete() {
        Some([node]) => Some(node.lid()),
        _ => None,
    })
}
