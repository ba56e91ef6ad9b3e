//! Our captures in Wireshark's tools, and their files in `madstack decode`. No guest boots.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use mad_capture::{Envelope, Writer};
use mad_wire::Lid;
use mad_wire::cm::{CmMessage, Rej, RejReason};
use madstack::GidKind;
use madstack_tests::paths::program;
use madstack_tests::tshark;
use serde_json::Value;

#[track_caller]
fn output(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    output.stdout
}

fn decoded(file: &Path) -> Vec<Value> {
    let json = output(Command::new(program("madstack")).args(["decode", "--json"]).arg(file));
    serde_json::Deserializer::from_slice(&json).into_iter().map(Result::unwrap).collect()
}

#[test]
fn tshark_finds_no_fault_with_any_carrier() {
    let roce = |from: &str, to: &str| Envelope::roce(from.parse().unwrap(), to.parse().unwrap());
    let (ipv4, ipv6) = (roce("192.0.2.1", "192.0.2.2"), roce("2001:db8::1", "2001:db8::2"));
    let local = Envelope::infiniband(Lid(7), Lid(9));
    let (mut v1, mut global) = (ipv6, local);
    v1.carrier = GidKind::RoceV1;
    (global.source.gid, global.destination.gid) = (ipv6.source.gid, ipv6.destination.gid);

    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = Writer::new(File::create(&file).unwrap()).unwrap();
    let mad = Rej::new().set_reason(RejReason::CONSUMER).to_mad();
    for envelope in [ipv4, ipv6, v1, local, global] {
        writer.write(Duration::from_millis(1500), &envelope, &mad).unwrap();
    }
    assert_eq!(tshark::assert_no_malformed_mad(file.path()), 5);
    assert_eq!(tshark::assert_decode_agrees(file.path(), &["pcapng"]), 5);

    let mut checks = Command::new("tshark");
    checks.args(["-o", "ip.check_checksum:TRUE", "-o", "udp.check_checksum:TRUE", "-T", "fields"]);
    for name in ["ip.checksum.status", "udp.checksum.status", "infiniband.lrh.slid"] {
        checks.args(["-e", name]);
    }
    assert_eq!(output(checks.arg("-r").arg(file.path())), b"1\t1\t\n\t1\t\n\t\t\n\t\t7\n\t\t7\n");
}

#[test]
fn the_demos_capture_is_read_in_each_form_that_wireshark_gives_it() {
    let dir = tempfile::tempdir().unwrap();
    let [capture, copy, dump] = ["capture", "copy", "dump"].map(|name| dir.path().join(name));
    output(Command::new(program("madstack")).args(["demo", "--capture"]).arg(&capture));
    assert_eq!(tshark::assert_no_malformed_mad(&capture), 7);
    let formats = ["pcap", "nsecpcap", "modpcap", "pcapng"];
    assert_eq!(tshark::assert_decode_agrees(&capture, &formats), 7);

    tshark::convert(&capture, "-s 128", &copy).unwrap();
    assert!(decoded(&copy).iter().map(|mad| &mad["snapped"]).eq([&true; 7]));

    let sections = &decoded(&capture)[0]["sections"];
    let hex = output(Command::new("tshark").args(["-x", "-c", "1", "-r"]).arg(&capture));
    fs::write(&dump, hex).unwrap();
    assert_eq!(&decoded(&dump)[0]["sections"], sections);

    output(Command::new("text2pcap").args([&dump, &copy]));
    assert_eq!(&decoded(&copy)[0]["sections"], sections);

    // The first MAD follows 76 bytes of pcapng and 62 of its packet.
    for options in ["-tx1", "-Ax -tx1z", "-Ad -tx1", "-An -v -tx1", "-x", "-tx4"] {
        let mut od = Command::new("od");
        od.args(["-j", "138", "-N", "256"]).args(options.split(' ')).arg(&capture);
        fs::write(&dump, output(&mut od)).unwrap();
        assert_eq!(&decoded(&dump)[0]["sections"], sections, "od {options}");
    }
}
