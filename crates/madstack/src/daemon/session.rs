//! A client's side of its session: keeping its handles in step with each daemon in turn.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use mad_agent::Instant;
use mad_cm::End;
use mad_engine::protocol::{
    Encoding, Question, REVISION, Request, Response, RuntimeDir, Token, VERSION,
};
use mad_engine::{Access, Cause, Config, Handle, Notice, PortStatus};
use mad_port::{HostEvent, Reactor, Scheduler};
use mad_wire::Class;

use super::keepalive::{CHECK_INTERVAL, Keepalive, TIMEOUT, Verdict};
use super::socket::Socket;
use crate::handles::Handles;

/// How soon we try again to connect, until the daemon has been away for [`TIMEOUT`].
const RECONNECT_INTERVAL: Duration = Duration::from_millis(50);
/// The handle of a question that only asks whether the daemon runs. No other has this number.
const PROBE: Handle = Handle(u64::MAX);

#[derive(Debug)]
pub(crate) struct Session {
    dir: RuntimeDir,
    reactor: Reactor,
    socket: Option<Socket>,
    /// Since when no daemon has welcomed us. While there is one, requests go out at once.
    away_since: Option<Instant>,
    next_connect: Instant,
    keepalive: Keepalive,
    token: Option<Token>,
    /// Why the daemon refused our first hello.
    refusal: Option<Cause>,
    pub(super) class: Class,
    pub(crate) revision: u32,
    pub(crate) ports: Arc<[PortStatus]>,
    pub(crate) host_events: Vec<HostEvent>,
    /// How many handles wait for the outcome of a request.
    awaited: usize,
    last_arrival: Handle,
}

impl Session {
    /// Says hello to the daemon that `config` means. `None` if the stack is to use the port itself.
    pub(super) fn open(config: &Config) -> Result<Option<Self>, Cause> {
        if config.access == Access::Direct {
            return Ok(None);
        }
        let dir = RuntimeDir::new(config.runtime_dir.clone());
        let system = |error: io::Error| {
            let action = format!("reach the daemon in {:?}", dir.path());
            Cause::from(mad_port::Error::System { action, cause: error.to_string() })
        };
        let mut session = Self {
            dir: dir.clone(),
            reactor: Reactor::new().map_err(system)?,
            socket: None,
            away_since: None,
            next_connect: Instant::ZERO,
            keepalive: Keepalive::default(),
            token: None,
            refusal: None,
            class: Class::CM,
            revision: 0,
            ports: Arc::default(),
            host_events: Vec::new(),
            awaited: 0,
            last_arrival: Handle(0),
        };
        session.hang_up();
        match session.connect().map_err(|error| (error.kind(), error)) {
            Ok(()) | Err((ErrorKind::ConnectionRefused | ErrorKind::WouldBlock, _)) => {
                Ok(Some(session))
            }
            Err((ErrorKind::NotFound | ErrorKind::NotADirectory, _)) => match config.access {
                Access::Auto => Ok(None),
                _ => Err(Cause::NoDaemon { dir: dir.path().into() }),
            },
            Err((_, error)) => Err(system(error)),
        }
    }

    pub(crate) fn scheduler(&self) -> Arc<dyn Scheduler> {
        Arc::new(self.reactor.clone())
    }

    /// Makes a request about a handle, now or once a daemon is there.
    pub(crate) fn submit(&mut self, handles: &mut Handles, handle: Handle, request: Request) {
        if let Some(refusal) = &self.refusal {
            return handles.deliver(handle, Notice::Failed(refusal.clone()));
        }
        let Some(replay) = handles.replay(handle) else { return };
        if let (Some(socket), None) = (&mut self.socket, self.away_since) {
            socket.queue(&request);
            replay.was_sent = true;
        }
        let (now, was_awaited) = (self.reactor.now(), replay.is_awaited);
        replay.on_request(now, request);
        self.awaited += usize::from(replay.is_awaited && !was_awaited);
        if let Some(check) = self.keepalive.on_request(now) {
            self.reactor.wake_by(check);
        }
    }

