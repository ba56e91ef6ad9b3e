//! A file that is written on a thread of its own.

use std::fs::{File, TryLockError};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, TrySendError};
use mad_port::Transport;
use mad_wire::Mad;

use crate::tap::Tap;
use crate::{Envelope, Writer};

/// The most MADs that wait for the file.
const QUEUE: usize = 16_384;
/// The most MADs between two flushes.
const BATCH: usize = 128;

/// A pcapng file for the MADs of one or more stacks. Clones are the same file.
///
/// It never holds a stack up. A MAD that finds 16,384 others waiting is left out and
/// [counted](Self::counts), as is each one after the size limit or a failed write. Call
/// [`Self::flush`] before the process exits.
#[derive(Clone, Debug)]
pub struct Capture {
    queue: Sender<Job>,
    tally: Arc<Tally>,
}

/// What became of the MADs that were given to a [`Capture`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Counts {
    /// In the file.
    pub written: u64,
    /// Left out, since the file had reached its size limit.
    pub over_limit: u64,
    /// Left out, since writing was too slow.
    pub overrun: u64,
    /// Left out, since a write had failed.
    pub failed: u64,
}

#[derive(Debug, Default)]
struct Tally {
    written: AtomicU64,
    over_limit: AtomicU64,
    overrun: AtomicU64,
    failed: AtomicU64,
}

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "nearly all jobs are MADs, and a box would allocate")]
enum Job {
    Record(Duration, Envelope, Mad),
    /// Dropping this tells its receiver that all before it is done.
    Flush(Sender<()>),
}

impl Capture {
    /// Creates or empties the file, which will never be larger than `limit` bytes or its header.
    ///
    /// Only the owner can read a new file, since MADs carry keys and private data. A named pipe
    /// works too, and this waits for its reader.
    ///
    /// # Errors
    ///
    /// Those of opening and writing the file, and `ResourceBusy` if another capture has it.
    pub fn create(path: impl AsRef<Path>, limit: u64) -> io::Result<Self> {
        let file =
            File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
        if file.metadata()?.is_file() {
            // A file system that has no locks is no reason to refuse.
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                let cause = "another capture is being written to it; choose another file";
                return Err(io::Error::new(io::ErrorKind::ResourceBusy, cause));
            }
            file.set_len(0)?;
        }
        Self::new(file, limit)
    }

    /// Like [`Self::create`], for any output.
    pub fn new(out: impl Write + Send + 'static, limit: u64) -> io::Result<Self> {
        let mut writer = Writer::new(BufWriter::with_capacity(1 << 16, out))?;
        writer.flush()?;
        let (queue, jobs) = crossbeam_channel::bounded(QUEUE);
        let tally = Arc::new(Tally::default());
        let scribe = Scribe { writer, limit, tally: Arc::clone(&tally), has_failed: false };
        thread::Builder::new().name("mad-capture".into()).spawn(move || scribe.run(&jobs))?;
        Ok(Self { queue, tally })
    }

    /// A transport that records all the MADs that pass through `transport`.
    #[doc(hidden)]
    pub fn tap(&self, transport: Box<dyn Transport>) -> Box<dyn Transport> {
        Box::new(Tap::new(transport, self.clone()))
    }

    /// Adds a MAD, with its time since 1970. It never waits.
    #[doc(hidden)]
    pub fn record(&self, time: Duration, envelope: Envelope, mad: &Mad) {
        let lost = match self.queue.try_send(Job::Record(time, envelope, *mad)) {
            Ok(()) => return,
            Err(TrySendError::Full(_)) => &self.tally.overrun,
            Err(TrySendError::Disconnected(_)) => &self.tally.failed,
        };
        lost.fetch_add(1, Relaxed);
    }

    /// Waits until each MAD so far is written or counted. False if `patience` ran out first.
    pub fn flush(&self, patience: Duration) -> bool {
        let (began, (done, finished)) = (Instant::now(), crossbeam_channel::bounded(0));
        self.queue.send_timeout(Job::Flush(done), patience).is_ok()
            && (finished.recv_timeout(patience.saturating_sub(began.elapsed())))
                .is_err_and(|error| error.is_disconnected())
    }

    /// The counts so far. A MAD that is still waiting is in none.
    pub fn counts(&self) -> Counts {
        let Tally { written, over_limit, overrun, failed } = &*self.tally;
        let [written, over_limit, overrun, failed] =
            [written, over_limit, overrun, failed].map(|count| count.load(Relaxed));
        Counts { written, over_limit, overrun, failed }
    }
}

struct Scribe<W> {
    writer: Writer<W>,
    limit: u64,
    tally: Arc<Tally>,
    has_failed: bool,
}

impl<W: Write> Scribe<W> {
    fn run(mut self, jobs: &Receiver<Job>) {
        let mut has_warned = false;
        while let Ok(first) = jobs.recv() {
            let (mut taken, mut waiting) = (0, Vec::new());
            for job in [first].into_iter().chain(jobs.try_iter().take(BATCH - 1)) {
                match job {
                    Job::Flush(done) => waiting.push(done),
                    Job::Record(..) if self.is_full() => self.count_over_limit(),
                    Job::Record(time, envelope, mad) => {
                        self.attempt(|writer| writer.write(time, &envelope, &mad));
                        taken += 1;
                    }
                }
            }
            self.attempt(Writer::flush);
            let count = if self.has_failed { &self.tally.failed } else { &self.tally.written };
            count.fetch_add(taken, Relaxed);
            if !has_warned && self.tally.overrun.load(Relaxed) > 0 {
                tracing::warn!("the capture leaves out MADs, since its file is too slow");
                has_warned = true;
            }
            drop(waiting);
        }
    }

    fn is_full(&self) -> bool {
        self.writer.size() + Writer::<W>::MOST_PER_MAD > self.limit
    }

    fn count_over_limit(&self) {
        if self.tally.over_limit.fetch_add(1, Relaxed) == 0 {
            tracing::warn!("the capture has reached its limit of {} bytes, and ends", self.limit);
        }
    }

    fn attempt(&mut self, work: impl FnOnce(&mut Writer<W>) -> io::Result<()>) {
        if !self.has_failed
            && let Err(error) = work(&mut self.writer)
        {
            tracing::warn!("cannot write the capture, which ends here: {error}");
            self.has_failed = true;
        }
    }
}
