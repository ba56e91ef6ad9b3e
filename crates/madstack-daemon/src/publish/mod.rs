//! The thread that keeps the counter files and the metrics current.
//!
//! It holds the hub only to copy its status, so a slow disk holds up no connection.

mod counters;
mod file;
mod http;
mod prometheus;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use mad_engine::protocol::Status;

use self::counters::CounterFiles;
pub use self::http::Server;
pub use self::prometheus::prometheus;
use crate::Error;
use crate::alarm::Alarm;

const PERIOD: Duration = Duration::from_millis(500);
/// How long a daemon that stops waits for the last update.
const PATIENCE: Duration = Duration::from_secs(1);
const METRICS: &str = ".metrics.prom";

/// Where the metrics go. A rename would replace even `/dev/null`, so such a path is refused.
pub(crate) fn metrics_file(dir: &Path, chosen: Option<&Path>) -> Result<PathBuf, Error> {
    let path = dir.join(chosen.unwrap_or(METRICS.as_ref()));
    match path.symlink_metadata() {
        Ok(found) if !found.is_file() => Err(Error::MetricsFile { path }),
        _ => Ok(path),
    }
}

/// Where a status goes.
#[derive(Debug)]
pub(crate) struct Outlets {
    counters: CounterFiles,
    alarm: Arc<Alarm>,
    metrics_file: PathBuf,
    /// For a metrics file outside the runtime folder, whose trouble is another.
    metrics_alarm: Option<Alarm>,
    server: Option<Server>,
    /// The latest status but for its uptime, and its metrics.
    latest: Option<(Status, Arc<str>)>,
}

impl Outlets {
    pub(crate) fn new(
        dir: &Path,
        alarm: Arc<Alarm>,
        metrics_file: PathBuf,
        server: Option<Server>,
    ) -> Self {
        let metrics_alarm = (!metrics_file.starts_with(dir)).then(Alarm::default);
        let counters = CounterFiles::new(dir.into());
        Self { counters, alarm, metrics_file, metrics_alarm, server, latest: None }
    }

    fn update(&mut self, mut status: Status) {
        if let Err(error) = self.counters.update(&status) {
            let effect = Alarm::RUNTIME_FOLDER;
            self.alarm.raise(format_args!("cannot write the counter files: {error}; {effect}"));
        }
        let uptime = std::mem::take(&mut status.uptime);
        let latest = self.latest.take().filter(|(latest, _)| *latest == status);
        let (_, metrics) = self.latest.insert(latest.unwrap_or_else(|| {
            let before = status.clone();
            status.uptime = uptime;
            (before, prometheus(&status).to_string().into())
        }));
        self.server.iter().for_each(|server| server.offer(Arc::clone(metrics), String::new));
        if let Err(error) = file::update(&self.metrics_file, metrics) {
            let (alarm, effect) = match &self.metrics_alarm {
                Some(own) => (own, "check that its folder exists, is writable and has room"),
                None => (&*self.alarm, Alarm::RUNTIME_FOLDER),
            };
            alarm.raise(format_args!("cannot write {:?}: {error}; {effect}", self.metrics_file));
        }
    }
}

/// Dropping it ends the thread, after a last update.
#[derive(Debug)]
pub(crate) struct Publisher {
    stop: Sender<()>,
    /// Hangs up when the thread ends.
    ended: Receiver<()>,
}

impl Publisher {
    /// The first update is done when this returns.
    pub(crate) fn start(
        mut outlets: Outlets,
        status: impl Fn() -> Option<Status> + Send + 'static,
    ) -> Result<Self, Error> {
        status().into_iter().for_each(|status| outlets.update(status));
        let ((stop, stopped), (alive, ended)) = (mpsc::channel(), mpsc::channel());
        let work = move || {
            let (mut began, mut goes_on) = (Instant::now(), true);
            while goes_on {
                let rest = PERIOD.saturating_sub(began.elapsed());
                goes_on = stopped.recv_timeout(rest) == Err(RecvTimeoutError::Timeout);
                began = Instant::now();
                status().into_iter().for_each(|status| outlets.update(status));
            }
            // The counts stay true while no daemon runs. The metrics would say that one does.
            if let Err(error) = file::remove(&outlets.metrics_file) {
                tracing::debug!("cannot remove {:?}: {error}", outlets.metrics_file);
            }
            drop((outlets, alive));
        };
        let thread = thread::Builder::new().name("madstack-files".into()).spawn(work);
        thread.map_err(Error::system("start a thread"))?;
        Ok(Self { stop, ended })
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        if self.stop.send(()).is_ok()
            && self.ended.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout)
        {
            tracing::warn!("leaving without a last update of the files, which takes too long");
        }
    }
}
