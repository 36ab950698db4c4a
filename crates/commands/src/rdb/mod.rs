//! Values in the RDB format of Redis and Valkey.
//!
//! - [`type_of`] and [`write_value`] give a value's type byte and its body. An RDB file has the key
//!   between the two.
//! - [`read_value`] takes a body from an [`Input`], checks all of it, and gives a [`Decoded`] that
//!   is ready to store. It reads every form since Redis 2.6, but not those of modules.
//! - [`dump`] and [`undump`] add and check the version and checksum of `DUMP`.

mod flat;
mod lzf;
mod payload;
mod primitives;
mod read;
mod stream;
mod write;

pub use self::payload::{dump, undump};
pub use self::primitives::{Input, Output};
pub use self::read::{Decoded, read_value};
pub use self::write::{type_of, write_value};

/// Why some bytes give no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invalid {
    VersionOrChecksum,
    Malformed,
    UnknownType(u8),
    /// It would take more than its [`Input`] allows.
    TooBig,
}

impl From<keyspace::codec::Malformed> for Invalid {
    fn from(_: keyspace::codec::Malformed) -> Invalid {
        Invalid::Malformed
    }
}

type Result<T = ()> = std::result::Result<T, Invalid>;

fn ensure(condition: bool) -> Result {
    if condition { Ok(()) } else { Err(Invalid::Malformed) }
}

/// The type bytes.
mod form {
    pub const STRING: u8 = 0;
    pub const LIST: u8 = 1;
    pub const SET: u8 = 2;
    pub const SORTED_SET_OF_TEXT: u8 = 3;
    pub const HASH: u8 = 4;
    pub const SORTED_SET: u8 = 5;
    pub const LIST_ZIPLIST: u8 = 10;
    pub const SET_INTSET: u8 = 11;
    pub const SORTED_SET_ZIPLIST: u8 = 12;
    pub const HASH_ZIPLIST: u8 = 13;
    pub const LIST_OF_ZIPLISTS: u8 = 14;
    pub const STREAM_1: u8 = 15;
    pub const HASH_LISTPACK: u8 = 16;
    pub const SORTED_SET_LISTPACK: u8 = 17;
    pub const LIST_OF_LISTPACKS: u8 = 18;
    pub const STREAM_2: u8 = 19;
    pub const SET_LISTPACK: u8 = 20;
    pub const STREAM_3: u8 = 21;
    /// As Valkey 9 has it. Redis gives this number another meaning.
    pub const HASH_WITH_DEADLINES: u8 = 22;
}
