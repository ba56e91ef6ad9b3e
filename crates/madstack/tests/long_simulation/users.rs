//! What the users do with each end of a connection, and what they must see.

use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{Either, FutureExt, select};
use mad_cm_check::invariants::{Invariant, Terms, Verdict};
use madstack::{Cause, Connect, Connection, Error, Incoming, Offer, Qpn, RejReason, Remote};

use crate::ESTABLISHED;
use crate::cluster::{Cluster, PORT, Process};
use crate::random_runs::{name_of, name_of_error};

/// A REQ's private data has the number of its request, and a REP's that of the listener's end.
fn number_in(remote: &Remote) -> u32 {
    u32::from_le_bytes(*remote.private_data.first_chunk().unwrap())
}

impl Cluster {
    fn offer(&self, process: &Process, number: u32) -> Offer {
        process.last_qpn.update(|qpn| qpn + 1);
        let qpn = Qpn::from_low_bits(process.last_qpn.get());
        let mut offer = Offer::new(qpn).private_data(number.to_le_bytes());
        (offer.responder_resources, offer.initiator_depth) =
            (self.below(17) as u8, self.below(17) as u8);
        offer
    }

    fn ended(&self, request: u32, who: &str, outcome: &'static str) -> Verdict {
        self.tell(format_args!("request {request}, {who}: {outcome}"));
        self.count(outcome);
        Ok(())
    }

    /// Waits, but now and then loses patience and drops the wait.
    async fn await_fickly<T>(
        &self,
        pending: impl Future<Output = Result<T, Error>> + Unpin,
    ) -> Result<T, &'static str> {
        let outcome = match self.one_in(30) {
            false => pending.await,
            true => match select(pending, self.pause()).await {
                Either::Left((outcome, _)) => outcome,
                Either::Right(_) => return Err("dropped"),
            },
        };
        outcome.map_err(|error| name_of_error(&error))
    }

    async fn think(&self) {
        if self.one_in(8) {
            self.pause().await;
        } else if self.one_in(300) {
            self.long_pause().await;
        }
    }

    pub(crate) async fn request(
        self: Rc<Self>,
        us: Rc<Process>,
        to: usize,
        number: u32,
    ) -> Verdict {
        self.count("requests");
        let host = &self.hosts[to];
        let ip = if self.one_in(2) { IpAddr::V4(host.ipv4()) } else { IpAddr::V6(host.ipv6()) };
        let offer = self.offer(&us, number);
        let mut connect = Connect::new(offer.clone());
        if self.one_in(8) {
            (connect.timing.timeout, connect.timing.retries) =
                (self.any_time(), self.below(16) as u8);
        }
        connect.timing.deadline = self.one_in(30).then(|| self.any_time());
        let connecting = us.stack.connect(SocketAddr::new(ip, PORT), connect);
        let reply = match self.await_fickly(connecting).await {
            Ok(reply) => reply,
            Err(outcome) => return self.ended(number, "requester", outcome),
        };
        self.think().await;
        if self.one_in(50) {
            reply.reject(RejReason::CONSUMER, &[]).unwrap();
            return self.ended(number, "requester", "refused");
        }
        match reply.establish(&[]) {
            Ok(connection) => {
                let terms = Terms::new(&offer, connection.qp_attributes());
                self.requesters
                    .borrow_mut()
                    .insert(number, (terms, number_in(connection.remote())));
                self.hold(number, "requester", connection).await
            }
            Err(returned) => self.ended(number, "requester", name_of_error(&returned.error)),
        }
    }

    pub(crate) async fn serve(self: Rc<Self>, us: Rc<Process>, incoming: Incoming) -> Verdict {
        let request = number_in(&incoming.request().remote);
        self.tell(format_args!("request {request} arrives"));
        // No MAD outlives its path's lifetime here, so the memory must outlast every repeat.
        us.arrivals.borrow_mut().record(request, us.stack.now(), Duration::MAX)?;
        self.think().await;
        if self.one_in(30) {
            incoming.reject(RejReason::CONSUMER, &[]).unwrap();
            return self.ended(request, "listener", "refused");
        }
        self.last_end.update(|end| end + 1);
        let end = self.last_end.get();
        let offer = self.offer(&us, end);
        let accepted = incoming.accept(offer.clone()).unwrap().inspect(|outcome| {
            if let Err(Cause::Ended(end)) = outcome.as_ref().map_err(Error::kind) {
                us.arrivals.borrow_mut().ended(request, end);
            }
        });
        let connection = match self.await_fickly(accepted).await {
            Ok(connection) => connection,
            Err(outcome) => return self.ended(request, "listener", outcome),
        };
        let theirs = self.requesters.borrow_mut().remove(&request).filter(|&(_, to)| to == end);
        let alone = format_args!("only the listener has established request {request}");
        Invariant::Agreement.require(theirs.is_some(), alone)?;
        Terms::new(&offer, connection.qp_attributes()).agree_with(&theirs.unwrap().0)?;
        self.count(ESTABLISHED);
        self.hold(request, "listener", connection).await
    }

    /// Keeps a connection for a while, closes it in one of three ways, and sees it released.
    async fn hold(&self, request: u32, who: &str, connection: Connection) -> Verdict {
        self.tell(format_args!("request {request}, {who}: established"));
        select(connection.closed(), if self.one_in(10) { self.long_pause() } else { self.pause() })
            .await;
        let (closed, released) = (connection.closed(), connection.released());
        let (again, _kept) = match self.below(3) {
            0 => (connection.disconnect(), Some(connection)),
            1 => {
                (connection.disconnect_with(&[], Some(self.any_time())).unwrap(), Some(connection))
            }
            _ => (connection.closed(), {
                drop(connection);
                None
            }),
        };
        let (end, again) = (closed.await, again.await);
        let detail = format_args!("request {request} has two ends: {end}, and {again}");
        Invariant::OneFinalEvent.require(end == again, detail)?;
        released.await;
        self.ended(request, who, name_of(&end))
    }
}
