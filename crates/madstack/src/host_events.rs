//! Changes of the host, for our librdmacm to tell its IDs of.

use std::task::Waker;

use mad_port::HostEvent;

use crate::Stack;
use crate::mailbox::Woken;

/// The events that have yet to be taken. None is kept until someone has asked.
#[derive(Debug, Default)]
pub(crate) struct HostEvents {
    waiting: Vec<HostEvent>,
    watcher: Option<Waker>,
}

impl HostEvents {
    pub(crate) fn put(&mut self, event: HostEvent, woken: &mut Woken) {
        if let Some(watcher) = &self.watcher {
            self.waiting.push(event);
            woken.push(watcher.clone());
        }
    }

    pub(crate) fn take(&mut self, watcher: &Waker) -> Vec<HostEvent> {
        self.watcher = Some(watcher.clone());
        std::mem::take(&mut self.waiting)
    }
}

impl Stack {
    /// The changes since the last call. `watcher` is woken for each later one, and must call again.
    ///
    /// This is for our librdmacm, and no part of the API.
    #[doc(hidden)]
    pub fn take_host_events(&self, watcher: &Waker) -> Vec<HostEvent> {
        match self.link() {
            Some(link) => link.take_host_events(watcher),
            None => self.shared().with(|core| core.host_events.take(watcher)),
        }
    }
}
