//! The requester's side of opening a connection: it sends the REQ, takes the REP and sends the RTU.

use std::net::SocketAddr;

use mad_agent::{Address, GidKind, Instant, Path};
use mad_stats::DropReason;
use mad_wire::cm::{
    CmMessage, Failover, IpHeader, MessageKind, PortSpace, Rej, RejReason, Rep, Req, Rtu, Subject,
};
use mad_wire::{CommId, Mad, Psn};

use super::migrate::Migration;
use super::{Handled, Seen};
use crate::connection::{Connection, Role, Side};
use crate::memory::Late;
use crate::outbox::{Outgoing, Schedule};
use crate::private_data::{check_private_data, fill};
use crate::{
    Cm, Confirmation, Connect, Ece, Error, EventKind, PrivateData, QpType, Remote, Route, Service,
    State, wire_path,
};

/// A route, completed with what a request by IP address adds to it.
pub(super) struct Addressed {
    pub(super) path: Path,
    source: Option<(PortSpace, SocketAddr)>,
    header: Option<IpHeader>,
}

impl Addressed {
    pub(super) fn header(&self) -> &[u8] {
        self.header.as_ref().map_or(&[], |header| header.as_bytes())
    }
}

impl Cm {
    pub(super) fn address(&mut self, service: Service, route: &Route) -> Result<Addressed, Error> {
        let mut path = route.path;
        let Service::Ip(space, remote) = service else {
            return Ok(Addressed { path, source: None, header: None });
        };
        let mut local = route.source;
        if local.port() == 0 {
            local.set_port(self.source_ports.pick(
                path.local_gid.namespace,
                space,
                &self.listeners,
            )?);
        }
        let header = IpHeader::between(local, remote.ip()).ok_or(Error::MixedFamilies)?;
        if path.local_gid.kind == GidKind::RoceV2 && path.flow_label == 0 {
            // Linux's formula. It spreads connections over the paths of an ECMP network.
            path.flow_label = (u32::from(local.port()) * 31 + u32::from(remote.port())) & 0xf_ffff;
        }
        Ok(Addressed { path, source: Some((space, local)), header: Some(header) })
    }

    /// Asks for a connection. [`EventKind::Replied`] or [`EventKind::Closed`] follows.
    pub fn connect(
        &mut self,
        now: Instant,
        service: Service,
        route: &Route,
        connect: &Connect,
    ) -> Result<CommId, Error> {
        let (offer, timing) = (&connect.offer, &connect.timing);
        let addressed = self.address(service, route)?;
        let path = &addressed.path;
        let private_data = fill(MessageKind::Req, addressed.header(), &offer.private_data)?;
        let primary = wire_path::for_qp(&self.ports, path)?;
        let alternate = connect.alternate_path.as_ref();
        let migration = alternate.map(|other| self.alternate_of((path.port, path.pkey), other));
        let migration = migration.transpose()?.map(Migration::with_alternate);
        let id = self.fresh_id()?;
        let ece = offer.ece.unwrap_or(Ece::NONE);

        // An XRC initiator only sends, so it says nothing of receiving.
        let receives = connect.transport != QpType::Xrc;
        let local = Side {
            id,
            guid: path.port.guid,
            qpn: offer.qpn,
            psn: offer.starting_psn.unwrap_or(Psn::from_low_bits(self.rng.u32(..))),
            responder_resources: if receives { offer.responder_resources } else { 0 },
            initiator_depth: offer.initiator_depth,
            rnr_retry_count: if receives { offer.rnr_retry_count.min(7) } else { 0 },
            ece_vendor: ece.vendor,
        };
        let retry_count = connect.retry_count.min(7);
        let schedule = timing.schedule(2 * path.packet_lifetime.duration());
        let alternate =
            alternate.map(|path| wire_path::describe_alternate(&self.ports, path, offer.ack_delay));
        let mut req = Req::new();
        connect.transport.write(&mut req);
        req.set_local_comm_id(id)
            .set_ece_vendor_id(ece.vendor)
            .set_service_id(service.id())
            .set_local_ca_guid(local.guid)
            .set_local_qpn(local.qpn)
            .set_starting_psn(local.psn)
            .set_responder_resources(local.responder_resources)
            .set_initiator_depth(local.initiator_depth)
            .set_rnr_retry_count(local.rnr_retry_count)
            .set_retry_count(if receives { retry_count } else { 0 })
            .set_flow_control(offer.flow_control)
            .set_srq(offer.srq && receives)
            .set_remote_cm_response_timeout(timing.exponent())
            .set_local_cm_response_timeout(timing.exponent())
            .set_max_cm_retries(schedule.retries)
            .set_pkey(path.pkey)
            .set_path_mtu(path.mtu)
            .set_primary_path(wire_path::describe(path, offer.ack_delay))
            .set_alternate_path(alternate.unwrap_or_default())
            .set_private_data(private_data);

        let source = addressed.source;
        if let Some((space, address)) = source {
            self.source_ports.hold((space, address.port()));
        }
        self.connections.insert(Connection {
            state: State::ReqSent,
            role: Role::Active { source },
            local,
            remote: Side::default(),
            off_path: None,
            peer_port: path.remote_gid.guid(),
            transport: connect.transport,
            retry_count,
            pkey: path.pkey,
            mtu: path.mtu,
            primary,
            migration,
            ack_delay: offer.ack_delay,
            remote_ack_delay: Default::default(),
            schedule,
            peer_schedule: Schedule::new(timing.exponent().duration(), schedule.retries),
            peer_gives_up: now,
            began: now,
            repeats: 0,
            sent_mra: false,
            told_closed: false,
            private_data: Box::default(),
        });
        let outgoing = Outgoing::new(primary.address, &req, schedule).with_ece_options(ece.options);
        self.outbox.ask(now, id, outgoing, timing.deadline);
        Ok(id)
    }