    pub(crate) fn close(&mut self, handles: &mut Handles, handle: Handle) {
        match handles.replay(handle) {
            Some(replay) if replay.is_in_timewait() => {}
            // The daemon keeps nothing for these.
            Some(replay) if replay.is_question() => self.on_notice(handles, handle, Notice::Done),
            _ => self.submit(handles, handle, Request::Close { handle }),
        }
    }

    pub(crate) fn flush(&mut self) {
        self.socket.iter_mut().for_each(Socket::flush);
    }

    /// Whether any request waits for its outcome.
    pub(crate) const fn is_busy(&self) -> bool {
        self.awaited > 0
    }

    pub(crate) fn has_unsent(&mut self) -> bool {
        self.flush();
        self.socket.as_ref().map_or(self.is_busy(), Socket::is_blocked)
    }

    fn connect(&mut self) -> io::Result<()> {
        let now = self.reactor.now();
        let is_recent = self.away_since.is_some_and(|since| now - since < TIMEOUT);
        self.next_connect = now + if is_recent { RECONNECT_INTERVAL } else { CHECK_INTERVAL };
        let hello = Request::Hello { version: VERSION, session: self.token };
        self.socket = Some(Socket::connect(&self.dir, &self.reactor, &hello)?);
        Ok(())
    }

    fn hang_up(&mut self) {
        let now = self.reactor.now();
        self.socket = None;
        self.away_since.get_or_insert(now);
        self.keepalive.on_hang_up(now);
    }

    /// Takes what has come and what is due, and returns when it must be called again.
    pub(crate) fn turn(&mut self, handles: &mut Handles, buffer: &mut [u8]) -> Option<Instant> {
        let now = self.reactor.now();
        if let Some(socket) = &mut self.socket {
            let is_there = socket.fill(buffer);
            while let Some(response) = self.socket.as_mut().and_then(Socket::take) {
                self.on_response(handles, response);
                if self.away_since.is_none() {
                    self.keepalive.on_response(now);
                }
            }
            if !is_there {
                self.hang_up();
            }
        // A caller that takes the turn may be in another network namespace than the session.
        } else if now >= self.next_connect && self.reactor.return_to_own_thread() {
            // We try again soon, whatever the cause.
            let _ = self.connect();
        }
        match self.keepalive.check(now, self.is_busy() || self.away_since.is_some()) {
            Verdict::Wait => {}
            Verdict::Probe => self.queue(&Request::Ask { handle: PROBE, question: Question::Sync }),
            Verdict::TimedOut => self.time_out(handles, now),
        }
        let connect = self.socket.is_none().then_some(self.next_connect);
        Instant::earliest([connect, self.keepalive.next_check()])
    }

    fn queue(&mut self, request: &Request) {
        self.socket.iter_mut().for_each(|socket| socket.queue(request));
    }

    /// Ends the work that has waited too long. A successor, if one comes, is told to close it.
    fn time_out(&mut self, handles: &mut Handles, now: Instant) {
        let cause = Cause::DaemonAway { dir: self.dir.path().into(), waited: TIMEOUT };
        for handle in if self.is_busy() { handles.of_daemon() } else { Vec::new() } {
            let Some(replay) = handles.replay(handle).filter(|it| it.is_awaited) else { continue };
            if replay.requests.last().is_some_and(|&(made, _)| now - made < TIMEOUT) {
                continue;
            } else if replay.is_open_connection() {
                (replay.is_awaited, self.awaited) = (false, self.awaited - 1);
                self.on_notice(handles, handle, Notice::PathLoaded(Err(cause.clone())));
            } else if replay.can_begin_again() {
                self.on_notice(handles, handle, Notice::Failed(cause.clone()));
            } else {
                self.lose(handles, handle);
            }
        }
    }

    fn lose(&mut self, handles: &mut Handles, handle: Handle) {
        self.on_notice(handles, handle, Notice::Closed(End::Lost));
        self.on_notice(handles, handle, Notice::Done);
    }

