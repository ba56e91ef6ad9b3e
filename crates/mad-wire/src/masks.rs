//! Sets of bits, of which some have names.

use core::fmt;

use crate::Value;

/// Makes a newtype with a constant for each known bit, by its number from the least significant.
macro_rules! masks {
    ($(
        $(#[$meta:meta])*
        pub struct $type:ident($repr:ty) { $($constant:ident = $bit:literal => $name:literal,)* }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        pub struct $type(pub $repr);

        impl $type {
            $(
                #[doc = concat!("Bit ", stringify!($bit), ": ", $name, ".")]
                pub const $constant: Self = Self(1 << $bit);
            )*

            /// Whether every bit of `other` is set.
            pub const fn contains(self, other: Self) -> bool {
                self.0 & other.0 == other.0
            }

            fn to_value(self) -> $crate::Value<'static> {
                $crate::Value::Mask(self.0.into(), <$repr>::BITS as usize, &[$((1 << $bit, $name)),*])
            }
        }

        $crate::integer_field!(
            $type, <$repr>::BITS as usize, |raw| Self(raw as $repr), |mask| mask.0, mask.to_value()
        );

        impl core::ops::BitOr for $type {
            type Output = Self;

            fn bitor(self, other: Self) -> Self {
                Self(self.0 | other.0)
            }
        }

        impl core::fmt::Display for $type {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                core::fmt::Display::fmt(&self.to_value(), f)
            }
        }

        $crate::ids::debug_as_display!($type);
    )*};
}

pub(crate) use masks;

pub(crate) fn write_named(
    f: &mut fmt::Formatter<'_>,
    mask: u64,
    bits: usize,
    names: &[(u64, &str)],
) -> fmt::Result {
    write!(f, "{}", Value::Hex(mask, bits))?;
    let mut set = names.iter().filter(|(bit, _)| mask & bit != 0);
    let Some((_, first)) = set.next() else { return Ok(()) };
    write!(f, " ({first}")?;
    set.try_for_each(|(_, name)| write!(f, ", {name}"))?;
    f.write_str(")")
}
