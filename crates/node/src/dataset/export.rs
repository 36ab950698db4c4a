//! From the blocks of a snapshot to an RDB file.

use commands::rdb::{Dialect, FileWriter};
use keyspace::codec::Malformed;
use keyspace::{
    Access, Db, DbIndex, Effect, Effects, HashSeed, Keyspace, Mode, Scratch, StripeSet, UnixMillis,
};

/// Builds each value anew from its effects, which come one after the other, and writes it once
/// the next key's begin. So it holds one value at a time.
pub struct RdbEncoder {
    file: FileWriter,
    /// Its clock stands at zero, so nothing in it expires.
    bench: Keyspace,
    scratch: Scratch,
    /// Where the value on the bench belongs.
    db: DbIndex,
    key: Vec<u8>,
    has_keys: bool,
}

/// The one key of the bench.
const WORKPIECE: &[u8] = b"";

impl RdbEncoder {
    /// See [`FileWriter::new`] for `dialect`.
    pub fn new(dialect: Option<Dialect>, seed: HashSeed, time: UnixMillis) -> RdbEncoder {
        RdbEncoder {
            file: FileWriter::new(dialect, time),
            bench: Keyspace::new(seed),
            scratch: Scratch::new(0),
            db: DbIndex::SYSTEM,
            key: Vec::new(),
            has_keys: true,
        }
    }

    pub(crate) fn functions_only(self) -> RdbEncoder {
        RdbEncoder { has_keys: false, ..self }
    }

    /// Gives the next bytes of the file.
    pub fn add(&mut self, block: &[u8]) -> Result<Vec<u8>, Malformed> {
        let workpiece = self.bench.seed().key(WORKPIECE);
        let mut bench = lock(&self.bench, &mut self.scratch);
        for effect in Effects::new(block) {
            let Effect::Key(place, change) = effect? else { return Err(Malformed) };
            let is_wanted = match place.db {
                DbIndex::SYSTEM => scripts::is_library_key(place.key),
                _ => self.has_keys,
            };
            if !is_wanted {
                continue;
            }
            if (place.db, place.key) != (self.db, &self.key) {
                write_out(&mut bench, self.db, &self.key, &mut self.file);
                self.db = place.db;
                place.key.clone_into(&mut self.key);
            }
            bench.change(workpiece, change);
        }
        Ok(self.file.take())
    }

    /// Gives the last bytes of the file.
    pub fn finish(mut self) -> Vec<u8> {
        write_out(&mut lock(&self.bench, &mut self.scratch), self.db, &self.key, &mut self.file);
        self.file.finish()
    }
}

fn lock<'a>(bench: &'a Keyspace, scratch: &'a mut Scratch) -> Db<'a> {
    let access = Access { mode: Mode::Unlogged, ..Access::UPKEEP };
    bench.lock(StripeSet::of(bench.seed().hash(WORKPIECE)), access, scratch)
}

fn write_out(bench: &mut Db<'_>, db: DbIndex, key: &[u8], file: &mut FileWriter) {
    let workpiece = bench.key(WORKPIECE);
    let Some(entry) = bench.peek(workpiece) else { return };
    match db {
        DbIndex::SYSTEM => file.add_library(entry.value.as_string().unwrap_or_default()),
        _ => file.add_key(db, keyspace::Entry { key, ..entry }),
    }
    bench.delete(workpiece);
}
