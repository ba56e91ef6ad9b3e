//! A session behind its lock, and the thread that reads for it.

use std::io::ErrorKind;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, TryRecvError};
use mad_cm::{Mode, Serves, Service};
use mad_engine::{Access, Cause, Config, Key};
use mad_port::{HostEvent, Reactor, Scheduler};
use madstack_protocol::{Answer, Handle, PortStatus, Question, Request, Response, RuntimeDir};
use parking_lot::{Condvar, Mutex};

use super::session::{KNOCK_SOON, PATIENCE, Session};
use crate::mailbox::Mailbox;

/// A stack's way to its daemon. Callers write to the socket themselves, and never wait to.
#[derive(Debug)]
pub(crate) struct Link(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    session: Mutex<Session>,
    turned: Condvar,
    reactor: Reactor,
    is_orphaned: AtomicBool,
}

impl Link {
    /// Joins the daemon that `config` means. `None` if the stack is to use the port itself.
    pub(crate) fn open(config: &Config) -> Result<Option<Self>, Cause> {
        let dir = RuntimeDir::new(config.runtime_dir.clone());
        let system = |error: std::io::Error| {
            let action = format!("reach the daemon in {:?}", dir.path());
            mad_port::Error::System { action, cause: error.to_string() }
        };
        if config.access == Access::Direct {
            return Ok(None);
        }
        let reactor = Reactor::new().map_err(system)?;
        let mut session = Session::new(dir.clone(), reactor.clone());
        match session.knock().map_err(|error| (error.kind(), error)) {
            Ok(()) | Err((ErrorKind::ConnectionRefused | ErrorKind::WouldBlock, _)) => {}
            Err((ErrorKind::NotFound | ErrorKind::NotADirectory, _)) => {
                let no_daemon = Cause::NoDaemon { dir: dir.path().into() };
                return if config.access == Access::Auto { Ok(None) } else { Err(no_daemon) };
            }
            Err((_, error)) => return Err(system(error).into()),
        }
        if config.capture.is_some() {
            return Err(Cause::Daemon(
                "the CM's MADs do not pass through its clients, so they cannot capture them; \
                 give --capture to the daemon, or use --direct"
                    .into(),
            ));
        }
        session.flush();
        let (session, turned, is_orphaned) =
            (Mutex::new(session), Condvar::new(), AtomicBool::new(false));
        let link = Self(Arc::new(Shared { session, turned, reactor, is_orphaned }));
        link.0.reactor.start(Arc::clone(&link.0).driver()).map_err(system)?;
        link.await_welcome(config.cm.mode).map(|()| Some(link))
    }

    fn await_welcome(&self, wanted: Mode) -> Result<(), Cause> {
        let mut session = self.0.session.lock();
        let is_unanswered =
            |session: &mut Session| session.away_since.is_some() && session.goodbye.is_none();
        self.0.turned.wait_while_for(&mut session, is_unanswered, PATIENCE);
        if let Some(reason) = &session.goodbye {
            Err(Cause::Daemon(format!("the daemon refuses this client: {}", reason.escape_debug())))
        } else if session.away_since.is_some() {
            Err(session.away())
        } else if wanted.is_beside_kernel() && wanted.class() != session.class {
            Err(Cause::Daemon(format!(
                "the daemon speaks on class {:#04x}, not {:#04x}; leave --beside-kernel to the \
                 daemon, or use --direct",
                session.class.0,
                wanted.class().0,
            )))
        } else {
            Ok(())
        }
    }

    pub(crate) fn scheduler(&self) -> Arc<dyn Scheduler> {
        Arc::new(self.0.reactor.clone())
    }

    pub(crate) fn ports(&self) -> Arc<[PortStatus]> {
        Arc::clone(&self.0.session.lock().ports)
    }

    pub(crate) fn take_host_events(&self, watcher: &Waker) -> Vec<HostEvent> {
        self.0.session.lock().host_events.take(watcher)
    }

    /// Makes a handle with the request that opens it.
    pub(crate) fn begin(&self, request: impl FnOnce(Handle) -> Request) -> (Key, Arc<Mailbox>) {
        self.0.with(|session| {
            let (handle, held) = session.open();
            let mailbox = Arc::clone(&held.mailbox);
            session.say(handle, request(handle));
            (handle, mailbox)
        })
    }

    pub(crate) fn say(&self, handle: Handle, request: Request) {
        self.0.with(|session| session.say(handle, request));
    }

    pub(crate) fn close(&self, handle: Handle) {
        self.0.with(|session| session.close(handle));
    }

    /// Leaves the request in the socket's buffer. At the latest, the look at the pulse sends it.
    pub(crate) fn close_with_next(&self, handle: Handle) {
        self.0.session.lock().close(handle);
    }

    pub(crate) fn close_all(&self) {
        self.0.with(|session| {
            let open = session.handles.iter().filter(|(handle, held)| {
                held.caller.is_none() && session.sleeps.get(**handle).is_none()
            });
            let handles: Vec<Handle> = open.map(|(&handle, _)| handle).collect();
            handles.into_iter().for_each(|handle| session.close(handle));
        });
    }

