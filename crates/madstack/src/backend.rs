//! A stack's lock, and the drivers that take their turns at it.
//!
//! Callers take the same lock, so a MAD or a request leaves on the thread that caused it.

use std::ops::ControlFlow;
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use mad_agent::Instant;
use mad_engine::{Cause, Config, Engine, Handle};
use mad_port::{Scheduler, Transport, UmadTransport};
use mad_stats::Stats;
use parking_lot::{Mutex, MutexGuard};

use crate::daemon::Session;
use crate::dispatch::Dispatch;

/// How long a stack that has lost its last handle goes on sending what its peers are owed.
const LINGER: Duration = Duration::from_secs(10);

/// What all clones and handles of a stack share. The drivers hold [`Shared`] but not this, so
/// dropping this means that the last user has gone.
pub(crate) struct Backend {
    shared: Arc<Shared>,
    /// The clock, and all waiting: the session's if there is one, and else the engine's.
    pub(crate) scheduler: Arc<dyn Scheduler>,
    /// The engine's. A daemon's client opens the ports only if it wants them for another class.
    engine_scheduler: OnceLock<Result<Arc<dyn Scheduler>, Cause>>,
    /// The settings of a daemon's client.
    pub(crate) client_config: Option<Config>,
    /// The counters in the daemon's latest answer.
    pub(crate) daemon_stats: Mutex<Stats>,
}

struct Shared {
    dispatch: Mutex<Dispatch>,
    /// Handles that were dropped while the lock was taken, for its next holder to close.
    dropped: (Sender<Handle>, Receiver<Handle>),
    /// Set when the last user has gone: how long the drivers may go on.
    linger: OnceLock<Duration>,
}

/// One turn of the engine or the session: when it wants the next, and whether it has more to send.
type Turn = (Option<Instant>, bool);

impl Backend {
    fn new(scheduler: Arc<dyn Scheduler>, client_config: Option<Config>) -> Self {
        let (dispatch, linger) = Default::default();
        let shared = Arc::new(Shared { dispatch, dropped: crossbeam_channel::unbounded(), linger });
        let (engine_scheduler, daemon_stats) = Default::default();
        Self { shared, scheduler, engine_scheduler, client_config, daemon_stats }
    }

    pub(crate) fn with_engine(transport: impl Transport, config: Config) -> Result<Self, Cause> {
        let backend = Self::new(transport.scheduler(), None);
        backend.engine_scheduler.get_or_init(|| backend.start_engine(transport, config)).clone()?;
        Ok(backend)
    }

    pub(crate) fn with_session(session: Session, config: Config) -> Result<Self, Cause> {
        let backend = Self::new(session.scheduler(), Some(config));
        backend.with(|it| it.session = Some(session));
        let mut buffer = vec![0; 64 << 10];
        let turn = move |it: &mut Dispatch| {
            let session = it.session.as_mut()?;
            Some((session.turn(&mut it.handles, &mut buffer), session.has_unsent()))
        };
        // Once the socket closes, the daemon does the rest.
        backend.drive(&backend.scheduler, turn, |it| it.session = None).map(|()| backend)
    }

    pub(crate) fn open_engine(&self) -> Result<(), Cause> {
        let config = || self.client_config.clone().unwrap_or_default();
        let start = || self.start_engine(UmadTransport::open()?, config());
        self.engine_scheduler.get_or_init(start).as_ref().map(drop).map_err(Clone::clone)
    }

    fn start_engine(
        &self,
        transport: impl Transport,
        config: Config,
    ) -> Result<Arc<dyn Scheduler>, Cause> {
        let scheduler = transport.scheduler();
        let engine = Box::new(Engine::new(Box::new(transport), config));
        self.with(|it| it.engine = Some(engine));
        let turn = |it: &mut Dispatch| it.engine.as_mut().map(|it| (it.turn(), it.is_busy()));
        self.drive(&scheduler, turn, |it| it.engine = None).map(|()| scheduler)
    }

    /// Has `scheduler` call `turn` for as long as the stack lives, and then `end`.
    fn drive(
        &self,
        scheduler: &Arc<dyn Scheduler>,
        mut turn: impl FnMut(&mut Dispatch) -> Option<Turn> + Send + 'static,
        end: fn(&mut Dispatch),
    ) -> Result<(), Cause> {
        let (shared, clock) = (Arc::clone(&self.shared), Arc::clone(scheduler));
        let (ends_sleeps, mut last_turn) =
            (Arc::ptr_eq(scheduler, &self.scheduler) || self.client_config.is_none(), None);
        let driver = move || {
            let linger = shared.linger.get().copied();
            shared.finish(shared.dispatch.lock(), |it| {
                let (next, is_busy) = turn(it).unwrap_or_default();
                let other = match linger {
                    Some(linger) => Some(*last_turn.get_or_insert(clock.now() + linger)),
                    None => ends_sleeps.then(|| it.end_sleeps(|| clock.now())).flatten(),
                };
                if linger.is_some() && !(is_busy && Some(clock.now()) < other) {
                    end(it);
                    return ControlFlow::Break(());
                }
                ControlFlow::Continue(Instant::earliest([next, other]))
            })
        };
        Ok(scheduler.start(Box::new(driver)).map_err(|error| mad_port::Error::System {
            action: "start a thread".into(),
            cause: error.to_string(),
        })?)
    }

    /// Works under the lock, and then delivers what came of it.
    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut Dispatch) -> T) -> T {
        self.shared.finish(self.shared.dispatch.lock(), work)
    }

    /// Ends the drivers now, and waits for their threads. Nothing may use the stack afterwards.
    pub(crate) fn stop(&self) {
        self.end_drivers(Duration::ZERO);
        self.schedulers().for_each(|scheduler| scheduler.join());
    }

    fn end_drivers(&self, linger: Duration) {
        self.shared.linger.get_or_init(|| linger);
        self.schedulers().for_each(|scheduler| scheduler.wake());
    }

    fn schedulers(&self) -> impl Iterator<Item = &Arc<dyn Scheduler>> {
        self.engine_scheduler.get().into_iter().flatten().chain([&self.scheduler])
    }

    /// Never waits for the lock.
    pub(crate) fn close(&self, handle: Handle) {
        match self.shared.dispatch.try_lock() {
            Some(dispatch) => self.shared.finish(dispatch, |it| it.close(handle)),
            None => {
                self.shared.dropped.0.send(handle).expect("we hold the receiver");
                self.scheduler.wake();
            }
        }
    }
}

impl Shared {
    fn finish<T>(
        &self,
        mut dispatch: MutexGuard<'_, Dispatch>,
        work: impl FnOnce(&mut Dispatch) -> T,
    ) -> T {
        // These go first: a listener that was dropped must have freed its port.
        while !self.dropped.1.is_empty()
            && let Ok(handle) = self.dropped.1.try_recv()
        {
            dispatch.close(handle);
            dispatch.finish();
        }
        let result = work(&mut dispatch);
        dispatch.finish();
        let woken = std::mem::take(&mut dispatch.handles.woken);
        drop(dispatch);
        woken.into_iter().for_each(Waker::wake);
        result
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        // The program may open another stack at once.
        if let Some(dispatch) = self.shared.dispatch.try_lock() {
            self.shared.finish(dispatch, |it| {
                it.engine.iter_mut().filter(|it| !it.is_busy()).for_each(|it| it.release_cm());
            });
        }
        self.end_drivers(LINGER);
    }
}
