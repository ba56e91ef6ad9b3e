//! The messages between the madstack daemon and its clients, and the folder where they meet.
//!
//! A client sends [`Request`]s and gets [`Response`]s, each in one frame on a Unix stream socket.
//! Programs use the `madstack` library, which speaks this for them.
//!
//! ```
//! use mad_engine::protocol::{Decoder, Request, VERSION, encode};
//!
//! let mut bytes = Vec::new();
//! encode(&Request::Hello { version: VERSION, session: None }, &mut bytes)?;
//!
//! let mut decoder = Decoder::for_requests();
//! decoder.extend(&bytes);
//! assert!(matches!(decoder.take()?, Some(Request::Hello { version: VERSION, .. })));
//! # Ok::<(), mad_engine::protocol::BadFrame>(())
//! ```

mod folder;
mod frame;
pub(crate) mod mad_bytes;
mod message;
mod socket;

pub use self::folder::RuntimeDir;
pub use self::frame::{BadFrame, Decoder, Encoding, encode};
pub use self::message::{REVISION, Request, Response, Token, VERSION};
pub use self::socket::FramedSocket;
pub use crate::report::{Answer, Cursor, Entry, Failure, Party, PortStatus, Question, Status};
