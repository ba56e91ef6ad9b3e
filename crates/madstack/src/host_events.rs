//! Changes of the host, for our librdmacm to tell its IDs of.

use std::task::Waker;

use mad_port::HostEvent;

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
