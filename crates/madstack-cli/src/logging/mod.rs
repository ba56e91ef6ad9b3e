//! The log on standard error.
//!
//! A command writes its lines itself. The daemon logs while it holds every connection up, so its
//! lines go through a queue, and a thread does the waiting.

mod limiter;

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use std::{env, thread};

use anyhow::{Context as _, Result};
use parking_lot::{Condvar, Mutex, MutexGuard};
use tracing::callsite::Identifier;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use self::limiter::Limiter;
use crate::output::printable;

/// Lines beyond this many bytes are counted and thrown away.
const MAX_QUEUED: usize = 256 << 10;
/// How long a daemon that exits waits for its last lines to be taken.
const PATIENCE: Duration = Duration::from_millis(500);

fn level(quietest: Level, verbosity: u8) -> Level {
    [quietest, Level::DEBUG, Level::TRACE][usize::from(verbosity.min(2))]
}

pub(crate) fn start_for_command(verbosity: u8) {
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_max_level(level(Level::WARN, verbosity))
        .with_target(false)
        .init();
}

pub(crate) fn start_for_daemon(verbosity: u8) -> Result<LastLines> {
    let log = Arc::new(Log::default());
    log.queue.lock().is_journal = is_journal();
    let written = Arc::clone(&log);
    let thread = thread::Builder::new().name("madstack-log".into());
    thread.spawn(move || written.write_for_ever()).context("cannot start a thread")?;
    let filter = LevelFilter::from_level(level(Level::INFO, verbosity));
    tracing_subscriber::registry().with(Intake(Arc::clone(&log))).with(filter).init();
    Ok(LastLines(log))
}

/// The variable is inherited, so it counts only if it names our standard error.
fn is_journal() -> bool {
    let ours = nix::sys::stat::fstat(io::stderr()).map(|it| format!("{}:{}", it.st_dev, it.st_ino));
    ours.is_ok_and(|ours| env::var("JOURNAL_STREAM") == Ok(ours))
}

#[derive(Default)]
struct Log {
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    lines: VecDeque<String>,
    /// Those of `lines`, and of the line that is being written.
    bytes: usize,
    lost: u64,
    limiter: Limiter<Identifier>,
    is_journal: bool,
}

impl Queue {
    fn push(&mut self, level: Level, text: &str) {
        if self.bytes > MAX_QUEUED {
            self.lost += 1;
            return;
        }
        let line = if self.is_journal {
            // journald has the time, and takes syslog's priority from the start of the line.
            let priorities = [(Level::ERROR, 3), (Level::WARN, 4), (Level::INFO, 6)];
            let priority = priorities.iter().find(|it| it.0 == level).map_or(7, |it| it.1);
            format!("<{priority}>{text}\n")
        } else {
            let now = SystemTime::now().max(SystemTime::UNIX_EPOCH);
            format!("{} {level:>5} {text}\n", humantime::format_rfc3339_micros(now))
        };
        self.bytes += line.len();
        self.lines.push_back(line);
    }

    fn report_held(&mut self, now: Instant) {
        self.limiter.end_periods(now).iter().for_each(|report| self.push(Level::WARN, report));
    }
}

impl Log {
    fn write_for_ever(&self) {
        let mut queue = self.queue.lock();
        loop {
            queue.report_held(Instant::now());
            if let Some(line) = queue.lines.pop_front() {
                // If standard error is closed or its disk is full, there is nobody to tell.
                let _ =
                    MutexGuard::unlocked(&mut queue, || io::stderr().write_all(line.as_bytes()));
                queue.bytes -= line.len();
            } else if let lost @ 1.. = std::mem::take(&mut queue.lost) {
                queue.push(Level::WARN, &format!("{lost} lines were lost, as nobody read the log"));
            } else {
                self.changed.notify_all();
                match queue.limiter.next_end() {
                    Some(end) => drop(self.changed.wait_until(&mut queue, end)),
                    None => self.changed.wait(&mut queue),
                }
            }
        }
    }
}

struct Intake(Arc<Log>);

impl<S: Subscriber> Layer<S> for Intake {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut text = String::new();
        // What a field wrote before it failed is all that there is.
        let _ = DefaultFields::new().format_fields(Writer::new(&mut text), event);
        let (text, about) = (printable(&text), event.metadata());
        let mut queue = self.0.queue.lock();
        if *about.level() != Level::WARN
            || queue.limiter.admits(Instant::now(), about.callsite(), &text)
        {
            queue.push(*about.level(), &text);
            self.0.changed.notify_all();
        }
    }
}

/// Dropping it gives the queued lines a moment to be written.
pub(crate) struct LastLines(Arc<Log>);

impl Drop for LastLines {
    fn drop(&mut self) {
        let mut queue = self.0.queue.lock();
        queue.report_held(Instant::now() + limiter::PERIOD);
        self.0.changed.notify_all();
        self.0.changed.wait_while_for(&mut queue, |queue| queue.bytes > 0, PATIENCE);
    }
}
