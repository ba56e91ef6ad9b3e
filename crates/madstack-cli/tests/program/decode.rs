//! `madstack decode` and `--capture`, with no device.

use std::fs;
use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use mad_capture::{Envelope, Writer};
use madstack::wire::cm::*;
use madstack::wire::smp::NodeDescription;
use madstack::wire::{Attribute, CommId, Lid, Mad, Method, Qpn, ServiceId, TimeoutExp};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::harness::{Outcome, run};

fn madstack(args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_madstack"));
    command.args(args.split_whitespace());
    command
}

fn decode(options: &str, bytes: &[u8]) -> Outcome {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    run(madstack(&format!("decode {options} -")).stdin(file.reopen().unwrap()))
}

pub(crate) fn objects(bytes: &[u8]) -> Vec<Value> {
    decode("--json", bytes).1.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A time in milliseconds, whether the requester sends, and what.
type Step = (u64, bool, Mad);

fn capture(steps: &[Step]) -> Vec<u8> {
    let there = Envelope::infiniband(Lid(1), Lid(2));
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file).unwrap();
    for (millis, is_requesters, mad) in steps {
        let way = if *is_requesters { there } else { there.reversed() };
        writer.write(Duration::from_millis(*millis), &way, mad).unwrap();
    }
    file
}

const SERVICE: ServiceId = ServiceId::from_port(PortSpace::TCP, 7471);

fn req(id: u32) -> Mad {
    Req::new().set_local_comm_id(CommId(id)).set_service_id(SERVICE).to_mad()
}

/// All the other messages of a connection begin with the sender's and the receiver's ID.
fn named(message: &impl CmMessage, local: u32, remote: u32) -> Mad {
    let mut mad = message.to_mad();
    mad.body_mut::<Rtu>().set_local_comm_id(CommId(local)).set_remote_comm_id(CommId(remote));
    mad
}

fn sentences(steps: &[Step]) -> Vec<String> {
    let (status, text, errors) = decode("", &capture(steps));
    assert_eq!((status, &*errors), (Some(0), ""));
    text.split("\n\n").map(|ladder| ladder.lines().last().unwrap().into()).collect()
}

#[test]
fn a_connection_is_a_ladder_and_a_sentence() {
    let rej = named(Rej::new().set_reason(RejReason::INVALID_SERVICE_ID), 0, 5);
    let steps = [(0, true, req(5)), (4600, true, req(5)), (9200, true, req(5)), (9201, false, rej)];
    let expected = "\
Connection from LID 1 to LID 2, port 7471, at 0.000000 s
          ms  LID 1                      LID 2
       0.000  |------------ REQ ------------>|  frame 1: request from QP 0x000000
    4600.000  |------------ REQ ------------>|  frame 2: repeated
    9200.000  |------------ REQ ------------>|  frame 3: repeated
    9201.000  |<------------ REJ ------------|  frame 4: rejected: invalid service ID (8)
REQ sent 3 times, 4.6 s apart, then rejected: no listener on port 7471.
";
    assert_eq!(decode("", &capture(&steps)).1, expected);
}

#[test]
fn interleaved_conversations_are_told_apart() {
    let lookup = SidrReq::new().set_request_id(CommId(1)).set_service_id(SERVICE).to_mad();
    let found = SidrRep::new().set_request_id(CommId(1)).set_qpn(Qpn::from_low_bits(9)).to_mad();
    let mut same_id = req(1);
    same_id.body_mut::<Req>().set_local_qpn(Qpn::from_low_bits(3));
    let steps = [
        (0, true, req(1)),
        // The other host happens to choose the same ID.
        (0, false, req(1)),
        (0, true, lookup),
        (1, true, named(&Dreq::new(), 70, 71)),
        (1, false, named(&Mra::new(), 2, 1)),
        (2, false, named(&Rep::new(), 2, 1)),
        (2, true, named(&Rep::new(), 8, 1)),
        (3, false, found),
        (3, true, named(&Rtu::new(), 1, 2)),
        (4, true, named(&Lap::new(), 1, 2)),
        (5, false, named(&Apr::new(), 2, 1)),
        (1003, false, named(&Dreq::new(), 2, 1)),
        (1004, true, named(&Drep::new(), 1, 2)),
        (1005, true, same_id),
    ];
    let expected = [
        "LID 2 asked for more time, connected in 3.0 ms, an alternate path loaded, \
         then closed by LID 2 after 1.0 s.",
        "REP sent once, with no RTU.",
        "Found at QP 0x000009.",
        "Its request is not in the capture; closed by LID 1 (DREQ sent once, with no DREP).",
        "REQ sent once, with no answer.",
    ];
    assert_eq!(sentences(&steps), expected);
}

