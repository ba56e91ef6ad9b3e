//! What all commands have in common.

use std::collections::HashMap;
use std::io;

use crate::harness::{Host, madstack};

#[test]
fn bad_usage_is_refused_before_any_port_is_opened() {
    for (args, cause) in [
        ("demo --loss 2", "expected 0 to 1"),
        ("demo --loss NaN", "expected 0 to 1"),
        ("ping 192.0.2.1", "expected a port"),
        ("ping 192.0.2.1:1 --window 0", "--window"),
        ("ping 192.0.2.1:1 --count 0", "--count"),
        ("ping 192.0.2.1:1 --timers fast", "expected adaptive or linux"),
        ("listen 1 --timers Linux --daemon", "cannot be used with"),
        ("ping 7471", "name the peer's address too"),
        ("ping --lid 70000:1", "\"70000\": "),
        ("ping --lid 1310", "as in --lid 1310:7471"),
        ("ping 192.0.2.1:1 --timeout 500", "a bare number is seconds"),
        ("selftest --gid 1:1", "\"1\": "),
        ("selftest --role connect", "ADDRESS:PORT"),
        ("selftest --wait 2h", "from 1s to 1h"),
        ("counters 0", "expected a LID"),
        ("counters 1 0x100", "a port's number"),
        ("demo --capture -", "a file or a named pipe"),
        ("listen 1 --count 0", "--count"),
        ("listen 70000", "expected a port"),
        ("listen 1 --linger soon", "expected a time"),
    ] {
        let (status, _, errors) = madstack(args);
        assert!(status == Some(2) && errors.contains(cause), "{args}: {errors}");
    }
}

#[test]
fn a_bad_query_is_refused_with_its_cause() {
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
        let (status, _, errors) = madstack(&format!("query {args}"));
        assert!(status == Some(2) && errors.contains(cause), "{args}: {errors}");
    }
}

#[test]
fn a_flag_takes_the_same_value_everywhere_and_a_letter_stands_for_one_flag() {
    let (mut values, mut letters) = (HashMap::new(), HashMap::new());
    let mut program = madstack_cli::command();
    program.build();
    for arg in program.get_subcommands().flat_map(|command| command.get_arguments()) {
        let Some(long) = arg.get_long() else { continue };
        let value = arg.get_action().takes_values().then(|| arg.get_value_names());
        assert_eq!(*values.entry(long).or_insert(value), value, "--{long}");
        for letter in arg.get_short_and_visible_aliases().unwrap_or_default() {
            assert_eq!(*letters.entry(letter).or_insert(long), long, "-{letter}");
        }
    }
    assert_eq!(letters[&'w'], "window");
}

#[test]
fn each_command_gives_its_exit_statuses_and_examples_that_parse_and_fit_a_manual_page() {
    for command in madstack_cli::command().get_subcommands() {
        let help = command.clone().render_long_help().to_string().to_lowercase();
        assert!(help.contains("exit status"), "{help}");
        let extra = command.get_after_long_help().map(ToString::to_string).unwrap_or_default();
        for line in extra.lines().filter(|line| line.starts_with("  ")) {
            assert!(line.len() <= 70, "{line}");
            let mut parts = line.split(['|', '>']).map(str::trim);
            if let Some(ours) = parts.find(|part| part.starts_with("madstack")) {
                madstack_cli::command().try_get_matches_from(ours.split(' ')).expect(line);
            }
        }
    }
}

#[test]
fn a_closed_pipe_is_no_error_and_hides_none() {
    let host = Host::new();
    let _daemon = host.start("");
    for (args, status) in [
        ("stats", 0),
        ("connections", 0),
        ("ports --json", 0),
        ("ping 192.0.2.1:1 --json", 1),
        ("selftest", 1),
        ("demo #", 0),
        ("demo --loss 1 #", 1),
    ] {
        let (_, writer) = io::pipe().unwrap();
        let output = host.command("", args).stdout(writer).output().unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(status) && !errors.contains("pipe"),
            "{args}: {errors}"
        );
    }
}
