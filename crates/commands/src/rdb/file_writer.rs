//! Writes an RDB file, a piece at a time.

use crc::{Digest, Table};
use keyspace::{DbIndex, Entry, UnixMillis};

use super::{
    CHECKSUM, Dialect, Output, REDIS_7_4_VERSION, SHARED_VERSION, VALKEY_9_VERSION, opcode,
    type_of, write_value,
};

pub struct FileWriter {
    dialect: Dialect,
    selected: Option<DbIndex>,
    unsent: Vec<u8>,
    checksum: Digest<'static, u64, Table<16>>,
}

impl FileWriter {
    /// Without a `dialect` the file suits both projects, and no hash field may have a deadline.
    pub fn new(dialect: Option<Dialect>, time: UnixMillis) -> FileWriter {
        let magic = match dialect {
            None => format!("REDIS{SHARED_VERSION:04}"),
            Some(Dialect::Redis) => format!("REDIS{REDIS_7_4_VERSION:04}"),
            Some(Dialect::Valkey) => format!("VALKEY{VALKEY_9_VERSION:03}"),
        };
        let mut unsent = magic.into_bytes();
        unsent.push(opcode::PROPERTY);
        unsent.put_string(b"ctime");
        unsent.put_string((time.0 / 1000).to_string().as_bytes());
        let dialect = dialect.unwrap_or_default();
        FileWriter { dialect, selected: None, unsent, checksum: CHECKSUM.digest() }
    }

    pub fn add_library(&mut self, code: &[u8]) {
        self.unsent.push(opcode::LIBRARY);
        self.unsent.put_string(code);
    }

    /// Keys may come in any order. `db` is one that clients can select.
    pub fn add_key(&mut self, db: DbIndex, Entry { key, deadline, value }: Entry<'_>) {
        let (out, form) = (&mut self.unsent, type_of(value, self.dialect));
        if self.selected.replace(db) != Some(db) {
            out.push(opcode::SELECT);
            out.put_length(db.number().expect("clients know the database") as u64);
        }
        if let Some(deadline) = deadline {
            out.push(opcode::DEADLINE_MILLIS);
            out.extend(deadline.0.to_le_bytes());
        }
        out.push(form);
        out.put_string(key);
        write_value(form, value, out);
    }

    /// The bytes since the last call.
    pub fn take(&mut self) -> Vec<u8> {
        self.checksum.update(&self.unsent);
        std::mem::take(&mut self.unsent)
    }

    /// The last bytes.
    pub fn finish(mut self) -> Vec<u8> {
        self.unsent.push(opcode::END);
        let mut last = self.take();
        last.extend(self.checksum.finalize().to_le_bytes());
        last
    }
}