fn opening() -> Vec<Step> {
    vec![
        (0, true, req(1)),
        (1, false, named(&Rep::new(), 9, 1)),
        (2, true, named(&Rtu::new(), 1, 9)),
    ]
}

fn closing(at: u64) -> Vec<Step> {
    vec![(at, true, named(&Dreq::new(), 1, 9)), (at + 1, false, named(&Drep::new(), 9, 1))]
}

#[test]
fn a_packet_that_was_captured_twice_is_no_repeat() {
    let text = decode("", &capture(&opening()).repeat(2)).1;
    assert_eq!(text.matches("the same packet, captured again").count(), 3, "{text}");
    assert!(text.ends_with("\nConnected in 2.0 ms.\n"), "{text}");

    let mut file = capture(&[0, 0, 4600, 4600].map(|time| (time, true, req(1))));
    // This sender leaves each PSN at 0.
    file[48..].chunks_mut(340).for_each(|block| block[60..64].fill(0));
    let text = decode("", &file).1;
    assert!(text.ends_with("REQ sent 2 times, 4.6 s apart, with no answer.\n"), "{text}");

    let storm = capture(&(0..200).map(|time| (time, true, req(1))).collect::<Vec<_>>());
    let doubled = storm[48..].chunks(340).flat_map(|block| block.repeat(2));
    let text = decode("", &storm[..48].iter().copied().chain(doubled).collect::<Vec<_>>()).1;
    assert!(text.contains("and 272 more") && text.contains("REQ sent 200 times"), "{text}");
}

#[test]
fn gaps_that_differ_are_given_as_a_range() {
    for (times, gaps) in [([0, 22, 1022], "22.0 ms to 1.0 s"), ([0, 4500, 9200], "4.6 s")] {
        let expected = format!("REQ sent 3 times, {gaps} apart, with no answer.");
        assert_eq!(sentences(&times.map(|time| (time, true, req(1)))), [expected]);
    }
}

#[test]
fn frames_may_be_earlier_than_the_first() {
    let text = decode("", &capture(&[vec![(5000, true, req(2))], opening()].concat())).1;
    assert!(text.contains("at -5.000000 s") && text.ends_with("Connected in 2.0 ms.\n"), "{text}");
}

#[test]
fn a_connection_can_outlive_a_rej() {
    let rej = |subject, reason, local, remote| {
        named(Rej::new().set_message_rejected(subject).set_reason(reason), local, remote)
    };
    let stale = |subject, local, remote| rej(subject, RejReason::STALE_CONNECTION, local, remote);
    let second = (3, false, named(&Rep::new(), 10, 1));
    let refused =
        vec![(0, true, req(1)), (0, false, rej(Subject::REQ, RejReason::INVALID_SERVICE_ID, 0, 1))];
    for (steps, start) in [
        (
            [opening(), vec![(3, false, stale(Subject::REQ, 0, 1))]],
            "Connected in 2.0 ms, a repeat of the REQ rejected: stale connection (10)",
        ),
        (
            [opening(), vec![second, (4, true, stale(Subject::REP, 1, 10))]],
            "Connected in 2.0 ms, accepted anew by QP 0x000000, \
             the extra REP rejected: stale connection (10)",
        ),
        (
            [refused, opening()[1..].into()],
            "Rejected: no listener on port 7471, connected in 2.0 ms",
        ),
    ] {
        let expected = format!("{start}, then closed by LID 1 after 100.0 s.");
        assert_eq!(sentences(&[steps.concat(), closing(100_000)].concat()), [expected]);
    }
}

