//! The rules and the memory of a client of the subnet administrator (SA). The engine sends its
//! requests.

pub(crate) mod holding;
pub(crate) mod path_cache;
pub(crate) mod reports;
