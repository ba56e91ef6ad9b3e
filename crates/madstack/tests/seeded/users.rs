//! What the users do with each end of a connection, and what they must see.

use std::net::{IpAddr, SocketAddr};

use futures_util::FutureExt;
use madstack::{Connect, Connection, Error, Offer, Qpn, RejReason, Target};

use crate::random_runs::{name_of, name_of_error};
use crate::{Handle, PORT, Run, Side};

/// Private data that names a request.
fn tag(request: u32) -> [u8; 4] {
    (request + 1).to_le_bytes()
}

impl Run {
    fn add_side(&mut self, request: u32, process: usize, is_listeners: bool) -> usize {
        self.processes[process].last_qpn += 1;
        self.sides.push(Side {
            request,
            process,
            is_listeners,
            qpn: Qpn::from_low_bits(self.processes[process].last_qpn),
            handle: None,
            has_accepted: false,
            has_rejected: false,
            established: None,
            outcome: None,
        });
        self.sides.len() - 1
    }

    fn offer(&mut self, side: usize) -> Offer {
        let mut offer =
            Offer::new(self.sides[side].qpn).private_data(tag(self.sides[side].request));
        (offer.responder_resources, offer.initiator_depth) = (self.rng.u8(..4), self.rng.u8(..4));
        offer
    }

    pub(crate) fn connect(&mut self, from: usize) {
        let to = self.rng.choice(&self.hosts).unwrap().0.clone();
        let ip = if self.rng.bool() { IpAddr::V4(to.ipv4()) } else { IpAddr::V6(to.ipv6()) };
        let address = SocketAddr::new(ip, PORT);
        let by_gid = self.is_infiniband && self.rng.bool();
        let target = if by_gid { Target::gid(to.gid(), address) } else { address.into() };

        let process = self.hosts[from].1;
        let side = self.add_side(self.sides.len() as u32, process, false);
        let mut request = Connect::new(self.offer(side));
        if self.rng.bool() {
            request.timing.timeout = self.any_time();
            request.timing.retries = self.rng.u8(..=15);
        }
        request.timing.deadline = (self.rng.u8(..4) == 0).then(|| self.any_time());
        self.tell(format_args!("side {side}: host {from} asks {target}, {:?}", request.timing));
        let connecting = self.processes[process].stack.connect(target, request);
        self.sides[side].handle = Some(Handle::Connecting(connecting));
    }

    pub(crate) fn take_requests(&mut self) {
        for process in 0..self.processes.len() {
            while let Some(listener) = &self.processes[process].listener
                && let Some(Ok(incoming)) = listener.next().now_or_never()
            {
                let data = &incoming.request().remote.private_data;
                let request = u32::from_le_bytes(*data.first_chunk().unwrap()) - 1;
                // Only a request whose REP has failed may come again.
                let has_failed = |it: &Side| it.has_accepted && it.established.is_none();
                let is_repeat = (self.peers(request as usize))
                    .any(|peer| peer.process == process && !has_failed(peer));
                assert!(!is_repeat, "request {request} reached its listener twice");
                let side = self.add_side(request, process, true);
                self.sides[side].handle = Some(Handle::Asked(incoming));
                self.tell(format_args!("side {side}: request {request} arrives"));
            }
        }
    }

    /// The other ends of a side's request.
    pub(crate) fn peers(&self, side: usize) -> impl Iterator<Item = &Side> {
        let Side { request, is_listeners, .. } = self.sides[side];
        self.sides.iter().filter(move |s| s.request == request && s.is_listeners != is_listeners)
    }

    fn resolve(&mut self, side: usize, outcome: &'static str) -> Option<Handle> {
        self.tell(format_args!("side {side}: {outcome}"));
        let earlier = self.sides[side].outcome.replace(outcome);
        assert_eq!(earlier, None, "side {side} was resolved twice");
        assert!(outcome != "stale" || self.has_restarted, "side {side} is stale without a restart");
        None
    }

    fn fail(&mut self, side: usize, error: &Error) -> Option<Handle> {
        if error.rejection().is_some_and(|rej| !rej.private_data.trimmed().is_empty()) {
            let data = &error.rejection()?.private_data;
            assert_eq!(data[..4], tag(self.sides[side].request), "side {side} got another's REJ");
            assert!(self.peers(side).any(|peer| peer.has_rejected), "nobody rejected side {side}");
        }
        self.resolve(side, name_of_error(error))
    }

