//! Taking a queue pair through its steps, in the order that the protocol needs.

use std::fmt::Debug;
use std::sync::Arc;

use madstack::wire::TimeoutExp;
use madstack::{Connect, Incoming, Offer, Pending, QpAttributes, QpType, Qpn, Reply, Target};

use crate::{Connection, Device, Error, Result, Side, Transition, sys};

/// A queue pair of any binding, as far as a [`Connector`] needs it.
pub trait Modify: Debug + Send + Sync + 'static {
    /// Its number.
    fn qpn(&self) -> Qpn;

    /// Its kind.
    fn transport(&self) -> QpType {
        QpType::Rc
    }

    /// Calls `ibv_modify_qp`, perhaps on the device's thread.
    fn modify(&self, step: Transition) -> Result<()>;

    /// Moves it to the error state, which flushes its work.
    fn stop(&self) {
        // This fails only if the device has gone, and that stops it too.
        let _ = self.modify(Transition::to_state(sys::IBV_QPS_ERR));
    }
}

/// Connects a queue pair of another binding, as [`QueuePair`](crate::QueuePair) does its own.
///
/// Each method is like that of the same name there. The queue pair is kept until timewait is over.
#[derive(Clone, Debug)]
pub struct Connector {
    pub(crate) device: Device,
    pub(crate) qp: Arc<dyn Modify>,
}

impl Connector {
    /// Takes a new queue pair on `device` to INIT, so that receives can be posted.
    pub fn new(device: &Device, qp: Arc<dyn Modify>) -> Result<Self> {
        qp.modify(Transition::early_init(device.port().number, 0))?;
        Ok(Self { device: device.clone(), qp })
    }

    /// An offer of the queue pair, with its device's depths and ack delay.
    pub fn offer(&self) -> Offer {
        let (mut offer, limits) = (Offer::new(self.qp.qpn()), self.device.limits());
        let depth = |limit: i32| limit.clamp(0, u8::MAX.into()) as u8;
        offer.responder_resources = depth(limits.max_qp_rd_atom);
        offer.initiator_depth = depth(limits.max_qp_init_rd_atom);
        offer.ack_delay = TimeoutExp::saturating(limits.local_ca_ack_delay);
        offer
    }

    /// Asks for a connection, takes the queue pair to RTS, and only then sends the RTU.
    pub fn connect(
        &self,
        target: impl Into<Target>,
        request: impl Into<Connect>,
    ) -> Pending<Result<Connection>> {
        let (stack, request) = (self.device.stack(), request.into().transport(self.qp.transport()));
        let target = target.into().leaving_by(self.device.port());
        let reply = self.check_offer(&request.offer).map(|()| stack.connect(target, request));
        let this = self.clone();
        stack.pending(async move { this.establish(reply?.await?) })
    }

    /// The second half of [`Self::connect`].
    pub fn establish(&self, reply: Reply) -> Result<Connection> {
        let running = self.start(reply.qp_attributes(), Side::Requester)?;
        let connection = reply.establish(&[])?;
        self.device.events().subscribe(self.qp.qpn(), connection.notifier());
        Ok(Connection::new(running, connection))
    }

    /// Takes the queue pair to RTS, and only then sends the REP. The result comes with the RTU.
    pub fn accept(&self, incoming: Incoming, offer: Offer) -> Pending<Result<Connection>> {
        let start = || -> Result<_> {
            self.check_offer(&offer)?;
            let running = self.start(&incoming.qp_attributes(&offer), Side::Listener)?;
            self.device.events().subscribe(self.qp.qpn(), incoming.notifier());
            Ok((running, incoming.accept(offer)?))
        };
        let started = start();
        self.device.stack().pending(async move {
            let (running, accepting) = started?;
            Ok(Connection::new(running, accepting.await?))
        })
    }

    fn check_offer(&self, offer: &Offer) -> Result<()> {
        let most = self.offer();
        let is_within = offer.responder_resources <= most.responder_resources
            && offer.initiator_depth <= most.initiator_depth;
        let complaint =
            "the offer is not one that this queue pair can keep; start from its `offer`";
        (offer.qpn == most.qpn && is_within).then_some(()).ok_or(Error::Mismatch(complaint))
    }

    fn start(&self, agreed: &QpAttributes, side: Side) -> Result<Running> {
        if agreed.transport != self.qp.transport() {
            return Err(Error::Mismatch("the connection is for another kind of queue pair"));
        } else if agreed.init.port.guid != self.device.port().guid {
            return Err(Error::Mismatch(
                "the connection uses another device than the queue pair; open that of its path",
            ));
        }
        Transition::connecting(agreed, side)
            .into_iter()
            .try_for_each(|step| self.qp.modify(step))?;
        Ok(Running(self.clone()))
    }
}

/// A queue pair in RTS, which is stopped when this is dropped.
#[derive(Debug)]
pub(crate) struct Running(pub(crate) Connector);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.qp.stop();
        self.0.device.events().unsubscribe(self.0.qp.qpn());
    }
}
