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

/// Makes the lines that follow the offered text, anew for each request.
type Appendix = Box<dyn Fn() -> String + Send>;
type Metrics = Arc<Mutex<Option<(Arc<str>, Appendix)>>>;

/// A server of metrics. Dropping it closes the address.
pub struct Server {
    address: SocketAddr,
    metrics: Metrics,
    /// The thread ends when this hangs up.
    thread: Option<(UnixStream, JoinHandle<()>)>,
}

impl Server {
    /// Listens at `address`. Until the first offer, it answers with status 503.
    pub fn start(address: SocketAddr) -> Result<Self, Error> {
        let start = || {
            let listener = TcpListener::bind(address)?;
            listener.set_nonblocking(true)?;
            let address = listener.local_addr()?;
            tracing::info!("metrics are at http://{address}/metrics");
            let (metrics, (stop, stopped)) = (Metrics::default(), UnixStream::pair()?);
            let served = Arc::clone(&metrics);
            let thread = thread::Builder::new().name("madstack-http".into());
            let thread = thread.spawn(move || serve(&listener, &stopped, &served))?;
            Ok(Self { address, metrics, thread: Some((stop, thread)) })
        };
        start().map_err(|cause| Error::Metrics { address, cause })
    }

    /// Where it listens, with the port that the system chose for port 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves `metrics` from now on, each time followed by what `appendix` then gives.
    pub fn offer(&self, metrics: Arc<str>, appendix: impl Fn() -> String + Send + 'static) {
        *self.metrics.lock() = Some((metrics, Box::new(appendix)));
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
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
    /// The parts of the response that are left, once there is one. Clients share the large part.
    response: Option<VecDeque<Arc<str>>>,
    /// How much of the first part has been sent.
    sent: usize,
}

impl Client {
    fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self { stream, came: Instant::now(), request: Vec::new(), response: None, sent: 0 })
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
                self.sent += self.stream.write(&rest[0].as_bytes()[self.sent..])?;
                if rest.pop_front_if(|part| part.len() == self.sent).is_some() {
                    self.sent = 0;
                }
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
                self.response = respond(&self.request, metrics);
            }
            Ok(count > 0)
        };
        step().unwrap_or_else(|it| {
            matches!(it.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
        })
    }
}

/// `None` while the request is not whole.
fn respond(bytes: &[u8], metrics: &Metrics) -> Option<VecDeque<Arc<str>>> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let parsed = request.parse(bytes);
    let path = request.path.and_then(|path| path.split('?').next());
    let refusal = |status: &'static str, text: &str| (status, vec![Arc::<str>::from(text)]);
    let (status, body) = match (parsed, &*metrics.lock()) {
        _ if bytes.len() > MAX_REQUEST => {
            refusal("431 Request Header Fields Too Large", "The limit is 8 KiB.\n")
        }
        (Ok(httparse::Status::Partial), _) => return None,
        (Err(_), _) => refusal("400 Bad Request", "This address speaks HTTP/1.1, without TLS.\n"),
        _ if path != Some("/metrics") => refusal("404 Not Found", "The metrics are at /metrics.\n"),
        _ if !matches!(request.method, Some("GET" | "HEAD")) => {
            refusal("405 Method Not Allowed", "Use GET.\n")
        }
        (_, None) => refusal("503 Service Unavailable", "There are no metrics yet.\n"),
        (_, Some((text, appendix))) => ("200 OK", vec![Arc::clone(text), appendix().into()]),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
        body.iter().map(|part| part.len()).sum::<usize>(),
    );
    let body = body.into_iter().filter(|_| request.method != Some("HEAD"));
    Some([head.into()].into_iter().chain(body).collect())
}
