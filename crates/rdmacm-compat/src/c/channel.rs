//! `struct rdma_event_channel`, and waiting on it.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use parking_lot::Mutex;

use super::{CmEvent, HostRef, Process, guard};
use crate::cm::{Channel, Readiness};
use crate::errors::{Errno, Result};

/// How many destroyed channels keep their memory.
const RETIRED: usize = 64;

// A thread that is cancelled in one of these unwinds out of it.
unsafe extern "C-unwind" {
    fn read(fd: c_int, buffer: *mut c_void, size: usize) -> isize;
    safe fn pause() -> c_int;
}

#[repr(C)]
pub(crate) struct EventChannel {
    fd: c_int,
    // The program sees nothing from here on.
    pub(super) core: Arc<Channel>,
    /// `None` once it is destroyed.
    host: Mutex<Option<HostRef>>,
}

impl Readiness for EventFd {
    fn signal(&self) {
        // The only error is a count so high that it is readable anyway.
        let _ = self.write(1);
    }

    fn clear(&self) -> u64 {
        let mut count = 0u64;
        let buffer = libc::iovec { iov_base: (&raw mut count).cast(), iov_len: size_of::<u64>() };
        // SAFETY: the buffer is `count`. The flag holds whether or not the program set O_NONBLOCK.
        let size = unsafe { libc::preadv2(self.as_raw_fd(), &buffer, 1, -1, libc::RWF_NOWAIT) };
        if size >= 0 || Errno::last() == Errno::EAGAIN {
            return count;
        }
        // Before Linux 5.8 an eventfd refuses that flag.
        match poll(&mut [PollFd::new(self.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) {
            Ok(1) => self.read().unwrap_or(0),
            _ => 0,
        }
    }
}

impl EventChannel {
    pub(crate) fn create() -> Result<*mut Self> {
        Self::create_on(Process::current().host()?)
    }

    pub(super) fn create_on(host: HostRef) -> Result<*mut Self> {
        let descriptor = EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?;
        let fd = descriptor.as_raw_fd();
        let core = Channel::new(Arc::clone(&host), Arc::new(descriptor));
        Ok(Box::into_raw(Box::new(Self { fd, core, host: Some(host).into() })))
    }

    /// Programs such as `rping` destroy a channel while a thread of theirs is on its way back into
    /// `rdma_get_cm_event`. So the memory outlives the channel for a while.
    ///
    /// # Safety
    ///
    /// `channel` came from [`Self::create`], and is destroyed once.
    pub(crate) unsafe fn destroy(channel: *mut Self) {
        // SAFETY: the caller vouches for it.
        let channel = unsafe { Box::from_raw(channel) };
        if Process::check_owner(&channel.core.host).is_err() {
            // SAFETY: this is the child's copy of the descriptor, and its owner is never dropped.
            unsafe { libc::close(Box::leak(channel).fd) };
            return;
        }
        channel.core.close();
        drop(channel.host.lock().take());
        let mut retired = Process::current().retired.lock();
        retired.truncate(RETIRED);
        retired.push_front(channel);
    }

    /// Takes the next event. It waits, outside any [`guard`], unless the descriptor is non-blocking.
    pub(crate) fn next_event(&self) -> Result<*mut CmEvent> {
        let mut count = 0u64;
        loop {
            let (event, is_closed) = guard(|| {
                Process::check_owner(&self.core.host)?;
                let mut taken = std::iter::from_fn(|| self.core.take(std::mem::take(&mut count)));
                let event = taken.find_map(|(id, event)| CmEvent::present(id, event));
                Ok((event, event.is_none() && self.core.is_closed()))
            })?;
            let status = match event {
                Some(event) => return Ok(event),
                // Had it come a moment earlier, this thread would wait for ever too.
                None if is_closed => pause() as isize,
                // SAFETY: the buffer is `count`.
                None => unsafe { read(self.fd, (&raw mut count).cast(), size_of::<u64>()) },
            };
            Errno::result(status)?;
        }
    }
}
