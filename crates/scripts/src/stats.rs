//! `FUNCTION STATS`, which also has to answer while a function holds the engine.

use std::time::Duration;

use commands::{Args, Result};
use keyspace::Db;
use keyspace::codec::{Put, Reader};
use wire::Reply;

use crate::Engine;
use crate::catalog::Catalog;

/// Every call is noted, so only this much of its request is.
const MAX_WORDS: usize = 32;
const MAX_WORD_BYTES: usize = 128;

/// The latest call of a function, as other threads see it.
#[derive(Debug, Default)]
pub(crate) struct Noted {
    words: Vec<u8>,
    libraries: usize,
    functions: usize,
}

impl Noted {
    /// `args` are at the function's name.
    pub fn set(&mut self, args: &Args<'_>, catalog: &Catalog) {
        self.words.clear();
        for word in [args.command().as_bytes()].into_iter().chain(args.clone()).take(MAX_WORDS) {
            self.words.put_bytes(&word[..word.len().min(MAX_WORD_BYTES)]);
        }
        (self.libraries, self.functions) = (catalog.libraries.len(), catalog.functions.len());
    }

    /// False, with nothing written, if there was no call.
    pub fn write(&self, age: Duration, out: &mut Reply<'_>) -> bool {
        let mut reader = Reader(&self.words);
        let words = Vec::from_iter(std::iter::from_fn(|| reader.bytes().ok()));
        let Some(name) = words.get(1) else { return false };
        write(self.libraries, self.functions, out, |out| {
            out.map(3);
            out.bulk("name");
            out.bulk(name);
            out.bulk("command");
            out.bulks(&words);
            out.bulk("duration_ms");
            out.count(age.as_millis() as usize);
        });
        true
    }

    pub fn clear(&mut self) {
        self.words.clear();
    }
}

/// FUNCTION STATS, in its turn
pub(crate) fn stats(engine: &mut Engine, db: &mut Db, _: &mut Args, out: &mut Reply) -> Result {
    engine.with_catalog(db, |_, catalog, _| {
        write(catalog.libraries.len(), catalog.functions.len(), out, |out| out.null());
        Ok(())
    })
}

fn write(libraries: usize, functions: usize, out: &mut Reply, running: impl FnOnce(&mut Reply)) {
    out.map(2);
    out.bulk("running_script");
    running(out);
    out.bulk("engines");
    out.map(1);
    out.bulk("LUA");
    out.map(2);
    out.bulk("libraries_count");
    out.count(libraries);
    out.bulk("functions_count");
    out.count(functions);
}
