//! The engine behind its lock, and the driver that turns it.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use foldhash::HashMap;
use mad_engine::{Cause, Config, Engine, Key, Notice};
use mad_port::{Driver, Scheduler, Transport};
use parking_lot::{Mutex, MutexGuard};

use crate::host_events::HostEvents;
use crate::mailbox::{Mailbox, Woken};

/// How long a stack that has lost its last handle goes on repeating its farewells.
const LINGER: Duration = Duration::from_secs(10);

/// What a handle's `Drop` wants done.
pub(crate) type Errand = Box<dyn FnOnce(&mut Engine) + Send>;

/// Callers and the driver take turns at the engine, so a MAD leaves on the thread that caused it.
#[derive(Debug)]
pub(crate) struct Shared {
    core: Mutex<Core>,
    errands: (Sender<Errand>, Receiver<Errand>),
    is_orphaned: AtomicBool,
    pub(crate) scheduler: Arc<dyn Scheduler>,
}

#[derive(Debug)]
pub(crate) struct Core {
    pub(crate) engine: Engine,
    pub(crate) host_events: HostEvents,
    mailboxes: HashMap<Key, Arc<Mailbox>>,
}

impl Core {
    /// Gives a new key its mailbox. This must precede the delivery of its first notice.
    pub(crate) fn open_mailbox(&mut self, key: Key) -> Arc<Mailbox> {
        Arc::clone(self.mailboxes.entry(key).or_default())
    }

    fn deliver(&mut self, woken: &mut Woken) {
        while let Some((key, notice)) = self.engine.poll_notice() {
            let mailbox = match notice.is_last() {
                true => self.mailboxes.remove(&key),
                false => self.mailboxes.get(&key).cloned(),
            };
            let Some(mailbox) = mailbox else { continue };
            let mut inbox = mailbox.lock();
            let child = match &notice {
                Notice::Requested(key, _) | Notice::LookupRequested(key, _) => {
                    Some(self.open_mailbox(*key))
                }
                Notice::Inbound(request) if !inbox.has_room_for(request) => {
                    self.engine.count_overload(request.from.port);
                    continue;
                }
                last if last.is_last() => {
                    inbox.orphans().into_iter().for_each(|key| self.engine.close(key));
                    None
                }
                _ => None,
            };
            inbox.put(notice, child, woken);
        }
        while let Some((_, event)) = self.engine.poll_host_event() {
            self.host_events.put(event, woken);
        }
    }
}

impl Shared {
    pub(crate) fn start(transport: impl Transport, config: Config) -> Result<Arc<Self>, Cause> {
        let scheduler = transport.scheduler();
        let engine = Engine::new(Box::new(transport), config);
        let shared = Arc::new(Self {
            core: Mutex::new(Core {
                engine,
                host_events: HostEvents::default(),
                mailboxes: HashMap::default(),
            }),
            errands: crossbeam_channel::unbounded(),
            is_orphaned: AtomicBool::new(false),
            scheduler,
        });
        shared.scheduler.start(Arc::clone(&shared).driver()).map_err(|error| {
            mad_port::Error::System { action: "start a thread".into(), cause: error.to_string() }
        })?;
        Ok(shared)
    }

    /// Works on the engine, then delivers what came of it.
    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut Core) -> T) -> T {
        self.finish(self.core.lock(), work)
    }

    /// Like [`Self::with`], but if the engine is in use, leaves the work to whoever has it next.
    pub(crate) fn without_waiting(&self, errand: impl FnOnce(&mut Engine) + Send + 'static) {
        match self.core.try_lock() {
            Some(core) => self.finish(core, |core| errand(&mut core.engine)),
            None => {
                self.errands.0.send(Box::new(errand)).expect("we hold the receiver");
                self.scheduler.wake();
            }
        }
    }

    fn finish<T>(&self, mut core: MutexGuard<'_, Core>, work: impl FnOnce(&mut Core) -> T) -> T {
        let mut woken = Woken::new();
        // Errands go first: a listener that was dropped must have freed its port.
        while !self.errands.1.is_empty()
            && let Ok(errand) = self.errands.1.try_recv()
        {
            errand(&mut core.engine);
            core.deliver(&mut woken);
        }
        let result = work(&mut core);
        core.deliver(&mut woken);
        drop(core);
        woken.into_iter().for_each(Waker::wake);
        result
    }

    /// The last handle has gone.
    pub(crate) fn orphan(&self) {
        self.without_waiting(|engine| {
            if !engine.is_busy() {
                engine.release_cm();
            }
        });
        self.is_orphaned.store(true, Ordering::Release);
        self.scheduler.wake();
    }

    fn driver(self: Arc<Self>) -> Driver {
        let mut last_turn = None;
        Box::new(move || {
            let is_orphaned = self.is_orphaned.load(Ordering::Acquire);
            let (next, is_busy) = self.with(|core| (core.engine.turn(), core.engine.is_busy()));
            if !is_orphaned {
                return ControlFlow::Continue(next);
            }
            let now = self.scheduler.now();
            match *last_turn.get_or_insert(now + LINGER) {
                last if is_busy && now < last => {
                    ControlFlow::Continue(Some(next.map_or(last, |next| next.min(last))))
                }
                _ => ControlFlow::Break(()),
            }
        })
    }
}
