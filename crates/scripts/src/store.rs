//! Scripts and libraries as replicated state: strings in the system database.
//!
//! | key | value |
//! |---|---|
//! | `script:<SHA-1>` | a byte for its [`Tenure`], then the body |
//! | `script:count` | how many passing scripts have been stored |
//! | `script:slot:<count mod 500>` | the SHA-1 of one of the latest of those |
//! | `function:library:<name>` | the library's code |
//! | `function:stamp` | a digest of all changes to libraries since the last flush |

use keyspace::{Db, DbIndex};

/// How many scripts are kept that only `EVAL` brought.
const PASSING_SCRIPTS: u64 = 500;
const SCRIPTS: &[u8] = b"script:";
const SCRIPT_COUNT: &[u8] = b"script:count";
const FUNCTIONS: &[u8] = b"function:";
const LIBRARIES: &[u8] = b"function:library:";
const STAMP: &[u8] = b"function:stamp";

/// A SHA-1 digest in lower-case hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Sha(pub [u8; 40]);

impl Sha {
    pub fn of(bytes: &[u8]) -> Sha {
        let digest = sha1_smol::Sha1::from(bytes).digest().bytes();
        let digit = |at: usize| digest[at / 2] >> (4 - at % 2 * 4) & 15;
        Sha(std::array::from_fn(|at| b"0123456789abcdef"[usize::from(digit(at))]))
    }

    /// Any word of the right length: if it is no digest, it names no script.
    pub fn parse(word: &[u8]) -> Option<Sha> {
        let mut sha = Sha(word.try_into().ok()?);
        sha.0.make_ascii_lowercase();
        Some(sha)
    }

    fn key(&self) -> [u8; SCRIPTS.len() + 40] {
        let mut key = [0; _];
        key[..SCRIPTS.len()].copy_from_slice(SCRIPTS);
        key[SCRIPTS.len()..].copy_from_slice(&self.0);
        key
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tenure {
    /// Brought by `EVAL`, and dropped when it is the oldest of too many.
    Passing = b'e' as isize,
    /// Brought by `SCRIPT LOAD`, and kept until a flush.
    Loaded = b'l' as isize,
}

/// Reads a value, which counts as neither a hit nor a miss.
fn read<T>(db: &mut Db, key: &[u8], with: impl FnOnce(&[u8]) -> T) -> Option<T> {
    let key = db.key(key);
    db.within(DbIndex::SYSTEM, |db| {
        db.touch(key);
        db.peek(key)?.value.as_string().map(with)
    })
}

fn put(db: &mut Db, key: &[u8], value: &[u8]) {
    db.within(DbIndex::SYSTEM, |db| db.put_string(db.key(key), value, None));
}

fn delete(db: &mut Db, key: &[u8]) {
    let counted = *db.counters();
    db.within(DbIndex::SYSTEM, |db| db.delete(db.key(key)));
    (db.counters().hits, db.counters().misses) = (counted.hits, counted.misses);
}

fn keys_under(db: &mut Db, prefix: &[u8]) -> Vec<Vec<u8>> {
    let mut keys = Vec::new();
    db.within(DbIndex::SYSTEM, |db| {
        db.for_each(|entry| keys.extend(entry.key.starts_with(prefix).then(|| entry.key.to_vec())));
    });
    keys.sort();
    keys
}

pub(crate) fn tenure(db: &mut Db, sha: Sha) -> Option<Tenure> {
    let is_loaded = read(db, &sha.key(), |value| value[0] == Tenure::Loaded as u8)?;
    Some(if is_loaded { Tenure::Loaded } else { Tenure::Passing })
}

pub(crate) fn script(db: &mut Db, sha: Sha) -> Option<Vec<u8>> {
    read(db, &sha.key(), |value| value[1..].to_vec())
}

pub(crate) fn put_script(db: &mut Db, sha: Sha, body: &[u8], kept_as: Tenure) {
    if kept_as == Tenure::Passing {
        let count = read(db, SCRIPT_COUNT, |count| count.try_into().map(u64::from_le_bytes).ok());
        let count = count.flatten().unwrap_or(0);
        let slot = format!("script:slot:{}", count % PASSING_SCRIPTS);
        if let Some(oldest) = read(db, slot.as_bytes(), Sha::parse).flatten()
            && tenure(db, oldest) == Some(Tenure::Passing)
        {
            delete(db, &oldest.key());
        }
        put(db, slot.as_bytes(), &sha.0);
        put(db, SCRIPT_COUNT, &(count + 1).to_le_bytes());
    }
    put(db, &sha.key(), &[&[kept_as as u8], body].concat());
}

pub(crate) fn flush_scripts(db: &mut Db) {
    keys_under(db, SCRIPTS).iter().for_each(|key| delete(db, key));
}

/// Equal stamps mean equal libraries, whichever leader wrote them.
pub(crate) fn stamp(db: &mut Db) -> Option<Sha> {
    read(db, STAMP, Sha::parse).flatten()
}

pub(crate) fn library(db: &mut Db, name: &str) -> Option<Vec<u8>> {
    read(db, &[LIBRARIES, name.as_bytes()].concat(), <[u8]>::to_vec)
}

/// Whether the value of this key of the system database is the code of a library.
pub fn is_library_key(key: &[u8]) -> bool {
    key.starts_with(LIBRARIES)
}

/// The code of every library.
pub(crate) fn libraries(db: &mut Db) -> Vec<Vec<u8>> {
    keys_under(db, LIBRARIES).iter().filter_map(|key| read(db, key, <[u8]>::to_vec)).collect()
}

/// Stores a library, or with no code deletes it.
pub(crate) fn set_library(db: &mut Db, name: &str, code: Option<&[u8]>) {
    let key = [LIBRARIES, name.as_bytes()].concat();
    match code {
        Some(code) => put(db, &key, code),
        None => delete(db, &key),
    }
    let before = stamp(db).unwrap_or(Sha([0; _]));
    let change = [&before.0[..], &Sha::of(code.unwrap_or_default()).0, &key].concat();
    put(db, STAMP, &Sha::of(&change).0);
}

pub(crate) fn flush_libraries(db: &mut Db) {
    keys_under(db, FUNCTIONS).iter().for_each(|key| delete(db, key));
}
