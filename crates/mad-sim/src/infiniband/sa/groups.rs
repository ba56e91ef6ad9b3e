//! Multicast groups. Membership is kept by port, so one leave undoes any number of joins.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use mad_wire::sa::{self, JoinState, McMemberRecord, Query, SaStatus, Selector, component};
use mad_wire::{Gid, GidTrap, Guid, Lid, Mtu, Notice, PKey, QKey, Rate, TrapNumber};

use super::{MAX_ENTRIES, View};
use crate::infiniband::SUBNET_TIMEOUT;

const FIRST_MLID: u16 = 0xc000;
/// IPoIB's broadcast group in the default partition (RFC 4391), which always exists.
const BROADCAST: Gid = Gid(Ipv6Addr::new(0xff12, 0x401b, 0xffff, 0, 0, 0, 0xffff, 0xffff).octets());
/// Where the SA makes up the GIDs of groups.
const MADE_UP_PREFIX: u64 = 0xff12_a01b_fe80_0000;

struct Group {
    record: McMemberRecord,
    members: BTreeMap<Gid, JoinState>,
}

impl Group {
    fn new(mut record: McMemberRecord, mgid: Gid, mlid: Lid) -> Self {
        record
            .set_mgid(mgid)
            .set_mlid(mlid)
            .set_scope(mgid.0[1] & 0xf)
            .set_port_gid(Gid::default())
            .set_join_state(JoinState::default())
            .set_mtu_selector(Selector::EXACTLY)
            .set_mtu(Mtu::BYTES_2048)
            .set_rate_selector(Selector::EXACTLY)
            .set_rate(Rate::GBPS_10)
            .set_packet_life_time_selector(Selector::EXACTLY)
            .set_packet_life_time(SUBNET_TIMEOUT);
        Self { record, members: BTreeMap::new() }
    }

    fn record_of(&self, member: Gid, state: JoinState) -> McMemberRecord {
        *{ self.record }.set_port_gid(member).set_join_state(state)
    }
}

pub(super) struct Groups {
    by_mgid: BTreeMap<Gid, Group>,
    news: Vec<(TrapNumber, Gid)>,
}

/// The port that asks, which may speak only for itself, and the kinds of membership that it means.
fn member(
    view: View<'_>,
    from: Lid,
    query: &Query<McMemberRecord>,
) -> Result<(Gid, JoinState), SaStatus> {
    let gid = query.get(component!(McMemberRecord, port_gid));
    let state = query.get(component!(McMemberRecord, join_state));
    let (gid, state) = gid.zip(state).ok_or(SaStatus::INSUFFICIENT_COMPONENTS)?;
    let is_own = view.with_lid(from).is_some_and(|at| view.subnet.gid(at) == gid);
    (is_own && state.0 != 0).then_some((gid, state)).ok_or(SaStatus::INVALID_REQUEST)
}

impl Groups {
    pub(super) fn new() -> Self {
        let record = *McMemberRecord::new().set_qkey(QKey(0xb1b)).set_pkey(PKey::DEFAULT);
        let broadcast = Group::new(record, BROADCAST, Lid(FIRST_MLID));
        Self { by_mgid: [(BROADCAST, broadcast)].into(), news: Vec::new() }
    }

    /// The groups that were created and deleted since the last call.
    pub(super) fn take_news(&mut self) -> Vec<(TrapNumber, Gid)> {
        std::mem::take(&mut self.news)
    }

    /// A record for each member, and one with no port for each group that has none.
    pub(super) fn records(&self) -> impl Iterator<Item = McMemberRecord> {
        self.by_mgid.values().flat_map(|group| {
            let members = group.members.iter().map(|(&gid, &state)| group.record_of(gid, state));
            members.chain(group.members.is_empty().then_some(group.record))
        })
    }

