//! From an RDB file to the blocks of a checkpoint.

use std::io::Read;
use std::{fmt, mem};

use commands::rdb::{self, Decoded, FileError, Item};
use keyspace::{
    Access, Cause, Change, DbIndex, Effect, Effects, HashSeed, Keyspace, Mode, Place, STRIPES,
    Scratch, Seq, StripeSet, UnixMillis,
};
use scripts::{Engine, RestorePolicy};

const BLOCK_BYTES: usize = 64 << 10;

#[derive(Debug, Default)]
pub struct Imported {
    pub keys: u64,
    /// Left out, because their deadlines had passed.
    pub expired_keys: u64,
    pub libraries: usize,
    /// The modules whose own state was left out.
    pub modules: Vec<String>,
    /// The database in which a stream of commands that follows the file begins, if it says.
    pub stream_db: Option<DbIndex>,
}

/// A library of functions that does not load.
#[derive(Debug)]
pub struct BadLibrary(pub(crate) commands::Error);

impl std::error::Error for BadLibrary {}

impl fmt::Display for BadLibrary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a library of functions does not load: {}", self.0.text().escape_ascii())
    }
}

/// Gives `sink` each block with its stripe. After an error they must all be thrown away.
pub fn import<E: From<FileError> + From<BadLibrary>>(
    file: impl Read,
    seed: HashSeed,
    now: UnixMillis,
    mut sink: impl FnMut(usize, Vec<u8>) -> Result<(), E>,
) -> Result<Imported, E> {
    let (mut imported, mut libraries) = (Imported::default(), Vec::new());
    let mut blocks = vec![Vec::new(); STRIPES];
    rdb::read_file(file, |item| {
        match item {
            Item::Key { deadline: Some(deadline), .. } if deadline.has_passed(now) => {
                imported.expired_keys += 1;
            }
            Item::Key { db, key, deadline, value } => {
                imported.keys += 1;
                let stripe = seed.hash(key).stripe();
                encode_key(Place { db, key }, deadline, value, &mut blocks[stripe]);
                if blocks[stripe].len() >= BLOCK_BYTES {
                    let next = Vec::with_capacity(BLOCK_BYTES + BLOCK_BYTES / 16);
                    return sink(stripe, mem::replace(&mut blocks[stripe], next));
                }
            }
            Item::Library(code) => libraries.push(code.to_vec()),
            Item::ModuleState(name) if !imported.modules.iter().any(|known| known == name) => {
                imported.modules.push(name.to_owned());
            }
            Item::Property { name: b"repl-stream-db", value } => {
                imported.stream_db = wire::parse_i64(value).and_then(DbIndex::numbered);
            }
            Item::ModuleState(_) | Item::Property { .. } => {}
        }
        Ok(())
    })?;
    imported.libraries = libraries.len();
    for effect in Effects::new(&store_libraries(&libraries, seed)?) {
        let Ok(effect @ Effect::Key(place, _)) = effect else { unreachable!("it put strings") };
        effect.encode(&mut blocks[seed.hash(place.key).stripe()]);
    }
    for (stripe, block) in blocks.into_iter().enumerate().filter(|(_, block)| !block.is_empty()) {
        sink(stripe, block)?;
    }
    Ok(imported)
}

/// Appends the effects that put `value` at `place`.
#[inline]
fn encode_key(
    place: Place<'_>,
    deadline: Option<UnixMillis>,
    value: &Decoded<'_>,
    out: &mut Vec<u8>,
) {
    // Should a file name a key twice, an edit must not meet a value of another type.
    if !value.is_string() {
        Effect::Key(place, Change::Delete(Cause::Command)).encode(out);
    }
    value.build(deadline, |change| Effect::Key(place, change).encode(out));
}

/// The effects that store `libraries` where there are none.
fn store_libraries(libraries: &[Vec<u8>], seed: HashSeed) -> Result<Vec<u8>, BadLibrary> {
    let (keyspace, mut scratch) = (Keyspace::new(seed), Scratch::new(0));
    let access = Access { mode: Mode::Logged, ..Access::UPKEEP };
    let (mut db, mut effects) = (keyspace.lock(StripeSet::ALL, access, &mut scratch), Vec::new());
    let mut engine = Engine::new(Default::default());
    engine.restore_libraries(&mut db, libraries, RestorePolicy::Append).map_err(BadLibrary)?;
    let _ = db.finish(|_, made| {
        effects = made.to_vec();
        Seq::NONE
    });
    Ok(effects)
}
