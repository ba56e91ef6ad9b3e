//! The real hub on a simulated host, with a real journal and a socket pair for each client.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use mad_engine::protocol::{Decoder, Request, Response, Token, VERSION};
use mad_engine::{Handle, Notice};
use mad_sim::{Fabric, Host};
use madstack_daemon::stepped::Stepped;
use madstack_daemon::{Error, Settings};
use tempfile::TempDir;

use crate::frames::frame;

/// Less than the time after which the daemon looks for a client's process, so that it never
/// probes an ID that the fuzzer made up.
pub(crate) const RETURN_TIME: Duration = Duration::from_secs(2);

pub(crate) struct Bench {
    daemon: Option<Stepped>,
    pub(crate) clients: Vec<Client>,
    pub(crate) fabric: Fabric,
    pub(crate) host: Host,
    pub(crate) settings: Settings,
    pub(crate) dir: TempDir,
}

impl Bench {
    pub(crate) fn new() -> Self {
        let (fabric, mut settings) = (Fabric::new(1), Settings::default());
        settings.return_time = RETURN_TIME;
        let (host, dir) = (fabric.add_host("localhost"), tempfile::tempdir().unwrap());
        Self { daemon: None, clients: Vec::new(), fabric, host, settings, dir }
    }

    pub(crate) fn daemon(&self) -> &Stepped {
        self.daemon.as_ref().unwrap()
    }

    /// Kills the daemon, if there is one, and starts the next.
    pub(crate) fn start(&mut self) -> Result<(), Error> {
        self.daemon = None;
        let started = Stepped::start(self.host.transport(), self.settings.clone(), self.dir.path());
        started.map(|daemon| self.daemon = Some(daemon))
    }

    /// A client that has said hello.
    pub(crate) fn client(&self, session: Option<Token>) -> Client {
        let (socket, far_end) = UnixStream::pair().unwrap();
        socket.set_nonblocking(true).unwrap();
        self.daemon().admit(far_end);
        let (open, known, news, token, goodbye) = Default::default();
        let (input, sent) = (Decoder::for_responses(), Decoder::for_requests());
        let is_exact = session.is_none();
        let mut new = Client { socket, input, sent, open, known, news, token, goodbye, is_exact };
        new.send(&Request::Hello { version: VERSION, session });
        new
    }

    /// Lets the daemon and its clients say all that they have to say, while `time` passes.
    pub(crate) fn run_for(&mut self, time: Duration) {
        for _ in 0..10_000 {
            self.clients.iter_mut().for_each(Client::read);
            if !self.daemon().round(false) {
                self.fabric.run_for(time);
                self.daemon().round(time >= Duration::from_secs(1));
                return self.clients.iter_mut().for_each(Client::read);
            }
        }
        panic!("the daemon never rests");
    }

    /// Has each client close all that it holds and then leave. Nothing may be left, in the daemon
    /// or in its journal.
    pub(crate) fn finish(mut self) {
        self.run_for(Duration::ZERO);
        for _ in 0..2 {
            // The first time, a request may still be on its way to a listener.
            for client in &mut self.clients {
                let (is_exact, mut frames) = (client.is_exact, Vec::new());
                for handle in client.open.clone() {
                    // A client that has returned asks whether the successor knows each handle.
                    let check = (!is_exact)
                        .then(|| frame(&Request::Check { handle, phase: Default::default() }));
                    frames.extend(
                        [frame(&Request::Close { handle }), check.unwrap_or_default()].concat(),
                    );
                }
                client.write(&frames);
            }
            self.run_for(Duration::ZERO);
            self.fabric.settle();
            self.run_for(Duration::ZERO);
        }
        for client in self.clients.drain(..).filter(Client::is_heard) {
            assert!(client.open.is_empty(), "no last notice: {:?}", client.open);
        }
        self.run_for(RETURN_TIME);
        self.fabric.settle();
        self.assert_empty();
        self.start().unwrap();
        self.assert_empty();
    }

    fn assert_empty(&self) {
        let status = self.daemon().status();
        let held = status.clients + status.clients_away + status.listeners;
        let is_empty = held == 0 && status.states.values().all(|&count| count == 0);
        assert!(is_empty && status.tables.is_empty() && status.is_journal_current, "{status:?}");
    }
}

/// It keeps its books from the bytes that it sends and receives.
pub(crate) struct Client {
    socket: UnixStream,
    input: Decoder,
    sent: Decoder,
    /// The handles that are owed a last notice.
    pub(crate) open: BTreeSet<Handle>,
    /// The handles that it has made or heard of, the latest last.
    pub(crate) known: Vec<Handle>,
    pub(crate) news: Vec<(Handle, Notice)>,
    pub(crate) token: Option<Token>,
    pub(crate) goodbye: Option<String>,
    /// Whether it has done nothing for which a notice may come twice.
    is_exact: bool,
}

impl Client {
    /// Whether the daemon has taken all that it sent as requests.
    pub(crate) fn is_heard(&self) -> bool {
        self.goodbye.is_none() && self.sent.is_empty()
    }

    pub(crate) fn send(&mut self, request: &Request) {
        self.write(&frame(request));
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) {
        // If the daemon has ended this client, reading shows it.
        if let Err(error) = self.socket.write_all(bytes) {
            assert_ne!(error.kind(), ErrorKind::WouldBlock);
        }
        self.sent.extend(bytes);
        while let Ok(Some(request)) = self.sent.take() {
            match request {
                Request::Listen { handle, .. }
                | Request::Connect { handle, .. }
                | Request::Lookup { handle, .. }
                | Request::Join { handle, .. }
                | Request::FindGroup { handle, .. }
                | Request::FindRoute { handle, .. } => {
                    self.is_exact &= self.open.insert(handle);
                    self.known.push(handle);
                }
                Request::Check { .. } => self.is_exact = false,
                _ => {}
            }
        }
    }

    fn read(&mut self) {
        let mut buffer = [0; 4096];
        loop {
            match self.socket.read(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Ok(0) | Err(_) => return assert!(self.goodbye.is_some(), "ended with no reason"),
                Ok(count) => self.input.extend(&buffer[..count]),
            }
            while let Some(response) = self.input.take().expect("the daemon's frames are good") {
                self.take(response);
            }
        }
    }

    fn take(&mut self, response: Response) {
        assert_eq!(self.goodbye, None);
        match response {
            Response::Welcome { session, .. } => assert!(self.token.replace(session).is_none()),
            Response::Goodbye { reason } => {
                assert!(!reason.contains(char::is_control));
                self.goodbye = Some(reason);
            }
            Response::Listening { handle, .. } => self.hear_of(handle),
            Response::Notice { handle, notice } => {
                match notice {
                    Notice::Requested(new, _) | Notice::LookupRequested(new, _) => {
                        assert!(!self.is_exact || (new.0 % 2 == 0 && !self.known.contains(&new)));
                        self.open.insert(new);
                        self.known.push(new);
                    }
                    _ => self.hear_of(handle),
                }
                if notice.is_last() {
                    self.open.remove(&handle);
                }
                self.news.push((handle, notice));
            }
            _ => {}
        }
    }

    fn hear_of(&mut self, handle: Handle) {
        assert!(!(self.open.insert(handle) && self.is_exact), "{handle:?} is not open");
        self.known.push(handle);
    }
}
