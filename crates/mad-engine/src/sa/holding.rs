//! What a port can have the subnet administrator (SA) keep for it, and how that is made and undone.

use std::time::Duration;

use mad_agent::Patience;
use mad_wire::sa::{self, JoinState, McMemberRecord, Query, ServiceRecord, component};
use mad_wire::{
    Attribute, Gid, InformInfo, Mad, Method, PKey, PortId, Qpn, ServiceId, SmKey, TimeoutExp,
};

use serde::{Deserialize, Serialize};

use crate::protocol::mad_bytes;
use crate::{Cause, Key};

/// The third and fourth bytes of IPoIB's groups, for IPv4 and IPv6 (RFC 4391).
const IPOIB_SIGNATURES: [[u8; 2]; 2] = [[0x40, 0x1b], [0x60, 0x1b]];
/// About a second. The driver answers a Report, so the subscriber's own pace does not count.
const RESPONSE_TIME: TimeoutExp = TimeoutExp::saturating(18);
const SHORTEST_REFRESH: Duration = Duration::from_millis(500);

/// Something that the SA keeps for a port until it is told to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Holding {
    /// The membership of a multicast group.
    Group(Query<McMemberRecord>),
    /// A service record.
    Service(ServiceRecord),
    /// A subscription to events.
    Events(InformInfo),
}

/// How a [`Holding`] is asked for, and kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Upkeep {
    /// The key in each request.
    pub sm_key: SmKey,
    /// How long each request waits.
    pub patience: Patience,
    /// How often it is made again though nothing is known to have changed.
    pub refresh: Option<Duration>,
}

impl Upkeep {
    /// The default of [`Self::refresh`].
    pub const REFRESH: Duration = Duration::from_secs(60);
}

/// A port, and its request about a multicast group.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct GroupQuery {
    /// The local port.
    pub port: PortId,
    /// Only its record, its component mask and its SM_Key count.
    #[serde(with = "mad_bytes")]
    request: Mad,
}

impl GroupQuery {
    /// A request with these values.
    pub fn new(port: PortId, query: Query<McMemberRecord>, sm_key: SmKey) -> Self {
        let mut request = query.to_mad(Method::GET);
        request.sa_header_mut().set_sm_key(sm_key);
        Self { port, request }
    }

    /// The group.
    pub fn query(&self) -> Query<McMemberRecord> {
        Query::from_parts(*self.request.attribute(), self.request.sa_header().component_mask())
    }

    pub(crate) fn upkeep(&self) -> Upkeep {
        let sm_key = self.request.sa_header().sm_key();
        Upkeep { sm_key, patience: Patience::default(), refresh: Some(Upkeep::REFRESH) }
    }
}

/// What the SA last said of a [`Holding`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Standing {
    /// Its latest consent.
    #[serde(with = "mad_bytes")]
    pub answer: Mad,
    /// False from a change of the port, or a failed refresh, until the SA consents again.
    pub is_confirmed: bool,
    /// How often it has been restored, or its record has changed.
    pub changes: u32,
    /// How often the SA is known to have dropped it.
    pub losses: u32,
}

impl Standing {
    pub(crate) const fn new(answer: Mad) -> Self {
        Self { answer, is_confirmed: true, changes: 0, losses: 0 }
    }
}

/// What the SA takes for the same thing, whichever handle asks for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    Group(Gid),
    /// A group whose GID the SA has yet to make up.
    NewGroup(Key),
    Service(ServiceId, Gid, u16),
    Events([u8; size_of::<InformInfo>()]),
}

impl Holding {
    /// Fills in what the caller may leave out.
    pub(crate) fn with_defaults(mut self) -> Self {
        match &mut self {
            Self::Group(query) => {
                let field = component!(McMemberRecord, join_state);
                let given = query.get(field).filter(|state| state.0 != 0);
                *query = query.with(field, given.unwrap_or(JoinState::FULL_MEMBER));
                let field = component!(McMemberRecord, mgid);
                *query = query.with(field, query.get(field).unwrap_or_default());
            }
            Self::Service(record) => {
                if record.lease() == 0 {
                    record.set_lease(ServiceRecord::FOR_EVER);
                }
                if record.pkey().partition() == 0 {
                    record.set_pkey(PKey::DEFAULT);
                }
            }
            // OpenSM ends a subscription only if the request names the queue pair that made it.
            Self::Events(info) => {
                info.set_subscribe(true).set_qpn(Qpn::GSI).set_response_time(RESPONSE_TIME);
            }
        }
        self
    }

