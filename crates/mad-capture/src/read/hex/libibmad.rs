//! The log that infiniband-diags' programs write with `-dd`.

use mad_wire::Mad;

use super::Dump;
use super::digits::bytes_of;

/// What a MAD that is sent has before it.
const UMAD_HEADER_SIZE: usize = 64;

/// How many bytes come before the MAD, if `line` announces one.
fn header_size(line: &str) -> Option<usize> {
    let is = |title: &str| line.eq_ignore_ascii_case(title);
    is("send buf").then_some(UMAD_HEADER_SIZE).or(is("rcv buf").then_some(0))
}

/// The MADs among `lines`, or `None` if they are no such log. Its other dumps hold only data.
pub(super) fn read<'a>(
    lines: impl Iterator<Item = (usize, &'a str)>,
) -> Option<Result<Vec<Dump>, String>> {
    let row = |line: &str| line.split_whitespace().map(bytes_of).collect::<Option<Vec<_>>>();
    let (mut lines, mut dumps) = (lines.peekable(), Vec::new());
    while let Some((number, title)) = lines.next() {
        let Some(start) = header_size(title) else { continue };
        let mut bytes = Vec::new();
        while let Some(groups) = lines.peek().and_then(|(_, line)| row(line)) {
            bytes.extend(groups.concat());
            lines.next();
        }
        // The umad header has 56 bytes in a process that has not asked for P_Keys.
        let start =
            if bytes.len() + 8 == start + Mad::SIZE { start.saturating_sub(8) } else { start };
        let Some(mad) = bytes.get(start..start + Mad::SIZE) else {
            let count = bytes.len();
            return Some(Err(format!("the MAD after line {number} ends after {count} bytes")));
        };
        dumps.push(Dump { bytes: mad.into(), word: 1, is_little_endian: None });
    }
    (!dumps.is_empty()).then_some(Ok(dumps))
}
