//! Dumps without offsets.

use super::Dump;
use super::digits::{bytes_of, is_hex, is_text_of, swapped};

/// The bytes of a line of the kernel's log, without its time, its label and their text.
fn logged_bytes(line: &str) -> Option<&str> {
    let is_time = |time: &str| {
        let parts = time.trim_start().split_once('.');
        parts.is_some_and(|(whole, fraction)| {
            is_hex(whole) && fraction.len() == 6 && is_hex(fraction)
        })
    };
    let stamped = line.split_once('[').and_then(|(_, rest)| rest.split_once(']'));
    let message = match stamped.filter(|(time, _)| is_time(time)) {
        Some((_, message)) => message,
        None => line.split_once(" kernel: ")?.1,
    };
    let message = message.trim_start();
    let (row, column) = message.split_once("  ").unwrap_or((message, ""));
    let row = row.rsplit_once(": ").map_or(row, |(_, row)| row);
    let groups: Vec<_> = row.split_whitespace().map(bytes_of).collect::<Option<_>>()?;
    let (word, bytes) = (groups.first()?.len(), groups.concat());
    let fits = is_text_of(column, &bytes) || is_text_of(column, &swapped(&bytes, word));
    (column.is_empty() || fits).then_some(row)
}

/// Reads bare digits, and the arrays and strings of programming languages.
pub(super) fn read<'a>(lines: impl Iterator<Item = (usize, &'a str)>) -> Result<Dump, String> {
    let (mut bytes, mut stray, mut word) = (Vec::new(), None, None);
    for (number, line) in lines {
        let line = logged_bytes(line).unwrap_or(line);
        let code = ["/*", "//", "#"].iter().fold(line, |line, comment| {
            line.split_once(comment).map_or(line, |(before, _)| before)
        });
        let values = code.rsplit_once('=').map_or(code, |(_, values)| values);
        let (values, is_last) = values.split_once('}').map_or((values, false), |(v, _)| (v, true));
        let values = values.replace("\\x", " 0x");
        let is_separator = |c: char| c.is_whitespace() || ",;:-\"'`\\{[]()&“”".contains(c);
        let words = values.split(is_separator).filter(|word| !word.is_empty());
        match words.map(|word| bytes_of(word).ok_or(word)).collect::<Result<Vec<_>, _>>() {
            Ok(groups) if groups.is_empty() => {}
            // Words before and after the bytes are a title or a prompt. Among them, they are a slip.
            Ok(groups) => match stray.take().filter(|_| !bytes.is_empty()) {
                Some(complaint) => return Err(complaint),
                None => {
                    word.get_or_insert(groups[0].len());
                    bytes.extend(groups.concat());
                }
            },
            Err(word) => {
                let word: String = word.chars().take(20).collect();
                let complaint = format!("line {number} has {word:?}, which is not bytes in hex");
                let digits = values.bytes().filter(u8::is_ascii_hexdigit).count();
                let others =
                    values.chars().filter(|&c| !is_separator(c) && c != 'x').count() - digits;
                if digits >= 16 && others <= 2 {
                    return Err(complaint);
                }
                stray.get_or_insert(complaint);
            }
        }
        if is_last && !bytes.is_empty() {
            break;
        }
    }
    match stray.filter(|_| bytes.is_empty()) {
        Some(complaint) => Err(complaint),
        None => Ok(Dump { bytes, word: word.unwrap_or(1), is_little_endian: None }),
    }
}
