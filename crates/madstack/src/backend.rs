//! Where a stack's work is done: by its own engine, or for the CM, by the daemon.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use mad_cm::{Connect, Lookup, Serves, Service};
use mad_engine::{Cause, Config, Decision, Engine, Key, Target};
use mad_port::{Scheduler, UmadTransport};
use madstack_protocol::Request;

use crate::Stack;
use crate::daemon::Link;
use crate::driver::Shared;
use crate::mailbox::Mailbox;
use crate::ticket::{Home, Ticket};

/// What all clones and handles of a stack share. The driver holds [`Shared`] but not this, so
/// dropping this means that the last user has gone.
pub(crate) struct Backend {
    /// A daemon's client opens the ports only if it wants them for another class.
    own: OnceLock<Result<Arc<Shared>, Cause>>,
    daemon: Option<(Link, Config)>,
    pub(crate) scheduler: Arc<dyn Scheduler>,
}

impl Backend {
    pub(crate) fn own(transport: impl mad_port::Transport, config: Config) -> Result<Self, Cause> {
        let shared = Shared::start(transport, config)?;
        Ok(Self { scheduler: Arc::clone(&shared.scheduler), own: Ok(shared).into(), daemon: None })
    }

    pub(crate) fn of_daemon(link: Link, config: Config) -> Self {
        Self { own: OnceLock::new(), scheduler: link.scheduler(), daemon: Some((link, config)) }
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.own.get().into_iter().flatten().for_each(|shared| shared.orphan());
    }
}

/// The stack's own engine.
impl Stack {
    pub(crate) fn open_engine(&self) -> Result<&Shared, Cause> {
        let opened = self.0.own.get_or_init(|| {
            let config = self.0.daemon.as_ref().map(|(_, config)| config.clone());
            Shared::start(UmadTransport::open()?, config.unwrap_or_default())
        });
        opened.as_deref().map_err(Clone::clone)
    }

    pub(crate) fn has_engine(&self) -> bool {
        self.0.own.get().is_some_and(Result::is_ok)
    }

    pub(crate) fn shared(&self) -> &Shared {
        self.open_engine().expect("a handle of the engine exists only once that is open")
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
        opened.map(|(key, mailbox)| Ticket {
            stack: self.clone(),
            key,
            mailbox,
            home: Home::Engine,
        })
    }
}

/// The calls that go to the daemon if there is one.
impl Stack {
    pub(crate) fn link(&self) -> Option<&Link> {
        self.0.daemon.as_ref().map(|(link, _)| link)
    }

    /// Takes hold of a key of the CM, wherever that runs.
    pub(crate) fn cm_ticket(&self, (key, mailbox): (Key, Arc<Mailbox>)) -> Ticket {
        let home = if self.link().is_some() { Home::Daemon } else { Home::Engine };
        Ticket { stack: self.clone(), key, mailbox, home }
    }

    pub(crate) fn begin_listen(
        &self,
        service: Service,
        serves: Serves,
        backlog: usize,
    ) -> Result<(Ticket, Service), Cause> {
        let (opened, service) = match self.link() {
            Some(link) => link.listen(service, serves, backlog)?,
            None => self.shared().with(|core| {
                let (key, service) = core.engine.listen(service, serves, backlog)?;
                Ok::<_, Cause>(((key, core.open_mailbox(key)), service))
            })?,
        };
        Ok((self.cm_ticket(opened), service))
    }

    pub(crate) fn start_serving(&self, handle: Key, serves: Serves, backlog: usize) {
        match self.link() {
            Some(link) => link.say(handle, Request::StartServing { handle, serves, backlog }),
            None => self.with_engine(|engine| engine.start_serving(handle, serves, backlog)),
        }
    }

    pub(crate) fn begin_connect(&self, target: Target, connect: Connect) -> Result<Ticket, Cause> {
        Ok(match self.for_daemon(target) {
            Some((link, target)) => {
                // The daemon would end a client whose private data overran the frame.
                connect.check(target.service())?;
                let connect = Box::new(connect);
                self.cm_ticket(link.begin(|handle| Request::Connect { handle, target, connect }))
            }
            None => self.begin(|engine| engine.connect(target, connect)),
        })
    }

    pub(crate) fn begin_lookup(&self, target: Target, lookup: Lookup) -> Result<Ticket, Cause> {
        Ok(match self.for_daemon(target) {
            Some((link, target)) => {
                lookup.check(target.service())?;
                self.cm_ticket(link.begin(|handle| Request::Lookup { handle, target, lookup }))
            }
            None => self.begin(|engine| engine.lookup(target, lookup)),
        })
    }

    pub(crate) fn begin_route(&self, target: Target) -> Ticket {
        match self.for_daemon(target) {
            Some((link, target)) => {
                self.cm_ticket(link.begin(|handle| Request::FindRoute { handle, target }))
            }
            None => self.begin(|engine| engine.find_route(target)),
        }
    }

    fn for_daemon(&self, target: Target) -> Option<(&Link, Box<Target>)> {
        let (link, config) = self.0.daemon.as_ref()?;
        Some((link, Box::new(target.mapped_by(&config.address_map))))
    }

    /// Passes on a decision that has been checked.
    pub(crate) fn decide(&self, handle: Key, decision: &Decision) {
        match self.link() {
            Some(link) => link.say(handle, Request::Decide { handle, decision: decision.clone() }),
            None => self.with_engine(|engine| engine.decide(handle, decision)),
        }
    }

    pub(crate) fn begin_sleep(&self, duration: Duration) -> Ticket {
        match self.link() {
            Some(link) => self.cm_ticket(link.sleep(duration)),
            None => self.begin(|engine| engine.sleep(duration)),
        }
    }
}
