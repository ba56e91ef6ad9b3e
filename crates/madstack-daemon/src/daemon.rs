//! Starting, the loop, and stopping.
//!
//! One thread takes MADs, timers and clients, so all that is ready at one moment shares one write
//! to each client.

use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;

use mad_agent::Instant;
use mad_engine::Engine;
use mad_engine::protocol::{RuntimeDir, Status};
use mad_port::{Interest, Reactor, Scheduler, Transport, UmadTransport};
use mad_sim::Fabric;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use parking_lot::Mutex;

use crate::folder::Folder;
use crate::hub::Hub;
use crate::linger::without_lingering;
use crate::publish::{Outlets, Publisher, Server, metrics_file};
use crate::{Error, Settings};

/// How often deadlines of clients are looked at, and the counters saved.
const TICK: Duration = Duration::from_secs(1);
/// The most clients accepted in one round.
const ROUND: usize = 64;
// Clients count upwards from 1 in the reactor.
const LISTENER: u64 = 1 << 62;
const STOP: u64 = LISTENER + 1;

/// A daemon that has taken over from its predecessor, and is ready for clients.
///
/// It uses the signal `SIGURG`, which its thread must not block.
#[derive(Debug)]
pub struct Daemon {
    monitor: Monitor,
    /// Before `folder`, so that it has ended when the lock is given up.
    publisher: Option<Publisher>,
    folder: Folder,
    listener: UnixListener,
    reactor: Reactor,
    /// The transport's clock: the reactor's, unless the fabric is simulated.
    scheduler: Arc<dyn Scheduler>,
    /// The simulated fabric, and the real time at which its clock began.
    fabric: Option<(Fabric, std::time::Instant)>,
}

/// A view of a daemon from another thread.
#[derive(Clone, Debug)]
pub struct Monitor {
    /// Empty once the daemon has stopped.
    hub: Arc<Mutex<Option<Hub>>>,
    stop: Arc<EventFd>,
}

impl Monitor {
    /// Its counters and the sizes of its tables. After it has stopped, all is empty.
    pub fn status(&self) -> Status {
        self.with(|hub| hub.status()).unwrap_or_default()
    }

    /// Has [`Daemon::run`] return soon.
    pub fn stop(&self) {
        // The only error is a counter so high that it is readable anyway.
        let _ = self.stop.write(1);
    }

    fn with<T>(&self, work: impl FnOnce(&mut Hub) -> T) -> Option<T> {
        self.hub.lock().as_mut().map(work)
    }
}

impl Daemon {
    /// Takes the runtime folder and the ports, restores what a predecessor left, and opens the
    /// socket. The counter files are there when this returns.
    ///
    /// It fails if there are ports to serve and none can be had.
    pub fn start(settings: Settings) -> Result<Self, Error> {
        let folder = Folder::claim(RuntimeDir::new(settings.runtime_dir.clone()))?;
        let server = settings.metrics_address.map(Server::start).transpose()?;
        let metrics_file = metrics_file(folder.dir.path(), settings.metrics_file.as_deref())?;
        if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
            // With a lower limit, clients are refused sooner, and that is logged.
            let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
        }
        let seed = getrandom::u64().map_err(|error| {
            Error::system("get random bytes")(std::io::Error::other(error.to_string()))
        })?;
        let fabric = settings.is_simulated.then(|| (Fabric::new(seed), std::time::Instant::now()));
        let (transport, reactor): (Box<dyn Transport>, _) = match &fabric {
            Some((fabric, _)) => {
                let reactor = Reactor::new().map_err(Error::system("set up epoll"))?;
                (Box::new(fabric.add_host("localhost").transport()), reactor)
            }
            None => {
                let umad =
                    UmadTransport::open_and_watch().map_err(|cause| Error::NoPort(cause.into()))?;
                let reactor = umad.reactor();
                (Box::new(umad), reactor)
            }
        };
        let scheduler = transport.scheduler();
        let mut config = settings.stack.clone();
        config.relisten_grace = config.relisten_grace.max(Duration::from_millis(500));
        let engine = Engine::new(transport, config);
        let hub = Hub::take_over(
            engine,
            settings,
            folder.dir.path(),
            (Arc::clone(&scheduler), reactor.clone()),
        )?;

        let stop = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
            .map_err(Error::system("open an eventfd"))?;
        let listener = folder.listen()?;
        for (fd, name) in [(listener.as_fd(), LISTENER), (stop.as_fd(), STOP)] {
            reactor
                .watch_named(fd, name, Interest::INPUT)
                .map_err(Error::system("set up epoll"))?;
        }

