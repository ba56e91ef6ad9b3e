//! Text files as people save them.
//!
//! Each reader of a text file takes its lines from a [`Text`], so all of them accept the same
//! encodings and line endings. Lists of addresses also share [`words`] and [`gid`].
//!
//! ```
//! let text = mad_text::Text::decode(b"# hosts\r\n10.0.0.7, \"fe80::7\"\r\n", 1 << 20)?;
//! let (number, line) = text.lines().last().unwrap();
//! let words: Vec<_> = mad_text::words(line).collect();
//! assert_eq!((number, &words[..]), (2, &["10.0.0.7", "fe80::7"][..]));
//! assert_eq!(mad_text::gid(words[1]), mad_text::gid("0x0000000000000007"));
//! # Ok::<(), mad_text::NotText>(())
//! ```
#![forbid(unsafe_code)]

use std::borrow::Cow;

use mad_wire::{Gid, Guid};

/// The text of a file.
#[derive(Clone, Debug)]
pub struct Text<'a>(Cow<'a, str>);

/// Why a file is refused as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NotText {
    /// It has more bytes than this.
    #[error("such a file is at most {} MiB", .0 >> 20)]
    TooLarge(usize),
    /// It has NUL bytes.
    #[error("the file has NUL bytes: it is binary, or UTF-16 without a BOM; save it as UTF-8")]
    Binary,
}

impl<'a> Text<'a> {
    /// Takes up to `limit` bytes, a whole number of MiB, of UTF-8 or of UTF-16 with a BOM.
    ///
    /// What is not valid becomes U+FFFD, so a comment in another encoding does no harm.
    pub fn decode(file: &'a [u8], limit: usize) -> Result<Self, NotText> {
        if file.len() > limit {
            return Err(NotText::TooLarge(limit));
        }
        let (text, ..) = encoding_rs::UTF_8.decode(file);
        if text.contains('\0') { Err(NotText::Binary) } else { Ok(Self(text)) }
    }

    /// Each line with its number, from 1. A line ends with CR, or with LF after any number of CRs.
    pub fn lines(&self) -> impl Iterator<Item = (usize, &str)> {
        (1..).zip(self.0.lines().flat_map(|line| line.trim_end_matches('\r').split('\r')))
    }
}

/// The words of a line in a list, up to any `#`. White space, commas, semicolons, `=` and quotes
/// part them, and so does the BOM of a file that was appended.
pub fn words(line: &str) -> impl Iterator<Item = &str> {
    let is_gap = |c: char| c.is_whitespace() || ",;=\"'\u{feff}".contains(c);
    let content = line.split('#').next().unwrap_or_default();
    content.split(is_gap).filter(|word| !word.is_empty())
}

/// A GID, or a port GUID, which stands for its GID in the default subnet.
pub fn gid(word: &str) -> Option<Gid> {
    let by_guid = |_| word.parse().map(|guid: Guid| Gid::new(Gid::DEFAULT_PREFIX, guid));
    word.parse().or_else(by_guid).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn lines_have_the_same_numbers_however_the_file_was_saved() {
        for end in ["\n", "\r\n", "\r", "\r\r\n"] {
            let plain = ["é", "", "b"].join(end);
            let marked = format!("\u{feff}{plain}{end}");
            let utf16 = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect();
            let (little, big): (Vec<_>, Vec<_>) =
                (utf16(u16::to_le_bytes), utf16(u16::to_be_bytes));
            for file in [plain.as_bytes(), marked.as_bytes(), &little, &big] {
                let text = Text::decode(file, MIB).unwrap();
                assert!(text.lines().eq([(1, "é"), (2, ""), (3, "b")]), "{file:?}");
            }
        }
    }

    #[test]
    fn a_file_that_is_no_text_is_refused_with_the_cause() {
        let cause = |file: &[u8]| Text::decode(file, MIB).err().map(|error| error.to_string());
        assert_eq!(cause(&vec![b'a'; MIB]), None);
        assert!(cause(&vec![b'a'; MIB + 1]).unwrap().contains("at most 1 MiB"));
        assert!(cause(b"a\0b\0").unwrap().contains("UTF-16 without a BOM"));
    }
}
