//! Fields as values that print themselves, whatever layout they come from.

use core::fmt;

use crate::{Elements, Field, Gid, Guid, TimeoutExp, masks, text};

/// The value of one field. Its `Display` is always one line with no control characters.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Value<'a> {
    /// One bit.
    Flag(bool),
    /// A count, or a number that people read in decimal.
    Number(u64),
    /// An identifier or mask of this many bits, which people read in hexadecimal.
    Hex(u64, usize),
    /// A code, with its name if it has one.
    Code(u64, Option<&'static str>),
    /// A mask of this many bits, and the names that its bits can have.
    Mask(u64, usize, &'static [(u64, &'static str)]),
    /// A time given as an exponent.
    Timeout(TimeoutExp),
    /// A GUID.
    Guid(Guid),
    /// A GID.
    Gid(Gid),
    /// Bytes with no structure that we know.
    Bytes(&'a [u8]),
    /// Text from a peer, without its padding. It can hold anything.
    ///
    /// `Display` escapes control characters, invalid UTF-8 and the backslash. The serde form is
    /// the string itself, with U+FFFD for invalid UTF-8.
    Text(&'a [u8]),
    /// The entries of a table.
    List(Elements<'a>),
    /// A layout inside another.
    Nested(Fields<'a>),
}

impl Value<'_> {
    /// The integer on the wire, for a field that is one.
    pub fn as_u64(&self) -> Option<u64> {
        match *self {
            Self::Flag(flag) => Some(flag.into()),
            Self::Number(n) | Self::Hex(n, _) | Self::Code(n, _) | Self::Guid(Guid(n)) => Some(n),
            Self::Mask(n, ..) => Some(n),
            Self::Timeout(timeout) => Some(timeout.get().into()),
            Self::Gid(_) | Self::Bytes(_) | Self::Text(_) | Self::List(_) | Self::Nested(_) => None,
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag(flag) => write!(f, "{flag}"),
            Self::Number(n) => write!(f, "{n}"),
            Self::Hex(n, bits) => write!(f, "0x{n:0digits$x}", digits = bits.div_ceil(4)),
            Self::Code(n, name) => write!(f, "{} ({n})", name.unwrap_or("unknown")),
            Self::Timeout(timeout) => write!(f, "{timeout}"),
            Self::Guid(guid) => write!(f, "{guid}"),
            Self::Gid(gid) => write!(f, "{gid}"),
            Self::Bytes(bytes) => write_bytes(f, bytes),
            Self::Mask(mask, bits, names) => masks::write_named(f, *mask, *bits, names),
            Self::Text(bytes) => text::write_escaped(f, bytes),
            Self::List(elements) => write!(f, "{elements:?}"),
            Self::Nested(fields) => write!(f, "{fields:?}"),
        }
    }
}

/// Writes hex, with the zero padding at the end counted instead of spelled out.
fn write_bytes(f: &mut fmt::Formatter<'_>, bytes: &[u8]) -> fmt::Result {
    let used = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    match bytes.len() - used {
        zeroes if used == 0 => write!(f, "{zeroes} zero bytes"),
        zeroes @ 8.. => write!(f, "{} + {zeroes} zero bytes", HexBytes(&bytes[..used])),
        _ => write!(f, "{}", HexBytes(bytes)),
    }
}

pub(crate) struct HexBytes<'a>(pub(crate) &'a [u8]);

impl fmt::Display for HexBytes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A `write!` for each byte would be most of the time that a large capture takes.
        self.0.chunks(64).try_for_each(|bytes| {
            let mut pairs = [[0; 2]; 64];
            for (pair, byte) in pairs.iter_mut().zip(bytes) {
                *pair =
                    [byte >> 4, byte & 0xf].map(|digit| b"0123456789abcdef"[usize::from(digit)]);
            }
            f.write_str(str::from_utf8(pairs[..bytes.len()].as_flattened()).or(Err(fmt::Error))?)
        })
    }
}

/// The names and values of a layout's fields, in wire order.
///
/// `Display` prints one field on each line, and `Debug` prints all on one.
#[derive(Clone)]
pub struct Fields<'a> {
    remaining: core::slice::Iter<'static, Field>,
    bytes: &'a [u8],
}

impl<'a> Fields<'a> {
    #[doc(hidden)]
    pub fn new(fields: &'static [Field], bytes: &'a [u8]) -> Self {
        Self { remaining: fields.iter(), bytes }
    }

    fn write_lines(&self, f: &mut fmt::Formatter<'_>, indent: usize) -> fmt::Result {
        let width = self.remaining.clone().map(|field| field.name().len()).max().unwrap_or(0);
        self.clone().try_for_each(|(name, value)| match value {
            Value::Nested(fields) => {
                writeln!(f, "{:indent$}{name}", "")?;
                fields.write_lines(f, indent + 2)
            }
            _ => writeln!(f, "{:indent$}{name:width$}  {value}", ""),
        })
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = (&'static str, Value<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let field = self.remaining.next()?;
        Some((field.name(), (field.value)(self.bytes, field.span())))
    }
}

impl fmt::Display for Fields<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_lines(f, 0)
    }
}

impl fmt::Debug for Fields<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("{")?;
        for (index, (name, value)) in self.clone().enumerate() {
            write!(f, "{} {name}: {value}", if index == 0 { "" } else { "," })?;
        }
        f.write_str(" }")
    }
}
