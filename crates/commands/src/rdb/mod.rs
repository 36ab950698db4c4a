//! Values in the RDB format of Redis and Valkey.
//!
//! - [`type_of`] and [`write_value`] give a value's type byte and its body. An RDB file has the key
//!   between the two.
//! - [`read_value`] takes a body from an [`Input`], checks all of it, and gives a [`Decoded`] that
//!   is ready to store. It reads every form up to Redis 8.8 and Valkey 9, but not those of modules.
//! - [`dump`] and [`undump`] add and check the version and checksum of `DUMP`.
//! - [`read_file`] and [`FileWriter`] stream whole files.

mod file_reader;
mod file_writer;
mod flat;
mod hash;
mod lzf;
mod payload;
mod primitives;
mod read;
mod stream;
mod write;

use crc::{CRC_64_REDIS, Crc, Table};

pub use self::file_reader::{FileError, Item, read_file};
pub use self::file_writer::FileWriter;
pub(crate) use self::payload::reply_with_dump;
pub use self::payload::{dump, dump_libraries, undump, undump_libraries};
pub use self::primitives::{Input, Output};
pub use self::read::{Decoded, read_value};
pub use self::write::{type_of, write_value};

/// The last version that Redis and Valkey share. Those from there to Valkey 9's are Redis's own.
const SHARED_VERSION: u16 = 11;
const REDIS_7_4_VERSION: u16 = 12;
const REDIS_8_8_VERSION: u16 = 14;
const VALKEY_9_VERSION: u16 = 80;

static CHECKSUM: Crc<u64, Table<16>> = Crc::<u64, Table<16>>::new(&CRC_64_REDIS);

/// The two projects store the deadlines of hash fields differently, and refuse each other's way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    Redis,
    #[default]
    Valkey,
}

impl Dialect {
    fn of_version(version: u16) -> Dialect {
        if version < VALKEY_9_VERSION { Dialect::Redis } else { Dialect::Valkey }
    }
}

/// Why some bytes give no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invalid {
    VersionOrChecksum,
    Malformed,
    /// The bytes end before the value does.
    Truncated,
    /// A collection with nothing in it, which some old servers saved. All of it has been taken.
    Empty,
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
    pub const EARLY_MODULE: u8 = 6;
    pub const MODULE: u8 = 7;
    pub const HASH_ZIPMAP: u8 = 9;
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
    /// Valkey 9's. The release candidates of Redis 7.4 gave this number another layout.
    pub const HASH_WITH_DEADLINES: u8 = 22;
    pub const EARLY_REDIS_LISTPACK_WITH_DEADLINES: u8 = 23;
    pub const REDIS_HASH_WITH_DEADLINES: u8 = 24;
    pub const REDIS_LISTPACK_WITH_DEADLINES: u8 = 25;
    pub const STREAM_4: u8 = 26;
    pub const STREAM_5: u8 = 27;
    pub const REDIS_ARRAY: u8 = 28;
}

/// The bytes that stand in a file where a type byte could.
mod opcode {
    /// A module's data about the next key in Redis, and a slot migration in Valkey.
    pub const DISPUTED: u8 = 243;
    pub const SLOT_SIZES: u8 = 244;
    pub const LIBRARY: u8 = 245;
    pub const EARLY_LIBRARY: u8 = 246;
    pub const MODULE_STATE: u8 = 247;
    pub const IDLE_TIME: u8 = 248;
    pub const FREQUENCY: u8 = 249;
    pub const PROPERTY: u8 = 250;
    pub const DATABASE_SIZES: u8 = 251;
    pub const DEADLINE_MILLIS: u8 = 252;
    pub const DEADLINE_SECONDS: u8 = 253;
    pub const SELECT: u8 = 254;
    pub const END: u8 = 255;
}
