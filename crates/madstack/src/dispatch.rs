//! What a stack's lock guards: requests go to the engine or the daemon, and notices to handles.

use std::sync::Arc;

use mad_agent::{Instant, Port, Timers};
use mad_engine::protocol::{Question, Request};
use mad_engine::{Config, Engine, Handle, Notice, PortStatus};

use crate::daemon::{Replay, Session};
use crate::handles::{Handles, Home};
use crate::host_events::HostEvents;
use crate::mailbox::Mailbox;

/// It has an engine, a session with the daemon, or both. If there is a session, the CM is there.
#[derive(Debug, Default)]
pub(crate) struct Dispatch {
    pub(crate) handles: Handles,
    pub(crate) engine: Option<Box<Engine>>,
    pub(crate) session: Option<Session>,
    pub(crate) host_events: HostEvents,
    sleeps: Timers<Handle>,
    flushes: Vec<Handle>,
    /// The engine's ports, and its count of changes when they were copied.
    statuses: Option<(u64, Arc<[PortStatus]>)>,
}

impl Dispatch {
    pub(crate) fn engine(&mut self) -> &mut Engine {
        self.engine.as_mut().expect("a handle of the engine exists only once that is open")
    }

    /// Makes a handle of the CM, with the request that opens it.
    pub(crate) fn open(
        &mut self,
        request: impl FnOnce(Handle) -> Request,
    ) -> (Handle, Arc<Mailbox>) {
        let home =
            if self.session.is_some() { Home::Daemon(Replay::default()) } else { Home::Engine };
        let handle = self.handles.next_handle();
        let mailbox = self.handles.insert(handle, home);
        self.submit(handle, request(handle));
        (handle, mailbox)
    }

    /// Passes a request to the CM, wherever that runs.
    pub(crate) fn submit(&mut self, handle: Handle, request: Request) {
        match &mut self.session {
            Some(session) => session.submit(&mut self.handles, handle, request),
            None => self.engine().submit(request),
        }
    }

    pub(crate) fn close(&mut self, handle: Handle) {
        match (self.handles.get(handle).map(|entry| &entry.home), &mut self.session) {
            (Some(Home::Daemon(_)), Some(session)) => session.close(&mut self.handles, handle),
            (Some(Home::Engine), _) => self.engine().submit(Request::Close { handle }),
            _ => {
                self.sleeps.cancel(handle);
                self.flushes.retain(|&flush| flush != handle);
                self.handles.deliver(handle, Notice::Done);
            }
        }
    }

    /// Closes everything but what ends by itself: transactions, questions, sleeps and flushes.
    pub(crate) fn close_all(&mut self) {
        for handle in self.handles.of_daemon() {
            if self.handles.replay(handle).is_some_and(|replay| !replay.is_question()) {
                self.close(handle);
            }
        }
        self.engine.iter_mut().for_each(|engine| engine.close_all());
    }

    /// A handle that is done at `end`. The caller must see to a turn by then.
    pub(crate) fn sleep_until(&mut self, end: Instant) -> (Handle, Arc<Mailbox>) {
        let handle = self.handles.next_handle();
        self.sleeps.set(handle, end);
        (handle, self.handles.insert(handle, Home::Nowhere))
    }

    /// Ends the sleeps that are due, and returns when the next one is.
    pub(crate) fn end_sleeps(&mut self, now: impl Fn() -> Instant) -> Option<Instant> {
        while !self.sleeps.is_empty()
            && let Some(handle) = self.sleeps.pop_due(now())
        {
            self.handles.deliver(handle, Notice::Done);
        }
        self.sleeps.next()
    }

    /// A handle that is done once nothing waits to be sent or answered.
    pub(crate) fn flush(&mut self) -> (Handle, Arc<Mailbox>) {
        if self.session.is_some() {
            // Some requests have no outcome to wait for. This answer shows that they were taken.
            self.open(|handle| Request::Ask { handle, question: Question::Sync });
        }
        let handle = self.handles.next_handle();
        self.flushes.push(handle);
        (handle, self.handles.insert(handle, Home::Nowhere))
    }

    pub(crate) fn port_statuses(&mut self) -> Arc<[PortStatus]> {
        let engine = match (&self.session, &mut self.engine) {
            (None, Some(engine)) => engine,
            (session, _) => return session.as_ref().map(|it| it.ports.clone()).unwrap_or_default(),
        };
        self.statuses.take_if(|(changes, _)| *changes != engine.port_changes());
        let (_, statuses) = self.statuses.get_or_insert_with(|| {
            let ports = engine.ports().to_vec().into_iter().map(|port: Port| {
                let refusal = engine.claim_cm(port.id).err();
                PortStatus::new(port, refusal, &Config::default())
            });
            let statuses = ports.collect();
            (engine.port_changes(), statuses)
        });
        Arc::clone(statuses)
    }

    /// Delivers all that has come of the work so far, and writes to the daemon.
    pub(crate) fn finish(&mut self) {
        loop {
            if let Some((key, notice)) = self.engine.as_mut().and_then(|it| it.poll_notice()) {
                let mailbox = || self.handles.get(key.handle).map(|entry| entry.mailbox.lock());
                match &notice {
                    Notice::Inbound(it)
                        if mailbox().is_some_and(|inbox| !inbox.has_room_for(it)) =>
                    {
                        self.engine().count_overload(it.from.port);
                    }
                    _ => self.handles.deliver(key.handle, notice),
                }
            } else if let Some(orphan) = self.handles.orphans.pop() {
                self.close(orphan);
            } else {
                break;
            }
        }
        while let Some((_, event)) = self.engine.as_mut().and_then(|it| it.poll_host_event()) {
            if self.session.is_none() {
                self.host_events.put(event, &mut self.handles.woken);
            }
        }
        if let Some(session) = &mut self.session {
            session.flush();
            for event in session.host_events.drain(..) {
                self.host_events.put(event, &mut self.handles.woken);
            }
        }
        if !self.flushes.is_empty()
            && self.engine.as_ref().is_none_or(|engine| !engine.is_busy())
            && self.session.as_ref().is_none_or(|session| !session.is_busy())
        {
            self.flushes.drain(..).for_each(|flush| self.handles.deliver(flush, Notice::Done));
        }
    }
}
