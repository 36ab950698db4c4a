//! The Redis protocol (RESP2 and RESP3) as pure functions over bytes.
//!
//! - [`RequestParser`] finds requests in a connection's input, and [`Request`] is a view of one.
//! - [`Reply`] writes replies in the [`Protocol`] that the connection chose.
//! - [`Frame`] is a parsed reply, and [`encode_request`] writes a request: the client's half.
//! - [`memcached`] makes such requests out of that server's protocols, and writes their replies.

mod frame;
mod inline;
pub mod memcached;
mod number;
mod parser;
mod reply;
mod request;

pub use frame::{Frame, FrameError};
pub use inline::{UnbalancedQuotes, split_words};
pub use number::{format_f64, parse_i64};
pub use parser::{MAX_ARGUMENTS, MAX_BULK_BYTES, MAX_LINE_BYTES, ProtocolError, RequestParser};
pub use reply::{Deferred, Protocol, Reply};
pub use request::{Batch, Request, encode_request};
