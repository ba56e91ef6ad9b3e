//! Where a field lies, and how its bits become a value.

use crate::Value;

/// A run of bits in a layout. Bit 0 is the most significant bit of byte 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    start: usize,
    width: usize,
}

impl Span {
    /// The `width` bits that begin at `bit` of `byte`.
    #[inline]
    pub const fn new(byte: usize, bit: usize, width: usize) -> Self {
        Self { start: byte * 8 + bit, width }
    }

    /// The first bit.
    #[inline]
    pub const fn start(self) -> usize {
        self.start
    }

    /// The number of bits.
    #[inline]
    pub const fn width(self) -> usize {
        self.width
    }

    /// The first bit after the span.
    #[inline]
    pub const fn end(self) -> usize {
        self.start + self.width
    }

    /// The bytes that the span touches.
    #[inline]
    pub const fn bytes(self) -> core::ops::Range<usize> {
        self.start / 8..self.end().div_ceil(8)
    }

    /// The span at `index`, of `count` equal ones that this one divides into.
    #[inline]
    pub(crate) const fn part(self, index: usize, count: usize) -> Self {
        let width = self.width / count;
        Self { start: self.start + index * width, width }
    }

    /// The same bits, in a layout that holds this span's layout at bit `start`.
    #[inline]
    pub(crate) const fn moved_by(self, start: usize) -> Self {
        Self { start: self.start + start, width: self.width }
    }

    /// Whether these bits are the same in both.
    pub(crate) fn is_equal_in(self, left: &[u8], right: &[u8]) -> bool {
        match self.width {
            ..=56 => self.read(left) == self.read(right),
            _ => left[self.bytes()] == right[self.bytes()],
        }
    }

    #[inline]
    const fn bits_after_end(self) -> usize {
        self.end().next_multiple_of(8) - self.end()
    }

    /// The largest integer that fits. The span must have from 1 to 64 bits.
    #[inline]
    pub(crate) const fn mask(self) -> u64 {
        u64::MAX >> (64 - self.width)
    }

    #[inline]
    fn load(self, bytes: &[u8]) -> u64 {
        bytes[self.bytes()].iter().fold(0, |word, &byte| word << 8 | u64::from(byte))
    }

    /// Reads a big-endian integer. The span must lie in `bytes` and touch at most 8 of them.
    #[inline]
    pub fn read(self, bytes: &[u8]) -> u64 {
        self.load(bytes) >> self.bits_after_end() & self.mask()
    }

    /// Writes the low bits of `value`, and leaves all other bits as they are.
    #[inline]
    pub fn write(self, bytes: &mut [u8], value: u64) {
        let shift = self.bits_after_end();
        let word = self.load(bytes) & !(self.mask() << shift) | (value & self.mask()) << shift;
        let target = &mut bytes[self.bytes()];
        let length = target.len();
        target.copy_from_slice(&word.to_be_bytes()[8 - length..]);
    }
}

/// A type that a field of a [`layout!`](crate::layout) can have.
pub trait FieldType: Sized {
    /// The width of a field that states none, and the most that one may state.
    const BITS: usize;
    /// The type's own fields, if it is a layout itself.
    const NESTED: &'static [Field] = &[];

    /// Reads the field at `span` of a layout's bytes.
    fn read(bytes: &[u8], span: Span) -> Self;
    /// Writes the field at `span` of a layout's bytes.
    fn write(self, bytes: &mut [u8], span: Span);
    /// Reads the field for printing.
    fn value(bytes: &[u8], span: Span) -> Value<'_>;
}

/// One row of a layout's description.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    name: &'static str,
    span: Span,
    nested: &'static [Field],
    pub(crate) value: for<'a> fn(&'a [u8], Span) -> Value<'a>,
}

impl Field {
    #[doc(hidden)]
    pub const fn new<T: FieldType>(name: &'static str, span: Span) -> Self {
        assert!(span.width > 0 && span.width <= T::BITS, "a field is wider than its type");
        let whole_bytes = span.start.is_multiple_of(8) && span.width == T::BITS;
        assert!(whole_bytes || span.start % 8 + span.width <= 64, "a field straddles 9 bytes");
        Self { name, span, nested: T::NESTED, value: T::value }
    }

    /// A field that takes all the bytes that it is given.
    pub(crate) const fn rest(name: &'static str) -> Self {
        Self { name, span: Span::new(0, 0, 0), nested: &[], value: |bytes, _| Value::Bytes(bytes) }
    }

    /// The field's name, which is also its getter's.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    /// Where the field lies.
    pub const fn span(&self) -> Span {
        self.span
    }

    /// The fields inside this one, if it is a layout itself.
    pub const fn nested(&self) -> &'static [Field] {
        self.nested
    }
}

/// Fails the build if a layout's fields overlap, are out of order or pass its end.
pub const fn assert_well_formed(fields: &[Field], size: usize) {
    let (mut index, mut end) = (0, 0);
    while index < fields.len() {
        assert!(fields[index].span.start >= end, "fields overlap or are out of order");
        end = fields[index].span.end();
        index += 1;
    }
    assert!(end <= size * 8, "the last field passes the end of the layout");
}

/// Implements [`FieldType`] for a type that is an integer on the wire.
macro_rules! integer_field {
    ($type:ty, $bits:expr, |$raw:ident| $from_raw:expr, |$this:ident| $to_raw:expr, $value:expr) => {
        impl $crate::FieldType for $type {
            const BITS: usize = $bits;

            #[inline]
            fn read(bytes: &[u8], span: $crate::Span) -> Self {
                let $raw = span.read(bytes);
                $from_raw
            }

            #[inline]
            fn write(self, bytes: &mut [u8], span: $crate::Span) {
                let $this = self;
                span.write(bytes, u64::from($to_raw));
            }

            fn value(bytes: &[u8], span: $crate::Span) -> $crate::Value<'_> {
                let $this = <Self as $crate::FieldType>::read(bytes, span);
                $value
            }
        }
    };
}

pub(crate) use integer_field;

integer_field!(bool, 1, |raw| raw != 0, |flag| flag, Value::Flag(flag));
integer_field!(u8, 8, |raw| raw as u8, |n| n, Value::Number(n.into()));
integer_field!(u16, 16, |raw| raw as u16, |n| n, Value::Number(n.into()));
integer_field!(u32, 32, |raw| raw as u32, |n| n, Value::Number(n.into()));
integer_field!(u64, 64, |raw| raw, |n| n, Value::Number(n));

impl<const N: usize> FieldType for [u8; N] {
    const BITS: usize = N * 8;

    #[inline]
    fn read(bytes: &[u8], span: Span) -> Self {
        let mut array = [0; N];
        array.copy_from_slice(&bytes[span.bytes()]);
        array
    }

    #[inline]
    fn write(self, bytes: &mut [u8], span: Span) {
        bytes[span.bytes()].copy_from_slice(&self);
    }

    fn value(bytes: &[u8], span: Span) -> Value<'_> {
        Value::Bytes(&bytes[span.bytes()])
    }
}
