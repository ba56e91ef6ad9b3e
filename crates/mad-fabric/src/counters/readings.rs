//! The results of a counter sweep, as text and as JSON.

use std::fmt::{self, Display, Formatter};
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use mad_topology::{Link, Name, NameMap, Port};
use mad_wire::pma::{Capabilities, Counter, PortCounters, PortCountersExtended};
use mad_wire::{Guid, Lid, Text};
use serde::{Serialize, Serializer};

use super::CounterFilter;
use super::filter::is_traffic;
use crate::{Place, Problems, VERSION};

static NO_FILTER: LazyLock<Arc<CounterFilter>> = LazyLock::new(Arc::default);

/// The result of a [`CounterSweep`](crate::CounterSweep).
///
/// `Display` lists the ports and leaves the problems to the caller. As JSON it has `version` (1),
/// `time`, `ports`, `filtered`, `clean_ports` if there is such a count, and the keys of [`Problems`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Readings {
    /// Every port that was to be read, whether it answered or not.
    pub ports: Vec<Reading>,
    /// In a sweep of [only errors](crate::CounterSweep::only_errors), how many ports have none, and
    /// are left out of `ports`.
    pub clean_ports: Option<usize>,
    /// Why some did not answer.
    pub problems: Problems,
    /// When they were read. A sweep has no clock, so it leaves this to its caller.
    pub time: Option<SystemTime>,
    pub(super) filter: Arc<CounterFilter>,
}

impl Readings {
    /// Gives each node its name in `names`.
    pub fn name_nodes(&mut self, names: &NameMap) {
        for port in &mut self.ports {
            port.name = port.node_guid.and_then(|guid| names.get(guid));
            let peers = port.peer.iter_mut().chain(&mut port.former_peer);
            peers.for_each(|peer| peer.name_node(names));
        }
        self.problems.places_mut().for_each(|place| place.name_node(names));
    }

    /// How many ports show that the topology may be out of date: those that are up but lead to no
    /// known node, and those that have lost no cable and yet were not read.
    pub fn unexplained_ports(&self) -> usize {
        let is_new = |port: &Reading| port.port > 0 && port.is_up() && port.peer.is_none();
        let is_missing = |port: &Reading| !port.is_complete() && port.former_peer.is_none();
        self.ports.iter().filter(|port| is_new(port) || is_missing(port)).count()
    }

    /// Whether any port gave its counters.
    pub fn has_counters(&self) -> bool {
        let has_some = |port: &Reading| port.basic.is_some() || port.extended.is_some();
        self.clean_ports > Some(0) || self.ports.iter().any(has_some)
    }

    /// The time in seconds since 1970, to the millisecond.
    pub(super) fn seconds(&self) -> Option<f64> {
        Some(self.time?.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_millis() as f64 / 1e3)
    }
}

/// One port's counters.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reading {
    /// Its node, unless that was asked by LID and did not say.
    pub node_guid: Option<Guid>,
    /// The node's description, or nothing.
    pub description: Text<64>,
    /// The node's name, if a name map has one.
    pub name: Option<Name>,
    /// The port's number.
    pub port: u8,
    /// The LID that serves it, or zero.
    pub lid: Lid,
    /// The far end of its cable, if the sweep had a topology.
    pub peer: Option<Place>,
    /// Where its cable led, if the link is known to have gone down. It then has no `peer`.
    pub former_peer: Option<Place>,
    /// Its link. The state is known after a discovery, or if the sweep
    /// [read it](crate::CounterSweep::with_links).
    pub link: Link,
    /// What its PortInfo said, if this sweep read that.
    pub(super) info: Option<Port>,
    pub(super) filter: Arc<CounterFilter>,
    pub(super) capabilities: Capabilities,
    pub(super) basic: Option<PortCounters>,
    pub(super) extended: Option<PortCountersExtended>,
}

impl Reading {
    pub(super) fn new(lid: Lid, port: u8) -> Self {
        Self {
            node_guid: None,
            description: Text([0; 64]),
            name: None,
            port,
            lid,
            peer: None,
            former_peer: None,
            link: Link::default(),
            info: None,
            filter: Arc::clone(&NO_FILTER),
            capabilities: Capabilities::default(),
            basic: None,
            extended: None,
        }
    }

    /// Whether PortCounters has anything that such an agent does not also count in 64 bits.
    pub(super) fn needs_basic(agent: Capabilities) -> bool {
        !(agent.has_extended_counters() && agent.contains(Capabilities::EXTENDED_ERRORS))
    }

    pub(crate) fn place(&self) -> Option<Place> {
        let (description, name) = (self.description, self.name.clone());
        Some(Place { node_guid: self.node_guid?, description, name, port: self.port })
    }

    fn is_up(&self) -> bool {
        self.link.state.is_some() && !self.link.is_down()
    }

