//! `madstack run`: an unmodified librdmacm program, on our CM.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};
use madstack::transport::UmadTransport;
use madstack::{Access, Config, Stack};

use crate::exit;
use crate::options::FolderOption;

/// The library's name as cargo builds it, and as it may be installed. Its soname is the second.
const NAMES: [&str; 2] = ["librdmacm.so", "librdmacm.so.1"];

#[derive(Debug, clap::Args)]
#[command(
    after_help = "The exit status is the program's own. If it cannot be started, the status \
                        is 127 when it was not found, and 126 otherwise."
)]
pub(crate) struct Args {
    #[command(flatten)]
    folder: FolderOption,

    /// Let the program take the ports itself, with no daemon. Only one process can have a port
    #[arg(long, conflicts_with = "runtime_dir")]
    direct: bool,

    /// A program that is dynamically linked with librdmacm, or loads it, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let (program, arguments) = args.command.split_first().context("name a program to run")?;
    let library = find_library(&env::current_exe().context("cannot find this program's file")?)?;

    let mut config = Config::default();
    (config.access, config.runtime_dir) = (Access::Daemon, args.folder.runtime_dir.clone());
    // The program would only say "No such device".
    match args.direct {
        true => drop(UmadTransport::open().context("cannot open a port")?),
        false => drop(Stack::open_with(config)?),
    }

    let mut command = Command::new(program);
    // The program may change its working directory.
    let folder = args.folder.runtime_dir.clone().unwrap_or_else(madstack::daemon::runtime_dir);
    command.env("MADSTACK_RUNTIME_DIR", path::absolute(folder)?);
    command.env("MADSTACK_DIRECT", if args.direct { "1" } else { "0" });
    for (name, ours) in loader_settings(&library)? {
        command.env(name, prepend(ours, env::var_os(name)));
    }
    Ok(exit::cannot_run(program, &command.args(arguments).exec()))
}

/// Looks beside the program, as in a build tree, and then where an installation has it.
fn find_library(program: &Path) -> Result<PathBuf> {
    let beside = program.parent().unwrap_or(program);
    let installed = beside.parent().unwrap_or(beside).join("lib/madstack");
    let places = [beside, &installed].into_iter().flat_map(|at| NAMES.map(|name| at.join(name)));
    let Some(library) = places.into_iter().find(|path| path.is_file()) else {
        bail!(
            "our {} is in neither {} nor {installed}, and `cargo install` cannot install a \
             library; use the Debian package, or install libibverbs-dev and, in the sources, run \
             `cargo build --release --workspace` and \
             `install -D -t {installed} target/release/librdmacm.so`",
            NAMES[0],
            beside.display(),
            installed = quoted(&installed),
        )
    };
    Ok(library)
}

/// A path as one word for a shell.
fn quoted(path: &Path) -> String {
    let text = path.display().to_string();
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    if is_plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Each variable, and what we put first in it.
///
/// A preloaded library stands in for any other with its soname, even one that a program's own search
/// path would find. The folder is for programs that load it as `librdmacm.so`.
fn loader_settings(library: &Path) -> Result<[(&'static str, &OsStr); 3]> {
    let has =
        |wanted: &[u8]| library.as_os_str().as_encoded_bytes().iter().any(|b| wanted.contains(b));
    ensure!(
        !has(b":;$"),
        "the dynamic loader cannot take a path with ':', ';' or '$' in it; move {} elsewhere",
        library.display()
    );
    let (folder, name) = library.parent().zip(library.file_name()).context("it has no folder")?;
    // A space would end the path in LD_PRELOAD, but not in LD_LIBRARY_PATH.
    let preload = if has(b" ") { name } else { library.as_os_str() };
    Ok([
        ("LD_PRELOAD", preload),
        ("LD_LIBRARY_PATH", folder.as_os_str()),
        // AddressSanitizer wants to be loaded first, lest its `malloc` be replaced. We replace none.
        ("ASAN_OPTIONS", "verify_asan_link_order=0".as_ref()),
    ])
}

fn prepend(ours: &OsStr, earlier: Option<OsString>) -> OsString {
    // An empty entry in a search path would mean the working directory.
    let earlier = earlier.filter(|earlier| !earlier.is_empty());
    earlier.map_or(ours.into(), |earlier| [ours, &earlier].join(OsStr::new(":")))
}
