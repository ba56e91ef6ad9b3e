//! Text that a peer chose.

use core::fmt::{self, Write};

use crate::{FieldType, Span, Value};

/// Up to `N` bytes that should be UTF-8, and end at the first zero. They can be anything.
///
/// `Display` is safe on a terminal: it escapes as [`Value::Text`] does.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Text<const N: usize>(pub [u8; N]);

impl<const N: usize> Text<N> {
    /// `None` if `text` is longer than `N` bytes or holds a zero.
    pub fn new(text: impl AsRef<[u8]>) -> Option<Self> {
        let (text, mut padded) = (text.as_ref(), [0; N]);
        padded.get_mut(..text.len())?.copy_from_slice(text);
        (!text.contains(&0)).then_some(Self(padded))
    }

    /// As many whole characters of `text` as fit.
    pub fn truncating(text: &str) -> Self {
        let fitting = &text.as_bytes()[..text.floor_char_boundary(N)];
        Self::new(before_zero(fitting)).expect("it was cut to fit")
    }

    /// The bytes before the first zero, unescaped.
    pub fn as_bytes(&self) -> &[u8] {
        before_zero(&self.0)
    }
}

fn before_zero(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

impl<const N: usize> FieldType for Text<N> {
    const BITS: usize = N * 8;

    fn read(bytes: &[u8], span: Span) -> Self {
        Self(FieldType::read(bytes, span))
    }

    fn write(self, bytes: &mut [u8], span: Span) {
        self.0.write(bytes, span);
    }

    fn value(bytes: &[u8], span: Span) -> Value<'_> {
        Value::Text(before_zero(&bytes[span.bytes()]))
    }
}

impl<const N: usize> fmt::Display for Text<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_escaped(f, self.as_bytes())
    }
}

impl<const N: usize> fmt::Debug for Text<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

/// Whether `c` breaks a line or reorders it, though Unicode does not call it a control character.
fn disturbs_line(c: char) -> bool {
    matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub(crate) fn write_escaped(f: &mut fmt::Formatter<'_>, bytes: &[u8]) -> fmt::Result {
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if c == '\\' || c.is_control() || disturbs_line(c) {
                write!(f, "{}", c.escape_default())?;
            } else {
                f.write_char(c)?;
            }
        }
        write!(f, "{}", chunk.invalid().escape_ascii())?;
    }
    Ok(())
}

/// Prints U+FFFD for invalid UTF-8 and escapes nothing, for formats that do their own escaping.
#[cfg(feature = "serde")]
pub(crate) struct Lossy<'a>(pub(crate) &'a [u8]);

#[cfg(feature = "serde")]
impl fmt::Display for Lossy<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.utf8_chunks().try_for_each(|chunk| {
            let replacement = if chunk.invalid().is_empty() { "" } else { "\u{fffd}" };
            write!(f, "{}{replacement}", chunk.valid())
        })
    }
}