    pub(super) fn join(
        &mut self,
        view: View<'_>,
        from: Lid,
        query: &Query<McMemberRecord>,
    ) -> Result<McMemberRecord, SaStatus> {
        let (gid, wanted) = member(view, from, query)?;
        let mgid = query.get(component!(McMemberRecord, mgid)).unwrap_or_default();
        let new =
            if self.by_mgid.contains_key(&mgid) { None } else { Some(self.create(mgid, query)?) };
        let record = new.as_ref().unwrap_or_else(|| &self.by_mgid[&mgid]).record_of(gid, wanted);

        let is_in_partition = view.with_lid(from).is_some_and(|at| {
            view.subnet
                .port(at)
                .pkeys
                .iter()
                .any(|key| key.partition() == record.pkey().partition())
        });
        if !is_in_partition
            || !query.without(component!(McMemberRecord, mgid).mask()).matches(&record)
        {
            return Err(SaStatus::INVALID_REQUEST);
        }
        if let Some(new) = new {
            self.by_mgid.insert(record.mgid(), new);
            self.news.push((TrapNumber::GROUP_CREATED, record.mgid()));
        }
        let group = self.by_mgid.get_mut(&record.mgid()).ok_or(SaStatus::NO_RECORDS)?;
        let state = group.members.get(&gid).copied().unwrap_or_default() | wanted;
        group.members.insert(gid, state);
        Ok(group.record_of(gid, state))
    }

    fn create(&self, mgid: Gid, query: &Query<McMemberRecord>) -> Result<Group, SaStatus> {
        let needed = sa::query!(McMemberRecord {
            qkey: QKey(0),
            pkey: PKey(0),
            sl: 0,
            flow_label: 0,
            traffic_class: 0
        });
        let may_create = JoinState::FULL_MEMBER | JoinState::SEND_ONLY_FULL_MEMBER;
        if !query.mask().contains(needed.mask()) {
            return Err(SaStatus::INSUFFICIENT_COMPONENTS);
        } else if query.record().join_state().0 & may_create.0 == 0 {
            return Err(SaStatus::INVALID_REQUEST);
        }
        let mut is_free = [true; MAX_ENTRIES];
        for group in self.by_mgid.values() {
            is_free[usize::from(group.record.mlid().0 - FIRST_MLID)] = false;
        }
        let made_up = |index: usize| Gid::new(MADE_UP_PREFIX, Guid(index as u64));
        let index =
            (0..MAX_ENTRIES).find(|&i| is_free[i] && !self.by_mgid.contains_key(&made_up(i)));
        let index = index.ok_or(SaStatus::NO_RESOURCES)?;
        let mgid = match mgid.0 {
            [0xff, ..] => mgid,
            _ if mgid == Gid::default() => made_up(index),
            _ => return Err(SaStatus::INVALID_GID),
        };
        let mut group = Group::new(*query.record(), mgid, Lid(FIRST_MLID + index as u16));
        let is_exact = |selector: Option<Selector>| selector.is_none_or(|s| s == Selector::EXACTLY);
        if is_exact(query.get(component!(McMemberRecord, mtu_selector))) {
            group
                .record
                .set_mtu(query.get(component!(McMemberRecord, mtu)).unwrap_or(Mtu::BYTES_2048));
        }
        if is_exact(query.get(component!(McMemberRecord, rate_selector))) {
            group
                .record
                .set_rate(query.get(component!(McMemberRecord, rate)).unwrap_or(Rate::GBPS_10));
        }
        Ok(group)
    }

    pub(super) fn leave(
        &mut self,
        view: View<'_>,
        from: Lid,
        query: &Query<McMemberRecord>,
    ) -> Result<McMemberRecord, SaStatus> {
        let (gid, unwanted) = member(view, from, query)?;
        let mgid =
            query.get(component!(McMemberRecord, mgid)).ok_or(SaStatus::INSUFFICIENT_COMPONENTS)?;
        let group = self.by_mgid.get_mut(&mgid).ok_or(SaStatus::INVALID_REQUEST)?;
        let state = group.members.get_mut(&gid).filter(|state| state.0 & unwanted.0 != 0);
        state.ok_or(SaStatus::INVALID_REQUEST)?.0 &= !unwanted.0;
        let record = group.record_of(gid, unwanted);
        self.prune(|_, state| state.0 == 0);
        Ok(record)
    }

    /// A port that goes out of service leaves its groups.
    pub(super) fn handle_notice(&mut self, notice: &Notice) {
        if notice.trap_number() == TrapNumber::GID_OUT_OF_SERVICE
            && let Some(gone) = notice.details_as::<GidTrap>()
        {
            self.prune(|gid, _| gid == gone.gid());
        }
    }

    fn prune(&mut self, has_left: impl Fn(Gid, JoinState) -> bool) {
        self.by_mgid.retain(|&mgid, group| {
            group.members.retain(|&gid, &mut state| !has_left(gid, state));
            let stays = mgid == BROADCAST || !group.members.is_empty();
            self.news.extend((!stays).then_some((TrapNumber::GROUP_DELETED, mgid)));
            stays
        });
    }
}
