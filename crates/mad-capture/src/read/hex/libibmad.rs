//! The log that infiniband-diags' programs write with `-dd`.

use mad_wire::Mad;

use super::digits::bytes_of;
use super::{Packet, UMAD_HEADER_SIZE, bare_packet};

/// The line before each MAD. Other dumps in a log hold only data.
const TITLES: [&str; 5] = ["send buf", "rcv buf", "SA Request:", "SA Response:", "before send:"];

/// The MADs among `lines`, or `None` if there are none.
pub(super) fn read<'a>(
    lines: impl Iterator<Item = (usize, &'a str)>,
) -> Option<Result<Vec<Packet>, String>> {
    let row = |line: &str| line.split_whitespace().map(bytes_of).collect::<Option<Vec<_>>>();
    let (mut lines, mut packets) = (lines.peekable(), Vec::new());
    while let Some((number, line)) = lines.next() {
        let Some(title) = TITLES.into_iter().find(|it| it.eq_ignore_ascii_case(line)) else {
            continue;
        };
        let mut bytes = Vec::new();
        while let Some(groups) = lines.peek().and_then(|(_, line)| row(line)) {
            bytes.extend(groups.concat());
            lines.next();
        }
        let mad = match (title, bytes.len().checked_sub(Mad::SIZE)) {
            // The umad header lacks 8 bytes in a process that has not asked for P_Keys.
            ("send buf", Some(header @ (56 | UMAD_HEADER_SIZE))) => Some(&bytes[header..]),
            // A table is logged at its own length, and as one piece.
            ("SA Response:", _) => Some(&bytes[..bytes.len().min(Mad::SIZE)]),
            ("send buf", _) => None,
            (_, more) => more.map(|_| &bytes[..Mad::SIZE]),
        };
        let Some(packet) = mad.and_then(bare_packet) else {
            let count = bytes.len();
            return Some(Err(format!("the MAD after line {number} ends after {count} bytes")));
        };
        packets.push(packet);
    }
    (!packets.is_empty()).then_some(Ok(packets))
}
