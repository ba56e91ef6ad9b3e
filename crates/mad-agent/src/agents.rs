//! Who has asked for which requests.

use std::collections::BTreeMap;
use std::fmt;

use mad_wire::{Class, Mad, ManagementClass, Method, Oui, PortId};

use crate::rmpp;

/// An agent of one [`Dispatcher`](crate::Dispatcher). Numbers are not reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AgentId(u64);

/// The requests that an agent receives. The class decides the queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Registration {
    /// The class.
    pub class: Class,
    /// The class version.
    pub class_version: u8,
    /// The vendor, in the classes that name one.
    pub oui: Option<Oui>,
    /// Bit *m* stands for method *m*.
    pub methods: u128,
}

impl Registration {
    /// A registration with no methods: that of a client, which receives only responses.
    pub const fn new(class: Class, class_version: u8) -> Self {
        Self { class, class_version, oui: None, methods: 0 }
    }

    /// The same for a class that is a type, with its version and vendor.
    pub const fn of_class<C: ManagementClass>() -> Self {
        Self { oui: C::OUI, ..Self::new(C::CLASS, C::VERSION) }
    }

    /// Also receives the requests with `method`.
    #[must_use]
    pub const fn method(self, method: Method) -> Self {
        Self { methods: self.methods | 1 << (method.0 & 0x7f), ..self }
    }

    /// Names the vendor.
    #[must_use]
    pub const fn oui(self, oui: Oui) -> Self {
        Self { oui: Some(oui), ..self }
    }

    /// The narrowest registration that receives `mad`, or for a response, its request.
    pub fn of(mad: &Mad) -> Self {
        let client = Self::new(mad.header.class(), mad.header.class_version());
        Self { oui: mad.oui(), ..client.method(mad.header.method()) }
    }

    /// What to claim from the device for this agent. The ACKs of a response by RMPP arrive as
    /// requests, with its method less the response bit: as Get after a Set, and as GetTable after
    /// a GetTraceTable. No other process may own those methods.
    #[must_use]
    pub fn with_acks(self) -> Self {
        let is_served =
            |method: &Method| self.class.uses_rmpp() && self.methods >> method.0 & 1 != 0;
        let served = [Method::SET, Method::GET_TRACE_TABLE].into_iter().filter(is_served);
        served.fold(self, |all, method| all.method(rmpp::flipped(method.response())))
    }

    /// Whether both are for one class, version and vendor.
    pub fn is_same_class(&self, other: &Self) -> bool {
        (self.class, self.class_version, self.oui) == (other.class, other.class_version, other.oui)
    }

    /// Whether some request would go to both.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.is_same_class(other) && self.methods & other.methods != 0
    }
}

impl fmt::Display for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "class {:#04x} version {}", self.class.0, self.class_version)?;
        self.oui.map_or(Ok(()), |oui| write!(f, " of vendor {oui}"))
    }
}

/// A registration that overlaps an earlier one. Each request has one receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("another agent on this port already receives these requests of {0}")]
pub struct Taken(Registration);

#[derive(Clone, Debug, Default)]
pub(crate) struct Agents {
    /// A port has a handful of agents, so a search is a scan.
    registered: BTreeMap<AgentId, (PortId, Registration)>,
    issued: u64,
}

impl Agents {
    pub(crate) fn add(&mut self, port: PortId, wanted: Registration) -> Result<AgentId, Taken> {
        if self.find(port, &wanted).is_some() {
            return Err(Taken(wanted));
        }
        self.issued += 1;
        self.registered.insert(AgentId(self.issued), (port, wanted));
        Ok(AgentId(self.issued))
    }

    pub(crate) fn remove(&mut self, agent: AgentId) {
        self.registered.remove(&agent);
    }

    pub(crate) fn claim_for_acks(&self, port: PortId, wanted: &Registration) -> bool {
        self.registered.values().any(|(on, held)| *on == port && held.with_acks().overlaps(wanted))
    }

    pub(crate) fn find(&self, port: PortId, wanted: &Registration) -> Option<AgentId> {
        let matches = |(on, held): &(PortId, Registration)| *on == port && held.overlaps(wanted);
        self.registered.iter().find(|(_, entry)| matches(entry)).map(|(&agent, _)| agent)
    }
}
