//! What the connections to all peers share.

use std::collections::HashMap;
use std::fs::File;

use futures_util::future::{AbortHandle, abortable};
use madstack::{End, Incoming, Path, PortId, Reply, Selector, Stack};
use madstack_verbs::{Completion, Connection, Depth, Device, QueuePair, Rc, Result, Status};

use crate::counters::Counters;
use crate::wire::{Greeting, LinkAddress};

/// Something that was waited for.
pub(crate) enum Event {
    Requested(madstack::Result<Incoming>),
    Outgoing(LinkAddress, Progress),
    Accepted(LinkAddress, Result<Connection>),
    IncomingClosed(LinkAddress, End),
}

/// The steps of an outgoing connection.
pub(crate) enum Progress {
    Routed(madstack::Result<Path>),
    Replied(madstack::Result<Reply>),
    Closed(End),
    Rested,
}

/// A wait for an [`Event`]. Dropping it cancels the work, so no event outlives its state.
pub(crate) struct Wait(AbortHandle);

impl Drop for Wait {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub(crate) struct Host {
    pub(crate) stack: Stack,
    pub(crate) tun: File,
    pub(crate) greeting: Greeting,
    /// Where to ask for paths, if the user has chosen.
    pub(crate) port: Option<PortId>,
    pub(crate) counters: Counters,
    pub(crate) events: Selector<'static, Option<Event>>,
    devices: HashMap<PortId, Device>,
}

impl Host {
    pub(crate) fn new(
        stack: Stack,
        tun: File,
        greeting: Greeting,
        port: Option<PortId>,
    ) -> Result<Self> {
        let (events, (counters, devices)) = (Selector::new(&stack)?, Default::default());
        Ok(Self { stack, tun, greeting, port, counters, events, devices })
    }

    pub(crate) fn wait_for<T>(
        &mut self,
        result: impl Future<Output = T> + Send + 'static,
        event: impl FnOnce(T) -> Event + Send + 'static,
    ) -> Wait {
        let (result, handle) = abortable(result);
        self.events.add(async move { result.await.ok().map(event) });
        Wait(handle)
    }

    pub(crate) fn queue_pair(&mut self, port: PortId, depth: Depth) -> Result<QueuePair<Rc>> {
        // A device that fails is forgotten: it may have been removed, and may come back.
        let device =
            self.devices.remove(&port).map_or_else(|| Device::open(&self.stack, port), Ok)?;
        let qp = QueuePair::rc(&device, depth)?;
        self.devices.insert(port, device);
        Ok(qp)
    }

    /// The successes that `qp` has now, and whether it still works. Nothing is posted meanwhile,
    /// so the queue's depth bounds this, and one busy peer cannot starve the others.
    pub(crate) fn reap(
        &mut self,
        peer: LinkAddress,
        qp: &mut QueuePair<Rc>,
    ) -> (Vec<Completion>, bool) {
        let mut successes = Vec::new();
        loop {
            match qp.poll() {
                Ok(None) => return (successes, true),
                Ok(Some(done)) if done.status == Status::SUCCESS => successes.push(done),
                Ok(Some(Completion { work, id, status, vendor_code, .. })) => {
                    self.counters.failed(peer, work, id, status, vendor_code);
                    return (successes, false);
                }
                Err(error) => {
                    tracing::warn!("{peer}: {error}");
                    return (successes, false);
                }
            }
        }
    }
}
