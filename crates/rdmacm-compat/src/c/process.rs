//! What the library keeps for the life of a process.

use std::collections::VecDeque;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::time::Duration;
use std::{env, fs, ptr};

use madstack::{Access, Config, Stack};
use nix::sys::signal::{SigSet, SigmaskHow};
use parking_lot::Mutex;

use super::EventChannel;
use super::device::Devices;
use crate::cm::Host;
use crate::errors::{Errno, Result, note};

/// The variable by which `madstack run --direct` has the process take the ports itself.
const DIRECT: &str = "MADSTACK_DIRECT";
/// How long a process with no daemon waits at its exit for its peers to confirm the closes.
const EXIT_WAIT: Duration = Duration::from_secs(2);

static CURRENT: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

/// It is never dropped: other threads may be in the library while the process exits.
#[derive(Default)]
pub(crate) struct Process {
    /// One for each network namespace that a thread has called from, by that namespace's inode.
    hosts: Mutex<Vec<(Option<u64>, &'static Host)>>,
    has_complained: AtomicBool,
    pub(crate) devices: Devices,
    /// See [`EventChannel::destroy`].
    pub(super) retired: Mutex<VecDeque<Box<EventChannel>>>,
}

/// A child has none of its parent's threads, and must not speak on its socket. So it starts afresh.
extern "C" fn forget_parent() {
    CURRENT.store(ptr::null_mut(), Ordering::Release);
}

/// With no daemon, nobody else would tell the peers.
extern "C" fn close_connections() {
    let hosts = Process::current().hosts.try_lock_for(EXIT_WAIT).map(|hosts| hosts.clone());
    for (_, host) in hosts.into_iter().flatten() {
        drop(host.stack.clone().shutdown().wait_timeout(EXIT_WAIT));
    }
}

impl Process {
    pub(crate) fn current() -> &'static Self {
        static WATCHES_FORKS: AtomicBool = AtomicBool::new(false);
        if CURRENT.load(Ordering::Acquire).is_null() {
            if !WATCHES_FORKS.swap(true, Ordering::AcqRel) {
                // SAFETY: the handler only stores to an atomic, and the library is never unloaded.
                unsafe { libc::pthread_atfork(None, None, Some(forget_parent)) };
            }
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

    /// Opens a stack from the calling thread's network namespace, the first time that
    /// it is there.
    pub(crate) fn host(&'static self) -> Result<&'static Host> {
        let namespace = fs::metadata("/proc/thread-self/ns/net").ok().map(|it| it.ino());
        let mut hosts = self.hosts.lock();
        // A program may have left /proc behind since, as by `chroot`.
        if let Some((_, host)) =
            hosts.iter().rfind(|(of, _)| namespace.is_none() || *of == namespace)
        {
            return Ok(host);
        }
        // The stack's thread inherits the mask, and must take none of the program's signals.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        let mut config = Config::default();
        config.access = match env::var_os(DIRECT).is_some_and(|value| value == "1") {
            true => Access::Direct,
            false => Access::Daemon,
        };
        if config.access == Access::Direct && hosts.is_empty() {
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
        hosts.push((namespace, host));
        Ok(host)
    }

    /// Linux refuses a child the channels and IDs of its parent, and so do we.
    pub(super) fn check_owner(host: &Host) -> Result {
        let is_ours = host.process == ptr::from_ref(Self::current()).addr();
        if is_ours { Ok(()) } else { Err(Errno::EACCES) }
    }
}
