//! The listener's side of opening a connection: it takes the REQ, sends the REP and takes the RTU.

use mad_agent::{Address, Instant, Path};
use mad_stats::DropReason;
use mad_wire::cm::{CmMessage, MessageKind, PortSpace, Rej, RejReason, Rep, Req, Rtu, Subject};
use mad_wire::{CommId, Lid, Psn};

use super::migrate::Migration;
use super::{Handled, Seen};
use crate::connection::{Connection, Role, Side};
use crate::listeners::{Match, Mismatch};
use crate::memory::{Fingerprint, Late};
use crate::outbox::{Outgoing, Schedule};
use crate::private_data::fill;
use crate::{
    Cm, Confirmation, Ece, Error, EventKind, Ingress, Offer, PrivateData, QpAttributes, QpPath,
    QpType, Remote, Request, Serves, State, wire_path,
};

/// A REQ that has passed every check.
struct Admitted {
    id: CommId,
    found: Match,
    transport: QpType,
    primary: (Path, QpPath),
    alternate: Option<(Path, QpPath)>,
}

fn fingerprint(req: &Req) -> Option<Fingerprint> {
    Some(Fingerprint::of_req(req.service_id(), req.local_qpn(), req.starting_psn()))
}

/// How the requester repeats. Its path's acknowledgement timeout covers the round trip.
fn requester_schedule(req: &Req) -> Schedule {
    let round_trip = req.primary_path().local_ack_timeout().duration();
    Schedule::new(req.remote_cm_response_timeout().duration() + round_trip, req.max_cm_retries())
}

impl Cm {
    pub(crate) fn on_req(
        &mut self,
        now: Instant,
        (from, ingress): (&Address, Ingress),
        req: &Req,
        ece_options: u32,
    ) -> Handled {
        let (guid, theirs) = (req.local_ca_guid(), req.local_comm_id());
        if let Some(id) = self.connections.with_remote_id(guid, theirs) {
            match self.state(id) {
                Some(State::ReqReceived) => self.ask_for_time(now, id),
                // Linux waits for its own timer here. The duplicate shows that the REP was lost.
                Some(State::RepSent) => self.outbox.begin_again(now, id),
                _ => {}
            }
            return Ok(Seen::Before);
        }
        let port = self.ports.get(&from.port).ok_or(DropReason::NoAgent)?;
        let wanted = (req.service_id(), Serves::Connections);
        let found = self.listeners.find(wanted, &req.private_data(), ingress, port);
        let listener = found.as_ref().ok().map(|found| found.listener);
        if let Some(answer) =
            self.memory.recall_for(listener, Late::Req(guid, theirs), fingerprint(req))
        {
            self.outbox.reply_again(*from, answer);
            return Ok(Seen::Before);
        }
        match self.admit(now, from, req, found) {
            Ok(admitted) if admitted.found.has_room => {
                self.deliver(now, from, req, ece_options, admitted)
            }
            Ok(_) => return Err(DropReason::BacklogFull),
            Err(reason) => self.turn_away(now, from, req, reason),
        }
        Ok(Seen::First)
    }

    /// Checks a new REQ, in Linux's order, so that it gets the same reason.
    fn admit(
        &mut self,
        now: Instant,
        from: &Address,
        req: &Req,
        found: Result<Match, Mismatch>,
    ) -> Result<Admitted, RejReason> {
        if self.close_stale(now, req.local_ca_guid(), req.local_qpn()) {
            return Err(RejReason::STALE_CONNECTION);
        }
        if let Err(Mismatch::NoService) = found {
            return Err(RejReason::INVALID_SERVICE_ID);
        }
        let terms = (req.pkey(), req.path_mtu());
        let primary = wire_path::reverse_primary(&self.ports, &req.primary_path(), terms, from)
            .ok_or(RejReason::INVALID_GID)?;
        let alternate = Some(req.alternate_path()).filter(|path| path.local_lid() != Lid(0));
        let alternate = alternate.map(|path| {
            wire_path::reverse_alternate(&self.ports, &path, terms, from)
                .ok_or(RejReason::INVALID_ALTERNATE_GID)
        });
        let alternate = alternate.transpose()?;
        let found = found.map_err(|_| RejReason::CONSUMER)?;
        let transport = QpType::of(req);
        let in_tcp_space = matches!(req.service_id().to_port(), Some((PortSpace::TCP, _)));
        if found.ip.is_some() && in_tcp_space && transport != Some(QpType::Rc) {
            return Err(RejReason::CONSUMER);
        }
        let transport = transport.ok_or(RejReason::INVALID_TRANSPORT_TYPE)?;
        req.path_mtu().bytes().ok_or(RejReason::INVALID_MTU)?;
        let id = self.fresh_id().map_err(|_| RejReason::NO_RESOURCES)?;
        Ok(Admitted { id, found, transport, primary, alternate })
    }

