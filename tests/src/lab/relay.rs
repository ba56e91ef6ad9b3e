//! A relay on the first link, which sees each Ethernet frame and may drop it.

use std::fmt;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::thread;

/// Says whether a frame passes.
#[derive(Clone)]
pub(super) struct Filter(pub(super) Arc<Passes>);

type Passes = dyn Fn(&[u8]) -> bool + Send + Sync;

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Filter")
    }
}

impl Filter {
    /// Joins the guest that listens on `server` to the one that will connect to `client`.
    pub(super) fn relay(self, server: &Path, client: &Path) -> io::Result<()> {
        let (a, listener) = (UnixStream::connect(server)?, UnixListener::bind(client)?);
        // Each thread ends when a guest does.
        thread::spawn(move || {
            let (b, _) = listener.accept()?;
            thread::scope(|scope| {
                scope.spawn(|| self.copy(&a, &b));
                self.copy(&b, &a)
            })
        });
        Ok(())
    }

    /// QEMU puts its length before each frame.
    fn copy(&self, from: &UnixStream, mut to: &UnixStream) -> io::Result<()> {
        let mut from = BufReader::new(from);
        loop {
            let mut length = [0; 4];
            from.read_exact(&mut length)?;
            let mut frame = vec![0; u32::from_be_bytes(length) as usize];
            from.read_exact(&mut frame)?;
            if self.0(&frame) {
                to.write_all(&[&length[..], &frame].concat())?;
            }
        }
    }
}
