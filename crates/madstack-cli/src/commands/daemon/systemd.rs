//! What a service of `Type=notify` tells systemd. Without systemd, nothing is sent.

use std::{io, thread};

use madstack_daemon::Monitor;
use sd_notify::NotifyState;

pub(super) fn say_ready() {
    say(NotifyState::Ready);
}

pub(super) fn say_stopping() {
    say(NotifyState::Stopping);
}

/// If the unit has a watchdog, feeds it for as long as the daemon answers.
pub(super) fn feed_watchdog(monitor: Monitor) -> io::Result<()> {
    let Some(limit) = sd_notify::watchdog_enabled().filter(|limit| !limit.is_zero()) else {
        return Ok(());
    };
    let feed = move || {
        // A daemon that hangs never returns its status, and one that has stopped has no process.
        while monitor.status().pid != 0 {
            say(NotifyState::Watchdog);
            thread::sleep(limit / 3);
        }
    };
    thread::Builder::new().name("madstack-watch".into()).spawn(feed).map(drop)
}

fn say(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot notify systemd: {error}; check NOTIFY_SOCKET");
    }
}