        let outlets = Outlets::new(folder.dir.path(), hub.folder_alarm(), metrics_file, server);
        let monitor = Monitor { hub: Arc::new(Mutex::new(Some(hub))), stop: Arc::new(stop) };
        if fabric.is_some() {
            let driven = monitor.clone();
            let driver = move || {
                let next = driven.with(|hub| {
                    let next = hub.turn();
                    hub.commit();
                    next.into_iter().chain(hub.next_commit()).min()
                });
                next.map_or(ControlFlow::Break(()), ControlFlow::Continue)
            };
            scheduler.start(Box::new(driver)).map_err(Error::system("start the fabric"))?;
        }
        let watched = monitor.clone();
        let mut daemon =
            Self { monitor, publisher: None, folder, listener, reactor, scheduler, fabric };
        daemon.publisher =
            Some(Publisher::start(outlets, move || watched.with(|hub| hub.status()))?);
        Ok(daemon)
    }

    /// The runtime folder.
    pub fn runtime_dir(&self) -> &std::path::Path {
        self.folder.dir.path()
    }

    /// A view for other threads.
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// Serves peers and clients until [`Monitor::stop`]. Then it sends nothing more, and leaves the
    /// journal and the socket for a successor, unless no client is left.
    pub fn run(self) -> Result<(), Error> {
        let mut ready = Vec::new();
        let mut next_tick = self.scheduler.now();
        let (mut next_turn, mut next_commit) = (Some(next_tick), None);
        loop {
            let due = Instant::earliest([next_turn, next_commit])
                .map_or(next_tick, |at| at.min(next_tick));
            let has_news = self.reactor.wait_until(Some(self.on_the_reactors_clock(due)));
            ready.clear();
            ready.extend(std::iter::from_fn(|| self.reactor.pop_named()));
            if ready.contains(&STOP) {
                return self.leave();
            }
            self.follow_the_clock();
            let now = self.scheduler.now();
            self.monitor.with(|hub| {
                for &name in &ready {
                    if name == LISTENER { self.accept(hub) } else { hub.serve(name) }
                }
                if self.fabric.is_none() && (has_news || next_turn.is_some_and(|at| at <= now)) {
                    next_turn = hub.turn();
                }
                if now >= next_tick {
                    hub.tick();
                    next_tick = now + TICK;
                    self.watch_listener(Interest::INPUT);
                }
                hub.commit();
                next_commit = hub.next_commit();
            });
            if let Some((fabric, _)) = &self.fabric {
                self.follow_the_clock();
                next_turn = fabric.next_event();
                next_commit = self.monitor.with(|hub| hub.next_commit()).flatten();
            }
        }
    }

    fn on_the_reactors_clock(&self, at: Instant) -> Instant {
        match self.fabric {
            Some(_) => self.reactor.now() + (at - self.scheduler.now()),
            None => at,
        }
    }

    /// Moves a simulated fabric on to the present, which gives the hub its turns.
    fn follow_the_clock(&self) {
        if let Some((fabric, began)) = &self.fabric {
            fabric.run_for(Instant::ZERO + began.elapsed() - fabric.now());
        }
    }

    fn accept(&self, hub: &mut Hub) {
        for _ in 0..ROUND {
            match self.listener.accept() {
                Ok((socket, _)) => hub.admit(socket),
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => return,
                Err(error) => {
                    tracing::warn!(
                        "cannot accept a client: {error}; raise the limit of open files"
                    );
                    // It stays readable, so it rests until the next tick.
                    return self.watch_listener(Interest { input: false, output: false });
                }
            }
        }
    }

    fn watch_listener(&self, interest: Interest) {
        if let Err(error) = self.reactor.watch_named(self.listener.as_fd(), LISTENER, interest) {
            tracing::warn!("cannot watch the socket: {error}");
        }
    }

    fn leave(mut self) -> Result<(), Error> {
        self.publisher = None;
        let mut hub = self.monitor.hub.lock().take();
        let has_no_successor = hub.as_mut().is_some_and(|hub| !hub.leave());
        without_lingering(|| drop(hub));
        if has_no_successor && let Err(error) = self.folder.vacate() {
            tracing::warn!(
                "cannot remove the socket: {error}; new clients will wait for a successor"
            );
        }
        without_lingering(|| drop(self));
        Ok(())
    }
}

/// Like a kill, unless [`Daemon::run`] has returned.
impl Drop for Daemon {
    fn drop(&mut self) {
        self.monitor.hub.lock().take();
        self.scheduler.wake();
    }
}