#[test]
fn messages_out_of_order_are_told_in_order() {
    let [req, rep, rtu] = [0, 1, 2].map(|index| opening()[index].2);
    let skewed = [(0, false, rep), (1, true, req), (2, true, rtu)];
    assert_eq!(sentences(&skewed), ["Connected in 1.0 ms."]);

    let overtaken = [&opening()[..2], &closing(2), &[(4, true, rtu)]].concat();
    assert_eq!(sentences(&overtaken), ["Connected in 4.0 ms, then closed by LID 1."]);

    let crossing = (60_000, false, named(&Dreq::new(), 9, 1));
    let both = [opening(), vec![closing(3)[0], crossing, closing(60_001)[1]]].concat();
    assert_eq!(sentences(&both), ["Connected in 2.0 ms, then closed by both ends after 1.0 ms."]);
}

#[test]
fn ids_may_be_used_again_or_change() {
    let mut again: Vec<_> =
        opening().iter().map(|&(at, way, mad)| (10 + 2 * at, way, mad)).collect();
    again[0].2.body_mut::<Req>().set_local_qpn(Qpn::from_low_bits(3));
    let expected =
        ["Connected in 2.0 ms, then closed by LID 1 after 1.0 ms.", "Connected in 4.0 ms."];
    assert_eq!(sentences(&[opening(), closing(3), again].concat()), expected);

    let rep = named(Rep::new().set_local_qpn(Qpn::from_low_bits(3)), 10, 1);
    let restarted = [(5, false, rep), (6, true, named(&Rtu::new(), 1, 10))];
    let expected = "Accepted anew by QP 0x000003, then connected in 6.0 ms.";
    assert_eq!(sentences(&[&opening()[..2], &restarted].concat()), [expected]);
}

#[test]
fn erf_in_pcapng_has_the_time_of_its_block() {
    let mut file = capture(&[(1000, true, req(1))]);
    file[64..68].copy_from_slice(&6_000_000_u32.to_le_bytes());
    assert_eq!(objects(&file)[0]["time"], 6.0);
}

#[test]
fn what_is_held_has_limits() {
    let storm: Vec<_> = (0..200).map(|time| (time, true, req(1))).collect();
    let text = decode("", &capture(&storm)).1;
    assert!(text.contains("and 72 more") && text.contains("REQ sent 200 times"), "{text}");

    let open: Vec<_> = (1..=65_538).map(|id| (0, true, req(id))).collect();
    let text = decode("", &capture(&open)).1;
    let counts = ["Connection from", "Too many were open"].map(|part| text.matches(part).count());
    assert_eq!(counts, [65_538, 2]);

    let rej = named(Rej::new().set_reason(RejReason::CONSUMER), 0, 2);
    let steps = [(0, true, req(1)), (0, true, req(2)), (1, false, rej), (60_000, true, req(1))];
    assert_eq!(sentences(&steps)[0], "Rejected by the application on LID 2.");
}

#[test]
fn a_capture_without_times_claims_none() {
    let steps = [(0, true, req(1)), (1, true, req(1)), (2, true, named(&Rtu::new(), 1, 2))];
    let timed = capture(&steps);
    // After the two header blocks, each packet's block becomes a simple one. ERF has times of its
    // own, so the link becomes bare InfiniBand.
    let mut file = timed[..48].to_vec();
    file[36] = 247;
    for block in timed[48..].chunks(340) {
        let [kind, size, length] = [3, 308, 290].map(u32::to_le_bytes);
        file.extend([&kind[..], &size, &length, &block[44..336], &size].concat());
    }
    let text = decode("", &file).1;
    assert!(text.starts_with("Connection from LID 1 to LID 2, port 7471\n"), "{text}");
    assert!(text.ends_with("REQ sent 2 times, then connected.\n"), "{text}");
}

#[test]
fn a_peers_bytes_never_reach_the_terminal() {
    let hostile = "\x1b[2J\u{9b}\x7f\u{202e}";
    let mut mra = Mra::new().set_service_timeout(TimeoutExp::MAX).to_mad();
    let mut description = NodeDescription::new().to_mad(Method::GET_RESP, 0);
    mra.data[10..][..hostile.len()].copy_from_slice(hostile.as_bytes());
    description.payload_mut()[..hostile.len()].copy_from_slice(hostile.as_bytes());
    let file = capture(&[(0, true, mra), (0, true, description)]);
    for options in ["", "-v", "--json"] {
        let text = decode(options, &file).1;
        assert!(text.bytes().all(|byte| matches!(byte, b'\n' | 32..127)), "{text:?}");
        assert!(text.contains("GetResp(NodeDescription)"), "{text}");
        assert_eq!(text.contains("1b5b324a"), !options.is_empty(), "{text}");
    }
    let fields = &objects(&file)[1]["sections"][2]["fields"];
    assert_eq!(fields.as_object().unwrap().values().next().unwrap(), hostile);
}

