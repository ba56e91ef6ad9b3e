//! Links the library with the original's soname and symbol versions.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    let link = |argument: &str| println!("cargo::rustc-link-arg={argument}");
    let variable = |name| env::var(name).expect("cargo sets it");
    println!("cargo::rerun-if-changed=versions.map");

    // rustc passes a version script of its own, and only lld takes a second one.
    let printed = Command::new(variable("RUSTC")).args(["--print", "sysroot"]).output();
    let sysroot = String::from_utf8(printed.expect("rustc runs").stdout).expect("a path in UTF-8");
    let bundled = format!("{}/lib/rustlib/{}/bin/gcc-ld", sysroot.trim_end(), variable("HOST"));
    if Path::new(&bundled).is_dir() {
        link(&format!("-B{bundled}"));
    }
    link("-fuse-ld=lld");
    link("-Xlinker");
    link(&format!("--version-script={}/versions.map", variable("CARGO_MANIFEST_DIR")));
    link("-Wl,-soname,librdmacm.so.1");
    // The stack's thread runs this code, so `dlclose` must not unmap it.
    link("-Wl,-z,nodelete");
}
