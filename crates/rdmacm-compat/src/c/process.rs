//! What the library keeps for a whole process.

use std::collections::VecDeque;
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::time::Duration;
use std::{env, fs, ptr};

use madstack::{Access, Config, Stack};
use nix::sys::signal::{SigSet, SigmaskHow};
use parking_lot::Mutex;

use super::device::Devices;
use super::{EventChannel, fork};
use crate::cm::Host;
use crate::errors::{Errno, Result, note};

/// The variable by which `madstack run --direct` has the process take the ports itself.
const DIRECT: &str = "MADSTACK_DIRECT";
/// How long a process with no daemon waits for its peers to confirm the closes, when it exits or
/// destroys its last channel or ID.
const CLOSE_WAIT: Duration = Duration::from_secs(2);

static CURRENT: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

/// It is never dropped: other threads may be in the library while the process exits.
#[derive(Default)]
pub(crate) struct Process {
    /// One for each network namespace that has a channel or an ID.
    hosts: Mutex<Vec<OpenHost>>,
    watches_exit: AtomicBool,
    has_complained: AtomicBool,
    pub(crate) devices: Devices,
    /// See [`EventChannel::destroy`].
    pub(super) retired: Mutex<VecDeque<Box<EventChannel>>>,
}

struct OpenHost {
    /// The inode of its network namespace.
    namespace: Option<u64>,
    host: Arc<Host>,
    users: usize,
}

/// Keeps a host open. The last one to be dropped ends its thread and closes its descriptors, since
/// a program that has freed its objects may close all descriptors, or need to be single-threaded.
pub(crate) struct HostRef(Arc<Host>);

impl Deref for HostRef {
    type Target = Arc<Host>;

    fn deref(&self) -> &Arc<Host> {
        &self.0
    }
}

impl Clone for HostRef {
    fn clone(&self) -> Self {
        let mut hosts = Process::current().hosts.lock();
        hosts.iter_mut().filter(|it| Arc::ptr_eq(&it.host, self)).for_each(|it| it.users += 1);
        Self(Arc::clone(self))
    }
}

impl Drop for HostRef {
    fn drop(&mut self) {
        // The lock stays, since with no daemon the next stack needs the ports that this one has.
        let mut hosts = Process::current().hosts.lock();
        let Some(at) = hosts.iter().position(|it| Arc::ptr_eq(&it.host, self)) else { return };
        hosts[at].users -= 1;
        if hosts[at].users == 0 {
            hosts.remove(at).host.close(CLOSE_WAIT);
        }
    }
}

/// With no daemon, nobody else would tell the peers.
extern "C" fn close_connections() {
    let Some(hosts) = Process::current().hosts.try_lock_for(CLOSE_WAIT) else { return };
    let stacks: Vec<_> = hosts.iter().map(|it| it.host.stack()).collect();
    drop(hosts);
    stacks.into_iter().for_each(|stack| drop(stack.shutdown().wait_timeout(CLOSE_WAIT)));
}

impl Process {
    pub(crate) fn current() -> &'static Self {
        if CURRENT.load(Ordering::Acquire).is_null() {
            fork::watch();
            let fresh = Box::into_raw(Box::<Self>::default());
            let set = CURRENT.compare_exchange(
                ptr::null_mut(),
                fresh,
                Ordering::AcqRel,
                Ordering::Acquire,
            );
            if set.is_err() {
                // SAFETY: another thread was first, so nobody else has seen ours.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
        // SAFETY: it was just set, is never freed, and is cleared only where no other thread is.
        unsafe { &*CURRENT.load(Ordering::Acquire) }
    }

    /// Has a forked child start afresh.
    pub(super) fn forget() {
        CURRENT.store(ptr::null_mut(), Ordering::Release);
    }

    /// The host of the calling thread's network namespace, which is opened if need be.
    pub(crate) fn host(&'static self) -> Result<HostRef> {
        let namespace = fs::metadata("/proc/thread-self/ns/net").ok().map(|it| it.ino());
        let mut hosts = self.hosts.lock();
        // A program may have left /proc behind since, as by `chroot`.
        if let Some(open) =
            hosts.iter_mut().rfind(|it| namespace.is_none() || it.namespace == namespace)
        {
            open.users += 1;
            return Ok(HostRef(Arc::clone(&open.host)));
        }
        // The stack's thread inherits the mask, and must take none of the program's signals.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        let mut config = Config::default();
        config.access = match env::var_os(DIRECT).is_some_and(|value| value == "1") {
            true => Access::Direct,
            false => Access::Daemon,
        };
        if config.access == Access::Direct && !self.watches_exit.swap(true, Ordering::Relaxed) {
            // SAFETY: the handler is a function of this library, which is never unloaded.
            unsafe { libc::atexit(close_connections) };
        }
        let stack = Stack::open_with(config);
        mask.thread_set_mask()?;
        let stack = stack.map_err(|error| {
            if !self.has_complained.swap(true, Ordering::Relaxed) {
                note(error);
            }
            Errno::ENODEV
        })?;
        Devices::load_providers();
        let host = Host::new(stack, ptr::from_ref(self).addr());
        hosts.push(OpenHost { namespace, host: Arc::clone(&host), users: 1 });
        Ok(HostRef(host))
    }

    /// Linux refuses a child the channels and IDs of its parent, and so do we.
    pub(super) fn check_owner(host: &Host) -> Result {
        let is_ours = host.process == ptr::from_ref(Self::current()).addr();
        if is_ours { Ok(()) } else { Err(Errno::EACCES) }
    }
}
