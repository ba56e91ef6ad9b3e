//! Service records.

use std::collections::BTreeMap;
use std::time::Duration;

use mad_agent::Instant;
use mad_wire::sa::{Query, SaStatus, ServiceRecord, component};
use mad_wire::{Gid, ServiceId};

use super::MAX_ENTRIES;

/// Each record by its ID, port and partition, with the end of its lease.
#[derive(Default)]
pub(super) struct Services(BTreeMap<(ServiceId, Gid, u16), (ServiceRecord, Option<Instant>)>);

impl Services {
    pub(super) fn expire(&mut self, now: Instant) {
        self.0.retain(|_, (_, end)| end.is_none_or(|end| now < end));
    }

    /// The records, each with what is left of its lease.
    pub(super) fn records(&self, now: Instant) -> impl Iterator<Item = ServiceRecord> {
        self.0.values().map(move |&(mut record, end)| {
            let left = end.map(|end| (end - now).as_nanos().div_ceil(1_000_000_000) as u32);
            *record.set_lease(left.unwrap_or(ServiceRecord::FOR_EVER))
        })
    }

    pub(super) fn set(
        &mut self,
        now: Instant,
        query: &Query<ServiceRecord>,
    ) -> Result<ServiceRecord, SaStatus> {
        let id = query.get(component!(ServiceRecord, service_id));
        let gid = query.get(component!(ServiceRecord, gid));
        let (id, gid) = id.zip(gid).ok_or(SaStatus::INSUFFICIENT_COMPONENTS)?;
        let key = (id, gid, query.record().pkey().partition());
        if self.0.len() == MAX_ENTRIES && !self.0.contains_key(&key) {
            return Err(SaStatus::NO_RESOURCES);
        }
        let lease = query.get(component!(ServiceRecord, lease)).unwrap_or(ServiceRecord::FOR_EVER);
        let end =
            (lease != ServiceRecord::FOR_EVER).then(|| now + Duration::from_secs(lease.into()));
        let record = *{ *query.record() }.set_lease(lease);
        self.0.insert(key, (record, end));
        Ok(record)
    }

    pub(super) fn delete(
        &mut self,
        query: &Query<ServiceRecord>,
    ) -> Result<ServiceRecord, SaStatus> {
        let query = query.without(component!(ServiceRecord, lease).mask());
        let found = self.0.extract_if(.., |_, (record, _)| query.matches(record)).next();
        found.map(|(_, (record, _))| record).ok_or(SaStatus::NO_RECORDS)
    }
}
