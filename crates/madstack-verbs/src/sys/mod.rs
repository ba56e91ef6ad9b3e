//! The part of libibverbs that a connection manager and its users need, under its C names.
//!
//! A C enum is a `c_uint` with constants, so a value from a newer library is no undefined
//! behaviour. Every struct's `Default` is all zeroes. A test has the C compiler compare each size,
//! offset and constant with `<infiniband/verbs.h>`.
#![allow(non_camel_case_types, missing_docs, reason = "the manual pages of libibverbs apply")]

/// Declares C structs, and for the test what the compiler must find true of them.
macro_rules! structs {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $(
            $(#[$doc])*
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name { $(pub $field: $type),* }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: each field is made of integers, raw pointers and optional functions.
                    unsafe { std::mem::zeroed() }
                }
            }

            impl std::fmt::Debug for $name {
                fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                    f.debug_struct(stringify!($name)).finish_non_exhaustive()
                }
            }
        )*

        #[cfg(test)]
        pub(super) fn layouts() -> Vec<super::tests::Layout> {
            vec![$(super::tests::Layout {
                name: stringify!($name),
                size: size_of::<$name>(),
                fields: vec![$(
                    (stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>())
                ),*],
            }),*]
        }
    };
}

mod constants;
mod functions;
mod inline;
#[cfg(test)]
mod tests;
mod types;

pub use constants::*;
pub use functions::*;
pub use inline::*;
pub use types::*;
