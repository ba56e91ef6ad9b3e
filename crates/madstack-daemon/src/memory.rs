//! Memory that the kernel and the C library manage for us.

use std::fs::File;
use std::io;

use memmap2::{MmapMut, RemapOptions};
use nix::fcntl::posix_fallocate;

/// A file in memory. What is stored here is in the file at once, also if the process is killed.
#[derive(Debug)]
pub(crate) struct MappedFile {
    file: File,
    pub(crate) bytes: MmapMut,
}

impl MappedFile {
    /// Maps the first `length` bytes, and cuts the rest off.
    pub(crate) fn new(file: File, length: usize) -> io::Result<Self> {
        reserve(&file, 0, length)?;
        file.set_len(length as u64)?;
        // SAFETY: only our user can open the file, and the folder's lock keeps other daemons away.
        let bytes = unsafe { MmapMut::map_mut(&file) }?;
        Ok(Self { file, bytes })
    }

    pub(crate) fn resize(&mut self, length: usize) -> io::Result<()> {
        let before = self.bytes.len();
        if length > before {
            // A file system may keep what it had allocated before it ran out.
            reserve(&self.file, before, length)
                .inspect_err(|_| drop(self.file.set_len(before as u64)))?;
        }
        // SAFETY: the file is at least this long, and `&mut self` shows that nothing points into it.
        unsafe { self.bytes.remap(length, RemapOptions::new().may_move(true)) }?;
        self.file.set_len(length as u64)
    }
}

/// A store to a page for which the file system has no room would end the process.
fn reserve(file: &File, from: usize, to: usize) -> io::Result<()> {
    Ok(posix_fallocate(file, from as _, (to - from) as _)?)
}

/// Gives the kernel the free pages in the middle of the heap, which glibc would keep.
pub(crate) fn trim_heap() {
    // SAFETY: it takes no pointer, and touches only memory that is free.
    unsafe { libc::malloc_trim(0) };
}
