//! `madstack counters`

mod exporter;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};
use mad_fabric::{Baseline, CounterFilter, CounterSweep, Readings};
use mad_topology::{NameMap, Topology};
use madstack::{Client, PortState, Stack};

use crate::exit::bad_usage;
use crate::nodes::{self, Node};
use crate::sweep::{self, Outcome, SweepOptions};
use crate::{input, output, parse};

const EXTRA_HELP: &str = "\
Examples:
  # Port 1 of the node at LID 30
  madstack counters 30 1
  # The fabric's ports that have errors
  madstack counters --errors
  # The errors since an earlier sweep
  madstack counters --all --json > before.json
  madstack counters --errors --since before.json
  # An exporter for Prometheus
  madstack counters --metrics-address 127.0.0.1:9465 --only errors

Exit status: 0 for a complete result, even with errors in it, 1 for none, 2 for bad usage, 3 for a \
partial result, 4 if --check found an error.";

/// Read the counters of one InfiniBand port, or of the whole fabric
///
/// It never resets them. Counters travel by LID, so a subnet manager must have made the local port
/// active. A counter that is stuck at its maximum is marked.
#[derive(Debug, clap::Args)]
#[command(after_long_help = EXTRA_HELP)]
pub(crate) struct Args {
    /// The node's LID, name or description, or with -G a GUID [default: the local port]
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

    /// Count only values above these as errors. The file has ibqueryerrors' lines, such as
    /// SymbolErrorCounter=10. This implies --errors
    #[arg(long, value_name = "FILE", conflicts_with = "prometheus")]
    threshold_file: Option<PathBuf>,

    /// Show only what has risen since this result of --json, with rates. With no NODE or topology,
    /// this implies --all
    #[arg(long, value_name = "FILE", conflicts_with = "prometheus")]
    since: Option<PathBuf>,

    /// Show only these counters, with commas between them, or the groups errors, traffic or none
    #[arg(long, value_name = "COUNTERS")]
    only: Option<String>,

    /// Exit with 4 if a port has errors, or with --since new ones
    #[arg(long)]
    check: bool,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    /// Print metrics in Prometheus's text format
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,

    /// Keep sweeping the fabric, and serve the latest metrics at http://ADDRESS:PORT/metrics
    #[arg(long, value_name = "ADDRESS:PORT", value_parser = parse::socket_address)]
    #[arg(conflicts_with_all = ["address", "errors", "threshold_file", "since", "check", "json"])]
    metrics_address: Option<SocketAddr>,

    /// The time from the start of one of the exporter's sweeps to the next
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = interval)]
    #[arg(requires = "metrics_address")]
    interval: Duration,

    /// The time between the exporter's discoveries
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = interval)]
    #[arg(requires = "metrics_address", conflicts_with = "topology")]
    rediscover: Duration,

    #[command(flatten)]
    sweep: SweepOptions,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(7 * 24 * 3600);
    Some(parse::duration(text)?).filter(|it| allowed.contains(it)).ok_or("expected 1s to 7 days")
}

/// Whose counters are wanted.
enum Scope {
    Local,
    Node(Node),
    Fabric,
    Saved(Topology),
}

impl Args {
    fn wants_only_errors(&self) -> bool {
        self.errors || self.threshold_file.is_some()
    }

    fn scope(&self, names: &NameMap) -> Result<Scope> {
        let implies_all =
            self.wants_only_errors() || self.since.is_some() || self.metrics_address.is_some();
        Ok(match (&self.address, &self.topology) {
            (Some(text), _) => Scope::Node(Node::read(text, self.guid)?),
            (None, Some(file)) => Scope::Saved(sweep::read_topology(file, names)?),
            (None, None) if self.all || implies_all => Scope::Fabric,
            (None, None) => Scope::Local,
        })
    }

    fn filter(&self) -> Result<CounterFilter> {
        let mut filter = CounterFilter::default();
        if let Some(list) = &self.only {
            filter.show_only(list).map_err(|error| bad_usage(format!("--only: {error}")))?;
        }
        if let Some(file) = &self.threshold_file {
            input::parse_file(file, CounterFilter::MAX_FILE_SIZE, |it| filter.read_thresholds(it))?;
        }
        if (self.check || self.wants_only_errors()) && !filter.shows_errors() {
            bail!(bad_usage("--only leaves out every error counter, so no error could be found"));
        }
        Ok(filter)
    }
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let names = args.sweep.names.read()?;
    let (scope, filter) = (args.scope(&names)?, args.filter()?);
    let read_baseline = |file| input::parse_file(file, Baseline::MAX_FILE_SIZE, Baseline::parse);
    let baseline = args.since.as_deref().map(read_baseline).transpose()?;
    let pick = if matches!(scope, Scope::Fabric) { Stack::smi } else { nodes::open };
    let client = args.sweep.open(pick)?;
    if let Some(address) = args.metrics_address {
        match exporter::run(args, address, &client, scope, &names, &filter)? {}
    }

    check_port(&client)?;
    let plan = match &scope {
        Scope::Local => CounterSweep::of_lid(client.port()?.lid, None),
        Scope::Node(node) => {
            CounterSweep::of_lid(node.find_lid(&client, &names, args.number)?, args.number)
        }
        Scope::Fabric => CounterSweep::of_fabric(&sweep::discover(&client, &names)?),
        Scope::Saved(topology) => CounterSweep::of_saved(topology),
    };
    // A discovery has just read the links.
    let reads_links =
        args.prometheus && !matches!(scope, Scope::Fabric) && client.port()?.has_smi();
    let plan = if reads_links { plan.with_links() } else { plan };
    // A port whose errors were reset has none, and must still be compared.
    let plan =
        if args.wants_only_errors() && baseline.is_none() { plan.only_errors() } else { plan };
    let readings = read(&client, plan.with_filter(filter), &names)?;

    let (printed, has_errors) = match &baseline {
        Some(baseline) => print_rises(args, &readings, baseline)?,
        None => {
            let printed = match args {
                Args { json: true, .. } => output::versioned_json(&readings),
                Args { prometheus: true, .. } => output::lines(readings.prometheus()),
                _ => output::lines(&readings),
            };
            (printed, readings.ports.iter().any(|port| port.errors().next().is_some()))
        }
    };
    let outcome = Outcome::new(readings.has_counters(), args.check && has_errors);
    sweep::conclude(printed, &readings.problems, outcome)
}

/// Gives the outcome of printing, and whether there are new errors.
fn print_rises(
    args: &Args,
    readings: &Readings,
    baseline: &Baseline,
) -> Result<(Result<()>, bool)> {
    let rises = readings.since(baseline, args.wants_only_errors());
    ensure!(
        rises.compared_ports() > 0 || !readings.has_counters(),
        "{:?} has none of the counters that were asked for; save it with the same arguments and --json",
        args.since.clone().unwrap_or_default()
    );
    let printed = if args.json { output::versioned_json(&rises) } else { output::lines(&rises) };
    Ok((printed, rises.has_errors()))
}

fn read(client: &Client, plan: CounterSweep, names: &NameMap) -> Result<Readings> {
    let template = "reading counters {wide_bar} {human_pos}/{human_len} LIDs, {elapsed}";
    let began = SystemTime::now();
    let mut readings = sweep::run(client, plan, template)?;
    readings.time = Some(began);
    readings.name_nodes(names);
    Ok(readings)
}

/// Fails unless the local port can send by LID.
fn check_port(client: &Client) -> Result<()> {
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
    Ok(())
}