    fn open(&mut self, side: usize, connection: Connection) -> Option<Handle> {
        self.tell(format_args!("side {side}: established, {:?}", connection.confirmation()));
        let (ours, remote) = (connection.qp_attributes().clone(), connection.remote());
        assert_eq!(remote.private_data[..4], tag(self.sides[side].request));
        let is_peer = |peer: &&Side| peer.has_accepted && peer.qpn == ours.rtr.dest_qpn;
        assert!(self.peers(side).any(|peer| is_peer(&peer)), "side {side} is established alone");
        if self.sides[side].is_listeners {
            let theirs = self.peers(side).find(is_peer).and_then(|peer| peer.established.as_ref());
            for (one, other) in [(&ours, theirs.unwrap()), (theirs.unwrap(), &ours)] {
                assert_eq!(
                    (one.rtr.rq_psn, one.rtr.path_mtu),
                    (other.rts.sq_psn, other.rtr.path_mtu)
                );
                assert!(one.rts.max_rd_atomic <= other.rtr.max_dest_rd_atomic);
            }
            assert_eq!(theirs.unwrap().rtr.dest_qpn, self.sides[side].qpn);
        }
        self.sides[side].established = Some(ours);
        Some(Handle::Open(connection))
    }

    pub(crate) fn close(&mut self, side: usize, connection: Connection) -> Option<Handle> {
        let (closed, released) = (connection.closed(), connection.released());
        let (way, deadline) = (self.rng.u8(..3), self.any_time());
        self.tell(format_args!("side {side}: closes in way {way}"));
        let again = match way {
            0 => connection.closed(),
            1 => connection.disconnect(),
            _ => connection.disconnect_with(&[], Some(deadline)).unwrap(),
        };
        Some(Handle::Closing([closed, again], released, (way > 0).then_some(connection)))
    }

    /// Takes one side as far as it can go in one move. Only a `fickle` user gives up or closes.
    pub(crate) fn advance(&mut self, side: usize, is_fickle: bool) {
        let Some(handle) = self.sides[side].handle.take() else { return };
        let whim = if is_fickle { self.rng.u8(..6) } else { u8::MAX };
        let tag = tag(self.sides[side].request);
        self.sides[side].has_rejected |=
            whim == 1 && matches!(handle, Handle::Asked(_) | Handle::Replied(_));
        self.sides[side].handle = match handle {
            Handle::Open(connection) if whim < 4 => self.close(side, connection),
            Handle::Open(connection) if connection.closed().now_or_never().is_some() => {
                self.close(side, connection)
            }
            Handle::Open(connection) => Some(Handle::Open(connection)),
            Handle::Closing([mut closed, again], released, kept) => match (&mut closed)
                .now_or_never()
            {
                Some(end) => {
                    assert_eq!(again.now_or_never(), Some(end.clone()), "side {side} ended twice");
                    self.resolve(side, name_of(&end));
                    Some(Handle::Releasing(released))
                }
                None => Some(Handle::Closing([closed, again], released, kept)),
            },
            Handle::Releasing(mut released) => {
                (&mut released).now_or_never().is_none().then_some(Handle::Releasing(released))
            }
            _ if whim == 0 => self.resolve(side, "dropped"),
            Handle::Connecting(mut pending) => match (&mut pending).now_or_never() {
                Some(Ok(reply)) => Some(Handle::Replied(reply)),
                Some(Err(error)) => self.fail(side, &error),
                None => Some(Handle::Connecting(pending)),
            },
            Handle::Replied(reply) if whim == 1 => {
                reply.reject(RejReason::CONSUMER, &tag).unwrap();
                self.resolve(side, "refused")
            }
            Handle::Replied(reply) => match reply.establish(&[]) {
                Ok(connection) => {
                    self.sides[side].has_accepted = true;
                    self.open(side, connection)
                }
                Err(returned) => self.fail(side, &returned.error),
            },
            Handle::Asked(incoming) if whim == 1 => {
                incoming.reject(RejReason::CONSUMER, &tag).unwrap();
                self.resolve(side, "refused")
            }
            Handle::Asked(incoming) => {
                self.tell(format_args!("side {side}: accepts"));
                self.sides[side].has_accepted = true;
                Some(Handle::Accepting(incoming.accept(self.offer(side)).unwrap()))
            }
            Handle::Accepting(mut pending) => match (&mut pending).now_or_never() {
                Some(Ok(connection)) => self.open(side, connection),
                Some(Err(error)) => self.fail(side, &error),
                None => Some(Handle::Accepting(pending)),
            },
        };
    }

    pub(crate) fn advance_all(&mut self) {
        self.take_requests();
        (0..self.sides.len()).for_each(|side| self.advance(side, false));
    }
}
