//! A client that speaks the protocol itself, and so can break its rules.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use mad_cm::Serves;
use mad_engine::protocol::{
    Answer, Decoder, Question, Request, Response, RuntimeDir, Token, VERSION, encode,
};
use mad_engine::{Decision, Handle, Notice};
use madstack::{Connect, Offer};

use crate::bench::{Bench, LIMIT, own};

pub(crate) struct Raw {
    pub(crate) socket: UnixStream,
    input: Decoder,
}

impl Raw {
    /// Connects, and says nothing.
    pub(crate) fn mute(bench: &Bench) -> Self {
        let socket = UnixStream::connect(bench.dir.path().join(RuntimeDir::SOCKET)).unwrap();
        socket.set_read_timeout(Some(LIMIT)).unwrap();
        socket.set_write_timeout(Some(LIMIT)).unwrap();
        Self { socket, input: Decoder::for_responses() }
    }

    /// Says hello, and reads nothing.
    pub(crate) fn claiming(bench: &Bench, session: Option<Token>) -> Self {
        let mut raw = Self::mute(bench);
        raw.send(&Request::Hello { version: VERSION, session });
        raw
    }

    pub(crate) fn welcomed(bench: &Bench) -> (Self, Token) {
        let mut raw = Self::claiming(bench, None);
        let Some(Response::Welcome { session, .. }) = raw.next() else { panic!("no welcome") };
        (raw, session)
    }

    /// A client whose handle 1 listens on `port`.
    pub(crate) fn listening(bench: &Bench, port: u16) -> (Self, Token) {
        let (mut raw, token) = Self::welcomed(bench);
        raw.send(&listen(1, port));
        assert!(matches!(raw.next(), Some(Response::Listening { .. })));
        (raw, token)
    }

    /// If the daemon has ended the client, reading shows it.
    pub(crate) fn write(&mut self, bytes: &[u8]) {
        let _ = self.socket.write_all(bytes);
    }

    pub(crate) fn send(&mut self, request: &Request) {
        self.write(&frame(request));
    }

    pub(crate) fn decide(&mut self, handle: Handle, decision: Decision) {
        self.send(&Request::Decide { handle, decision });
    }

    /// `None` once the daemon has closed the socket.
    pub(crate) fn next(&mut self) -> Option<Response> {
        let mut buffer = [0; 4096];
        loop {
            if let Some(response) = self.input.take().unwrap() {
                return Some(response);
            }
            match self.socket.read(&mut buffer) {
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => panic!("it hangs"),
                Ok(0) | Err(_) => return None,
                Ok(count) => self.input.extend(&buffer[..count]),
            }
        }
    }

    /// Skips to the first notice in which `find` finds something.
    pub(crate) fn find<T>(&mut self, find: impl Fn(Notice) -> Option<T>) -> T {
        loop {
            if let Response::Notice { notice, .. } = self.next().expect("the socket is closed")
                && let Some(found) = find(notice)
            {
                return found;
            }
        }
    }

    pub(crate) fn arrival(&mut self) -> Handle {
        self.find(|notice| match notice {
            Notice::Requested(handle, _) | Notice::LookupRequested(handle, _) => Some(handle),
            _ => None,
        })
    }

    /// All that comes until the daemon has taken every earlier request, or has ended the client.
    pub(crate) fn sync(&mut self) -> Vec<Response> {
        const SYNC: Handle = Handle(0x5eed_5eed);
        self.send(&Request::Ask { handle: SYNC, question: Question::Sync });
        let is_answer =
            |it: &Response| matches!(it, Response::Answer { handle: SYNC, answer: Answer::Sync });
        std::iter::from_fn(|| self.next()).take_while(|it| !is_answer(it)).collect()
    }

    /// The reason in the last frame before the socket closes.
    #[track_caller]
    pub(crate) fn goodbye(mut self) -> String {
        match std::iter::from_fn(|| self.next()).last() {
            Some(Response::Goodbye { reason }) => reason,
            other => panic!("no goodbye, but {other:?}"),
        }
    }
}

pub(crate) fn frame(message: &impl serde::Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode(message, &mut bytes).unwrap();
    bytes
}

pub(crate) fn listen(handle: u64, port: u16) -> Request {
    let (handle, service) = (Handle(handle), own(port).into());
    Request::Listen { handle, service, serves: Serves::Connections, backlog: usize::MAX }
}

pub(crate) fn ask_for(handle: u64, port: u16, offer: Offer) -> Request {
    let (target, connect) = (Box::new(own(port).into()), Box::new(Connect::new(offer)));
    Request::Connect { handle: Handle(handle), target, connect }
}
