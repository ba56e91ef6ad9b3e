//! What has happened, and the socket at which another process reads it.

use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use anyhow::{Context, Result};
use madstack_verbs::{Status, Work};
use serde::Serialize;
use serde_json::Value;

use crate::wire::LinkAddress;

/// docs/ipoib-cm.md describes each.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Counters {
    pub(crate) tx_packets: u64,
    pub(crate) tx_bytes: u64,
    pub(crate) rx_packets: u64,
    pub(crate) rx_bytes: u64,
    pub(crate) connects: u64,
    pub(crate) connect_failures: u64,
    pub(crate) accepts: u64,
    pub(crate) accept_failures: u64,
    pub(crate) strangers: u64,
    pub(crate) retry_exceeded: u64,
    pub(crate) rnr_retry_exceeded: u64,
    pub(crate) completion_errors: u64,
    pub(crate) dropped_no_peer: u64,
    pub(crate) dropped_queue_full: u64,
    pub(crate) dropped_unreachable: u64,
    pub(crate) dropped_too_long: u64,
    pub(crate) dropped_on_receipt: u64,
}

impl Counters {
    /// Counts and logs a work request that has failed.
    ///
    /// With no retries, one lost packet or one late receive gives a retry error. That is how IP's
    /// ordinary losses look here, so it is no news to an operator.
    pub(crate) fn failed(
        &mut self,
        peer: LinkAddress,
        work: Work,
        id: u64,
        status: Status,
        code: u32,
    ) {
        let what = format_args!("{peer}: {work} {id} failed: {status}, vendor code {code:#x}");
        match status {
            Status::FLUSHED => {}
            Status::RETRY_EXCEEDED => {
                self.retry_exceeded += 1;
                tracing::debug!("{what}");
            }
            Status::RNR_RETRY_EXCEEDED => {
                self.rnr_retry_exceeded += 1;
                tracing::debug!("{what}");
            }
            _ => {
                self.completion_errors += 1;
                tracing::warn!("{what}");
            }
        }
    }

    /// Answers one reader. The answer fits a socket's buffer, so no reader can hold us up.
    pub(crate) fn serve(&self, socket: &UnixListener) {
        #[derive(Serialize)]
        struct Report<'a> {
            version: u32,
            #[serde(flatten)]
            counters: &'a Counters,
        }
        let answer = || -> io::Result<()> {
            let (mut reader, _) = socket.accept()?;
            reader.set_nonblocking(true)?;
            reader.write_all(&serde_json::to_vec(&Report { version: 1, counters: self })?)
        };
        if let Err(error) = answer() {
            tracing::debug!("cannot give the counters to a reader: {error}");
        }
    }
}

/// Like the interface, the name belongs to the network namespace and ends with the process.
fn address(interface: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("ipoib-cm/1/{interface}"))
}

pub(crate) fn listen(interface: &str) -> Result<UnixListener> {
    let socket = UnixListener::bind_addr(&address(interface)?)
        .with_context(|| format!("cannot serve {interface}, as another ipoib-cm may be doing"))?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// Asks the process that serves `interface`.
pub(crate) fn fetch(interface: &str) -> Result<Value> {
    let socket = UnixStream::connect_addr(&address(interface)?)
        .with_context(|| format!("no ipoib-cm serves {interface} in this network namespace"))?;
    socket.set_read_timeout(Some(Duration::from_secs(10)))?;
    serde_json::from_reader(io::BufReader::new(socket.take(1 << 16)))
        .with_context(|| format!("the ipoib-cm of {interface} gave no counters"))
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use madstack::{Gid, Qpn};
    use madstack_verbs::sys;
    use tracing::Level;

    use super::*;

    #[derive(Clone, Default)]
    struct Log(Arc<Mutex<Vec<u8>>>);

    impl Write for Log {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn retry_errors_are_debug_flushes_silent_and_the_rest_warnings() {
        let (log, mut counters) = (Log::default(), Counters::default());
        let writer = log.clone();
        let logger = tracing_subscriber::fmt().with_writer(move || writer.clone());
        let logger = logger.with_max_level(Level::TRACE).without_time().with_target(false).finish();
        let peer = LinkAddress { gid: Gid::default(), qpn: Qpn::from_low_bits(0x48) };
        let other = Status(sys::IBV_WC_REM_INV_REQ_ERR);
        tracing::subscriber::with_default(logger, || {
            for status in
                [Status::FLUSHED, Status::RETRY_EXCEEDED, Status::RNR_RETRY_EXCEEDED, other]
            {
                counters.failed(peer, Work::Send, 7, status, 0x8a);
            }
        });
        let Counters { retry_exceeded, rnr_retry_exceeded, completion_errors, .. } = counters;
        assert_eq!([retry_exceeded, rnr_retry_exceeded, completion_errors], [1; 3]);
        let log = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
        let levels: Vec<_> = log.lines().flat_map(|line| line.split_whitespace().next()).collect();
        assert_eq!(levels, ["DEBUG", "DEBUG", "WARN"]);
        let warning = "send 7 failed: remote invalid request error (status 9), vendor code 0x8a\n";
        assert!(log.ends_with(warning), "{log}");
    }
}
