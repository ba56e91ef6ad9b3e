//! Who takes which requests.

use std::hash::{Hash, Hasher};

use foldhash::HashMap;
use mad_agent::{Namespace, Port};
use mad_wire::ServiceId;
use mad_wire::cm::IpHeader;
use serde::{Deserialize, Serialize};

use crate::state_hash::in_order;
use crate::{Error, Ingress, IpEndpoints, PrivateData, Service};

/// A listener of one [`Cm`](crate::Cm). Numbers are not reused, and the default is no listener's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
pub struct ListenerId(u64);

/// The requests that a listener takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Serves {
    /// REQs.
    Connections,
    /// SIDR_REQs.
    Lookups,
    /// None yet: the service is only held, so that nobody else can take it.
    Nothing,
    /// None yet, and others that say the same may hold the service too, as with `SO_REUSEADDR`.
    /// It can start serving once it is alone.
    Reusable,
}

impl Serves {
    /// Whether it takes any requests.
    #[doc(hidden)]
    pub const fn is_anything(self) -> bool {
        !matches!(self, Self::Nothing | Self::Reusable)
    }

    const fn can_share_with(self, other: Self) -> bool {
        use Serves::{Connections, Lookups, Reusable};
        matches!(
            (self, other),
            (Connections, Lookups) | (Lookups, Connections) | (Reusable, Reusable)
        )
    }
}

#[derive(Clone, Debug, Hash)]
struct Listener {
    namespace: Namespace,
    service: Service,
    serves: Serves,
    backlog: usize,
    undecided: usize,
}

impl Listener {
    fn overlaps(&self, namespace: Namespace, service: &Service) -> bool {
        self.namespace == namespace && self.service.overlaps(service)
    }
}

/// A request that has found its listener.
pub(crate) struct Match {
    pub(crate) listener: ListenerId,
    pub(crate) ip: Option<IpEndpoints>,
    pub(crate) private_data: PrivateData,
    pub(crate) has_room: bool,
}

/// A request that has not. Linux answers the two differently.
pub(crate) enum Mismatch {
    NoService,
    /// Someone listens on the port, but in another namespace, on another address or for the
    /// other kind of request.
    NotThisRequest,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Listeners {
    by_id: HashMap<ListenerId, Listener>,
    by_service: HashMap<ServiceId, Vec<ListenerId>>,
    issued: u64,
}

impl Listeners {
    fn on(&self, service: ServiceId) -> impl Iterator<Item = (ListenerId, &Listener)> {
        self.by_service.get(&service).into_iter().flatten().map(|id| (*id, &self.by_id[id]))
    }

    /// Those that hold `service` in one namespace, whether or not they take requests.
    pub(crate) fn holding(
        &self,
        namespace: Namespace,
        service: ServiceId,
    ) -> impl Iterator<Item = ListenerId> {
        self.on(service).filter(move |(_, it)| it.namespace == namespace).map(|(id, _)| id)
    }

    /// The namespace of each listener that takes requests for `service`.
    pub(crate) fn serving(&self, service: ServiceId) -> impl Iterator<Item = Namespace> {
        self.on(service).filter(|(_, it)| it.serves.is_anything()).map(|(_, it)| it.namespace)
    }

    pub(crate) fn served_by(&self, id: ListenerId) -> Option<(Namespace, ServiceId)> {
        let listener = self.by_id.get(&id).filter(|it| it.serves.is_anything())?;
        Some((listener.namespace, listener.service.id()))
    }

    pub(crate) fn add(
        &mut self,
        namespace: Namespace,
        service: Service,
        serves: Serves,
        backlog: usize,
    ) -> Result<ListenerId, Error> {
        let clashes = |other: &Listener| {
            other.overlaps(namespace, &service) && !other.serves.can_share_with(serves)
        };
        if let Some((_, other)) = self.on(service.id()).find(|(_, other)| clashes(other)) {
            return Err(Error::InUse(other.service));
        }
        self.issued += 1;
        let id = ListenerId(self.issued);
        let backlog = backlog.max(1);
        self.by_id.insert(id, Listener { namespace, service, serves, backlog, undecided: 0 });
        self.by_service.entry(service.id()).or_default().push(id);
        Ok(id)
    }

    /// What another holds of the service that `id` holds for reuse.
    pub(crate) fn shared_with(&self, id: ListenerId) -> Option<Service> {
        let held = self.by_id.get(&id).filter(|held| held.serves == Serves::Reusable)?;
        let mut others = self.on(held.service.id()).filter(|&(other, _)| other != id);
        others.find(|(_, it)| it.overlaps(held.namespace, &held.service)).map(|(_, it)| it.service)
    }

    /// Puts a service that was only held to use, unless another holds it too.
    pub(crate) fn open(&mut self, id: ListenerId, serves: Serves, backlog: usize) {
        if self.shared_with(id).is_none()
            && let Some(held) = self.by_id.get_mut(&id).filter(|held| !held.serves.is_anything())
        {
            (held.serves, held.backlog) = (serves, backlog.max(1));
        }
    }

    pub(crate) fn remove(&mut self, id: ListenerId) {
        let Some(Listener { service, .. }) = self.by_id.remove(&id) else { return };
        let others = self.by_service.entry(service.id()).or_default();
        others.retain(|&other| other != id);
        if others.is_empty() {
            self.by_service.remove(&service.id());
        }
    }

    /// The listener for a request that came in at `port`.
    pub(crate) fn find(
        &self,
        (service, serves): (ServiceId, Serves),
        private_data: &[u8],
        ingress: Ingress,
        port: &Port,
    ) -> Result<Match, Mismatch> {
        let claimed = IpEndpoints::of_request(service, private_data, ingress, port);
        let takes = |(id, listener): (ListenerId, &Listener)| {
            let (ip, data) = match listener.service {
                Service::Id(_) => (None, private_data),
                Service::Ip(..) | Service::Ipv6Only(..) => {
                    let ip = claimed.filter(|ip| listener.service.covers(ip.local))?;
                    (Some(ip), &private_data[size_of::<IpHeader>()..])
                }
            };
            let has_room = listener.undecided < listener.backlog;
            Some(Match { listener: id, ip, private_data: PrivateData::new(data), has_room })
        };
        let is_meant = |it: &Listener| it.serves == serves && it.namespace == ingress.namespace;
        let found = self.on(service).filter(|(_, listener)| is_meant(listener)).find_map(takes);
        found.ok_or_else(|| match self.serving(service).next() {
            Some(_) => Mismatch::NotThisRequest,
            None => Mismatch::NoService,
        })
    }

    /// Counts a request into the backlog.
    pub(crate) fn admit(&mut self, id: ListenerId) {
        self.by_id.entry(id).and_modify(|listener| listener.undecided += 1);
    }

    /// Counts a request out of it.
    pub(crate) fn decided(&mut self, id: ListenerId) {
        self.by_id.entry(id).and_modify(|listener| listener.undecided -= 1);
    }

    pub(crate) fn hash_state(&self, state: &mut impl Hasher) {
        (in_order(&self.by_id), self.issued).hash(state);
    }
}
