//! The handle of a whole fabric.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use mad_agent::{Address, Instant};
use mad_wire::cm::CmMessage;
use mad_wire::{Gid, Mad};
use parking_lot::MutexGuard;

use crate::scheduler::{Shared, Until};
use crate::world::World;
use crate::{Faults, Host, JoinHandle, Packet};

/// Hosts, the network between them, and their one clock. Clones stand for the same fabric.
///
/// Nothing happens until someone blocks: in a stack's blocking call, or in [`Self::run_for`],
/// [`Self::settle`], [`Self::block_on`] or [`JoinHandle::join`]. Or else a task of an async runtime
/// awaits a stack, and then the clock keeps pace with real time. Use it from one thread, and start
/// others with [`Self::spawn`]. It stops when the last `Fabric` and [`Host`] are dropped, so keep
/// one while its stacks are in use.
///
/// # Panics
///
/// A wait that can never end panics, with the seed. So does one that takes 30 million steps, which
/// is over a million connections.
#[derive(Clone)]
pub struct Fabric(Arc<Owner>);

struct Owner {
    shared: Arc<Shared>,
    seed: u64,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.shared.end();
    }
}

impl Fabric {
    /// A fabric with no hosts and no faults. The same seed and the same calls give the same run.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Owner { shared: Shared::new(seed), seed }))
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, World> {
        self.0.shared.lock()
    }

    /// The seed that it was made with.
    pub fn seed(&self) -> u64 {
        self.0.seed
    }

    /// Adds a host with one active RoCE v2 port. All such hosts share one Ethernet.
    pub fn add_host(&self, name: &str) -> Host {
        let mut world = self.lock();
        let host = world.add_machine(name.into());
        world.add_roce_port(host, "sim0");
        Host::find(self, &world, host).expect("the host has a port")
    }

    /// The time, which starts at [`Instant::ZERO`].
    pub fn now(&self) -> Instant {
        self.lock().clock.now
    }

    /// Runs for this long. What is due at the very end happens too.
    pub fn run_for(&self, duration: Duration) {
        self.shared().block(Until::Deadline(self.now() + duration), &mut |_| Poll::Pending);
    }

    /// When the next MAD arrives or the next timer fires. With [`Self::run_for`], this lets a
    /// program keep the fabric in step with a real clock.
    pub fn next_event(&self) -> Option<Instant> {
        self.lock().agenda.first_key_value().map(|(slot, _)| slot.at)
    }

    /// Runs until nothing is in flight, no driver has a deadline and each spawned thread is blocked.
    pub fn settle(&self) {
        self.shared().block(Until::Settled, &mut |_| Poll::Pending);
    }

    /// Runs until `future` is ready.
    pub fn block_on<F: IntoFuture>(&self, future: F) -> F::Output {
        let (mut future, mut output) = (pin!(future.into_future()), None);
        self.shared().block(Until::Ready, &mut |context| {
            future.as_mut().poll(context).map(|ready| output = Some(ready))
        });
        output.expect("a wait with no deadline ends only when the future is ready")
    }

    /// Starts blocking code, such as a server, beside the caller.
    ///
    /// It gets a real thread, but only one thread runs at a time, and they change over only where
    /// one blocks on the fabric. So runs still repeat. `work` must not wait for another thread in
    /// any other way, such as on a channel.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        JoinHandle::spawn(self, work)
    }

    /// Sets what may happen to the MADs that are sent from now on.
    pub fn set_faults(&self, faults: Faults) {
        self.lock().faults = faults;
    }

    /// Loses the next CM message of this kind, whoever sends it. Calls add up.
    pub fn lose_next<M: CmMessage>(&self) {
        self.lock().losses.next.push(M::KIND);
    }

    /// Loses each MAD that `filter` picks, until another filter replaces it.
    ///
    /// The filter runs within the sender's call, so it must not use the fabric or a stack.
    pub fn lose_if(&self, filter: impl FnMut(&Packet) -> bool + Send + 'static) {
        let replaced = self.lock().losses.filter.replace(Box::new(filter));
        drop(replaced);
    }

    /// Sends any 256 bytes from one host to another, untouched by umad and by faults. They go by
    /// IPv4 address, or on InfiniBand by LID.
    pub fn inject(&self, from: &Host, to: &Host, mad: Mad) {
        from.assert_on(self);
        to.assert_on(self);
        let mut world = self.lock();
        let sender = &world.ports[from.port].info;
        let [local, remote] = [from, to].map(|host| Gid(host.ipv4().to_ipv6_mapped().octets()));
        let address = match sender.find_gid(local) {
            Some(local) => Address::global(sender.id, local, remote),
            None => Address::new(sender.id, world.ports[to.port].info.lid),
        };
        world.inject(from.port, &address, &mad);
    }

    /// Starts the trace, which keeps the latest 262,144 packets.
    pub fn record(&self) {
        self.lock().trace.is_on = true;
    }

    /// The packets since [`Self::record`] or the last call, in the order in which they were sent.
    pub fn take_trace(&self) -> Vec<Packet> {
        self.lock().trace.take()
    }
}

impl fmt::Debug for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fabric").field("seed", &self.seed()).finish_non_exhaustive()
    }
}
