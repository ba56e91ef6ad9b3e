//! What the command line asks, checked before any port is opened.

use std::fmt::Display;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use madstack::wire::sa::{McMemberRecord, Query, ServiceRecord, query};
use madstack::wire::{DirectedRoute, Text};
use madstack::{Gid, Guid, Lid, ServiceId};

use super::{Args, What};
use crate::nodes::Node;
use crate::parse;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Subcommand<'a> {
    Node(Attribute, Option<Destination<'a>>, Option<u8>),
    Administrator(Search<'a>),
}

/// What an SMP can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Attribute {
    NodeInfo,
    Description,
    PortInfo,
    SwitchInfo,
    Guids,
    Pkeys,
    SlToVl,
    Arbitration,
    UnicastRoutes,
    MulticastRoutes,
    SmInfo,
}

/// What the SA can be asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Search<'a> {
    Paths { from: Option<Destination<'a>>, to: Option<Destination<'a>> },
    Nodes(Option<Destination<'a>>),
    Ports(Option<Destination<'a>>, Option<u8>),
    Links(Option<Destination<'a>>, Option<u8>),
    Groups(Query<McMemberRecord>),
    Services(Query<ServiceRecord>),
    Abilities,
}

/// A node, as the user names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Destination<'a> {
    Lid(Lid),
    Guid(Guid),
    Gid(Gid),
    Route(DirectedRoute),
    Name(&'a str),
}

impl<'a> Subcommand<'a> {
    pub(super) fn read(args: &'a Args) -> Result<Self> {
        let mut words = [&args.first, &args.second].into_iter().flatten().map(|word| word.trim());
        let question = Self::take(args, &mut words)?;
        if let (Some(extra), Some(what)) = (words.next(), args.what.to_possible_value()) {
            bail!("`query {}` has no use for {extra:?}; see `query --help`", what.get_name());
        }
        Ok(question)
    }

    fn take(args: &Args, words: &mut impl Iterator<Item = &'a str>) -> Result<Self> {
        let place =
            |word: Option<&'a str>| word.map(|word| Destination::read(args, word)).transpose();
        let attribute = match args.what {
            What::NodeInfo => Attribute::NodeInfo,
            What::NodeDesc => Attribute::Description,
            What::PortInfo => Attribute::PortInfo,
            What::SwitchInfo => Attribute::SwitchInfo,
            What::Guids => Attribute::Guids,
            What::Pkeys => Attribute::Pkeys,
            What::Sl2Vl => Attribute::SlToVl,
            What::VlArb => Attribute::Arbitration,
            What::Lft => Attribute::UnicastRoutes,
            What::Mft => Attribute::MulticastRoutes,
            What::SmInfo => Attribute::SmInfo,
            What::Path => {
                let (first, second) = (place(words.next())?, place(words.next())?);
                return Ok(Search::Paths { from: second.and(first), to: second.or(first) }.into());
            }
            What::Node => return Ok(Search::Nodes(place(words.next())?).into()),
            What::Port => {
                return Ok(Search::Ports(place(words.next())?, port(words.next())?).into());
            }
            What::Link => {
                return Ok(Search::Links(place(words.next())?, port(words.next())?).into());
            }
            What::McMember => return Ok(Search::Groups(groups(words.next())?).into()),
            What::Service => return Ok(Search::Services(services(words.next())?).into()),
            What::ClassPortInfo => return Ok(Search::Abilities.into()),
        };
        let node = place(words.next())?;
        let has_port =
            matches!(args.what, What::PortInfo | What::Pkeys | What::Sl2Vl | What::VlArb);
        Ok(Self::Node(attribute, node, if has_port { port(words.next())? } else { None }))
    }
}

impl<'a> From<Search<'a>> for Subcommand<'a> {
    fn from(search: Search<'a>) -> Self {
        Self::Administrator(search)
    }
}

impl<'a> Destination<'a> {
    fn read(args: &Args, word: &'a str) -> Result<Self> {
        if args.directed {
            return parse(word).map(Self::Route);
        } else if args.guid {
            return parse(word).map(Self::Guid);
        } else if let Ok(gid) = word.parse() {
            return Ok(Self::Gid(gid));
        } else if Node::is_name(word) {
            return Ok(Self::Name(word));
        }
        let hint = "put -G before a GUID, and -D before a directed route";
        let lid: Lid = parse(word).map_err(|error| anyhow!("{error}; {hint}"))?;
        ensure!(lid.is_unicast(), "no port has LID {lid}, which is not from 1 to 49151; {hint}");
        Ok(Self::Lid(lid))
    }
}

fn parse<T: FromStr<Err: Display>>(word: &str) -> Result<T> {
    word.parse().map_err(|error| anyhow!("{word:?}: {error}"))
}

fn port(word: Option<&str>) -> Result<Option<u8>> {
    let number = |word| parse::port_number(word).map_err(|error| anyhow!("{word:?}: {error}"));
    word.map(number).transpose()
}

fn groups(word: Option<&str>) -> Result<Query<McMemberRecord>> {
    let Some(word) = word else { return Ok(Query::all()) };
    match (word.parse(), word.parse()) {
        (Ok(mgid @ Gid([0xff, ..])), _) => Ok(query!(McMemberRecord { mgid: mgid })),
        (_, Ok(mlid @ Lid(0xc000..))) => Ok(query!(McMemberRecord { mlid: mlid })),
        _ => bail!("{word:?}: expected a group's GID, such as ff12::1, or its LID, from 0xc000"),
    }
}

fn services(word: Option<&str>) -> Result<Query<ServiceRecord>> {
    let Some(word) = word else { return Ok(Query::all()) };
    let digits = word.strip_prefix("0x").or(word.strip_prefix("0X"));
    if let Some(id) = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok()) {
        return Ok(query!(ServiceRecord { service_id: ServiceId(id) }));
    }
    let name = Text::new(word).context("a service's name has at most 64 bytes")?;
    Ok(query!(ServiceRecord { name: name }))
}
