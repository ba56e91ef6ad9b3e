//! The hub and the journal, for fuzz targets: no thread, no real clock, and no listening socket.

use std::ops::ControlFlow;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use mad_engine::Engine;
use mad_port::Transport;
use mad_sim::SimTransport;
use madstack_protocol::Status;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollTimeout};
use parking_lot::Mutex;

use crate::hub::Hub;
use crate::journal::Journal;
use crate::{Error, Settings};

/// A daemon that moves only when it is told to, or when its fabric does. To drop it is to kill it.
#[derive(Debug)]
pub struct Stepped {
    hub: Arc<Mutex<Hub>>,
    epoll: Arc<Epoll>,
}

impl Stepped {
    /// Takes over from the journal in `dir`.
    pub fn start(transport: SimTransport, settings: Settings, dir: &Path) -> Result<Self, Error> {
        let scheduler = transport.scheduler();
        let engine = Engine::new(Box::new(transport), settings.stack.clone());
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC);
        let epoll = Arc::new(epoll.map_err(Error::system("set up epoll"))?);
        let hub = Hub::take_over(engine, settings, dir, (scheduler.clone(), epoll.clone()))?;
        let hub = Arc::new(Mutex::new(hub));
        let driven = Arc::downgrade(&hub);
        let turn = move || match driven.upgrade() {
            Some(hub) => ControlFlow::Continue(hub.lock().turn()),
            None => ControlFlow::Break(()),
        };
        scheduler.start(Box::new(turn)).map_err(Error::system("start the driver"))?;
        Ok(Self { hub, epoll })
    }

    /// Takes a client on.
    pub fn admit(&self, socket: UnixStream) {
        self.hub.lock().admit(socket);
    }

    /// Serves each client that is ready, and says whether there was one.
    pub fn round(&self, is_tick: bool) -> bool {
        let (mut events, mut hub) = ([EpollEvent::empty(); 16], self.hub.lock());
        // Only a signal can make it fail, and then something may be ready.
        let Ok(count) = self.epoll.wait(&mut events, EpollTimeout::ZERO) else { return true };
        events[..count].iter().for_each(|event| hub.serve(event.data()));
        if is_tick {
            hub.tick();
        }
        hub.settle();
        count > 0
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
