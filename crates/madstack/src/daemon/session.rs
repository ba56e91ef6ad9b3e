//! A client's side of its session: its handles, and keeping them in step with each daemon in turn.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use mad_agent::{Instant, Timers};
use mad_cm::End;
use mad_engine::{Cause, Key, Notice};
use mad_port::{HostEvent, Reactor, Scheduler};
use mad_wire::Class;
use madstack_protocol::{
    Answer, Handle, PortStatus, Question, Request, Response, RuntimeDir, Token, VERSION,
};

use super::held::Held;
use super::pulse::{Finding, Pulse};
use super::socket::Socket;
use crate::host_events::HostEvents;
use crate::mailbox::Woken;

/// How long work waits for a daemon that is away.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// How often we knock meanwhile, and after that.
pub(super) const KNOCK_SOON: Duration = Duration::from_millis(50);
pub(super) const KNOCK_LATER: Duration = Duration::from_millis(500);
/// The handle of a question that only asks whether the daemon runs. No other has this number.
const PROBE: Handle = Key(u64::MAX);

#[derive(Debug)]
pub(super) struct Session {
    pub(super) dir: RuntimeDir,
    reactor: Reactor,
    socket: Option<Socket>,
    /// Since when no daemon has welcomed us. While there is one, requests go out at once.
    pub(super) away_since: Option<Instant>,
    next_knock: Instant,
    pulse: Pulse,
    token: Option<Token>,
    /// Why a daemon last ended or refused us.
    pub(super) goodbye: Option<String>,
    pub(super) class: Class,
    pub(super) ports: Arc<[PortStatus]>,
    pub(super) host_events: HostEvents,

    pub(super) handles: BTreeMap<Handle, Held>,
    unsettled: BTreeSet<Handle>,
    /// Flushes that the daemon has answered, and that wait for the unsettled.
    flushes: Vec<Handle>,
    pub(super) sleeps: Timers<Handle>,
    last_opened: u64,
    last_arrival: Handle,
    pub(super) woken: Woken,
}

impl Session {
    pub(super) fn new(dir: RuntimeDir, reactor: Reactor) -> Self {
        Self {
            away_since: Some(reactor.now()),
            next_knock: Instant::ZERO,
            pulse: Pulse::Unwatched,
            dir,
            reactor,
            socket: None,
            token: None,
            goodbye: None,
            class: Class::CM,
            ports: Arc::default(),
            host_events: HostEvents::default(),
            handles: BTreeMap::new(),
            unsettled: BTreeSet::new(),
            flushes: Vec::new(),
            sleeps: Timers::default(),
            last_opened: 0,
            last_arrival: Key(0),
            woken: Woken::new(),
        }
    }

    pub(super) fn open(&mut self) -> (Handle, &mut Held) {
        self.last_opened += 2;
        let handle = Key(self.last_opened - 1);
        (handle, self.handles.entry(handle).or_insert_with(Held::new))
    }

    /// Says something about a handle, now or once a daemon is there.
    pub(super) fn say(&mut self, handle: Handle, request: Request) {
        let Some(held) = self.handles.get_mut(&handle) else { return };
        if let (Some(socket), None) = (&mut self.socket, self.away_since) {
            socket.queue(&request);
        }
        let now = self.reactor.now();
        held.remember(now, request);
        if let Some(look) = self.pulse.watch(now) {
            self.reactor.wake_by(look);
        }
        if held.is_unsettled() {
            self.unsettled.insert(handle);
        }
    }

    pub(super) fn close(&mut self, handle: Handle) {
        let Some(held) = self.handles.get(&handle) else { return };
        match held.replay.first() {
            _ if held.is_in_timewait() => {}
            // The daemon keeps nothing for these.
            Some(Request::Ask { .. }) => self.deliver(handle, Notice::Done),
            _ if self.sleeps.get(handle).is_some() || self.flushes.contains(&handle) => {
                self.deliver(handle, Notice::Done);
            }
            _ => self.say(handle, Request::Close { handle }),
        }
    }

    pub(super) fn flush(&mut self) {
        self.socket.iter_mut().for_each(Socket::flush);
    }

    pub(super) fn has_unsent(&self) -> bool {
        self.socket.as_ref().map_or(!self.unsettled.is_empty(), Socket::is_blocked)
    }

