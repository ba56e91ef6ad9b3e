//! Files that everyone may read at any moment.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Gives a file this text in one step, unless it has it already. If that fails the file is removed,
/// since no number is better than an old one.
pub(super) fn update(path: &Path, text: &str) -> io::Result<()> {
    let has_length = |file: fs::Metadata| file.is_file() && file.len() == text.len() as u64;
    if path.symlink_metadata().is_ok_and(has_length)
        && fs::read(path).is_ok_and(|now| now == text.as_bytes())
    {
        return Ok(());
    }
    replace(path, text)
}

/// Like [`update`], for a text that is known to be new.
pub(super) fn replace(path: &Path, text: &str) -> io::Result<()> {
    let draft = draft_of(path);
    let write = || {
        // A new file, so that a link left under this name is not followed.
        let mut file = File::create_new(&draft).or_else(|_| {
            allow_absent(fs::remove_file(&draft))?;
            File::create_new(&draft)
        })?;
        file.set_permissions(Permissions::from_mode(0o644))?;
        file.write_all(text.as_bytes())?;
        fs::rename(&draft, path)
    };
    // In a read-only folder the removal fails too, and for the same cause.
    write().inspect_err(|_| drop(remove(path)))
}

/// Removes a file, and the draft that a kill may have left.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    allow_absent(fs::remove_file(draft_of(path))).and(allow_absent(fs::remove_file(path)))
}

fn draft_of(path: &Path) -> PathBuf {
    let mut name = OsString::from(".");
    name.extend([path.file_name().unwrap_or_default(), ".new".as_ref()]);
    path.with_file_name(name)
}

/// Makes a folder that everyone may enter, whatever the umask, unless it is there.
pub(super) fn make_folder(path: &Path) -> io::Result<()> {
    match fs::create_dir(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        made => made.and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o755))),
    }
}

/// Removes a folder, unless someone has put something into it.
pub(super) fn remove_folder(path: &Path) -> io::Result<()> {
    match fs::remove_dir(path) {
        Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(()),
        removed => allow_absent(removed),
    }
}

fn allow_absent(removed: io::Result<()>) -> io::Result<()> {
    removed.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
