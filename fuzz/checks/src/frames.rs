//! The frames of the daemon's socket, in both directions.
//!
//! A stream gives the same messages however it is cut into reads, a message survives being
//! written again, and what is printed of one stays on its line.

use std::fmt::Debug;

use mad_engine::Notice;
use mad_engine::protocol::{BadFrame, Decoder, Request, Response, encode};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

/// Panics if a property does not hold. The input is a row of MessagePack values, which get their
/// lengths here, so that a message can grow. It is also read as it is.
pub fn run(bytes: &[u8]) {
    let (mut rest, mut framed) = (bytes, Vec::new());
    while let Some(body) = take_value(&mut rest) {
        framed.extend((body.len() as u32).to_be_bytes());
        framed.extend(body);
    }
    for stream in [bytes, &framed] {
        for request in check::<Request>(Decoder::for_requests, stream) {
            if let Request::Connect { target, .. } | Request::FindRoute { target, .. } = request {
                assert!(!target.to_string().contains(char::is_control));
            }
        }
        // Only the daemon is trusted with the text of a cause, so these must just not panic.
        for response in check::<Response>(Decoder::for_responses, stream) {
            match response {
                Response::Notice { notice: Notice::Failed(cause), .. } => drop(cause.to_string()),
                Response::Notice { notice: Notice::Closed(end), .. } => drop(end.to_string()),
                _ => {}
            }
        }
    }
}

/// Takes one MessagePack value off the front.
pub(crate) fn take_value<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let all = *bytes;
    let mut deserializer = rmp_serde::Deserializer::new(&mut *bytes);
    deserializer.set_max_depth(64);
    <IgnoredAny as serde::Deserialize>::deserialize(&mut deserializer).ok()?;
    Some(&all[..all.len() - bytes.len()])
}

pub(crate) fn frame(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode(message, &mut bytes).expect("what was read can be written");
    bytes
}

fn read<T: DeserializeOwned>(
    mut decoder: Decoder,
    stream: &[u8],
    size: usize,
) -> (Vec<T>, Option<BadFrame>) {
    let mut messages = Vec::new();
    for piece in stream.chunks(size) {
        decoder.extend(piece);
        loop {
            match decoder.take() {
                Ok(Some(message)) => messages.push(message),
                Ok(None) => break,
                Err(bad) => return (messages, Some(bad)),
            }
        }
    }
    (messages, None)
}

fn check<T: DeserializeOwned + Serialize + Debug>(new: fn() -> Decoder, stream: &[u8]) -> Vec<T> {
    let (messages, fault) = read::<T>(new(), stream, usize::MAX);
    let frames: Vec<_> = messages.iter().map(frame).collect();
    let (in_pieces, same_fault) = read::<T>(new(), stream, 1 + stream.len() % 13);
    assert!(in_pieces.iter().map(frame).eq(frames.iter().cloned()) && same_fault == fault);
    assert!(fault.is_none_or(|bad| !bad.to_string().contains(char::is_control)));

    // With its field names spelled out, a request can outgrow the limit of its own side.
    let (again, fault) = read::<T>(Decoder::for_responses(), &frames.concat(), usize::MAX);
    assert!(again.iter().map(frame).eq(frames), "{fault:?}: {messages:?}");
    messages
}
