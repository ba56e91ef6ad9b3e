//! The frames of version 1 must be understood, and produced, for good.
//!
//! `v1/` has them as JSON, which maps to their MessagePack one to one. Lines are only ever added.

use mad_engine::protocol::{
    Answer, Decoder, Encoding, Question, REVISION, Request, Response, encode,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

const REQUESTS: &str = include_str!("v1/requests.jsonl");
const RESPONSES: &str = include_str!("v1/responses.jsonl");

fn through_a_frame<T: DeserializeOwned>(message: &impl Serialize) -> Result<T, String> {
    let (mut bytes, mut decoder) = (Vec::new(), Decoder::for_responses());
    encode(message, &mut bytes).unwrap();
    decoder.extend(&bytes);
    decoder.take().map(Option::unwrap).map_err(|bad| bad.to_string())
}

/// Whether `new` is `old`, but for fields that were added, and the wording of a known cause.
fn extends(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| extends(new, old))
        }
        (Value::Object(new), Value::Object(old)) => {
            let is_cause = old.contains_key("detail");
            old.iter().all(|(name, old)| {
                new.get(name)
                    .is_some_and(|new| (is_cause && name == "message") || extends(new, old))
            })
        }
        _ => new == old,
    }
}

fn assert_kept<T: Serialize + DeserializeOwned>(lines: &str) {
    for line in lines.lines() {
        let old: Value = serde_json::from_str(line).unwrap();
        let message: T = through_a_frame(&old).unwrap_or_else(|bad| panic!("{line}: {bad}"));
        let new = through_a_frame(&message).unwrap();
        assert!(extends(&new, &old), "{old}\nis now\n{new}");
    }
}

#[test]
fn each_frame_is_written_as_it_was_read() {
    assert_kept::<Request>(REQUESTS);
    assert_kept::<Response>(RESPONSES);
}

/// Returns the compact frames, each of which must read as its message, with every address scoped.
fn compact_frames<T: Serialize + DeserializeOwned>(lines: &str) -> Vec<u8> {
    let mut frames = Vec::new();
    for line in lines.lines().flat_map(|line| [line.into(), with_scopes(line)]) {
        let message: T = through_a_frame(&serde_json::from_str::<Value>(&line).unwrap()).unwrap();
        let (start, mut decoder) = (frames.len(), Decoder::for_responses());
        Encoding::Compact.encode(&message, &mut frames).unwrap();
        decoder.extend(&frames[start..]);
        let read: T = decoder.take().unwrap_or_else(|bad| panic!("{line}: {bad}")).unwrap();
        assert_eq!(through_a_frame::<Value>(&read), through_a_frame(&message));
    }
    frames
}

fn with_scopes(line: &str) -> String {
    let is_address = |text: &str| text.parse::<std::net::SocketAddr>().is_ok();
    let parts = line.split('"').map(|part| if is_address(part) { "[fe80::1%7]:1" } else { part });
    parts.collect::<Vec<_>>().join("\"")
}

#[test]
fn compact_frames_lose_nothing_and_change_only_with_the_revision() {
    // The words of a cause may change.
    let lasting = RESPONSES.lines().filter(|line| !line.contains("\"detail\":{"));
    compact_frames::<Response>(RESPONSES);
    let responses = compact_frames::<Response>(&lasting.collect::<Vec<_>>().join("\n"));
    let crc = crc32fast::hash(&[compact_frames::<Request>(REQUESTS), responses].concat());
    assert_eq!((REVISION, crc), (1, 1_787_550_683), "a changed message needs a new revision");
}

#[test]
fn each_kind_of_message_has_a_frame() {
    /// Serde's complaint about an unknown variant lists the known ones.
    fn assert_covered<T: DeserializeOwned>(lines: &str) {
        let complaint = serde_json::from_str::<T>("\"?\"").err().unwrap().to_string();
        let variants: Vec<&str> = complaint.split('`').skip(3).step_by(2).collect();
        assert!(variants.len() > 2, "{complaint}");
        for variant in variants {
            assert!(lines.contains(&format!("\"{variant}\"")), "no frame has {variant}");
        }
    }
    assert_covered::<Request>(REQUESTS);
    assert_covered::<Question>(REQUESTS);
    assert_covered::<mad_engine::Decision>(REQUESTS);
    assert_covered::<mad_cm::Service>(REQUESTS);
    assert_covered::<Response>(RESPONSES);
    assert_covered::<Answer>(RESPONSES);
    assert_covered::<mad_engine::Notice>(RESPONSES);
    assert_covered::<mad_cm::End>(RESPONSES);
}

#[test]
fn a_hello_has_these_bytes() {
    let mut bytes = Vec::new();
    encode(&Request::Hello { version: 1, session: None }, &mut bytes).unwrap();
    assert_eq!(bytes, b"\0\0\0\x1a\x81\xa5Hello\x82\xa7version\x01\xa7session\xc0");
}

#[test]
fn a_field_or_a_cause_of_a_later_release_does_no_harm() {
    let close = serde_json::json!({"Close": {"handle": 1, "linger": [true]}});
    assert!(matches!(through_a_frame(&close), Ok(Request::Close { .. })));
    let cause = serde_json::json!({"message": "too hot", "detail": {"Overheated": 90}});
    assert_eq!(through_a_frame::<mad_engine::Cause>(&cause).unwrap().to_string(), "too hot");
}

#[test]
fn identifiers_are_the_text_that_they_print() {
    use mad_wire::{Gid, Guid};
    let text = |id: Value| id.as_str().unwrap().to_owned();
    for octet in 0..=u8::MAX {
        let guid = Guid(0x0102_0408_1020_4080_u64.wrapping_mul(octet.into()));
        assert_eq!(text(through_a_frame(&guid).unwrap()), guid.to_string());
        let ipv4 = std::net::IpAddr::from([octet, !octet, octet / 10, octet]);
        for gid in [Gid::from(ipv4), Gid([octet; 16])] {
            assert_eq!(text(through_a_frame(&gid).unwrap()), gid.to_string());
        }
    }
}
