//! What `madstack query` refuses before it opens a port.

use std::process::Command;

#[test]
fn bad_usage_is_refused_with_its_cause() {
    for (args, cause) in [
        ("nodeinfo 0,1", "-D before a directed route"),
        ("nodeinfo 0x0002c9030001e3f1", "-G before a GUID"),
        ("nodeinfo 0", "no port has LID 0"),
        ("-D nodeinfo 1,3", "begins with 0"),
        ("-G nodeinfo leaf", "expected a GUID"),
        ("-D -G nodeinfo 0", "cannot be used with"),
        ("nodeinfo 1 2", "has no use for \"2\""),
        ("PortInfo 1 256", "a port's number"),
        ("mcmember fe80::1", "a group's GID"),
        ("portinfo --timeout 500", "a bare number is seconds"),
        ("everything", "possible values"),
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_madstack"));
        let output = command.arg("query").args(args.split(' ')).output().unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(2) && errors.contains(cause), "{args}: {errors}");
    }
}