    /// Each counter that the port keeps and that was read, in the widest form that it has.
    ///
    /// A narrow counter never stands in for a wide one that did not come: the two differ, so a
    /// series of readings would jump.
    pub fn counters(&self) -> impl Iterator<Item = Counter> {
        let has_extended = self.capabilities.has_extended_counters();
        let basic = self.basic.iter().flat_map(|basic| basic.counters(self.capabilities));
        let extended = self.extended.iter().flat_map(|wide| wide.counters(self.capabilities));
        basic
            .filter(move |counter| !(has_extended && is_traffic(counter.name)))
            .chain(extended)
            .filter(|counter| counter.supported && self.filter.shows(counter.name))
    }

    /// Those of its counters that count faults, and are above zero or their
    /// [threshold](CounterFilter::read_thresholds). Waiting to send is no fault.
    pub fn errors(&self) -> impl Iterator<Item = Counter> {
        self.counters().filter(|counter| self.filter.is_error(counter))
    }

    /// Whether every counter that the port keeps was read.
    pub fn is_complete(&self) -> bool {
        (self.basic.is_some() || !Self::needs_basic(self.capabilities))
            && (self.extended.is_some() || !self.capabilities.has_extended_counters())
    }
}

impl Display for Readings {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(clean) = self.clean_ports {
            for port in &self.ports {
                port.write(f, port.errors())?;
                writeln!(f)?;
            }
            let faulty = self.ports.iter().filter(|port| port.errors().next().is_some()).count();
            write!(f, "Ports with errors: {faulty} of {}", clean + self.ports.len())?;
            return match self.ports.iter().filter(|port| !port.is_complete()).count() {
                0 => writeln!(f),
                unread => writeln!(f, "; not read in full: {unread}"),
            };
        }
        for (index, port) in self.ports.iter().enumerate() {
            write!(f, "{}{port}", if index == 0 { "" } else { "\n" })?;
        }
        Ok(())
    }
}

impl Display for Reading {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write(f, self.counters())
    }
}

impl Reading {
    /// The port, and its LID.
    pub(crate) fn heading(&self) -> impl Display {
        fmt::from_fn(|f| match self.place() {
            Some(place) => write!(f, "{place}, LID {}", self.lid),
            None => write!(f, "port {} at LID {}", self.port, self.lid),
        })
    }

    pub(super) fn write_heading(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.heading())?;
        self.peer.iter().try_for_each(|peer| write!(f, ", cabled to {peer}"))?;
        self.former_peer.iter().try_for_each(|peer| write!(f, ", was cabled to {peer}"))?;
        writeln!(f)
    }

    fn write(&self, f: &mut Formatter<'_>, counters: impl Iterator<Item = Counter>) -> fmt::Result {
        // `fmt` pads one character at a time, and a large fabric has a million of these lines.
        const SPACES: &str = "                                                    ";
        self.write_heading(f)?;
        for counter in counters {
            let mark =
                if counter.is_saturated() { "  (saturated: stuck at its maximum)" } else { "" };
            let Counter { name, value, .. } = counter;
            let digits = value.checked_ilog10().unwrap_or(0) as usize + 1;
            let gap = SPACES.get(name.len() + digits..).unwrap_or(" ");
            writeln!(f, "  {name}{gap}{value}{mark}")?;
        }
        match (self.is_complete(), self.counters().next()) {
            (true, _) => Ok(()),
            (false, Some(_)) => writeln!(f, "  the other counters were not read"),
            (false, None) if self.lid.is_unicast() => writeln!(f, "  not read"),
            (false, None) => writeln!(f, "  not read: it has no LID"),
        }
    }
}

impl Serialize for Readings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Json<'a> {
            version: u32,
            time: Option<f64>,
            ports: &'a [Reading],
            filtered: bool,
            #[serde(skip_serializing_if = "Option::is_none")]
            clean_ports: Option<usize>,
            #[serde(flatten)]
            problems: &'a Problems,
        }

        Json {
            version: VERSION,
            time: self.seconds(),
            ports: &self.ports,
            filtered: self.filter.hides_faults(),
            clean_ports: self.clean_ports,
            problems: &self.problems,
        }
        .serialize(serializer)
    }
}

/// An object with `node_guid`, `description`, `name`, `port`, `lid`, `peer`, `complete`, `counters`
/// (values by name) and `saturated` (names).
impl Serialize for Reading {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Json<'a> {
            node_guid: Option<Guid>,
            description: &'a Text<64>,
            name: &'a Option<Name>,
            port: u8,
            lid: u16,
            peer: Option<&'a Place>,
            complete: bool,
            #[serde(serialize_with = "values_by_name")]
            counters: &'a Reading,
            saturated: Vec<&'static str>,
        }

        fn values_by_name<S: Serializer>(port: &Reading, to: S) -> Result<S::Ok, S::Error> {
            to.collect_map(port.counters().map(|counter| (counter.name, counter.value)))
        }

        Json {
            node_guid: self.node_guid,
            description: &self.description,
            name: &self.name,
            port: self.port,
            lid: self.lid.0,
            peer: self.peer.as_ref(),
            complete: self.is_complete(),
            counters: self,
            saturated: self.counters().filter(Counter::is_saturated).map(|c| c.name).collect(),
        }
        .serialize(serializer)
    }
}