    pub(super) fn knock(&mut self) -> std::io::Result<()> {
        let now = self.reactor.now();
        let is_fresh = self.away_since.is_some_and(|since| now - since < PATIENCE);
        self.next_knock = now + if is_fresh { KNOCK_SOON } else { KNOCK_LATER };
        let mut socket = Socket::connect(&self.dir, &self.reactor)?;
        socket.say_hello(&Request::Hello { version: VERSION, session: self.token });
        self.socket = Some(socket);
        Ok(())
    }

    /// Takes what has come and what is due, and returns when it must be called again.
    pub(super) fn turn(&mut self, buffer: &mut [u8]) -> Option<Instant> {
        let now = self.reactor.now();
        if let Some(socket) = &mut self.socket {
            let is_there = socket.fill(buffer);
            while let Some(response) = self.socket.as_mut().and_then(Socket::take) {
                self.pulse.hear(now);
                self.on_response(response);
            }
            if !is_there {
                self.hang_up();
            }
        } else if now >= self.next_knock {
            // We knock again soon, whatever the cause.
            let _ = self.knock();
        }
        while let Some(handle) = self.sleeps.pop_due(now) {
            self.deliver(handle, Notice::Done);
        }
        if self.has_been_silent_too_long(now) {
            self.give_up_waiting(now);
        }
        if self.unsettled.is_empty() {
            std::mem::take(&mut self.flushes)
                .into_iter()
                .for_each(|flush| self.deliver(flush, Notice::Done));
        }
        let knock = if self.socket.is_some() { now + KNOCK_LATER } else { self.next_knock };
        let times = [self.away_since.map(|_| knock), self.pulse.next_look(), self.sleeps.next()];
        times.into_iter().flatten().min()
    }

    fn has_been_silent_too_long(&mut self, now: Instant) -> bool {
        if let Some(since) = self.away_since {
            self.pulse = Pulse::Unwatched;
            return now - since >= PATIENCE;
        }
        let finding = self.pulse.look(now, !self.unsettled.is_empty());
        if let (Finding::Doubtful, Some(socket)) = (finding, &mut self.socket) {
            socket.queue(&Request::Ask { handle: PROBE, question: Question::Sync });
        }
        finding == Finding::Stopped
    }

    fn hang_up(&mut self) {
        self.socket = None;
        self.away_since.get_or_insert(self.reactor.now());
    }

    pub(super) fn away(&self) -> Cause {
        Cause::DaemonAway { dir: self.dir.path().into(), waited: PATIENCE }
    }

    /// Ends the work that has waited too long. A successor, if one comes, is told to close it.
    fn give_up_waiting(&mut self, now: Instant) {
        for handle in std::mem::take(&mut self.unsettled) {
            let cause = self.away();
            let Some(held) = self.handles.get_mut(&handle) else { continue };
            if now - held.since < PATIENCE {
                self.unsettled.insert(handle);
            } else if held.is_established() && !held.is_closing() {
                self.deliver(handle, Notice::PathLoaded(Err(cause)));
                self.unsettled.remove(&handle);
            } else {
                self.lose(handle, cause);
            }
        }
    }

    fn lose(&mut self, handle: Handle, cause: Cause) {
        if self.handles.get(&handle).is_some_and(Held::can_begin_again) {
            self.deliver(handle, Notice::Failed(cause));
        } else {
            self.deliver(handle, Notice::Closed(End::Lost));
            self.deliver(handle, Notice::Done);
        }
    }

