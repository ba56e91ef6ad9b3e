//! The hub for seeded tests and fuzz targets: no thread, no real clock, and no listening socket.

use std::ops::ControlFlow;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use mad_agent::Instant;
use mad_engine::{Engine, Status};
use mad_port::{Reactor, Scheduler, Transport};
use mad_sim::SimTransport;
use parking_lot::Mutex;

use crate::hub::Hub;
use crate::{Error, Settings};

/// How far a daemon takes each change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// Not even into the journal.
    Memory,
    /// Into the journal, and no further.
    Journal,
    /// To the peers too.
    Peers,
    /// To the clients too, as a real daemon does.
    Clients,
}

/// A daemon that moves only when it is told to, or when its fabric does. To drop it is to kill it.
#[derive(Debug)]
pub struct Stepped {
    hub: Arc<Mutex<(Hub, Reach)>>,
    reactor: Reactor,
    scheduler: Arc<dyn Scheduler>,
}

/// Returns when it must be called again.
fn commit((hub, reach): &mut (Hub, Reach)) -> Option<Instant> {
    let steps: [fn(&mut Hub); 3] = [Hub::write_journal, Hub::send_to_peers, Hub::write_to_clients];
    steps.iter().take(*reach as usize).for_each(|step| step(hub));
    hub.next_commit().filter(|_| *reach == Reach::Clients)
}

impl Stepped {
    /// Takes over from the journal in `dir`.
    pub fn start(transport: SimTransport, settings: Settings, dir: &Path) -> Result<Self, Error> {
        let scheduler = transport.scheduler();
        let engine = Engine::new(Box::new(transport), settings.stack.clone());
        let reactor = Reactor::new().map_err(Error::system("set up epoll"))?;
        let hub = Hub::take_over(engine, settings, dir, (scheduler.clone(), reactor.clone()))?;
        let hub = Arc::new(Mutex::new((hub, Reach::Clients)));
        let driven = Arc::downgrade(&hub);
        let turn = move || {
            let Some(hub) = driven.upgrade() else { return ControlFlow::Break(()) };
            let mut hub = hub.lock();
            let next = hub.0.turn();
            ControlFlow::Continue(next.into_iter().chain(commit(&mut hub)).min())
        };
        scheduler.start(Box::new(turn)).map_err(Error::system("start the driver"))?;
        Ok(Self { hub, reactor, scheduler })
    }

    /// Has it stop short from now on, as a daemon does that is killed in the middle of a round.
    pub fn limit(&self, reach: Reach) {
        self.hub.lock().1 = reach;
    }

    /// Takes a client on.
    pub fn admit(&self, socket: UnixStream) {
        self.hub.lock().0.admit(socket);
    }

    /// Serves each client that is ready, and says whether there was one.
    pub fn round(&self, is_tick: bool) -> bool {
        self.reactor.wait_until(Some(Instant::ZERO));
        let ready: Vec<_> = std::iter::from_fn(|| self.reactor.pop_named()).collect();
        let mut hub = self.hub.lock();
        ready.iter().for_each(|&client| hub.0.serve(client));
        if is_tick {
            hub.0.tick();
        }
        commit(&mut hub).into_iter().for_each(|due| self.scheduler.wake_by(due));
        !ready.is_empty()
    }

    /// Its counters and the sizes of its tables.
    pub fn status(&self) -> Status {
        self.hub.lock().0.status()
    }
}

impl Drop for Stepped {
    fn drop(&mut self) {
        // The driver then ends, and lets go of the transport.
        self.scheduler.wake();
    }
}