#[test]
fn a_short_mad_shows_only_the_fields_that_are_there() {
    let hex: String = req(5).as_bytes()[..44].iter().map(|byte| format!("{byte:02x}")).collect();
    let object = objects(hex.as_bytes()).remove(0);
    let head = json!([object["frame"], object["attribute_id"], object["length"]]);
    assert_eq!(head, json!([1, 16, 44]));
    let names = object["sections"][1]["fields"].as_object().unwrap().keys();
    assert!(names.eq(["local_comm_id", "ece_vendor_id", "service_id"]), "{object}");
    assert!(decode("", hex.as_bytes()).1.contains("[only 44 of 256 bytes]"));
}

#[test]
fn a_cut_file_is_partial_and_one_without_mads_says_what_it_has() {
    let mut file = capture(&[(0, true, req(1)), (1, true, req(2))]);
    let (status, text, errors) = decode("", &file[..file.len() - 9]);
    assert!(status == Some(3) && text.contains("frame 1") && !text.contains("frame 2"), "{text}");
    assert!(errors.contains("cut short in the record at byte 388, after frame 1"), "{errors}");

    // The opcode becomes that of an RC send.
    file[100] = 4;
    let (status, _, errors) = decode("", &file[..388]);
    assert!(status == Some(1) && errors.contains("no MADs. Its frames: 1 RDMA"), "{errors}");
}

#[test]
fn the_demos_capture_tells_the_demos_story() {
    let file = NamedTempFile::new().unwrap();
    for options in ["", "--beside-kernel"] {
        assert_eq!(run(madstack(&format!("demo {options} --capture")).arg(file.path())).0, Some(0));
        let bytes = fs::read(&file).unwrap();
        let objects = objects(&bytes);
        let names = objects.iter().map(|object| &object["sections"][1]["name"]);
        assert!(names.eq(["REQ", "REQ", "REP", "RTU", "RTU", "DREQ", "DREP"]), "{objects:?}");
        assert_eq!(objects[0]["source"], objects[2]["destination"]);
        let text = decode("", &bytes).1;
        assert!(text.contains(":7471, at") && text.contains("REQ sent 2 times"), "{text}");
    }

    let (status, _, errors) = run(madstack("demo --capture-limit 1K --capture").arg(file.path()));
    assert!(status == Some(0) && errors.contains("the capture lacks 5 MADs"), "{errors}");
    assert_eq!(objects(&fs::read(&file).unwrap()).len(), 2);
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[track_caller]
fn wait_until(mut is_done: impl FnMut() -> bool) {
    for _ in 0..600 {
        if is_done() {
            return;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    panic!("it did not happen in 30 s");
}

#[test]
fn the_daemon_captures_for_its_clients() {
    let dir = tempfile::tempdir().unwrap();
    let within = |args: &str| {
        let mut command = madstack(&format!("{args} --runtime-dir run"));
        command.current_dir(&dir);
        command
    };
    let mut daemon = within("daemon --sim --capture daemon.pcapng");
    let _daemon = Running(daemon.stderr(Stdio::null()).spawn().unwrap());
    wait_until(|| run(&mut within("ping 192.0.2.1:7471 --daemon")).2.contains("rejected"));

    for (file, cause) in [
        ("client.pcapng", "give --capture to the daemon"),
        ("daemon.pcapng", "another capture is being written"),
    ] {
        let (status, _, errors) = run(&mut within(&format!("listen 7471 --capture {file}")));
        assert!(status == Some(1) && errors.contains(cause), "{errors}");
    }
    let story = || decode("", &fs::read(dir.path().join("daemon.pcapng")).unwrap()).1;
    wait_until(|| story().contains("no listener on port 7471"));
    // The daemon is both ends here, and has each message once.
    assert!(story().contains("frame 2: rejected"), "{}", story());
}