    fn on_response(&mut self, response: Response) {
        match response {
            Response::Welcome { session, is_resumed, class, ports, revision, .. } => {
                (self.token, self.class) = (Some(session), class);
                (self.away_since, self.goodbye) = (None, None);
                self.set_ports(ports);
                if let (Some(socket), 1..) = (&mut self.socket, revision) {
                    socket.queue(&Request::WatchHost);
                }
                self.resume(is_resumed);
            }
            Response::Ports(ports) => self.set_ports(ports),
            Response::Host(event) => self.host_events.put(event, &mut self.woken),
            Response::Notice { handle, notice } => self.deliver(handle, notice),
            Response::Listening { handle, service: bound } => {
                let Some(held) = self.handles.get_mut(&handle) else { return self.disown(handle) };
                if let Some(Request::Listen { service, .. }) = held.replay.first_mut() {
                    *service = bound;
                    self.unsettled.remove(&handle);
                }
                held.caller.take().map(|caller| caller.send(Ok(response)).is_ok());
            }
            Response::Answer { handle, answer: Answer::Sync } => {
                if let Some(held) = self.handles.get_mut(&handle) {
                    held.replay.clear();
                    self.unsettled.remove(&handle);
                    self.flushes.push(handle);
                }
            }
            Response::Answer { handle, .. } => {
                let caller = self.handles.get_mut(&handle).and_then(|held| held.caller.take());
                caller.map(|caller| caller.send(Ok(response)).is_ok());
                self.deliver(handle, Notice::Done);
            }
            Response::Goodbye { reason } => {
                self.goodbye = Some(reason);
                self.next_knock = self.reactor.now() + KNOCK_LATER;
                self.hang_up();
            }
            _ => {}
        }
    }

    fn set_ports(&mut self, ports: Vec<PortStatus>) {
        let before = std::mem::replace(&mut self.ports, ports.into());
        for id in before.iter().map(|status| status.port.id) {
            if !self.ports.iter().any(|status| status.port.id == id) {
                self.host_events.put(HostEvent::PortRemoved(id), &mut self.woken);
            }
        }
    }

    /// Says again all that the new daemon may not have heard, and asks after each connection.
    fn resume(&mut self, is_known: bool) {
        if !is_known {
            self.last_arrival = Key(0);
        }
        let is_local =
            |handle: &Handle| self.sleeps.get(*handle).is_some() || self.flushes.contains(handle);
        let handles: Vec<Handle> =
            self.handles.keys().copied().filter(|handle| !is_local(handle)).collect();
        for handle in handles {
            let (Some(held), Some(socket)) = (self.handles.get(&handle), &mut self.socket) else {
                continue;
            };
            if !is_known && !held.can_begin_again() {
                self.lose(handle, Cause::Closed);
                continue;
            }
            held.replay.iter().for_each(|request| socket.queue(request));
            if !held.can_begin_again() {
                socket.queue(&Request::Check { handle });
            }
        }
    }

    /// The daemon has something that we have given up, or never wanted.
    fn disown(&mut self, handle: Handle) {
        self.socket.iter_mut().for_each(|socket| socket.queue(&Request::Close { handle }));
    }

    pub(super) fn deliver(&mut self, handle: Handle, notice: Notice) {
        let arrival = match notice {
            Notice::Requested(arrival, _) | Notice::LookupRequested(arrival, _) => Some(arrival),
            _ => None,
        };
        let is_repeat = arrival.is_some_and(|arrival| arrival <= self.last_arrival);
        self.last_arrival = self.last_arrival.max(arrival.unwrap_or(Key(0)));
        let Some(held) = self.handles.get_mut(&handle).filter(|_| !is_repeat) else {
            let unknown =
                Some(arrival.unwrap_or(handle)).filter(|it| !self.handles.contains_key(it));
            return unknown
                .filter(|_| !notice.is_last())
                .into_iter()
                .for_each(|it| self.disown(it));
        };
        if !held.advance(&notice) {
            return;
        }
        let mailbox = Arc::clone(&held.mailbox);
        if notice.is_last() || !held.is_unsettled() {
            self.unsettled.remove(&handle);
        }
        if notice.is_last() {
            if let (Some(caller), Notice::Failed(cause)) = (held.caller.take(), &notice) {
                // The caller may have given up.
                let _ = caller.send(Err(cause.clone()));
            }
            self.handles.remove(&handle);
            self.sleeps.cancel(handle);
            self.flushes.retain(|&flush| flush != handle);
            let orphans = mailbox.lock().orphans();
            orphans.into_iter().for_each(|orphan| self.close(orphan));
        }
        let child = arrival.map(|arrival| {
            Arc::clone(&self.handles.entry(arrival).or_insert_with(Held::new).mailbox)
        });
        mailbox.lock().put(notice, child, &mut self.woken);
    }

    pub(super) fn begin_flush(&mut self) -> Handle {
        let (handle, _) = self.open();
        self.say(handle, Request::Ask { handle, question: Question::Sync });
        handle
    }
}
