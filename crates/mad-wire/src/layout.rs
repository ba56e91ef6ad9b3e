//! The one description from which a wire structure is made.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::{Field, Fields};

/// A structure on the wire, made by [`layout!`](crate::layout). Any bytes are a valid one.
///
/// Its supertraits are those of `zerocopy` 0.8, which is thus a part of this crate's API.
pub trait Layout: FromBytes + IntoBytes + KnownLayout + Immutable + Unaligned + Copy {
    /// The structure's name.
    const NAME: &'static str;
    /// The description, in wire order. Reserved bits are not listed.
    const FIELDS: &'static [Field];

    /// Each field's name and value.
    fn fields(&self) -> Fields<'_> {
        Fields::new(Self::FIELDS, self.as_bytes())
    }
}

/// Describes a wire structure, and makes its type, getters, setters and printing.
///
/// `name: Type = BYTE` is a field as wide as its type. `name: Type = BYTE[BIT; WIDTH]` begins at
/// a bit, where bit 0 is the most significant. All is big-endian. A setter keeps as many low
/// bits of an integer as the field has.
///
/// ```
/// mad_wire::layout! {
///     /// A vendor's attribute.
///     pub struct Fan[4] {
///         /// Whether it turns.
///         running: bool = 0[0; 1],
///         /// Revolutions per minute.
///         speed: u32 = 1[4; 20],
///     }
/// }
/// let fan = *Fan::new().set_running(true).set_speed(0x12345);
/// assert_eq!(fan.as_bytes(), &[0x80, 0x01, 0x23, 0x45]);
/// assert_eq!(format!("{fan:?}"), "Fan { running: true, speed: 74565 }");
/// ```
///
/// Fields that overlap or pass the end fail the build:
///
/// ```compile_fail,E0080
/// mad_wire::layout! { pub struct Overlap[4] { first: u16 = 0, second: u16 = 1, } }
/// ```
#[macro_export]
macro_rules! layout {
    ($(
        $(#[$meta:meta])*
        $(pub $(($($scope:tt)+))?)? struct $name:ident[$size:literal] {$(
            $(#[$field_meta:meta])*
            $field:ident: $type:ty = $byte:literal $([$bit:literal; $width:literal])?,
        )*}
    )*) => {$(
        $crate::__view! { [$(pub $(($($scope)+))?)?] $(#[$meta])* $name $size }

        const _: () =
            $crate::__private::assert_well_formed(<$name as $crate::Layout>::FIELDS, $size);

        impl $crate::Layout for $name {
            const NAME: &'static str = stringify!($name);
            const FIELDS: &'static [$crate::Field] = &[$($crate::Field::new::<$type>(
                stringify!($field),
                $crate::__span!($type, $byte $(, $bit, $width)?),
            )),*];
        }

        impl $name {
            /// All zeroes, so that no stale bytes reach the fabric.
            pub const fn new() -> Self {
                Self([0; $size])
            }

            /// Views bytes as this structure.
            pub const fn from_bytes(bytes: [u8; $size]) -> Self {
                Self(bytes)
            }

            /// The bytes on the wire.
            pub const fn as_bytes(&self) -> &[u8; $size] {
                &self.0
            }

            $(
                $(#[$field_meta])*
                #[inline]
                pub fn $field(&self) -> $type {
                    let span = const { $crate::__span!($type, $byte $(, $bit, $width)?) };
                    $crate::FieldType::read(&self.0, span)
                }

                $crate::__private::paste! {
                    #[doc = concat!("Sets [`Self::", stringify!($field), "`].")]
                    #[inline]
                    pub fn [<set_ $field>](&mut self, value: $type) -> &mut Self {
                        let span = const { $crate::__span!($type, $byte $(, $bit, $width)?) };
                        $crate::FieldType::write(value, &mut self.0, span);
                        self
                    }
                }
            )*
        }

        impl $crate::FieldType for $name {
            const BITS: usize = $size * 8;
            const NESTED: &'static [$crate::Field] = <Self as $crate::Layout>::FIELDS;

            #[inline]
            fn read(bytes: &[u8], span: $crate::Span) -> Self {
                Self($crate::FieldType::read(bytes, span))
            }

            #[inline]
            fn write(self, bytes: &mut [u8], span: $crate::Span) {
                $crate::FieldType::write(self.0, bytes, span);
            }

            fn value(bytes: &[u8], span: $crate::Span) -> $crate::Value<'_> {
                $crate::Value::Nested($crate::Fields::new(Self::NESTED, &bytes[span.bytes()]))
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::new()
            }
        }

        impl core::fmt::Debug for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                write!(f, "{} {:?}", stringify!($name), $crate::Layout::fields(self))
            }
        }

        impl core::fmt::Display for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                core::fmt::Display::fmt(&$crate::Layout::fields(self), f)
            }
        }
    )*};
}

#[doc(hidden)]
#[macro_export]
macro_rules! __span {
    ($type:ty, $byte:literal) => {
        $crate::Span::new($byte, 0, <$type as $crate::FieldType>::BITS)
    };
    ($type:ty, $byte:literal, $bit:literal, $width:literal) => {
        $crate::Span::new($byte, $bit, $width)
    };
}

/// Declares the bytes of a layout. zerocopy's derives take their crate's path as a string, which
/// cannot hold `$crate`. In a module of its own they find it, also for a caller that has this crate
/// only as `madstack::wire`. The second brackets have the visibility as seen from that module.
#[doc(hidden)]
#[macro_export]
macro_rules! __view {
    ([$($vis:tt)*] [$($inner:tt)*] $(#[$meta:meta])* $name:ident $size:literal) => {
        $crate::__private::paste! {
            mod [<__ $name:snake>] {
                use $crate::__private::zerocopy as views;

                #[cfg(doc)]
                use super::*;

                $(#[$meta])*
                #[derive(Clone, Copy, PartialEq, Eq, Hash)]
                #[derive(views::FromBytes, views::IntoBytes, views::KnownLayout)]
                #[derive(views::Immutable, views::Unaligned)]
                #[zerocopy(crate = "self::views")]
                #[repr(transparent)]
                $($inner)* struct $name(pub(super) [u8; $size]);
            }
            $($vis)* use [<__ $name:snake>]::$name;
        }
    };
    ([] $($rest:tt)*) => { $crate::__view! { [] [pub(super)] $($rest)* } };
    ([pub(super)] $($rest:tt)*) => {
        $crate::__view! { [pub(super)] [pub(in super::super)] $($rest)* }
    };
    ([$($vis:tt)*] $($rest:tt)*) => { $crate::__view! { [$($vis)*] [$($vis)*] $($rest)* } };
}