    /// Rejects a REQ that never becomes a connection.
    fn turn_away(&mut self, now: Instant, from: &Address, req: &Req, reason: RejReason) {
        tracing::debug!(peer = %from, service = %req.service_id(), "rejected a REQ: {reason}");
        let mut rej = Rej::new();
        rej.set_remote_comm_id(req.local_comm_id())
            .set_message_rejected(Subject::REQ)
            .set_reason(reason);
        let first_gid = self.ports.get(&from.port).and_then(|port| port.gids.first());
        if let (RejReason::INVALID_GID | RejReason::INVALID_ALTERNATE_GID, Some(entry)) =
            (reason, first_gid)
        {
            super::reject::set_info(&mut rej, &entry.gid.0);
        }
        let late = Late::Req(req.local_ca_guid(), req.local_comm_id());
        // This is for copies that are on their way. The next try shows that the REJ was lost, and
        // is judged anew, as in Linux: no program has seen the request, and the cause may have gone.
        let until = now + requester_schedule(req).interval() / 2;
        self.memory.keep(late, fingerprint(req), Some(&rej.to_mad()), until);
        self.outbox.reply(*from, rej.to_mad());
    }

    fn deliver(
        &mut self,
        now: Instant,
        from: &Address,
        req: &Req,
        ece_options: u32,
        admitted: Admitted,
    ) {
        let Admitted { id, found, transport, primary: (path, primary), alternate } = admitted;
        let remote = Side {
            id: req.local_comm_id(),
            guid: req.local_ca_guid(),
            qpn: req.local_qpn(),
            psn: req.starting_psn(),
            responder_resources: req.responder_resources(),
            initiator_depth: req.initiator_depth(),
            rnr_retry_count: req.rnr_retry_count(),
            ece_vendor: req.ece_vendor_id(),
        };
        // The PSN is chosen now, because the queue pair needs it before the REP is sent.
        let psn = Psn::from_low_bits(self.rng.u32(..));
        let (listener, service_id) = (found.listener, req.service_id());
        let peer_gives_up = now + requester_schedule(req).span();
        self.connections.insert(Connection {
            state: State::ReqReceived,
            role: Role::Passive { listener, service_id },
            local: Side { id, guid: from.port.guid, psn, ..Side::default() },
            remote,
            off_path: primary.off_path(wire_path::way_back(from, &path)),
            peer_port: path.remote_gid.guid(),
            transport,
            retry_count: req.retry_count(),
            pkey: path.pkey,
            mtu: path.mtu,
            primary,
            migration: alternate.map(|(_, alternate)| Migration::with_alternate(alternate)),
            ack_delay: Default::default(),
            remote_ack_delay: Default::default(),
            schedule: Schedule::new(
                req.local_cm_response_timeout().duration(),
                req.max_cm_retries(),
            ),
            peer_schedule: requester_schedule(req),
            peer_gives_up,
            began: now,
            repeats: 0,
            sent_mra: false,
            told_closed: false,
            private_data: Box::default(),
        });
        self.connections.index(id, &remote);
        self.listeners.admit(listener);
        self.timers.set(id, peer_gives_up);
        let request = Request {
            listener,
            service_id,
            ip: found.ip,
            path,
            alternate_path: alternate.map(|(path, _)| path),
            transport,
            retry_count: req.retry_count(),
            remote: Remote {
                flow_control: req.flow_control(),
                srq: req.srq(),
                ece: Ece::received(req.ece_vendor_id(), ece_options),
                ..remote.offer(found.private_data)
            },
        };
        self.emit(id, EventKind::Requested(Box::new(request)));
    }

