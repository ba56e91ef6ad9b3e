//! The Debian package under dpkg and systemd, from its installation to its purge.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use madstack_tests::lab::Lab;

#[test]
#[ignore = "`tests/run package` builds the package, and runs this"]
fn the_package_serves_rping_against_the_kernel_and_leaves_nothing_behind() {
    let package = PathBuf::from(env::var_os("MADSTACK_DEB").expect("`tests/run package` sets it"));
    let folder = package.parent().unwrap().canonicalize().unwrap();
    let quoted = folder.to_str().unwrap().replace('\'', r"'\''");
    let run = Lab::new("package")
        .share(&folder)
        .a(format!("packages='{quoted}'; {}", include_str!("package/ours.sh")))
        .b(include_str!("package/kernel.sh"))
        .timeout(Duration::from_secs(900))
        .run();

    let counters = run.json("kernel.json");
    assert_eq!(counters["cm_rx_msgs"]["rej"], 0, "{run}");
    for file in ["client.txt", "server.txt"] {
        assert_eq!(run.read(file).matches("ping data").count(), 5, "{run}");
    }
}
