//! Opening a stack, looking at it, and closing it.

use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Waker;

use mad_agent::{Instant, Limits, Port};
use mad_cm::Tables;
use mad_engine::{Config, Engine, PortStatus};
use mad_port::{HostEvent, UmadTransport};
use mad_stats::Stats;
use mad_wire::PortId;

use crate::backend::Backend;
use crate::dispatch::Dispatch;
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
        if let Some(joined) = Self::join_daemon(&config).transpose() {
            return joined.map_err(|cause| Error::new("join the daemon", cause));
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
        let backend = Backend::with_engine(transport, config);
        Ok(Self(Arc::new(backend.map_err(|cause| Error::new("open a stack", cause))?)))
    }

    /// The ports as they are now.
    pub fn ports(&self) -> Vec<Port> {
        self.0.with(|it| match &it.session {
            Some(session) => session.ports.iter().map(|status| status.port.clone()).collect(),
            None => {
                it.engine().need_status();
                it.engine().ports().to_vec()
            }
        })
    }

    /// The ports, each with the reason why this stack cannot have its CM class. This copies nothing.
    ///
    /// This is for our librdmacm, and no part of the API.
    #[doc(hidden)]
    pub fn port_statuses(&self) -> Arc<[PortStatus]> {
        self.0.with(Dispatch::port_statuses)
    }

    /// The changes since the last call. `watcher` is woken for each later one, and must call again.
    ///
    /// This is for our librdmacm, and no part of the API.
    #[doc(hidden)]
    pub fn take_host_events(&self, watcher: &Waker) -> Vec<HostEvent> {
        self.0.with(|it| it.host_events.take(watcher))
    }

    /// Takes the CM class of a port now, and not when it is first needed. With a daemon, this
    /// checks that the daemon has it.
    pub fn claim_cm(&self, port: PortId) -> Result<()> {
        let claimed = self.0.with(|it| match &it.session {
            Some(session) => match session.ports.iter().find(|status| status.port.id == port) {
                Some(status) => status.refusal.clone().map_or(Ok(()), Err),
                None => Err(mad_port::Error::PortGone(port).into()),
            },
            None => it.engine().claim_cm(port),
        });
        claimed.map_err(|cause| Error::new("take the CM class", cause))
    }

    /// The counters of every port that has had any traffic. A daemon's count all its clients.
    ///
    /// # Errors
    ///
    /// [`Cause::DaemonAway`](crate::Cause::DaemonAway) if the daemon does not answer.
    pub fn try_stats(&self) -> Result<Stats> {
        self.daemon().map_or_else(|| Ok(self.known_stats()), |_| self.stats_async().wait())
    }

    /// Like [`Self::try_stats`]. If the daemon does not answer, its counters are those of its last
    /// answer, and its ports are left out if it has given none.
    pub fn stats(&self) -> Stats {
        self.try_stats().unwrap_or_else(|_| self.known_stats())
    }

    /// Like [`Self::try_stats`], which blocks until a daemon has answered. This never blocks.
    pub fn stats_async(&self) -> Pending<Result<Stats>> {
        let (stack, status) = (self.clone(), self.daemon().map(|daemon| daemon.status_async()));
        self.pending(async move {
            if let Some(status) = status {
                let stats = status.await?.stats;
                *stack.0.daemon_stats.lock() = stats;
            }
            Ok(stack.known_stats())
        })
    }

    /// Whether its ports are those of `mad-sim`, also by way of `madstack daemon --sim`.
    #[doc(hidden)]
    pub fn is_simulated(&self) -> bool {
        let is_daemons = || self.port_statuses().iter().any(|status| status.port.device == "sim0");
        self.0.scheduler.is_simulated() || (self.daemon().is_some() && is_daemons())
    }

    fn known_stats(&self) -> Stats {
        let mut stats = self.0.daemon_stats.lock().clone();
        self.0.with(|it| it.engine.iter().for_each(|engine| stats += &engine.stats()));
        stats
    }

    /// The size of each of the CM's tables. A daemon's hold the work of all its clients.
    ///
    /// # Errors
    ///
    /// [`Cause::DaemonAway`](crate::Cause::DaemonAway) if the daemon does not answer.
    pub fn try_tables(&self) -> Result<Tables> {
        Ok(match self.daemon() {
            Some(daemon) => daemon.status()?.tables,
            None => self.with_engine(|engine| engine.tables()),
        })
    }

    /// Like [`Self::try_tables`], with [`Tables::UNKNOWN`] if the daemon does not answer.
    pub fn tables(&self) -> Tables {
        self.try_tables().unwrap_or(Tables::UNKNOWN)
    }

    /// The windows and other limits of [`Client`](crate::Client)s and [`Server`](crate::Server)s.
    pub fn limits(&self) -> Limits {
        self.0.open_engine().map(|_| self.with_engine(|engine| engine.limits())).unwrap_or_default()
    }

    /// Changes them.
    pub fn set_limits(&self, limits: Limits) {
        // With no port, nothing has limits, and each client says why.
        if self.0.open_engine().is_ok() {
            self.with_engine(|engine| engine.set_limits(limits));
        }
    }

    /// The time on the stack's clock, which in simulation is the fabric's.
    pub fn now(&self) -> Instant {
        self.0.scheduler.now()
    }

    /// Blocks until `future` is ready. In simulation, that moves the fabric on.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.block_until(None, pin!(future)).expect("only a deadline ends a wait early")
    }

    pub(crate) fn with_engine<T>(&self, work: impl FnOnce(&mut Engine) -> T) -> T {
        self.0.with(|it| work(it.engine()))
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