    /// The attributes that will hold if the request is accepted with `offer`. The queue pair must
    /// be ready before the REP leaves, since data can overtake the RTU.
    pub fn qp_attributes_if_accepted(
        &self,
        id: CommId,
        offer: &Offer,
    ) -> Result<QpAttributes, Error> {
        Ok(self.most_allowed(id)?.limited_by(offer))
    }

    /// The attributes that would hold if the listener granted all that the request asks.
    #[doc(hidden)]
    pub fn most_allowed(&self, id: CommId) -> Result<QpAttributes, Error> {
        let connection = self.connections.get(id).ok_or(Error::Ended)?;
        connection.require(State::ReqReceived)?;
        Ok(most_allowed(connection))
    }

    /// Sends the REP. [`EventKind::Established`] or [`EventKind::Closed`] follows.
    pub fn accept(&mut self, now: Instant, id: CommId, offer: &Offer) -> Result<(), Error> {
        let private_data = fill(MessageKind::Rep, &[], &offer.private_data)?;
        let connection = self.connections.in_state(id, State::ReqReceived)?;
        let local = accepting_side(connection, offer);
        connection.local = local;
        // librdmacm fails a connection whose REP names another vendor than its REQ did.
        let ece = offer.ece.filter(|ece| ece.vendor == connection.remote.ece_vendor);
        let ece = ece.unwrap_or(Ece::NONE);
        let mut rep = Rep::new();
        rep.set_local_comm_id(id)
            .set_remote_comm_id(connection.remote.id)
            .set_local_ca_guid(local.guid)
            .set_starting_psn(local.psn)
            .set_responder_resources(local.responder_resources)
            .set_initiator_depth(local.initiator_depth)
            .set_rnr_retry_count(local.rnr_retry_count)
            .set_target_ack_delay(offer.ack_delay)
            .set_ece_vendor_id(ece.vendor)
            .set_private_data(private_data);
        match connection.transport {
            QpType::Xrc => rep.set_local_eecn(local.qpn).set_srq(true),
            _ => {
                rep.set_local_qpn(local.qpn).set_srq(offer.srq).set_flow_control(offer.flow_control)
            }
        };
        let outgoing = Outgoing::new(connection.peer(), &rep, connection.schedule);
        self.enter(now, id, State::RepSent);
        self.outbox.ask(now, id, outgoing.with_ece_options(ece.options), None);
        Ok(())
    }

    pub(crate) fn on_rtu(&mut self, now: Instant, rtu: &Rtu) -> Handled {
        let id = rtu.remote_comm_id();
        let connection = self.connections.named(id, rtu.local_comm_id());
        if connection.ok_or(DropReason::UnknownConnection)?.state != State::RepSent {
            return Ok(Seen::Before);
        }
        let private_data = PrivateData::new(&rtu.private_data());
        self.outbox.on_answer(now, id);
        self.become_established(now, id, Confirmation::RtuReceived(private_data));
        Ok(Seen::First)
    }

    /// Takes the queue pair's "communication established" event, which stands in for a lost RTU.
    /// In any other state the event has lost a race, and is ignored.
    pub fn notify_established(&mut self, now: Instant, id: CommId) {
        if self.state(id) == Some(State::RepSent) {
            self.become_established(now, id, Confirmation::QpNotice);
        }
    }
}

/// The attributes if the listener granted all that the requester asks.
fn most_allowed(connection: &Connection) -> QpAttributes {
    let remote = &connection.remote;
    // An XRC target only receives.
    let is_target = connection.transport == QpType::Xrc;
    connection.qp_attributes(&Side {
        responder_resources: remote.initiator_depth,
        initiator_depth: if is_target { 0 } else { remote.responder_resources },
        ..connection.local
    })
}

fn accepting_side(connection: &Connection, offer: &Offer) -> Side {
    let agreed = most_allowed(connection).limited_by(offer);
    Side {
        qpn: offer.qpn,
        psn: agreed.rtr.rq_psn,
        responder_resources: agreed.rtr.max_dest_rd_atomic,
        initiator_depth: agreed.rts.max_rd_atomic,
        rnr_retry_count: offer.rnr_retry_count.min(7),
        ..connection.local
    }
}
