//! Reading sysfs through the calls that ibsim's preload redirects. `std::fs::read` is not one.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use nix::fcntl::OFlag;
use nix::sys::stat::Mode;

use crate::Issm;

/// Longer than any attribute of an RDMA device.
const MAX_ATTRIBUTE_SIZE: usize = 256;

/// The text of an attribute, without the newline at its end.
pub fn read(path: impl AsRef<Path>) -> io::Result<String> {
    prepare_preload();
    let fd = nix::fcntl::open(path.as_ref(), OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())?;
    let mut buffer = [0; MAX_ATTRIBUTE_SIZE];
    let length = File::from(fd).read(&mut buffer)?;
    Ok(String::from_utf8_lossy(&buffer[..length]).trim_end().to_owned())
}

/// The names in a folder, in no particular order.
pub fn list(path: impl AsRef<Path>) -> io::Result<Vec<String>> {
    prepare_preload();
    let name = |entry: std::fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
    std::fs::read_dir(path)?.map(|entry| entry.map(name)).collect()
}

/// The preload starts at the first look into sysfs, and reads its settings then.
fn prepare_preload() {
    Issm::is_asked_for();
}
