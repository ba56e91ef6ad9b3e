//! Just enough HTTP for Prometheus: one `GET /metrics` for each connection.
//!
//! One thread serves all clients and waits for none, from the text that it was last offered.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::Mutex;

use crate::Error;

/// With more, the oldest is dropped, so that clients who stall cannot keep others out.
const MAX_CLIENTS: usize = 32;
const MAX_REQUEST: usize = 8 << 10;
const MAX_HEADERS: usize = 64;
/// The time that a client has for all.
const PATIENCE: Duration = Duration::from_secs(10);
/// The pause after a failure that would come again at once, such as a lack of descriptors.
const REST: Duration = Duration::from_millis(100);

type Metrics = Arc<Mutex<Option<Arc<str>>>>;

/// Dropping it closes the address.
#[derive(Debug)]
pub(crate) struct Server {
    metrics: Metrics,
    /// The thread ends when this hangs up.
    thread: Option<(UnixStream, JoinHandle<()>)>,
}

impl Server {
    pub(crate) fn start(address: SocketAddr) -> Result<Self, Error> {
        let start = || {
            let listener = TcpListener::bind(address)?;
            listener.set_nonblocking(true)?;
            tracing::info!("metrics are at http://{}/metrics", listener.local_addr()?);
            let (metrics, (stop, stopped)) = (Metrics::default(), UnixStream::pair()?);
            let served = Arc::clone(&metrics);
            let thread = thread::Builder::new().name("madstack-http".into());
            let thread = thread.spawn(move || serve(&listener, &stopped, &served))?;
            Ok(Self { metrics, thread: Some((stop, thread)) })
        };
        start().map_err(|cause| Error::Metrics { address, cause })
    }

    pub(super) fn offer(&self, metrics: Arc<str>) {
        *self.metrics.lock() = Some(metrics);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            // A panic has been reported already.
            let _ = thread.join();
        }
    }
}

fn serve(listener: &TcpListener, stopped: &UnixStream, metrics: &Metrics) {
    let mut clients = VecDeque::<Client>::new();
    loop {
        let own = [stopped.as_fd(), listener.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let theirs = clients.iter().map(|it| PollFd::new(it.stream.as_fd(), it.interest()));
        let mut watched: Vec<_> = own.into_iter().chain(theirs).collect();
        let wait = if clients.is_empty() { PollTimeout::NONE } else { 1000_u16.into() };
        if poll(&mut watched, wait).is_err() {
            thread::sleep(REST);
        } else if watched[0].any() == Some(true) {
            return;
        }
        clients.retain_mut(|client| client.came.elapsed() < PATIENCE && client.advance(metrics));
        match listener.accept().and_then(|(stream, _)| Client::new(stream)) {
            Ok(client) => {
                clients.drain(..clients.len().saturating_sub(MAX_CLIENTS - 1));
                clients.push_back(client);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => {
                tracing::warn!("cannot accept a request for metrics: {error}");
                thread::sleep(REST);
            }
        }
    }
}

struct Client {
    stream: TcpStream,
    came: Instant,
    request: Vec<u8>,
    /// What is left of the response, once there is one.
    response: Option<VecDeque<u8>>,
}

impl Client {
    fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self { stream, came: Instant::now(), request: Vec::new(), response: None })
    }

    fn interest(&self) -> PollFlags {
        match &self.response {
            Some(rest) if !rest.is_empty() => PollFlags::POLLOUT,
            _ => PollFlags::POLLIN,
        }
    }

    /// Reads or writes once, and says whether there is more to come.
    fn advance(&mut self, metrics: &Metrics) -> bool {
        let mut step = || -> io::Result<bool> {
            if let Some(rest) = self.response.as_mut().filter(|rest| !rest.is_empty()) {
                rest.drain(..self.stream.write(rest.as_slices().0)?);
                if rest.is_empty() {
                    self.stream.shutdown(Shutdown::Write)?;
                }
                return Ok(true);
            }
            // We read on after the response: closing with bytes unread would reset it away.
            let mut buffer = [0; 2048];
            let count = self.stream.read(&mut buffer)?;
            if self.response.is_none() {
                self.request.extend(&buffer[..count]);
                let metrics = metrics.lock().clone();
                let response = respond(&self.request, metrics.as_deref());
                self.response = response.map(|text| text.into_bytes().into());
            }
            Ok(count > 0)
        };
        step().unwrap_or_else(|it| {
            matches!(it.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
        })
    }
}

/// `None` while the request is not whole.
fn respond(bytes: &[u8], metrics: Option<&str>) -> Option<String> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let parsed = request.parse(bytes);
    let path = request.path.and_then(|path| path.split('?').next());
    let (status, body) = match (parsed, metrics) {
        _ if bytes.len() > MAX_REQUEST => {
            ("431 Request Header Fields Too Large", "The limit is 8 KiB.\n")
        }
        (Ok(httparse::Status::Partial), _) => return None,
        (Err(_), _) => ("400 Bad Request", "This address speaks HTTP/1.1, without TLS.\n"),
        _ if path != Some("/metrics") => ("404 Not Found", "The metrics are at /metrics.\n"),
        _ if !matches!(request.method, Some("GET" | "HEAD")) => {
            ("405 Method Not Allowed", "Use GET.\n")
        }
        (_, None) => ("503 Service Unavailable", "The daemon is starting.\n"),
        (_, Some(metrics)) => ("200 OK", metrics),
    };
    Some(format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n{}",
        body.len(),
        if request.method == Some("HEAD") { "" } else { body },
    ))
}
