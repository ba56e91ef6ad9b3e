//! The descriptors that a client passes. Closing one can wait for as long as the client likes.
//!
//! A file on FUSE waits in `close`, so what we have received is closed on another thread. A socket
//! that lingers also holds up whoever discards it unreceived: see [`crate::linger`].

use std::os::fd::OwnedFd;
use std::thread::{Builder, JoinHandle};

use mad_agent::Namespace;
use mad_port::NamespaceSockets;
use parking_lot::Mutex;

/// With this many threads stuck in closing what a user has passed, no more is taken from that user.
const MAX_CLOSING: usize = 16;
static CLOSING: Mutex<Vec<(u32, JoinHandle<()>)>> = Mutex::new(Vec::new());

#[derive(Debug)]
pub(crate) struct Passed {
    pub(crate) fds: Vec<OwnedFd>,
    uid: u32,
}

impl Passed {
    pub(crate) const fn by(uid: u32) -> Self {
        Self { fds: Vec::new(), uid }
    }

    pub(crate) fn has_room(&self) -> bool {
        let closing =
            || CLOSING.lock().iter().filter(|it| it.0 == self.uid && !it.1.is_finished()).count();
        self.fds.is_empty() && closing() < MAX_CLOSING
    }

    pub(crate) fn take_sockets(&mut self, namespace: Namespace) -> Option<NamespaceSockets> {
        let sockets = NamespaceSockets::take(&mut self.fds, namespace);
        self.close();
        sockets
    }

    pub(crate) fn close(&mut self) {
        let unwanted = std::mem::take(&mut self.fds);
        if !unwanted.is_empty()
            && let Ok(thread) =
                Builder::new().name("madstack-close".into()).spawn(|| drop(unwanted))
        {
            let mut closing = CLOSING.lock();
            closing.retain(|(_, thread)| !thread.is_finished());
            closing.push((self.uid, thread));
        }
    }
}

impl Drop for Passed {
    fn drop(&mut self) {
        self.close();
    }
}
