//! Open code spaces: numbers of which some have names.

/// Makes a newtype with a constant and a name for each known code. Unknown codes are kept.
macro_rules! codes {
    ($(
        $(#[$meta:meta])*
        $vis:vis struct $type:ident($repr:ty) { $($constant:ident = $code:literal => $name:literal,)* }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $vis struct $type(pub $repr);

        impl $type {
            $(
                #[doc = concat!("Code ", stringify!($code), ": ", $name, ".")]
                pub const $constant: Self = Self($code);
            )*

            /// The code's name, if we know one.
            pub const fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($code => Some($name),)*
                    _ => None,
                }
            }
        }

        $crate::integer_field!(
            $type,
            <$repr>::BITS as usize,
            |raw| Self(raw as $repr),
            |code| code.0,
            $crate::Value::Code(code.0.into(), code.name())
        );

        impl core::fmt::Display for $type {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                core::fmt::Display::fmt(&$crate::Value::Code(self.0.into(), self.name()), f)
            }
        }

        impl core::fmt::Debug for $type {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                core::fmt::Display::fmt(self, f)
            }
        }
    )*};
}
pub(crate) use codes;
