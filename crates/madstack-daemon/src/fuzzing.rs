//! The hub and the journal, for fuzz targets: no thread, no real clock, and no listening socket.

use std::ops::ControlFlow;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use mad_agent::Instant;
use mad_engine::Engine;
use mad_port::{Reactor, Scheduler, Transport};
use mad_sim::SimTransport;
use madstack_protocol::Status;
use parking_lot::Mutex;

use crate::hub::Hub;
use crate::journal::Journal;
use crate::{Error, Settings};

/// A daemon that moves only when it is told to, or when its fabric does. To drop it is to kill it.
#[derive(Debug)]
pub struct Stepped {
    hub: Arc<Mutex<Hub>>,
    reactor: Reactor,
    scheduler: Arc<dyn Scheduler>,
}

impl Stepped {
    /// Takes over from the journal in `dir`.
    pub fn start(transport: SimTransport, settings: Settings, dir: &Path) -> Result<Self, Error> {
        let scheduler = transport.scheduler();
        let engine = Engine::new(Box::new(transport), settings.stack.clone());
        let reactor = Reactor::new().map_err(Error::system("set up epoll"))?;
        let hub = Hub::take_over(engine, settings, dir, (scheduler.clone(), reactor.clone()))?;
        let hub = Arc::new(Mutex::new(hub));
        let driven = Arc::downgrade(&hub);
        let turn = move || match driven.upgrade() {
            Some(hub) => ControlFlow::Continue(hub.lock().turn_and_settle()),
            None => ControlFlow::Break(()),
        };
        scheduler.start(Box::new(turn)).map_err(Error::system("start the driver"))?;
        Ok(Self { hub, reactor, scheduler })
    }

    /// Takes a client on.
    pub fn admit(&self, socket: UnixStream) {
        self.hub.lock().admit(socket);
    }

    /// Serves each client that is ready, and says whether there was one.
    pub fn round(&self, is_tick: bool) -> bool {
        self.reactor.wait_until(Some(Instant::ZERO));
        let ready: Vec<_> = std::iter::from_fn(|| self.reactor.pop_named()).collect();
        let mut hub = self.hub.lock();
        ready.iter().for_each(|&client| hub.serve(client));
        if is_tick {
            hub.tick();
        }
        hub.settle();
        hub.next_settling().into_iter().for_each(|due| self.scheduler.wake_by(due));
        !ready.is_empty()
    }

    /// Its counters and the sizes of its tables.
    pub fn status(&self) -> Status {
        self.hub.lock().status()
    }
}

/// The records of the journal in `dir`, each as it would be written again.
pub fn records(dir: &Path) -> Result<Vec<Vec<u8>>, Error> {
    let mut records = Vec::new();
    Journal::open(dir, |record| {
        let (mut bytes, text) = (Vec::new(), "what was read can be written");
        let mut serializer = rmp_serde::Serializer::new(&mut bytes).with_human_readable();
        serde::Serialize::serialize(&record, &mut serializer).expect(text);
        records.push(bytes);
    })?;
    Ok(records)
}