    fn on_response(&mut self, handles: &mut Handles, response: Response) {
        match response {
            Response::Welcome {
                session, is_resumed, class, ports, revision, is_behind, ..
            } => {
                (self.token, self.class, self.revision) = (Some(session), class, revision);
                self.away_since = None;
                self.note_missed_failovers(&ports);
                self.set_ports(ports);
                if let (Some(socket), REVISION) = (&mut self.socket, revision) {
                    socket.encoding = Encoding::Compact;
                }
                if revision >= 1 {
                    self.queue(&Request::WatchHost);
                }
                self.resume(handles, is_resumed, is_behind || !is_resumed);
            }
            Response::Ports(ports) => self.set_ports(ports),
            Response::Host(event) => self.host_events.push(event),
            Response::Goodbye { reason } => {
                self.next_connect = self.reactor.now() + CHECK_INTERVAL;
                self.hang_up();
                if self.token.is_none() {
                    let reason = reason.escape_debug();
                    let cause = Cause::Daemon(format!("the daemon refuses this client: {reason}"));
                    for handle in handles.of_daemon() {
                        self.on_notice(handles, handle, Notice::Failed(cause.clone()));
                    }
                    self.refusal = Some(cause);
                }
            }
            other => {
                if let Some((handle, notice)) = other.into_notice() {
                    self.on_notice(handles, handle, notice);
                }
            }
        }
    }

    /// While no daemon watched, an interface may have got another hardware address.
    fn note_missed_failovers(&mut self, ports: &[PortStatus]) {
        let before = || self.ports.iter().flat_map(|status| &status.port.interfaces);
        let now = ports.iter().flat_map(|status| &status.port.interfaces);
        let changed = now.filter(|new| {
            before()
                .any(|old| old.index == new.index && old.hardware_address != new.hardware_address)
        });
        self.host_events.extend(changed.map(|it| HostEvent::Failover {
            interface: it.index,
            hardware_address: it.hardware_address.clone(),
        }));
    }

    fn set_ports(&mut self, ports: Vec<PortStatus>) {
        let before = std::mem::replace(&mut self.ports, ports.into());
        let ids = before.iter().map(|status| status.port.id);
        let gone = ids.filter(|&id| self.ports.iter().all(|status| status.port.id != id));
        self.host_events.extend(gone.map(HostEvent::PortRemoved));
    }

    /// Asks after each handle that the daemon should know, and then makes again, in their order,
    /// the requests that it may not have heard.
    fn resume(&mut self, handles: &mut Handles, is_known: bool, is_behind: bool) {
        if !is_known {
            self.last_arrival = Handle(0);
        }
        let mut requests = Vec::new();
        for handle in handles.of_daemon() {
            let Some(replay) = handles.replay(handle) else { continue };
            let begins_again =
                replay.can_begin_again() && !(is_behind && replay.may_have_reached_peer());
            if !begins_again && !is_known {
                self.lose(handles, handle);
                continue;
            } else if !begins_again {
                self.queue(&Request::Check { handle, phase: replay.phase });
            }
            let skipped = usize::from(replay.can_begin_again() && !begins_again);
            requests.extend_from_slice(&replay.requests[skipped..]);
            replay.was_sent = true;
        }
        requests.sort_by_key(|&(made, _)| made);
        requests.iter().for_each(|(_, request)| self.queue(request));
    }

    /// Delivers a notice, unless it has come before.
    fn on_notice(&mut self, handles: &mut Handles, handle: Handle, notice: Notice) {
        let arrival = notice.arrival();
        let is_repeat = arrival.is_some_and(|arrival| arrival <= self.last_arrival);
        self.last_arrival = self.last_arrival.max(arrival.unwrap_or(Handle(0)));
        let Some(replay) = handles.replay(handle).filter(|_| !is_repeat) else {
            // The daemon has something that we have given up, or never wanted.
            let handle = arrival.unwrap_or(handle);
            if !notice.is_last() && handles.get(handle).is_none() {
                self.queue(&Request::Close { handle });
            }
            return;
        };
        let was_awaited = replay.is_awaited;
        let is_new = replay.on_notice(&notice);
        self.awaited -= usize::from(was_awaited && !replay.is_awaited);
        if is_new {
            handles.deliver(handle, notice);
        }
    }
}
