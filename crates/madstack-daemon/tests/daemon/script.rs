//! Connections and lookups whose calls are made one at a time, and whose events are written down.

use std::cell::RefCell;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use madstack::{
    Cause, Connection, End, Error, Listener, Lookup, LookupListener, QKey, Qpn, RejReason, Stack,
};

use crate::bench::offer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Plan {
    RequesterCloses,
    ListenerCloses,
    RejectRequest,
    RejectReply,
    AnswerLookup,
    RefuseLookup,
}

impl Plan {
    pub(crate) const ALL: [Self; 6] = [
        Self::RequesterCloses,
        Self::ListenerCloses,
        Self::RejectRequest,
        Self::RejectReply,
        Self::AnswerLookup,
        Self::RefuseLookup,
    ];
}

#[derive(Default)]
pub(crate) struct Log {
    pub(crate) events: Vec<String>,
    /// Whether its next call waits to be allowed.
    pub(crate) has_call: bool,
    pub(crate) may_call: bool,
}

#[derive(Clone, Default)]
struct Actor(Rc<RefCell<Log>>);

impl Actor {
    async fn turn(&self) {
        poll_fn(|_| {
            let mut log = self.0.borrow_mut();
            log.has_call = !std::mem::take(&mut log.may_call);
            if log.has_call { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
    }

    fn note(&self, event: impl std::fmt::Debug) {
        self.0.borrow_mut().events.push(format!("{event:?}"));
    }

    async fn request(&self, stack: Stack, to: SocketAddr, plan: Plan) -> Result<(), Error> {
        self.turn().await;
        if let Plan::AnswerLookup | Plan::RefuseLookup = plan {
            self.note(stack.lookup(to, Lookup::default()).await?.qpn);
            return Ok(());
        }
        let reply = stack.connect(to, offer(to.port().into()).private_data("REQ")).await?;
        self.note(reply.remote().private_data.trimmed());
        self.turn().await;
        if plan == Plan::RejectReply {
            let closed = reply.closed();
            reply.reject(RejReason::CONSUMER, b"no REP")?;
            self.note(closed.await);
            return Ok(());
        }
        self.close(reply.establish(&[])?, plan == Plan::RequesterCloses).await
    }

    async fn serve(&self, listeners: Rc<Listeners>, plan: Plan) -> Result<(), Error> {
        if let Plan::AnswerLookup | Plan::RefuseLookup = plan {
            let lookup = listeners.1.next().await?;
            self.note("SIDR_REQ");
            self.turn().await;
            return Ok(match plan {
                Plan::AnswerLookup => lookup.answer(Qpn::from_low_bits(9), QKey(1), &[]),
                _ => lookup.refuse(b"no SIDR_REQ"),
            }?);
        }
        let incoming = listeners.0.next().await?;
        self.note(incoming.request().remote.private_data.trimmed());
        self.turn().await;
        if plan == Plan::RejectRequest {
            return Ok(incoming.reject(RejReason::CONSUMER, b"no REQ")?);
        }
        let qpn = incoming.request().remote.qpn.get() + 0x10000;
        let connection = incoming.accept(offer(qpn).private_data("REP"))?.await?;
        self.note("established");
        self.close(connection, plan == Plan::ListenerCloses).await
    }

    async fn close(&self, connection: Connection, is_first: bool) -> Result<(), Error> {
        if is_first {
            self.turn().await;
            drop(connection.disconnect_with(b"DREQ", None)?);
        }
        let end = connection.closed().await;
        self.note(&end);
        self.turn().await;
        drop(connection.disconnect());
        connection.released().await;
        if end != End::Lost {
            self.note("released");
        }
        Ok(())
    }
}

pub(crate) type Listeners = (Listener, LookupListener);

type Calls = Pin<Box<dyn Future<Output = Result<(), Error>>>>;

/// One end of a plan.
pub(crate) struct Task {
    pub(crate) log: Rc<RefCell<Log>>,
    future: Option<Calls>,
}

impl Task {
    pub(crate) fn requester(stack: Stack, to: SocketAddr, plan: Plan) -> Self {
        let actor = Actor::default();
        let log = Rc::clone(&actor.0);
        Self { log, future: Some(Box::pin(async move { actor.request(stack, to, plan).await })) }
    }

    pub(crate) fn listener(listeners: Rc<Listeners>, plan: Plan) -> Self {
        let actor = Actor::default();
        let log = Rc::clone(&actor.0);
        Self { log, future: Some(Box::pin(async move { actor.serve(listeners, plan).await })) }
    }

    /// Says whether it has ended.
    pub(crate) fn poll(&mut self) -> bool {
        let context = &mut Context::from_waker(Waker::noop());
        if let Some(Poll::Ready(outcome)) = self.future.as_mut().map(|it| it.as_mut().poll(context))
        {
            self.future = None;
            self.log.borrow_mut().events.extend(outcome.err().map(|error| match error.kind() {
                Cause::Ended(end) => format!("{end:?}"),
                other => format!("{other:?}"),
            }));
        }
        self.future.is_none()
    }
}
