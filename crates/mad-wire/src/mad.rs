//! A whole MAD.

use core::fmt;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::{Layout, MadHeader, Value};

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

    /// The class's data: what follows all its headers.
    pub fn payload(&self) -> &[u8] {
        let class = self.header.class();
        &self.as_bytes()[class.data_offset()..][..class.data_size()]
    }

    /// The class's data, to change it.
    pub fn payload_mut(&mut self) -> &mut [u8] {
        let class = self.header.class();
        &mut self.as_mut_bytes()[class.data_offset()..][..class.data_size()]
    }

    /// Views the bytes from `offset` on, which is a constant that leaves room for a `T`.
    pub(crate) fn at<T: Layout>(&self, offset: usize) -> &T {
        T::ref_from_prefix(&self.as_bytes()[offset..]).expect("the layout fits in a MAD").0
    }

    pub(crate) fn at_mut<T: Layout>(&mut self, offset: usize) -> &mut T {
        T::mut_from_prefix(&mut self.as_mut_bytes()[offset..]).expect("the layout fits in a MAD").0
    }
}

/// Gives [`Mad`] a pair of methods that view a class's header.
macro_rules! header_view {
    ($name:ident, $name_mut:ident: $type:ident = $offset:literal) => {
        impl $crate::Mad {
            #[doc = concat!("Views the [`", stringify!($type), "`]. The class is not checked.")]
            pub fn $name(&self) -> &$type {
                self.at($offset)
            }

            #[doc = concat!("Views the [`", stringify!($type), "`], to change it.")]
            pub fn $name_mut(&mut self) -> &mut $type {
                self.at_mut($offset)
            }
        }
    };
}

pub(crate) use header_view;

impl fmt::Debug for Mad {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Mad {{ {:?}, data: {} }}", self.header, Value::Bytes(&self.data))
    }
}
