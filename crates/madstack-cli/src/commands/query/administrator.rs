//! Questions to the subnet administrator.

use std::collections::HashMap;
use std::process::ExitCode;

use anyhow::Result;
use madstack::wire::sa::{
    Component, LinkRecord, NodeRecord, PathRecord, PortInfoRecord, Query, Record, component, query,
};
use madstack::wire::{FieldType, Lid};
use madstack::{Sa, Table};

use super::print;
use super::question::{Destination, Search};
use super::session::Session;

/// The most that the field can ask for, for each pair of ports.
const ALL_PATHS: u8 = 127;
const CUT: &str = "the table was cut to one MAD on its way, as under ibsim, so more records may \
                   match; ask for one node or port at a time";
const LIMITED: &str = "the subnet administrator gives at most 127 paths between two ports, so more \
                       may exist; name a LID at each end";

pub(super) fn ask(session: &Session<'_>, search: Search<'_>) -> Result<ExitCode> {
    let sa = &session.sa()?;
    let lid =
        |place: Option<Destination<'_>>| place.map(|place| session.lid(sa, place)).transpose();
    match search {
        Search::Paths { from, to } => {
            let own = sa.port()?.gids.first().map(|entry| Destination::Gid(entry.gid));
            let mut paths = query!(PathRecord { num_paths: ALL_PATHS });
            for (end, gid_field, lid_field) in [
                (from.or(own), component!(PathRecord, sgid), component!(PathRecord, slid)),
                (to, component!(PathRecord, dgid), component!(PathRecord, dlid)),
            ] {
                paths = match end {
                    Some(Destination::Gid(gid)) => paths.with(gid_field, gid),
                    other => narrow(paths, lid_field, lid(other)?),
                };
            }
            all_paths(session, sa, paths)
        }
        Search::Nodes(node) => table(session, sa, at(component!(NodeRecord, lid), lid(node)?)),
        Search::Ports(node, port) => {
            let ports = at(component!(PortInfoRecord, end_port_lid), lid(node)?);
            // Without this, an SA hides the extended speeds.
            let ports = ports.with(component!(PortInfoRecord, options), 0x80);
            table(session, sa, narrow(ports, component!(PortInfoRecord, port_num), port))
        }
        Search::Links(node, port) => {
            let links = at(component!(LinkRecord, from_lid), lid(node)?);
            table(session, sa, narrow(links, component!(LinkRecord, from_port), port))
        }
        Search::Groups(groups) => table(session, sa, groups),
        Search::Services(services) => table(session, sa, services),
        Search::Abilities => print::records(session, &[session.wait(sa.class_port_info())?], None),
    }
}

/// The specification wants a limit for each pair of ports. OpenSM also answers without one.
fn all_paths(session: &Session<'_>, sa: &Sa, limited: Query<PathRecord>) -> Result<ExitCode> {
    let first = session.wait(sa.table(limited))?;
    let mut counts = HashMap::<_, u32>::new();
    first.received().iter().for_each(|it| *counts.entry((it.sgid(), it.dgid())).or_default() += 1);
    if counts.values().all(|&count| count < ALL_PATHS.into()) {
        return print_table(session, &first);
    }
    match session.wait(sa.table(limited.without(component!(PathRecord, num_paths).mask()))) {
        Ok(all) if all.received().len() > first.received().len() => print_table(session, &all),
        _ => print::records(session, first.received(), Some(LIMITED.into())),
    }
}

fn at<R: Record>(field: Component<R, Lid>, lid: Option<Lid>) -> Query<R> {
    narrow(Query::all(), field, lid)
}

fn narrow<R: Record, T: FieldType>(
    query: Query<R>,
    field: Component<R, T>,
    value: Option<T>,
) -> Query<R> {
    value.map_or(query, |value| query.with(field, value))
}

fn table<R: Record + 'static>(session: &Session<'_>, sa: &Sa, query: Query<R>) -> Result<ExitCode> {
    print_table(session, &session.wait(sa.table(query))?)
}

fn print_table<R: Record + 'static>(session: &Session<'_>, table: &Table<R>) -> Result<ExitCode> {
    print::records(session, table.received(), table.complete().is_none().then(|| CUT.into()))
}
