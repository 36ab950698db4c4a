//! Links between nodes.
//!
//! A node dials one connection for each peer and lane, and only sends on it. Each connection has a
//! thread at either end, so that resolving names, checksums and big messages delay nothing else.

mod frame;
mod handshake;
mod inbound;
mod outbound;

pub use self::handshake::{Credentials, Welcome, introduce};
pub use self::inbound::listen;
pub use self::outbound::Links;
