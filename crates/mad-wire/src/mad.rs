//! A whole MAD.

use core::fmt;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::{FieldType, Layout, MadHeader, Oui, Span, Value, cm};

/// A management datagram. Any 256 bytes are one, and can be printed.
#[derive(
    Clone, Copy, PartialEq, Eq, Hash, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned,
)]
#[repr(C)]
pub struct Mad {
    /// The common header.
    pub header: MadHeader,
    /// The rest, whose layout depends on the class and the attribute.
    pub data: [u8; Mad::DATA_SIZE],
}

impl Mad {
    /// The size of every MAD.
    pub const SIZE: usize = 256;
    /// The size of what follows the common header.
    pub const DATA_SIZE: usize = Self::SIZE - size_of::<MadHeader>();

    /// A MAD with nothing but zeroes after `header`.
    pub const fn new(header: MadHeader) -> Self {
        Self { header, data: [0; Self::DATA_SIZE] }
    }

    /// Copies a MAD, padding a short one with zeroes as Linux does.
    ///
    /// `None` if `bytes` are fewer than a header or more than a MAD.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (header, data) = MadHeader::read_from_prefix(bytes).ok()?;
        let mut mad = Self::new(header);
        mad.data.get_mut(..data.len())?.copy_from_slice(data);
        Some(mad)
    }

    /// The bytes on the wire.
    pub fn as_bytes(&self) -> &[u8; Self::SIZE] {
        zerocopy::transmute_ref!(self)
    }

    /// Views what follows the common header as a `T`.
    pub fn body<T: Layout>(&self) -> &T {
        const { assert!(size_of::<T>() <= Self::DATA_SIZE) };
        T::ref_from_prefix(&self.data).expect("the size is checked above").0
    }

    /// Views what follows the common header as a `T`, to change it.
    pub fn body_mut<T: Layout>(&mut self) -> &mut T {
        const { assert!(size_of::<T>() <= Self::DATA_SIZE) };
        T::mut_from_prefix(&mut self.data).expect("the size is checked above").0
    }

    /// The vendor, for a class that names one.
    pub fn oui(&self) -> Option<Oui> {
        self.header.class().has_oui().then(|| Oui::read(self.as_bytes(), Span::new(37, 0, 24)))
    }
}

/// Prints every field, one on each line.
impl fmt::Display for Mad {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.header)?;
        match cm::Message::view(self).filter(|_| self.header.class() == crate::Class::CM) {
            Some(message) => write!(f, "{}\n{}", message.kind(), message.fields()),
            None => writeln!(f, "data  {}", Value::Bytes(&self.data)),
        }
    }
}

impl fmt::Debug for Mad {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Mad {{ {:?}, data: {} }}", self.header, Value::Bytes(&self.data))
    }
}
