//! Text files as people save them.
//!
//! This crate is internal to madstack: none of it is stable API.
//!
//! Each reader of a text file takes its lines from a [`Text`], so all of them accept the same
//! encodings and line endings. Lists of addresses also share [`words`] and [`gid`].
//!
//! ```
//! let text = mad_text::Text::decode(b"# hosts\r\n10.0.0.7, \"fe80::7\"\r\n", 1 << 20)?;
//! let (number, line) = text.lines().last().unwrap();
//! let words: Vec<_> = mad_text::words(line).collect();
//! assert_eq!((number, &words[..]), (2, &["10.0.0.7", "fe80::7"][..]));
//! assert_eq!(mad_text::gid("0x0002c90300000007"), mad_text::gid("fe80::2:c903:0:7"));
//! # Ok::<(), mad_text::BadFile>(())
//! ```
#![forbid(unsafe_code)]

use std::borrow::Cow;
use std::fmt::{self, Display};

use mad_wire::{Gid, Guid, Lid};

/// The text of a file.
#[derive(Clone, Debug)]
pub struct Text<'a>(Cow<'a, str>);

/// What is wrong with a file, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadFile {
    /// The line's number, from 1. `None` if the fault is the whole file's.
    pub line: Option<usize>,
    cause: String,
}

impl BadFile {
    /// A fault of the whole file.
    pub fn whole(cause: impl Display) -> Self {
        Self { line: None, cause: cause.to_string() }
    }

    /// A fault of one line.
    pub fn at(line: usize, cause: impl Display) -> Self {
        Self { line: Some(line), cause: cause.to_string() }
    }
}

impl Display for BadFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.line.iter().try_for_each(|line| write!(f, "line {line}: "))?;
        f.write_str(&self.cause)
    }
}

impl std::error::Error for BadFile {}

impl<'a> Text<'a> {
    /// Takes up to `limit` bytes, a whole number of MiB, of UTF-8 or of UTF-16 with a BOM.
    ///
    /// What is not valid becomes U+FFFD, so a comment in another encoding does no harm.
    pub fn decode(file: &'a [u8], limit: usize) -> Result<Self, BadFile> {
        if file.len() > limit {
            return Err(BadFile::whole(format!("such a file is at most {} MiB", limit >> 20)));
        }
        let (text, ..) = encoding_rs::UTF_8.decode(file);
        if text.contains('\0') {
            return Err(BadFile::whole(
                "the file has NUL bytes: it is binary, or UTF-16 without a BOM; save it as UTF-8",
            ));
        }
        Ok(Self(text))
    }

    /// The whole text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Each line with its number, from 1. A line ends with CR, or with LF after any number of CRs.
    pub fn lines(&self) -> impl Iterator<Item = (usize, &str)> {
        (1..).zip(self.0.lines().flat_map(|line| line.trim_end_matches('\r').split('\r')))
    }

    /// Gives `take` each line with its number, until it refuses one.
    pub fn read_lines<'s, E: Display>(
        &'s self,
        mut take: impl FnMut(usize, &'s str) -> Result<(), E>,
    ) -> Result<(), BadFile> {
        self.lines().try_for_each(|(n, line)| take(n, line).map_err(|cause| BadFile::at(n, cause)))
    }
}

/// The words of a line in a list, up to any `#`. White space, commas, semicolons, `=` and quotes
/// part them, and so does the BOM of a file that was appended.
pub fn words(line: &str) -> impl Iterator<Item = &str> {
    let is_gap = |c: char| c.is_whitespace() || ",;=\"'\u{feff}".contains(c);
    let content = line.split('#').next().unwrap_or_default();
    content.split(is_gap).filter(|word| !word.is_empty())
}

/// A piece of a file, made short and safe for a message. `{:.70?}` would not shorten it.
pub fn shown(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(70)];
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}

/// A GID, or a port GUID, which stands for its GID in the default subnet. A number of 16 bits is
/// neither: it is a LID or a QPN in the wrong column.
pub fn gid(word: &str) -> Option<Gid> {
    let guid =
        word.parse().ok().filter(|guid: &Guid| guid.0 > 0xffff && word.parse::<Lid>().is_err());
    word.parse().ok().or(guid.map(|guid| Gid::new(Gid::DEFAULT_PREFIX, guid)))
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