    pub(crate) fn subject(&self, holder: Key, port_gid: Gid) -> Subject {
        match self {
            Self::Group(query) => match query.record().mgid() {
                mgid if mgid == Gid::default() => Subject::NewGroup(holder),
                mgid => Subject::Group(mgid),
            },
            Self::Service(record) => {
                let gid = or_own(record.gid(), port_gid);
                Subject::Service(record.service_id(), gid, record.pkey().partition())
            }
            Self::Events(info) => Subject::Events(*info.as_bytes()),
        }
    }

    /// The parts of its subject that it needs: a group's kinds of membership, or else the whole.
    pub(crate) fn parts(&self) -> u8 {
        match self {
            Self::Group(query) => query.record().join_state().0,
            _ => 1,
        }
    }

    /// Whether it is a group of the kind that IPoIB joins.
    pub(crate) fn is_ipoibs(&self) -> bool {
        let Self::Group(query) = self else { return false };
        let [_, _, first, second, ..] = query.record().mgid().0;
        IPOIB_SIGNATURES.contains(&[first, second])
    }

    /// The time from the SA's consent to the next request. A lease is renewed at half its length.
    pub(crate) fn refresh(&self, upkeep: &Upkeep) -> Option<Duration> {
        let lease = match self {
            Self::Service(record) if record.lease() != ServiceRecord::FOR_EVER => {
                Some(Duration::from_secs(record.lease().into()) / 2)
            }
            _ => None,
        };
        lease.into_iter().chain(upkeep.refresh).min().map(|wait| wait.max(SHORTEST_REFRESH))
    }

    pub(crate) fn to_make(self, port_gid: Gid) -> Mad {
        match self {
            Self::Group(query) => {
                query.with(component!(McMemberRecord, port_gid), port_gid).to_mad(Method::SET)
            }
            Self::Service(record) => sa::query!(ServiceRecord {
                service_id: record.service_id(),
                gid: or_own(record.gid(), port_gid),
                pkey: record.pkey(),
                lease: record.lease(),
                key: record.key(),
                name: record.name(),
                data8: record.data8(),
                data16: record.data16(),
                data32: record.data32(),
                data64: record.data64(),
            })
            .to_mad(Method::SET),
            Self::Events(info) => sa::InformInfo::from(info).to_mad(Method::SET, 0),
        }
    }

    pub(crate) fn to_undo(self, port_gid: Gid, parts: u8) -> Mad {
        match self {
            Self::Group(query) => sa::query!(McMemberRecord {
                mgid: query.record().mgid(),
                port_gid: port_gid,
                join_state: JoinState(parts),
            })
            .to_mad(Method::DELETE),
            Self::Service(record) => sa::query!(ServiceRecord {
                service_id: record.service_id(),
                gid: or_own(record.gid(), port_gid),
                pkey: record.pkey(),
                key: record.key(),
                name: record.name(),
            })
            .to_mad(Method::DELETE),
            Self::Events(mut info) => {
                sa::InformInfo::from(*info.set_subscribe(false)).to_mad(Method::SET, 0)
            }
        }
    }

    /// The SA's consent as this holder sees it, or else why it is none.
    pub(crate) fn read_answer(&self, answer: &Mad) -> Result<Mad, Cause> {
        let refusal = match self {
            Self::Group(_) => Cause::of_response::<McMemberRecord>(answer),
            Self::Service(_) => Cause::of_response::<ServiceRecord>(answer),
            Self::Events(_) => Cause::of_response::<sa::InformInfo>(answer),
        };
        let mut answer = refusal.map_or(Ok(*answer), Err)?;
        if let Self::Group(query) = self {
            let (asked, record) = (query.record(), answer.attribute_mut::<McMemberRecord>());
            let is_made_up = asked.mgid() == Gid::default() && record.mgid().0[0] == 0xff;
            if !is_made_up && (record.mgid() != asked.mgid() || asked.mgid() == Gid::default()) {
                return Err(Cause::BadResponse("it is about another group"));
            }
            // The SA gives the sum of all that the port has joined as.
            record.set_join_state(asked.join_state());
        }
        Ok(answer)
    }

    /// The same request for the group that `answer` names.
    pub(crate) fn named_by(self, answer: &Mad) -> Self {
        let Self::Group(query) = self else { return self };
        let mgid = answer.attribute::<McMemberRecord>().mgid();
        Self::Group(query.with(component!(McMemberRecord, mgid), mgid))
    }
}

fn or_own(given: Gid, own: Gid) -> Gid {
    if given == Gid::default() { own } else { given }
}
