//! Types that know how they are asked for.

use core::fmt;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::{AttributeId, Class, Field, Layout, Mad, MadHeader, Method, Oui};

/// A management class as a type. [`vendor`](crate::vendor) shows how to add one.
pub trait ManagementClass: 'static {
    /// The class's number.
    const CLASS: Class;
    /// The version of the class that we speak.
    const VERSION: u8;
    /// The vendor. A class from 0x30 to 0x4f must have one, and no other may.
    const OUI: Option<Oui> = None;
    /// The byte of a MAD at which attributes begin. A vendor with a header of its own moves it.
    const DATA_OFFSET: usize = Self::CLASS.data_offset();

    /// Whether `mad` is of this class, in any version. SMPs may be routed either way.
    fn includes(mad: &Mad) -> bool {
        let class = match mad.header.class() {
            Class::SUBNET_DIRECTED => Class::SUBNET_LID_ROUTED,
            class => class,
        };
        class == Self::CLASS && mad.oui() == Self::OUI
    }
}

/// A layout that is the data of a request and of its response.
pub trait Attribute: Layout {
    /// The class that it belongs to.
    type Class: ManagementClass;
    /// Its ID in that class.
    const ID: AttributeId;

    /// A MAD that carries the attribute, with a transaction ID of zero. An SMP is LID-routed
    /// until [`Mad::set_route`] is called.
    fn to_mad(&self, method: Method, modifier: u32) -> Mad {
        let header = MadHeader::of(Self::Class::CLASS, Self::Class::VERSION, method, Self::ID);
        let mut mad = Mad::new(header);
        mad.header.set_attribute_modifier(modifier);
        if let Some(oui) = Self::Class::OUI {
            mad.vendor_header_mut().set_oui(oui);
        }
        *mad.attribute_mut() = *self;
        mad
    }
}

/// Implements [`Attribute`] for each type, and lists them all for [`Mad::sections`].
macro_rules! attributes {
    ($class:ty, shared [$($shared:ty),*]: $($type:ty = $id:literal,)*) => {
        $(impl $crate::Attribute for $type {
            type Class = $class;
            const ID: $crate::AttributeId = $crate::AttributeId($id);
        })*

        pub(crate) const KNOWN: &[$crate::sections::Known] = &[
            $($crate::sections::Known::of::<$type>(),)*
            $($crate::sections::Known::of::<$shared>(),)*
        ];
    };
}

pub(crate) use attributes;

/// Where `A` lies in a MAD. Evaluating this fails the build if `A` or its class is ill-formed.
const fn offset_of<A: Attribute>() -> usize {
    let (class, offset) = (A::Class::CLASS, A::Class::DATA_OFFSET);
    assert!(class.has_oui() == A::Class::OUI.is_some(), "only classes 0x30 to 0x4f have an OUI");
    assert!(offset >= class.data_offset(), "the attribute overlaps the class's headers");
    let end = class.data_offset() + class.data_size();
    assert!(offset + size_of::<A>() <= end, "the attribute does not fit in one MAD");
    offset
}

impl Mad {
    /// Whether the header names `A` and its class.
    pub fn carries<A: Attribute>(&self) -> bool {
        A::Class::includes(self) && self.header.attribute_id() == A::ID
    }

    /// Views the data as an `A`. [`Self::carries`] says whether it is one.
    pub fn attribute<A: Attribute>(&self) -> &A {
        self.at(const { offset_of::<A>() })
    }

    /// Views the data as an `A`, to change it.
    pub fn attribute_mut<A: Attribute>(&mut self) -> &mut A {
        self.at_mut(const { offset_of::<A>() })
    }
}

/// A layout with the same ID in every class that has it. [`InClass`] makes it an [`Attribute`].
pub trait SharedAttribute: Layout {
    /// That ID.
    const ID: AttributeId;
}

/// The shared attribute `A` as class `C` has it. It dereferences to `A`.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(transparent)]
pub struct InClass<C, A>(PhantomData<fn() -> C>, A);

impl<C, A> From<A> for InClass<C, A> {
    fn from(attribute: A) -> Self {
        Self(PhantomData, attribute)
    }
}

impl<C, A: SharedAttribute> Layout for InClass<C, A> {
    const NAME: &'static str = A::NAME;
    const FIELDS: &'static [Field] = A::FIELDS;
}

impl<C: ManagementClass, A: SharedAttribute> Attribute for InClass<C, A> {
    type Class = C;
    const ID: AttributeId = A::ID;
}

impl<C, A> Deref for InClass<C, A> {
    type Target = A;

    fn deref(&self) -> &A {
        &self.1
    }
}

impl<C, A> DerefMut for InClass<C, A> {
    fn deref_mut(&mut self) -> &mut A {
        &mut self.1
    }
}

// Derives would ask the same of `C`, which is only a marker.
impl<C, A: Copy> Copy for InClass<C, A> {}

impl<C, A: Copy> Clone for InClass<C, A> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<C, A: Default> Default for InClass<C, A> {
    fn default() -> Self {
        A::default().into()
    }
}

impl<C, A: Eq> Eq for InClass<C, A> {}

impl<C, A: PartialEq> PartialEq for InClass<C, A> {
    fn eq(&self, other: &Self) -> bool {
        self.1 == other.1
    }
}

impl<C, A: fmt::Debug> fmt::Debug for InClass<C, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.1.fmt(f)
    }
}

impl<C, A: fmt::Display> fmt::Display for InClass<C, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.1.fmt(f)
    }
}
