//! A record and its component mask, as a client builds them and an SA reads them.

use super::component::Components;
use super::{Component, ComponentMask, SubnetAdmin};
use crate::{Attribute, FieldType, Mad, Method};

/// An attribute that the SA can be searched for.
pub trait Record: Attribute<Class = SubnetAdmin> {
    /// The fields that take another number of mask bits than their layout suggests.
    ///
    /// Such a field is divided into that many equal components.
    const COMPONENT_COUNTS: &'static [(&'static str, usize)] = &[];
    /// The distance between records in a table: the size, rounded up to 8 bytes.
    const STRIDE: usize = size_of::<Self>().next_multiple_of(8);

    /// What [`Query::matches`] does, for a record with fields that are not just compared.
    fn satisfies(&self, query: &Query<Self>) -> bool {
        query.is_equal_to(self)
    }
}

/// A record of which some fields count. Most are made by [`query!`](super::query!).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Query<R> {
    record: R,
    mask: ComponentMask,
}

impl<R: Record> Query<R> {
    /// The query in which no field counts, and which every record matches.
    pub fn all() -> Self {
        Self::from_parts(R::new_zeroed(), ComponentMask(0))
    }

    /// The query in which the fields of `record` count that `mask` names.
    pub const fn from_parts(record: R, mask: ComponentMask) -> Self {
        Self { record, mask }
    }

    /// The query in a request, if that is about an `R`.
    pub fn from_mad(mad: &Mad) -> Option<Self> {
        let mask = mad.sa_header().component_mask();
        mad.carries::<R>().then(|| Self::from_parts(*mad.attribute(), mask))
    }

    /// Sets a field and makes it count.
    #[must_use]
    pub fn with<T: FieldType>(mut self, component: Component<R, T>, value: T) -> Self {
        value.write(self.record.as_mut_bytes(), component.span);
        Self { mask: self.mask | component.mask(), ..self }
    }

    /// Makes the fields in `mask` not count.
    #[must_use]
    pub const fn without(self, mask: ComponentMask) -> Self {
        Self { mask: ComponentMask(self.mask.0 & !mask.0), ..self }
    }

    /// A field's value, if all of it counts.
    pub fn get<T: FieldType>(&self, component: Component<R, T>) -> Option<T> {
        let counts = self.mask.contains(component.mask());
        counts.then(|| T::read(self.record.as_bytes(), component.span))
    }

    /// The record.
    pub const fn record(&self) -> &R {
        &self.record
    }

    /// Which of its fields count.
    pub const fn mask(&self) -> ComponentMask {
        self.mask
    }

    /// The request, with a transaction ID of zero.
    pub fn to_mad(&self, method: Method) -> Mad {
        let mut mad = self.record.to_mad(method, 0);
        mad.sa_header_mut().set_component_mask(self.mask);
        mad
    }

    /// Whether an SA should answer this query with `record`.
    ///
    /// The fields that count must be equal, except where the record's type says otherwise.
    pub fn matches(&self, record: &R) -> bool {
        record.satisfies(self)
    }

    /// Whether each field that counts is the same in `record`, whatever it means.
    pub fn is_equal_to(&self, record: &R) -> bool {
        let spans = Components::of::<R>().spans.iter().enumerate();
        spans
            .filter_map(|(bit, span)| span.filter(|_| self.mask.0 >> bit & 1 != 0))
            .all(|span| span.is_equal_in(self.record.as_bytes(), record.as_bytes()))
    }
}

/// Makes a [`Query`](crate::sa::Query) in which the fields given count, and no others.
///
/// ```
/// use mad_wire::sa::{NodeRecord, query};
/// use mad_wire::smp::NodeType;
///
/// let switches = query!(NodeRecord { node_info.node_type: NodeType::SWITCH });
/// assert_eq!(switches.mask().0, 1 << 4);
/// ```
#[doc(hidden)]
#[macro_export]
macro_rules! __sa_query {
    ($record:ty { $($($field:ident).+ : $value:expr),* $(,)? }) => {
        $crate::sa::Query::<$record>::all()
            $(.with($crate::sa::component!($record, $($field).+), $value))*
    };
}
