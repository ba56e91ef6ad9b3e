//! The messages between the madstack daemon and its clients, and the folder where they meet.
//!
//! A client sends [`Request`]s and gets [`Response`]s, each in one frame on a Unix stream socket.
//! Programs use the `madstack` library, which speaks this for them.
//!
//! The bytes on the socket are stable. This crate is internal to madstack, and is no stable API but
//! for the types that `madstack::daemon` re-exports.
//!
//! ```
//! use madstack_protocol::{Decoder, Request, VERSION, encode};
//!
//! let mut bytes = Vec::new();
//! encode(&Request::Hello { version: VERSION, session: None }, &mut bytes)?;
//!
//! let mut decoder = Decoder::for_requests();
//! decoder.extend(&bytes);
//! assert!(matches!(decoder.take()?, Some(Request::Hello { version: VERSION, .. })));
//! # Ok::<(), madstack_protocol::BadFrame>(())
//! ```
#![forbid(unsafe_code)]

mod folder;
mod frame;
mod message;
mod report;

pub use folder::RuntimeDir;
pub use frame::{BadFrame, Decoder, encode};
pub use message::{Answer, Handle, Question, REVISION, Request, Response, Token, VERSION};
pub use report::{Cursor, Entry, Failure, Party, PortStatus, Status};
