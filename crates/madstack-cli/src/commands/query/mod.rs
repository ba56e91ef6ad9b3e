//! `madstack query`

mod administrator;
mod node;
mod print;
mod question;
mod session;

use std::process::ExitCode;

use anyhow::Result;
use clap::ValueEnum;
use madstack::wire::SmKey;

use self::question::Subcommand;
use self::session::Session;
use crate::capture::CaptureOptions;
use crate::options::{NamesOption, PortOptions, RequestOptions};
use crate::{exit, parse};

const EXTRA_HELP: &str = "\
Examples:
  # The local port
  madstack query portinfo
  # Port 7 of the switch behind our port 1
  madstack query -D portinfo 0,1 7
  # The description of a node, by its GUID
  madstack query -G nodedesc 0x0002c9030001e3f1
  # The paths from LID 14 to LID 35
  madstack query path 14 35
  # Every node that the SA knows
  madstack query node --json

Exit status: 0 for an answer, even an empty one, 1 for none, 2 for bad usage, 3 for a table that \
lacks a part.";

/// Read an attribute of an InfiniBand node, or records of the subnet administrator
///
/// It covers the everyday uses of smpquery, saquery, sminfo and ibroute, and only reads.
#[derive(Debug, clap::Args)]
#[command(after_long_help = EXTRA_HELP)]
pub(crate) struct Args {
    /// What to read, from a node or (SA) from the subnet administrator
    #[arg(ignore_case = true)]
    what: What,

    /// A LID, a name, a description, a GID, or as -G or -D say [default: the local port; for the SA, all records]
    #[arg(value_name = "NODE")]
    first: Option<String>,

    /// A port's number on that node. For a path, the destination, and NODE is then the source
    #[arg(value_name = "PORT")]
    second: Option<String>,

    /// NODE is the GUID of a port or a node, which the SA looks up
    #[arg(short = 'G', long, alias = "Guid", conflicts_with = "directed")]
    guid: bool,

    /// NODE is a directed route, such as 0,1,3. This needs no subnet manager
    #[arg(short = 'D', long, alias = "Direct")]
    directed: bool,

    #[command(flatten)]
    requests: RequestOptions,

    /// The key that the SA knows its trusted clients by. Only they see the members of groups
    #[arg(long, alias = "smkey", value_name = "KEY", value_parser = parse::sm_key)]
    sm_key: Option<SmKey>,

    /// Also print the M_Keys, SM keys and service keys in the answer
    #[arg(short = 'K', long, alias = "show_keys")]
    show_keys: bool,

    #[command(flatten)]
    port: PortOptions,

    #[command(flatten)]
    names: NamesOption,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    capture: CaptureOptions,
}

/// The aliases are the names in smpquery and saquery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "lower")]
enum What {
    /// A node's kind, GUIDs and number of ports
    #[value(alias = "ni")]
    NodeInfo,
    /// A node's description
    #[value(alias = "nd")]
    NodeDesc,
    /// A port's state and settings; takes PORT
    #[value(alias = "pi")]
    PortInfo,
    /// A switch's capacities and settings
    #[value(alias = "si")]
    SwitchInfo,
    /// A port's GUIDs
    #[value(aliases = ["gi", "guidinfo"])]
    Guids,
    /// A port's partitions; takes PORT
    #[value(alias = "pkeytable")]
    Pkeys,
    /// The virtual lane of each service level; takes the PORT of departure
    #[value(alias = "sl2vltable")]
    Sl2Vl,
    /// The weights of the virtual lanes; takes PORT
    #[value(alias = "vlarbitration")]
    VlArb,
    /// A switch's unicast forwarding table
    Lft,
    /// A switch's multicast forwarding table
    Mft,
    /// A subnet manager's state; by default, that of the local port's
    SmInfo,
    /// SA: the paths to NODE, or between two nodes
    #[value(aliases = ["pr", "pathrecord"])]
    Path,
    /// SA: nodes, with their LIDs and descriptions
    #[value(aliases = ["nr", "noderecord"])]
    Node,
    /// SA: the PortInfo of ports; takes PORT
    #[value(aliases = ["pir", "portinforecord"])]
    Port,
    /// SA: links, by the end that they leave from; takes PORT
    #[value(aliases = ["lr", "linkrecord"])]
    Link,
    /// SA: multicast groups and their members; takes a group's GID or LID
    #[value(aliases = ["mcmr", "mcmemberrecord"])]
    McMember,
    /// SA: services; takes a name, or an ID after 0x
    #[value(aliases = ["sr", "servicerecord"])]
    Service,
    /// SA: what it can do
    #[value(alias = "cpi")]
    ClassPortInfo,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let question = Subcommand::read(args).map_err(exit::bad_usage)?;
    let session = &Session::open(args)?;
    match question {
        Subcommand::Node(what, node, port) => node::ask(session, what, node, port),
        Subcommand::Administrator(search) => administrator::ask(session, search),
    }
}
