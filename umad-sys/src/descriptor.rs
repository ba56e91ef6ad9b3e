//! A descriptor that may be one of ibsim's inventions.
//!
//! `OwnedFd` and the wrappers of std and nix cannot hold one: the first aborts on it in debug
//! builds, and the others take the preload's "-11" for a length.
#![allow(unsafe_code)]

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, IntoRawFd, RawFd};
use std::path::Path;

use libc::{c_int, c_short};
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::ioctl::ioctl_num_type;
use nix::sys::stat::Mode;

use crate::abi::HEADER_SIZE;
use crate::umad::MAD_SIZE;

#[derive(Debug)]
pub(crate) struct Descriptor {
    fd: RawFd,
    is_invented: bool,
}

impl Descriptor {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let flags = OFlag::O_RDWR | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let fd = nix::fcntl::open(path, flags, Mode::empty())?.into_raw_fd();
        // SAFETY: F_GETFD takes no pointer, and fails with EBADF on a number that is not open.
        let is_invented = unsafe { libc::fcntl(fd, libc::F_GETFD) } < 0;
        Ok(Self { fd, is_invented })
    }

    pub(crate) fn is_invented(&self) -> bool {
        self.is_invented
    }

    pub(crate) fn as_real_fd(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the kernel knows this descriptor, and it stays open as long as `self` lives.
        (!self.is_invented).then(|| unsafe { BorrowedFd::borrow_raw(self.fd) })
    }

    /// Takes a packet, and gives its start. What a short one lacks is zero.
    pub(crate) fn read(&self) -> io::Result<[u8; HEADER_SIZE + MAD_SIZE]> {
        // A packet that does not fit stays at the head of the queue for ever, and Omni-Path
        // MADs have up to 2,048 bytes.
        #[repr(C)]
        struct Room([u8; HEADER_SIZE + MAD_SIZE], MaybeUninit<[u8; 2048 - MAD_SIZE]>);
        let mut room = Room([0; _], MaybeUninit::uninit());
        // SAFETY: the pointer and the length are those of `room`, for which any bytes will do.
        let result = unsafe { libc::read(self.fd, (&raw mut room).cast(), size_of::<Room>()) };
        match result {
            0.. => Ok(room.0),
            -1 => Err(io::Error::last_os_error()),
            // The preload returns a negative errno, and leaves errno itself alone.
            _ => Err(io::Error::from_raw_os_error(-result as c_int)),
        }
    }

    pub(crate) fn write(&self, packet: &[u8]) -> io::Result<()> {
        // SAFETY: the pointer and the length are those of one slice.
        Errno::result(unsafe { libc::write(self.fd, packet.as_ptr().cast(), packet.len()) })?;
        Ok(())
    }

    /// Writes `length` bytes, of which all after `start` lie in a page that cannot be read.
    pub(crate) fn write_cut(&self, start: &[u8], length: usize) -> io::Result<()> {
        // A multiple of every architecture's page size.
        const HALF: usize = 1 << 16;
        assert!(start.len() <= length && length <= HALF);
        let (access, flags) = (libc::PROT_NONE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping overlaps nothing.
        let area = unsafe { libc::mmap(std::ptr::null_mut(), 2 * HALF, access, flags, -1, 0) };
        let area = Errno::result(area)?;
        // SAFETY: the mapping is ours alone. `start` is copied to the end of its first half, once
        // that can be written. The kernel answers a read of the second half with EFAULT.
        unsafe {
            let opened = libc::mprotect(area, HALF, libc::PROT_READ | libc::PROT_WRITE);
            let written = Errno::result(opened).and_then(|_| {
                let at = area.cast::<u8>().add(HALF - start.len());
                at.copy_from_nonoverlapping(start.as_ptr(), start.len());
                Errno::result(libc::write(self.fd, at.cast(), length))
            });
            libc::munmap(area, 2 * HALF);
            Ok(written.map(drop)?)
        }
    }

    /// Waits for input on this descriptor alone, and returns the events that came.
    pub(crate) fn poll(&self, timeout_ms: c_int) -> io::Result<c_short> {
        let mut entry = libc::pollfd { fd: self.fd, events: libc::POLLIN, revents: 0 };
        // SAFETY: the pointer is to exactly one entry.
        Errno::result(unsafe { libc::poll(&mut entry, 1, timeout_ms) })?;
        Ok(entry.revents)
    }

    /// # Safety
    ///
    /// `T` must be the structure that `request` reads and writes, and valid with any bytes.
    pub(crate) unsafe fn ioctl<T>(&self, request: ioctl_num_type, arg: &mut T) -> io::Result<()> {
        // SAFETY: the caller vouches for the type, and the reference for the memory.
        Errno::result(unsafe { libc::ioctl(self.fd, request, std::ptr::from_mut(arg)) })?;
        Ok(())
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: we own the descriptor, and nothing uses it after this.
        unsafe { libc::close(self.fd) };
    }
}
