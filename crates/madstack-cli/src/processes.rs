//! What /proc says of other processes.

use std::fs;
use std::os::unix::fs::MetadataExt;

pub(crate) fn name(pid: u32) -> Option<String> {
    let name = fs::read(format!("/proc/{pid}/comm")).ok()?;
    Some(String::from_utf8_lossy(name.strip_suffix(b"\n")?).into())
}

/// A process's network namespace: its name for `ip netns`, or else its inode as `lsns` shows it.
pub(crate) fn namespace(pid: u32) -> Option<String> {
    let identity = |file: fs::Metadata| (file.dev(), file.ino());
    let own = identity(fs::metadata(format!("/proc/{pid}/ns/net")).ok()?);
    let mut named = fs::read_dir("/run/netns").into_iter().flatten().flatten();
    let named = named.find(|entry| fs::metadata(entry.path()).is_ok_and(|it| identity(it) == own));
    Some(
        named.map_or_else(
            || format!("net:[{}]", own.1),
            |it| it.file_name().to_string_lossy().into(),
        ),
    )
}

/// Those that have a umad device open, as far as we may see.
pub(crate) fn umad_users(but: [u32; 2]) -> Vec<String> {
    let list = |folder: &str| fs::read_dir(folder).into_iter().flatten().flatten();
    let is_umad = |fd: fs::DirEntry| {
        fs::read_link(fd.path())
            .is_ok_and(|it| it.to_string_lossy().starts_with("/dev/infiniband/umad"))
    };
    let pids = list("/proc").filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let users =
        pids.filter(|pid| !but.contains(pid) && list(&format!("/proc/{pid}/fd")).any(is_umad));
    users.map(|pid| format!("{}[{pid}]", name(pid).unwrap_or_default())).collect()
}
