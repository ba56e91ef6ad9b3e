//! Opening a stack, looking at it, and closing it.

use std::convert::Infallible;
use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use mad_agent::{Instant, Limits, Path, Port};
use mad_cm::{Route, Tables};
use mad_engine::{Cause, Config, Engine, Key, Notice, Target};

use mad_port::UmadTransport;
use mad_stats::Stats;
use mad_wire::PortId;

use crate::shared::Shared;
use crate::ticket::Ticket;
use crate::{Error, Pending, Result};

/// The MAD layer and the CM on all ports of this host. Clones are the same stack.
///
/// It has one thread, and lives until its last clone and handle are gone. A port's CM class has
/// one owner, so the stack takes it only when it first listens or connects there.
#[derive(Clone)]
pub struct Stack(Arc<Users>);

/// The driver holds [`Shared`] too, so this counts the others.
struct Users(Arc<Shared>);

impl Drop for Users {
    fn drop(&mut self) {
        self.0.orphan();
    }
}

impl Stack {
    /// Opens this host's ports, with the default settings.
    pub fn open() -> Result<Self> {
        Self::open_with(Config::default())
    }

    /// Opens this host's ports.
    pub fn open_with(config: Config) -> Result<Self> {
        let transport = UmadTransport::open().map_err(|cause| Error::new("open a port", cause))?;
        Self::open_on_with(transport, config)
    }

    /// Opens a stack on another transport, such as a host of `mad-sim`, with the default settings.
    pub fn open_on(transport: impl mad_port::Transport) -> Result<Self> {
        Self::open_on_with(transport, Config::default())
    }

    /// Opens a stack on another transport.
    pub fn open_on_with(transport: impl mad_port::Transport, config: Config) -> Result<Self> {
        let scheduler = transport.scheduler();
        let engine = Engine::new(Box::new(transport), config);
        let shared = Arc::new(Shared::new(engine, Arc::clone(&scheduler)));
        let started = scheduler.start(Arc::clone(&shared).driver());
        started.map_err(|error| Error::system("open a stack", "start its thread", error))?;
        Ok(Self(Arc::new(Users(shared))))
    }

    /// The ports as they are now.
    pub fn ports(&self) -> Vec<Port> {
        self.with_engine(|engine| engine.ports().to_vec())
    }

    /// Takes the CM class of a port now, and not when it is first needed.
    pub fn claim_cm(&self, port: PortId) -> Result<()> {
        self.with_engine(|engine| engine.claim_cm(port))
            .map_err(|cause| Error::new("take the CM class", cause))
    }

    /// Finds the path that a connection to `target` would take.
    ///
    /// Paths from the subnet administrator are kept for a minute, or until the port or its subnet
    /// manager changes. Equal questions share one query.
    pub fn find_path(&self, target: impl Into<Target>) -> Pending<Result<Path>> {
        let route = self.find_route(target);
        self.pending(async move { Ok(route.await?.path) })
    }

    /// Like [`Self::find_path`], with the source address that goes with the path.
    pub fn find_route(&self, target: impl Into<Target>) -> Pending<Result<Route>> {
        let target = target.into();
        let ticket = self.begin(|engine| engine.find_route(target));
        self.pending(async move {
            match ticket.next(|notice| matches!(notice, Notice::Route(_))).await {
                Ok(Notice::Route(route)) => Ok(*route),
                other => Err(Error::new(format_args!("find a path to {target}"), cause_in(other))),
            }
        })
    }

    /// The counters of every port that has had any traffic.
    pub fn stats(&self) -> Stats {
        self.with_engine(|engine| engine.stats())
    }

    /// The size of each of the CM's tables.
    pub fn tables(&self) -> Tables {
        self.with_engine(|engine| engine.tables())
    }

    /// The windows and other limits of [`Client`](crate::Client)s and [`Server`](crate::Server)s.
    pub fn limits(&self) -> Limits {
        self.with_engine(|engine| engine.limits())
    }

    /// Changes them.
    pub fn set_limits(&self, limits: Limits) {
        self.with_engine(|engine| engine.set_limits(limits));
    }

    /// The time on the stack's clock, which in simulation is the fabric's.
    pub fn now(&self) -> Instant {
        self.shared().scheduler.now()
    }

    /// Waits on that clock.
    pub fn sleep(&self, duration: Duration) -> Pending<()> {
        self.until_done(self.begin(|engine| engine.sleep(duration)))
    }

    /// Waits until every message has been sent, and answered or given up.
    pub fn flush(&self) -> Pending<()> {
        self.until_done(self.begin(Engine::flush))
    }

    /// Closes every handle as dropping it would, [flushes](Self::flush), and gives up the CM class.
    ///
    /// A peer that has gone holds this up until its retries are used up, which with Linux's timers
    /// takes 74 s. [`Pending::wait_timeout`] sets a limit.
    pub fn shutdown(self) -> Pending<()> {
        self.with_engine(Engine::close_all);
        let (flushed, stack) = (self.flush(), self.clone());
        self.pending(async move {
            flushed.await;
            stack.with_engine(Engine::release_cm);
        })
    }

    /// Blocks until `future` is ready. In simulation, that moves the fabric on.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.block_until(None, pin!(future)).expect("only a deadline ends a wait early")
    }

    pub(crate) fn block_until<F: Future + ?Sized>(
        &self,
        deadline: Option<Instant>,
        mut future: Pin<&mut F>,
    ) -> Option<F::Output> {
        let mut output = None;
        self.shared().scheduler.block(deadline, &mut |context| {
            future.as_mut().poll(context).map(|ready| output = Some(ready))
        });
        output
    }

    fn until_done(&self, ticket: Ticket) -> Pending<()> {
        self.pending(async move { drop(ticket.done().await) })
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.0.0
    }

    pub(crate) fn with_engine<T>(&self, work: impl FnOnce(&mut Engine) -> T) -> T {
        self.shared().with(|core| work(&mut core.engine))
    }

    /// Gives the engine new work, and takes hold of its key.
    pub(crate) fn begin(&self, work: impl FnOnce(&mut Engine) -> Key) -> Ticket {
        let Ok(ticket) = self.try_begin(|engine| Ok::<_, Infallible>(work(engine)));
        ticket
    }

    pub(crate) fn try_begin<E>(
        &self,
        work: impl FnOnce(&mut Engine) -> Result<Key, E>,
    ) -> Result<Ticket, E> {
        let opened = self
            .shared()
            .with(|core| work(&mut core.engine).map(|key| (key, core.open_mailbox(key))));
        opened.map(|(key, mailbox)| Ticket { stack: self.clone(), key, mailbox })
    }
}

/// Why a wait did not give the notice that it was for.
pub(crate) fn cause_in(outcome: Result<Notice, Cause>) -> Cause {
    outcome.err().unwrap_or(Cause::Closed)
}

impl fmt::Debug for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stack").finish_non_exhaustive()
    }
}
