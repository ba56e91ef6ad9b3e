//! Dumps whose rows begin with an offset.

use super::Dump;
use super::digits::{bytes_of, first_word, is_hex, is_text_of, swapped, without_0x};

/// The most bytes in a row, and the most that a `*` can lead to.
const MAX_OFFSET: usize = 4096;

/// The dumps among `lines`, or `None` if no line has an offset. Each begins at the same offset.
pub(super) fn read<'a>(
    lines: impl Iterator<Item = (usize, &'a str)>,
) -> Option<Result<Vec<Dump>, String>> {
    let rows: Vec<_> = lines.filter_map(|(line, text)| Row::parse(line, text)).collect();
    let rows = &rows[rows.iter().position(|row| row.is_surely_one)?..];
    let begins_dump = |row: &Row<'_>| row.is_surely_one && row.offset == rows[0].offset;
    Some(rows.chunk_by(|_, next| !begins_dump(next)).map(join_dump).collect())
}

/// A line of xxd, hexdump, od, tcpdump, Wireshark or the kernel: an offset, bytes, and their text.
#[derive(Default)]
struct Row<'a> {
    line: usize,
    /// `None` for the `*` that stands for repeats of the row before.
    offset: Option<&'a str>,
    bytes: Vec<u8>,
    /// The bytes in each group.
    word: usize,
    is_little_endian: Option<bool>,
    /// Whether the offset cannot be a first group of bytes.
    is_surely_one: bool,
}

impl<'a> Row<'a> {
    fn parse(line: usize, text: &'a str) -> Option<Self> {
        if text == "*" {
            return Some(Self { line, ..Self::default() });
        }
        let (first, mut rest) = first_word(Self::without_log_prefix(text));
        let (offset, mut has_colon) =
            first.strip_suffix(':').map_or((first, false), |bare| (bare, true));
        let offset = Some(without_0x(offset).unwrap_or(offset)).filter(|offset| is_hex(offset))?;
        // gdb puts a symbol after its address.
        if rest.trim_start().starts_with('<')
            && let Some((_, after)) = rest.split_once(">:")
        {
            (rest, has_colon) = (after, true);
        }

        let group = first_word(rest.trim_start()).0;
        let (word, group) = (bytes_of(group).map_or(1, |bytes| bytes.len()), group.len());
        let group_of = |digits: &str| bytes_of(digits).filter(|_| digits.len() <= group);
        // Words of more than a byte are little-endian in od, and in hexdump without -C.
        let mut is_little_endian = (!has_colon && matches!(offset.len(), 6 | 7)).then_some(true);
        let mut bytes = Vec::new();
        while bytes.len() < MAX_OFFSET {
            // Pasting can squeeze the gap before the text to one space.
            let may_be_text = rest.chars().take_while(|c| c.is_whitespace()).count() > 1
                || bytes.len() % 8 == 0
                || group_of(first_word(rest.trim_start()).0).is_none();
            if may_be_text && !bytes.is_empty() {
                let fits = [is_text_of(rest, &bytes), is_text_of(rest, &swapped(&bytes, word))];
                if fits[0] != fits[1] {
                    is_little_endian = Some(fits[1]);
                }
                if fits.contains(&true) {
                    break;
                }
            }
            let (digits, after) = first_word(rest.trim_start());
            let Some(more) = group_of(digits) else { break };
            bytes.extend(more);
            rest = after;
        }
        let stands_out = offset.len() >= 4 && first.len() != group && offset.starts_with("00");
        let is_labelled = has_colon && (offset.starts_with('0') || offset.len() >= 6);
        let is_surely_one = bytes.len() >= 4 && (stands_out || is_labelled);
        Some(Self { line, offset: Some(offset), bytes, word, is_little_endian, is_surely_one })
    }

    /// The kernel's dumps have a time and a label before their offset of eight digits or more.
    fn without_log_prefix(text: &str) -> &str {
        let is_offset = |&at: &usize| {
            text.get(at..at + 8).is_some_and(is_hex)
                && text[at + 9..].starts_with(char::is_whitespace)
        };
        let offset =
            text.match_indices(':').filter_map(|(at, _)| at.checked_sub(8)).find(is_offset);
        let first = first_word(text).0.trim_end_matches(':');
        let is_bare = first.starts_with(|c: char| c.is_ascii_digit())
            && is_hex(without_0x(first).unwrap_or(first));
        offset.filter(|_| !is_bare).map_or(text, |at| &text[at..])
    }
}

fn join_dump(rows: &[Row<'_>]) -> Result<Dump, String> {
    let word = rows[0].word;
    let mut orders =
        rows.iter().filter(|row| row.word == word).filter_map(|row| row.is_little_endian);
    // Only a row's text can say big-endian, and that outweighs the look of the offsets.
    let is_little_endian = orders.clone().find(|is_little| !is_little).or_else(|| orders.next());
    Ok(Dump { bytes: join_rows(rows)?, word, is_little_endian })
}

fn join_rows(rows: &[Row<'_>]) -> Result<Vec<u8>, String> {
    // od counts in octal unless it is told otherwise.
    let [hex, octal, decimal] = [16, 8, 10].map(|radix| join_rows_in(rows, radix));
    octal.or(decimal).or(hex.clone()).map(|other| hex.unwrap_or(other))
}

fn join_rows_in(rows: &[Row<'_>], radix: u32) -> Result<Vec<u8>, String> {
    let (mut bytes, mut base) = (Vec::new(), None);
    let (mut previous, mut repeats): (&[u8], _) = (&[], false);
    for row in rows {
        let Some(offset) = row.offset else {
            repeats = !previous.is_empty();
            continue;
        };
        let number = usize::from_str_radix(offset, radix).ok();
        let place = number.and_then(|number| number.checked_sub(*base.get_or_insert(number)));
        while repeats && place.is_some_and(|place| bytes.len() < place.min(MAX_OFFSET)) {
            bytes.extend(previous);
        }
        if place == Some(bytes.len()) {
            bytes.extend(&row.bytes);
            (previous, repeats) = (&row.bytes, false);
        } else if !row.bytes.is_empty() {
            return Err(format!(
                "line {} has the offset {offset}, but {} bytes come before it; \
                 look for a missing or mistyped line",
                row.line,
                bytes.len()
            ));
        }
    }
    Ok(bytes)
}
