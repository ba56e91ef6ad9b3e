//! The bits of a component mask, derived from a record's layout at build time.
//!
//! Each field takes the next bit, and so does each reserved gap. A nested layout takes a bit for
//! each of its own. [`Record::COMPONENT_COUNTS`] lists the exceptions.

use core::marker::PhantomData;
use core::ops::BitOr;

use super::Record;
use crate::ids::hex_ids;
use crate::{Array, Field, Span};

hex_ids! {
    /// Which components of a record count. Bit 0 is the first.
    ComponentMask(pub u64; 64);
}

impl ComponentMask {
    /// Whether every bit of `other` is set.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for ComponentMask {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Where each component of a record lies. Gaps have no span, since they hold nothing to compare.
pub(super) struct Components {
    pub(super) spans: [Option<Span>; 64],
    count: usize,
    end: usize,
}

impl Components {
    pub(super) const fn of<R: Record>() -> &'static Self {
        &const {
            let mut components = Self { spans: [None; 64], count: 0, end: 0 };
            components.add(R::FIELDS, 0, R::COMPONENT_COUNTS);
            components
        }
    }

    const fn add(&mut self, mut fields: &[Field], start: usize, counts: &[(&str, usize)]) {
        while let [field, rest @ ..] = fields {
            let span = field.span().moved_by(start);
            match stated_count(counts, field.name()) {
                Some(count) => self.add_parts(span, count),
                None if field.nested().is_empty() => self.add_parts(span, 1),
                None => self.add(field.nested(), span.start(), counts),
            }
            fields = rest;
        }
    }

    const fn add_parts(&mut self, span: Span, parts: usize) {
        if span.start() > self.end {
            self.count += 1;
        }
        assert!(self.count + parts <= 64, "a record has more components than a mask has bits");
        let mut index = 0;
        while index < parts {
            self.spans[self.count + index] = Some(span.part(index, parts));
            index += 1;
        }
        self.count += parts;
        self.end = span.end();
    }

    /// The components that `span` touches.
    const fn mask(&self, span: Span) -> ComponentMask {
        let (mut mask, mut bit) = (0, 0);
        while bit < self.count {
            if let Some(own) = self.spans[bit]
                && own.start() < span.end()
                && span.start() < own.end()
            {
                mask |= 1 << bit;
            }
            bit += 1;
        }
        ComponentMask(mask)
    }
}

// `==` on strings is not const, and names are all in lower case.
const fn same(left: &str, right: &str) -> bool {
    left.eq_ignore_ascii_case(right)
}

const fn stated_count(counts: &[(&str, usize)], name: &str) -> Option<usize> {
    match counts {
        [] => None,
        [(stated, count), ..] if same(stated, name) => Some(*count),
        [_, rest @ ..] => stated_count(rest, name),
    }
}

const fn locate(mut fields: &[Field], path: &[&str]) -> Span {
    while let ([field, others @ ..], [name, inner @ ..]) = (fields, path) {
        match inner {
            _ if !same(field.name(), name) => fields = others,
            [] => return field.span(),
            _ => return locate(field.nested(), inner).moved_by(field.span().start()),
        }
    }
    panic!("the record has no such field")
}

/// A field of type `T` in the record `R`, with its mask. Made by [`component!`](super::component!).
#[derive(Clone, Copy, Debug)]
pub struct Component<R, T> {
    pub(super) span: Span,
    mask: ComponentMask,
    types: PhantomData<fn(&R) -> T>,
}

impl<R: Record, T> Component<R, T> {
    /// The getter is there to fix `T`.
    #[doc(hidden)]
    pub const fn new(path: &[&str], _getter: fn(&R) -> T) -> Self {
        Self::spanning(locate(R::FIELDS, path))
    }

    const fn spanning(span: Span) -> Self {
        Self { span, mask: Components::of::<R>().mask(span), types: PhantomData }
    }

    /// The field's bits in the component mask.
    pub const fn mask(&self) -> ComponentMask {
        self.mask
    }
}

impl<R: Record, T, const N: usize> Component<R, Array<T, N>> {
    /// One entry of the table. `None` if it has none at `index`.
    pub const fn entry(&self, index: usize) -> Option<Component<R, T>> {
        if index < N { Some(Component::spanning(self.span.part(index, N))) } else { None }
    }
}

/// Names a field of a record, as a [`Component`](crate::sa::Component).
///
/// ```
/// use mad_wire::sa::{NodeRecord, component};
/// assert_eq!(component!(NodeRecord, node_info.node_guid).mask().0, 1 << 7);
/// ```
///
/// A field that the record lacks fails the build:
///
/// ```compile_fail,E0599
/// use mad_wire::sa::{NodeRecord, component};
/// component!(NodeRecord, node_info.dlid);
/// ```
#[doc(hidden)]
#[macro_export]
macro_rules! __sa_component {
    ($record:ty, $($field:ident).+) => {
        const {
            $crate::sa::Component::new(
                &[$(stringify!($field)),+],
                |record: &$record| record$(.$field())+,
            )
        }
    };
}
