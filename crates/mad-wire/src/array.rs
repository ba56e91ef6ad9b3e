//! Fields that are tables.

use core::fmt;
use core::ops::{Deref, DerefMut, Range};

use crate::{FieldType, Span, Value};

/// A field of `N` entries, which share its width equally: `Array<u8, 16> = 0[0; 64]` is nibbles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Array<T, const N: usize>(pub [T; N]);

impl<T, const N: usize> Deref for Array<T, N> {
    type Target = [T; N];

    fn deref(&self) -> &[T; N] {
        &self.0
    }
}

impl<T, const N: usize> DerefMut for Array<T, N> {
    fn deref_mut(&mut self) -> &mut [T; N] {
        &mut self.0
    }
}

impl<T: FieldType, const N: usize> FieldType for Array<T, N> {
    const BITS: usize = T::BITS * N;

    #[inline]
    fn read(bytes: &[u8], span: Span) -> Self {
        Self(core::array::from_fn(|index| T::read(bytes, span.part(index, N))))
    }

    #[inline]
    fn write(self, bytes: &mut [u8], span: Span) {
        for (index, entry) in self.0.into_iter().enumerate() {
            entry.write(bytes, span.part(index, N));
        }
    }

    fn value(bytes: &[u8], span: Span) -> Value<'_> {
        Value::List(Elements { bytes, span, count: N, remaining: 0..N, value: T::value })
    }
}

/// The values of an [`Array`]'s entries.
#[derive(Clone)]
pub struct Elements<'a> {
    bytes: &'a [u8],
    span: Span,
    count: usize,
    remaining: Range<usize>,
    value: for<'b> fn(&'b [u8], Span) -> Value<'b>,
}

impl Elements<'_> {
    fn is_zero(&self, index: usize) -> bool {
        let span = self.span.part(index, self.count);
        match span.width() {
            ..8 => span.read(self.bytes) == 0,
            _ => self.bytes[span.bytes()].iter().all(|&byte| byte == 0),
        }
    }
}

impl<'a> Iterator for Elements<'a> {
    type Item = Value<'a>;

    fn next(&mut self) -> Option<Value<'a>> {
        Some((self.value)(self.bytes, self.span.part(self.remaining.next()?, self.count)))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.remaining.size_hint()
    }
}

/// Prints one line, with a long run of zeroes at the end counted instead of spelled out.
impl fmt::Debug for Elements<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let zeroes = self.remaining.clone().rev().take_while(|&index| self.is_zero(index)).count();
        let counted = if zeroes < 4 { 0 } else { zeroes };
        let mut separator = "";
        f.write_str("[")?;
        for value in self.clone().take(self.remaining.len() - counted) {
            write!(f, "{separator}{value}")?;
            separator = ", ";
        }
        if counted > 0 {
            write!(f, "{separator}{counted} zeroes")?;
        }
        f.write_str("]")
    }
}
