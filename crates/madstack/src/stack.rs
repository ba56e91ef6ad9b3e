//! Opening a stack, looking at it, and closing it.

use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use mad_agent::{Instant, Limits, Path, Port};
use mad_cm::{Route, Tables};
use mad_engine::{Config, Engine, Notice, Target};

use mad_port::UmadTransport;
use mad_stats::Stats;
use mad_wire::PortId;

use crate::backend::Backend;
use crate::daemon::{Link, PortStatus};
use crate::ticket::cause_in;
use crate::{Error, Pending, Result};

/// The MAD layer and the CM on all ports of this host. Clones are the same stack.
///
/// It has one thread, and lives until its last clone and handle are gone. A port's CM class has
/// one owner. So the stack uses the [daemon](crate::daemon)'s CM if there is one, and otherwise
/// takes the class only when it first listens or connects there.
#[derive(Clone)]
pub struct Stack(pub(crate) Arc<Backend>);

impl Stack {
    /// Joins the daemon, or else opens this host's ports, with the default settings.
    pub fn open() -> Result<Self> {
        Self::open_with(Config::default())
    }

    /// Joins the daemon or opens this host's ports, as [`Config::access`] says.
    ///
    /// # Errors
    ///
    /// [`Cause::Port`](crate::Cause::Port) if the host has no RDMA device or no `ib_umad`.
    /// [`Cause::NoDaemon`](crate::Cause::NoDaemon) if a daemon is insisted on and none runs, and
    /// [`Cause::DaemonAway`](crate::Cause::DaemonAway) if one has gone and no successor comes.
    pub fn open_with(config: Config) -> Result<Self> {
        if let Some(link) =
            Link::open(&config).map_err(|cause| Error::new("join the daemon", cause))?
        {
            return Ok(Self(Arc::new(Backend::of_daemon(link, config))));
        }
        let transport = UmadTransport::open().map_err(|cause| Error::new("open a port", cause))?;
        Self::open_on_with(transport, config)
    }

    /// Opens a stack on another transport, such as a host of `mad-sim`, with the default settings.
    pub fn open_on(transport: impl mad_port::Transport) -> Result<Self> {
        Self::open_on_with(transport, Config::default())
    }

    /// Opens a stack on another transport.
    pub fn open_on_with(transport: impl mad_port::Transport, config: Config) -> Result<Self> {
        let backend = Backend::own(transport, config);
        Ok(Self(Arc::new(backend.map_err(|cause| Error::new("open a stack", cause))?)))
    }

    /// The ports as they are now.
    pub fn ports(&self) -> Vec<Port> {
        match self.link() {
            Some(link) => link.ports().iter().map(|status| status.port.clone()).collect(),
            None => self.with_engine(|engine| engine.ports().to_vec()),
        }
    }

    /// The ports, each with the reason why this stack cannot have its CM class. With a daemon this
    /// copies nothing.
    ///
    /// This is for our librdmacm, and no part of the API.
    #[doc(hidden)]
    pub fn port_statuses(&self) -> Arc<[PortStatus]> {
        let status = |port: Port| {
            let refusal = self.with_engine(|engine| engine.claim_cm(port.id)).err();
            PortStatus::new(port, refusal, &Config::default())
        };
        self.link().map_or_else(|| self.ports().into_iter().map(status).collect(), Link::ports)
    }

    /// Takes the CM class of a port now, and not when it is first needed. With a daemon, this
    /// checks that the daemon has it.
    pub fn claim_cm(&self, port: PortId) -> Result<()> {
        let claimed = match self.link() {
            Some(link) => match link.ports().iter().find(|status| status.port.id == port) {
                Some(status) => status.refusal.clone().map_or(Ok(()), Err),
                None => Err(mad_port::Error::PortGone(port).into()),
            },
            None => self.with_engine(|engine| engine.claim_cm(port)),
        };
        claimed.map_err(|cause| Error::new("take the CM class", cause))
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
        let ticket = self.begin_route(target);
        self.pending(async move {
            match ticket.next(|notice| matches!(notice, Notice::Route(_))).await {
                Ok(Notice::Route(route)) => Ok(*route),
                other => Err(Error::new(format_args!("find a path to {target}"), cause_in(other))),
            }
        })
    }

    /// The counters of every port that has had any traffic. A daemon's count all its clients, and
    /// are left out if it does not answer.
    pub fn stats(&self) -> Stats {
        let mut stats =
            self.daemon().and_then(|daemon| daemon.status().ok()).unwrap_or_default().stats;
        if self.has_engine() {
            stats += &self.with_engine(|engine| engine.stats());
        }
        stats
    }

    /// The size of each of the CM's tables. A daemon's hold the work of all its clients.
    pub fn tables(&self) -> Tables {
        match self.daemon() {
            Some(daemon) => daemon.status().unwrap_or_default().tables,
            None => self.with_engine(|engine| engine.tables()),
        }
    }

    /// The windows and other limits of [`Client`](crate::Client)s and [`Server`](crate::Server)s.
    pub fn limits(&self) -> Limits {
        self.open_engine().map(|_| self.with_engine(|engine| engine.limits())).unwrap_or_default()
    }

    /// Changes them.
    pub fn set_limits(&self, limits: Limits) {
        // With no port, nothing has limits, and each client says why.
        if self.open_engine().is_ok() {
            self.with_engine(|engine| engine.set_limits(limits));
        }
    }

    /// The time on the stack's clock, which in simulation is the fabric's.
    pub fn now(&self) -> Instant {
        self.0.scheduler.now()
    }

    /// Waits on that clock.
    pub fn sleep(&self, duration: Duration) -> Pending<()> {
        let ticket = self.begin_sleep(duration);
        self.pending(async move { drop(ticket.done().await) })
    }

    /// Waits until every message has been sent, and answered or given up.
    pub fn flush(&self) -> Pending<()> {
        let own = self.has_engine().then(|| self.begin(Engine::flush));
        let daemons = self.link().map(|link| self.cm_ticket(link.flush()));
        self.pending(async move {
            for ticket in own.into_iter().chain(daemons) {
                ticket.mailbox.until(|inbox| inbox.is_over.then_some(())).await;
            }
        })
    }

    /// Closes every handle as dropping it would, [flushes](Self::flush), and gives up the CM class.
    ///
    /// A peer that has gone holds this up until its retries are used up, which with Linux's timers
    /// takes 74 s. [`Pending::wait_timeout`] sets a limit.
    pub fn shutdown(self) -> Pending<()> {
        self.link().into_iter().for_each(Link::close_all);
        if self.has_engine() {
            self.with_engine(Engine::close_all);
        }
        let (flushed, stack) = (self.flush(), self.clone());
        self.pending(async move {
            flushed.await;
            if stack.has_engine() {
                stack.with_engine(Engine::release_cm);
            }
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
        self.0.scheduler.block(deadline, &mut |context| {
            future.as_mut().poll(context).map(|ready| output = Some(ready))
        });
        output
    }
}

impl fmt::Debug for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stack").finish_non_exhaustive()
    }
}