    /// The source address and port of a connection that we asked for by IP address.
    pub fn source(&self, id: CommId) -> Option<SocketAddr> {
        match self.connections.get(id)?.role {
            Role::Active { source } => source.map(|(_, address)| address),
            Role::Passive { .. } => None,
        }
    }

    pub(crate) fn on_rep(
        &mut self,
        now: Instant,
        from: &Address,
        rep: &Rep,
        ece_options: u32,
    ) -> Handled {
        let (id, theirs) = (rep.remote_comm_id(), rep.local_comm_id());
        if let Some(answer) = self.memory.recall(Late::StaleRep(id, theirs), None) {
            self.outbox.reply_again(*from, answer);
            return Ok(Seen::Before);
        }
        let is_awaited = self.state(id) == Some(State::ReqSent);
        if !is_awaited && let Some(mut answer) = self.memory.recall(Late::Rep(id), None) {
            let rej = answer.body_mut::<Rej>();
            rej.set_local_comm_id(id).set_remote_comm_id(theirs).set_message_rejected(Subject::REP);
            self.outbox.reply_again(*from, answer);
            return Ok(Seen::Before);
        }
        let connection = self.connections.get(id).filter(|connection| connection.is_active());
        let connection = connection.ok_or(DropReason::UnknownConnection)?;
        match connection.state {
            State::ReqSent => return self.on_first_rep(now, rep, ece_options),
            _ if connection.remote.id != theirs => return Err(DropReason::UnknownConnection),
            State::RepReceived => self.ask_for_time(now, id),
            State::Established => self.outbox.reply_again(connection.peer(), rtu_of(connection)),
            _ => {}
        }
        Ok(Seen::Before)
    }

    fn on_first_rep(&mut self, now: Instant, rep: &Rep, ece_options: u32) -> Handled {
        let (id, guid) = (rep.remote_comm_id(), rep.local_ca_guid());
        if self.connections.with_remote_id(guid, rep.local_comm_id()).is_some() {
            return Err(DropReason::WrongState);
        }
        let connection = self.connections.get(id).ok_or(DropReason::UnknownConnection)?;
        let is_xrc = connection.transport == QpType::Xrc;
        let remote = Side {
            id: rep.local_comm_id(),
            guid,
            qpn: if is_xrc { rep.local_eecn() } else { rep.local_qpn() },
            psn: rep.starting_psn(),
            responder_resources: rep.responder_resources(),
            initiator_depth: rep.initiator_depth(),
            rnr_retry_count: rep.rnr_retry_count(),
            ece_vendor: rep.ece_vendor_id(),
        };
        if self.close_stale(now, guid, remote.qpn) {
            self.refuse_stale_rep(now, id, remote.id);
            return Ok(Seen::First);
        }
        let connection = self.connections.get_mut(id).ok_or(DropReason::UnknownConnection)?;
        connection.remote = remote;
        connection.peer_gives_up = now + connection.peer_schedule.span();
        connection.remote_ack_delay = rep.target_ack_delay();
        if rep.failover_accepted() != Failover::ACCEPTED {
            connection.migration = None;
        }
        let alternate = connection.migration.as_mut().and_then(|entry| entry.alternate.as_mut());
        for path in [&mut connection.primary].into_iter().chain(alternate) {
            *path = path.allowing_for(rep.target_ack_delay());
        }
        self.outbox.on_answer(now, id);
        self.enter(now, id, State::RepReceived);
        self.connections.index(id, &remote);
        let offer = Remote {
            flow_control: rep.flow_control(),
            srq: rep.srq(),
            ece: Ece::received(rep.ece_vendor_id(), ece_options),
            ..remote.offer(PrivateData::new(&rep.private_data()))
        };
        self.emit(id, EventKind::Replied(offer));
        Ok(Seen::First)
    }

    /// Refuses a REP whose queue pair was in another connection, and goes on asking, as Linux does.
    /// The listener forgets the request, and takes our next REQ for a new one.
    fn refuse_stale_rep(&mut self, now: Instant, id: CommId, theirs: CommId) {
        let Some(connection) = self.connections.get(id) else { return };
        let rej = Rej::new()
            .set_local_comm_id(id)
            .set_remote_comm_id(theirs)
            .set_message_rejected(Subject::REP)
            .set_reason(RejReason::STALE_CONNECTION)
            .to_mad();
        // A second copy of that REP would pass, and open a connection to nobody.
        let late = Late::StaleRep(id, theirs);
        self.memory.keep(late, None, Some(&rej), now + connection.peer_schedule.span());
        self.memory.save(late);
        self.outbox.reply(connection.peer(), rej);
        self.outbox.repeat_now(now, id);
    }

    /// Sends the RTU, with up to 224 bytes of private data. The queue pair must be ready first.
    pub fn establish(
        &mut self,
        now: Instant,
        id: CommId,
        private_data: &[u8],
    ) -> Result<(), Error> {
        check_private_data(MessageKind::Rtu, 0, private_data)?;
        let connection = self.connections.in_state(id, State::RepReceived)?;
        connection.private_data = private_data.into();
        self.outbox.reply(connection.peer(), rtu_of(connection));
        // A Linux listener would take over 4 s to ask for a lost one.
        if self.outbox.is_lossy(now, &connection.peer()) {
            self.outbox.reply_again(connection.peer(), rtu_of(connection));
        }
        self.become_established(now, id, Confirmation::RtuSent);
        Ok(())
    }
}

fn rtu_of(connection: &Connection) -> Mad {
    Rtu::new()
        .set_local_comm_id(connection.local.id)
        .set_remote_comm_id(connection.remote.id)
        .set_private_data(connection.private_data())
        .to_mad()
}
