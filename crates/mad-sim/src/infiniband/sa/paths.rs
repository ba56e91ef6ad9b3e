//! Path records.

use mad_topology::PortRef;
use mad_wire::sa::{PathRecord, Query, SaStatus, Selector, component};
use mad_wire::{Gid, Lid, Mtu, Rate};

use super::View;
use crate::infiniband::SUBNET_TIMEOUT;
use crate::infiniband::routing::keys_match;

impl View<'_> {
    /// The paths that match. A query must name at least one end.
    pub(super) fn paths(
        self,
        query: &Query<PathRecord>,
        one_per_pair: bool,
    ) -> Result<Vec<PathRecord>, SaStatus> {
        let source = self.end(
            query.get(component!(PathRecord, sgid)),
            query.get(component!(PathRecord, slid)),
        )?;
        let target = self.end(
            query.get(component!(PathRecord, dgid)),
            query.get(component!(PathRecord, dlid)),
        )?;
        let all = self.end_ports.iter().copied();
        let pairs: Vec<_> = match (source, target) {
            (Some(source), Some(target)) => vec![(source, target)],
            (Some(source), None) => all.map(|target| (source, target)).collect(),
            (None, Some(target)) => all.map(|source| (source, target)).collect(),
            (None, None) => return Err(SaStatus::INSUFFICIENT_COMPONENTS),
        };
        let wanted = query.get(component!(PathRecord, num_paths)).filter(|&count| count > 0);
        let most = if one_per_pair { 1 } else { wanted.map_or(usize::MAX, usize::from) };
        let between = |(source, target): (PortRef, PortRef)| {
            let lmc = |at| self.subnet.port(at).info.lmc();
            let offsets = 0..1 << lmc(source).max(lmc(target));
            offsets.filter_map(move |offset| self.path(query, source, target, offset)).take(most)
        };
        let mut paths: Vec<_> = pairs.into_iter().flat_map(between).collect();
        paths.dedup();
        Ok(paths)
    }

    fn end(self, gid: Option<Gid>, lid: Option<Lid>) -> Result<Option<PortRef>, SaStatus> {
        let by_gid = gid.map(|gid| self.with_gid(gid).ok_or(SaStatus::INVALID_GID));
        by_gid.or_else(|| lid.map(|lid| self.with_lid(lid).ok_or(SaStatus::NO_RECORDS))).transpose()
    }

    /// The best path that uses the LID at `offset` of each end, unless the query names the LID.
    fn path(
        self,
        query: &Query<PathRecord>,
        source: PortRef,
        target: PortRef,
        offset: u16,
    ) -> Option<PathRecord> {
        let subnet = self.subnet;
        let lid = |at, named: Option<Lid>| {
            let nth = Lid(subnet.lid(at).0 + offset % (1 << subnet.port(at).info.lmc()));
            Some(named.unwrap_or(nth)).filter(|&lid| subnet.has_lid(at, lid))
        };
        let slid = lid(source, query.get(component!(PathRecord, slid)))?;
        let dlid = lid(target, query.get(component!(PathRecord, dlid)))?;

        let rate_of = |at| subnet.speed(at).rate(subnet.port(at).info.link_width_active());
        let mut rates = Vec::new();
        subnet.follow_lid(source, dlid, |exit| {
            rates.extend(rate_of(exit));
            subnet.is_active(exit)
        })?;
        let slowest = rates.into_iter().min_by_key(|rate| rate.mbps()).or_else(|| rate_of(source));

        let mut path = *PathRecord::new()
            .set_service_id(query.get(component!(PathRecord, service_id)).unwrap_or_default())
            .set_sgid(subnet.gid(source))
            .set_dgid(subnet.gid(target))
            .set_slid(slid)
            .set_dlid(dlid)
            .set_reversible(true)
            .set_sl(query.get(component!(PathRecord, sl)).unwrap_or(0))
            .set_mtu_selector(Selector::EXACTLY)
            .set_rate_selector(Selector::EXACTLY)
            .set_rate(slowest.unwrap_or(Rate::GBPS_2_5))
            .set_packet_life_time_selector(Selector::EXACTLY)
            .set_packet_life_time(SUBNET_TIMEOUT);
        let is_shared = |key| subnet.port(target).pkeys.iter().any(|&far| keys_match(key, far));
        let shared = subnet.port(source).pkeys.iter().copied().filter(|&key| is_shared(key));
        let mtus = (Mtu::BYTES_256.0..=Mtu::BYTES_4096.0).rev().map(Mtu);
        shared
            .flat_map(|key| mtus.clone().map(move |mtu| (key, mtu)))
            .map(|(key, mtu)| *path.set_pkey(key).set_mtu(mtu))
            .find(|path| query.matches(path))
    }
}