    pub(crate) fn sleep(&self, duration: Duration) -> (Key, Arc<Mailbox>) {
        let opened = self.0.with(|session| {
            let (handle, held) = session.open();
            let mailbox = Arc::clone(&held.mailbox);
            session.sleeps.set(handle, self.0.reactor.now() + duration);
            (handle, mailbox)
        });
        self.0.reactor.wake();
        opened
    }

    pub(crate) fn flush(&self) -> (Key, Arc<Mailbox>) {
        self.0.with(|session| {
            let handle = session.begin_flush();
            (handle, Arc::clone(&session.handles[&handle].mailbox))
        })
    }

    pub(crate) fn listen(
        &self,
        service: Service,
        serves: Serves,
        backlog: usize,
    ) -> Result<(Opened, Service), Cause> {
        self.call(|handle| Request::Listen { handle, service, serves, backlog }).and_then(bound)
    }

    /// Like [`Self::listen`] with `Serves::Nothing`, `count` times in one exchange.
    pub(crate) fn bind_many(
        &self,
        service: Service,
        count: usize,
    ) -> Vec<Result<(Opened, Service), Cause>> {
        let bind =
            |handle| Request::Listen { handle, service, serves: Serves::Nothing, backlog: 1 };
        let calls: Vec<Call> =
            self.0.with(|session| (0..count).map(|_| Call::begin(session, bind)).collect());
        let deadline = Instant::now() + PATIENCE;
        calls.into_iter().map(|call| self.finish(call, deadline).and_then(bound)).collect()
    }

    pub(super) fn ask(&self, question: Question) -> Result<Answer, Cause> {
        match self.call(|handle| Request::Ask { handle, question })? {
            (_, Response::Answer { answer, .. }) => Ok(answer),
            _ => Err(Cause::Closed),
        }
    }

    /// Blocks until the daemon answers, or has had its time.
    fn call(&self, request: impl FnOnce(Handle) -> Request) -> Result<(Opened, Response), Cause> {
        self.finish(self.0.with(|session| Call::begin(session, request)), Instant::now() + PATIENCE)
    }

    fn finish(
        &self,
        Call { opened, answer }: Call,
        deadline: Instant,
    ) -> Result<(Opened, Response), Cause> {
        // The channel's own wait yields the CPU again and again, which on a busy host takes long.
        let mut outcome = Err(TryRecvError::Empty);
        let is_unanswered = |_: &mut Session| {
            outcome = answer.try_recv();
            matches!(outcome, Err(TryRecvError::Empty))
        };
        self.0.turned.wait_while_until(&mut self.0.session.lock(), is_unanswered, deadline);
        match outcome {
            Ok(answer) => Ok((opened, answer?)),
            Err(TryRecvError::Disconnected) => Err(Cause::Closed),
            Err(TryRecvError::Empty) => Err(self.0.with(|session| {
                session.close(opened.0);
                session.away()
            })),
        }
    }
}

type Opened = (Key, Arc<Mailbox>);

/// A request whose caller blocks for the answer.
struct Call {
    opened: Opened,
    answer: Receiver<Result<Response, Cause>>,
}

impl Call {
    fn begin(session: &mut Session, request: impl FnOnce(Handle) -> Request) -> Self {
        let (caller, answer) = crossbeam_channel::bounded(1);
        let (handle, held) = session.open();
        held.caller = Some(caller);
        let opened = (handle, Arc::clone(&held.mailbox));
        session.say(handle, request(handle));
        Self { opened, answer }
    }
}

fn bound((opened, response): (Opened, Response)) -> Result<(Opened, Service), Cause> {
    match response {
        Response::Listening { service, .. } => Ok((opened, service)),
        _ => Err(Cause::Closed),
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.0.is_orphaned.store(true, Ordering::Release);
        self.0.reactor.wake();
    }
}

impl Shared {
    fn with<T>(&self, work: impl FnOnce(&mut Session) -> T) -> T {
        let mut session = self.session.lock();
        let result = work(&mut session);
        session.flush();
        let woken = std::mem::take(&mut session.woken);
        drop(session);
        woken.into_iter().for_each(Waker::wake);
        result
    }

    fn driver(self: Arc<Self>) -> mad_port::Driver {
        let (mut buffer, mut last_turn) = (vec![0; 64 << 10], None);
        Box::new(move || {
            let is_orphaned = self.is_orphaned.load(Ordering::Acquire);
            let (next, has_unsent) =
                self.with(|session| (session.turn(&mut buffer), session.has_unsent()));
            self.turned.notify_all();
            let now = self.reactor.now();
            match is_orphaned {
                false => ControlFlow::Continue(next),
                // Once the socket closes, the daemon does the rest.
                true if has_unsent && now < *last_turn.get_or_insert(now + PATIENCE) => {
                    ControlFlow::Continue(Some(now + KNOCK_SOON))
                }
                true => ControlFlow::Break(()),
            }
        })
    }
}
