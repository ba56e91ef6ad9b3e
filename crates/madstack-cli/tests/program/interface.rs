//! Snapshots of what scripts rely on: flags, JSON keys and metrics. Those that need an InfiniBand
//! fabric are in the workspace's tests/tests/ibsim.

use std::time::Duration;

use clap::{Arg, Command};
use mad_capture::{Envelope, Writer};
use madstack::wire::cm::{CmMessage, PortSpace, Req};
use madstack::wire::{AttributeId, Class, Lid, Mad, Method, ServiceId};

use crate::decode::objects;
use crate::harness::{Host, Process, address, connect, madstack, offer, until};
use crate::snapshot::{self, Keys};

fn describe(command: &Command, arg: &Arg) -> String {
    let longs = arg.get_long().into_iter().chain(arg.get_all_aliases().unwrap_or_default());
    let shorts = arg.get_short().into_iter().chain(arg.get_all_short_aliases().unwrap_or_default());
    let mut words = vec![command.get_name().to_owned()];
    words.extend(longs.map(|it| format!("--{it}")).chain(shorts.map(|it| format!("-{it}"))));
    words.extend(arg.get_index().map(|index| format!("#{index}")));
    if arg.get_action().takes_values() {
        words.extend(arg.get_value_names().unwrap_or_default().iter().map(ToString::to_string));
        words.extend(arg.get_default_values().iter().map(|it| format!("(default {it:?})")));
        let values = arg.get_possible_values().into_iter();
        words.extend(values.map(|it| Vec::from_iter(it.get_name_and_aliases()).join("|")));
    }
    words.extend(arg.is_required_set().then(|| "(required)".into()));
    let conflicts = command.get_arg_conflicts_with(arg).into_iter();
    words.extend(conflicts.map(|it| format!("(not with {it})")));
    words.join(" ") + "\n"
}

#[test]
fn the_flags_are_as_they_were() {
    let mut program = madstack_cli::command();
    program.build();
    let commands = [&program].into_iter().chain(program.get_subcommands());
    let flags = commands.flat_map(|it| it.get_arguments().map(move |arg| describe(it, arg)));
    let mut flags: Vec<_> = flags.collect();
    flags.sort();
    snapshot::assert_unchanged("tests/snapshots/flags.txt", &flags.concat());
}

#[test]
fn the_keys_and_metrics_around_a_daemon_are_as_they_were() {
    let (host, mut keys) = (Host::new(), Keys::default());
    let daemon = host.start("");
    let stack = host.join();
    let _open = connect(&stack);
    assert!(stack.connect(address(7002), offer(5)).wait().is_err());

    let mut listen = host.command("", "listen 7001 --count 1 --linger 0 --json >listen.json");
    let mut listener = Process::spawn(&mut listen);
    until("the listener", || host.json("stats")["listeners"] == 2);
    keys.add("ping", &host.json("ping 192.0.2.1:7001"));
    keys.add("ping", &host.json("ping 192.0.2.1:7002"));
    assert!(listener.0.wait().unwrap().success());
    keys.add("listen", &host.read("listen.json").parse().unwrap());
    for command in ["stats", "connections", "connections --failed", "ports", "doctor"] {
        keys.add(command, &host.json(command));
    }
    let metrics = snapshot::metrics(&host.run("stats --prometheus").1);
    snapshot::assert_unchanged("tests/snapshots/metrics.txt", &metrics);

    drop(daemon);
    let host = Host::new();
    host.write("daemon.toml", "ports = 'sim0/2'");
    let _serving_no_port = host.start("");
    for command in ["stats", "ports", "doctor"] {
        keys.add(command, &host.json(command));
    }
    snapshot::assert_unchanged("tests/snapshots/json.txt", &keys.text());
}

#[test]
fn the_keys_of_every_decoded_layout_are_as_they_were() {
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file).unwrap();
    let mut write = |mad: &Mad| {
        writer.write(Duration::from_millis(1), &Envelope::infiniband(Lid(1), Lid(2)), mad).unwrap();
    };
    for class in [1, 3, 4, 7, 0x30, 0x81] {
        for id in 0..=0x100 {
            let mut mad = Req::new().to_mad();
            mad.header.set_class(Class(class)).set_attribute_id(AttributeId(id));
            mad.header.set_method(if class == 7 { Method::SEND } else { Method::SET });
            write(&mad);
        }
    }
    write(&Req::new().set_service_id(ServiceId::from_port(PortSpace::TCP, 1)).to_mad());
    let demo = tempfile::NamedTempFile::new().unwrap();
    assert_eq!(madstack(&format!("demo --capture {}", demo.path().display())).0, Some(0));

    let mut keys = Keys::default();
    for capture in [file, std::fs::read(demo).unwrap()] {
        objects(&capture).iter().for_each(|mad| keys.add("decode", mad));
    }
    snapshot::assert_unchanged("tests/snapshots/decode.txt", &keys.text());
}
