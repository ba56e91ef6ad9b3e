//! The types and constants of libibverbs that this crate's signatures need, under their C names.
//!
//! This is no binding for general use: its calls are hidden, and are no part of the API. Each struct
//! has C's layout, so a pointer to it can be cast for another binding.
//!
//! A C enum is a `c_uint` with constants, so a value from a newer library is no undefined
//! behaviour. Every struct's `Default` is all zeroes. A test has the C compiler compare each size,
//! offset and constant with `<infiniband/verbs.h>`.
#![allow(non_camel_case_types, reason = "these are C's names")]

/// Declares C structs, and for the test what the compiler must find true of them.
macro_rules! structs {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $(
            #[doc = concat!("C's `struct ", stringify!($name), "`.")]
            $(#[$doc])*
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name {
                $(#[doc = concat!("C's `", stringify!($field), "`.")] pub $field: $type),*
            }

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
#[doc(hidden)]
mod functions;
#[doc(hidden)]
mod inline;
#[cfg(test)]
mod tests;
mod types;

pub use constants::*;
pub use types::{
    ibv_ah_attr, ibv_context, ibv_device_attr, ibv_gid, ibv_global_route, ibv_qp, ibv_qp_attr,
    ibv_qp_cap,
};

// For the rest of this crate and for our librdmacm.
#[doc(hidden)]
pub use self::{functions::*, inline::*, types::*};
