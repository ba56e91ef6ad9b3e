//! The lab itself.

use madstack_tests::lab::{Guest, Lab};

#[test]
fn a_failing_script_ends_the_run_and_is_named() {
    // The folder's path is too long for a socket, and has QEMU's separator in it.
    let lab = Lab::new(format!("harness, failing {}", "x".repeat(108)));
    let run = lab.a("echo before\n(exit 3)\necho after").b("meet never").try_run().unwrap();
    assert!(!run.passed());
    assert_eq!([run.status(Guest::A), run.status(Guest::B)], [Some(3), Some(1)], "{run}");
    let report = run.to_string();
    assert!(report.contains("before\nlab: status 3 from line 2"), "{report}");
    assert!(report.contains("guest a ended without coming to 'never'"), "{report}");
}
