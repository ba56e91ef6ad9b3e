//! The one table of a stack's handles, and the delivery of their notices.

use std::sync::Arc;

use foldhash::HashMap;
use mad_engine::{Handle, Notice};

use crate::daemon::Replay;
use crate::mailbox::{Mailbox, Woken};

/// Who does a handle's work.
#[derive(Debug)]
pub(crate) enum Home {
    /// The stack's own engine.
    Engine,
    /// The daemon, whose successor may need to hear some requests again.
    Daemon(Replay),
    /// Nobody: it is a sleep or a flush.
    Nowhere,
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) mailbox: Arc<Mailbox>,
    pub(crate) home: Home,
}

/// A handle is here from its first request, or from its arrival, until its last notice.
#[derive(Debug, Default)]
pub(crate) struct Handles {
    entries: HashMap<Handle, Entry>,
    last_opened: u64,
    /// Those to wake once the lock is given up.
    pub(crate) woken: Woken,
    /// The requests that a closed listener has left, which are to be closed too.
    pub(crate) orphans: Vec<Handle>,
}

impl Handles {
    /// An odd number that has not been used.
    pub(crate) const fn next_handle(&mut self) -> Handle {
        self.last_opened += 2;
        Handle(self.last_opened - 1)
    }

    /// This must precede the delivery of the handle's first notice.
    pub(crate) fn insert(&mut self, handle: Handle, home: Home) -> Arc<Mailbox> {
        let mailbox = Arc::default();
        self.entries.insert(handle, Entry { mailbox: Arc::clone(&mailbox), home });
        mailbox
    }

    pub(crate) fn get(&self, handle: Handle) -> Option<&Entry> {
        self.entries.get(&handle)
    }

    /// `None` unless the handle is the daemon's.
    pub(crate) fn replay(&mut self, handle: Handle) -> Option<&mut Replay> {
        match &mut self.entries.get_mut(&handle)?.home {
            Home::Daemon(replay) => Some(replay),
            _ => None,
        }
    }

    /// The daemon's handles, in ascending order.
    pub(crate) fn of_daemon(&self) -> Vec<Handle> {
        let remote = self.entries.iter().filter(|(_, it)| matches!(it.home, Home::Daemon(_)));
        let mut handles: Vec<Handle> = remote.map(|(&handle, _)| handle).collect();
        handles.sort_unstable();
        handles
    }

    /// Puts a notice into its handle's mailbox.
    pub(crate) fn deliver(&mut self, handle: Handle, notice: Notice) {
        if notice.is_last() {
            let Some(Entry { mailbox, .. }) = self.entries.remove(&handle) else { return };
            let mut inbox = mailbox.lock();
            self.orphans.extend(inbox.orphans());
            return inbox.put(notice, None, &mut self.woken);
        }
        let Some(Entry { mailbox, home }) = self.entries.get(&handle) else { return };
        let Some(arrival) = notice.arrival() else {
            return mailbox.lock().put(notice, None, &mut self.woken);
        };
        let (listener, home) = match home {
            Home::Daemon(_) => (Arc::clone(mailbox), Home::Daemon(Replay::default())),
            _ => (Arc::clone(mailbox), Home::Engine),
        };
        let child = self.insert(arrival, home);
        listener.lock().put(notice, Some(child), &mut self.woken);
    }
}
