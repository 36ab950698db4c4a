//! Carrying libraries from one server to another.

use commands::rdb::{self, Invalid};
use commands::{Args, Error, Result};
use keyspace::Db;
use wire::Reply;

use crate::function::is_repeat;
use crate::host::{Host, Purpose};
use crate::{Engine, store};

const MAX_EXPANSION_BYTES: usize = 1 << 30;

/// What becomes of the libraries that are there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RestorePolicy {
    /// They stay, and a clash is an error.
    Append,
    /// They stay, unless a new one has the same name.
    Replace,
    Flush,
}

impl Engine {
    /// Stores all of `libraries`, given as their code, or none. Needs all stripes.
    pub fn restore_libraries(
        &mut self,
        db: &mut Db,
        libraries: &[Vec<u8>],
        policy: RestorePolicy,
    ) -> Result {
        // Taken out, so that after a failure it is built anew from the store.
        let mut catalog = match policy {
            RestorePolicy::Flush => self.empty_catalog(db),
            _ => self.take_catalog(db)?,
        };
        let mut names = Vec::new();
        for code in libraries {
            let name = crate::shebang::of_library(code)?.0;
            match policy {
                RestorePolicy::Append
                    if catalog.libraries.contains_key(&name) && !is_repeat(db, code) =>
                {
                    return Err(format!("ERR Library {name} already exists").into());
                }
                _ => catalog.remove(&name),
            }
            names.push(name);
        }
        for code in libraries {
            let mut host = Host::new(db, &mut self.dispatcher, &self.watchdog, Purpose::Load);
            catalog.add(code, false, &mut host)?;
        }
        if policy == RestorePolicy::Flush {
            store::flush_libraries(db);
        }
        for (name, code) in names.iter().zip(libraries) {
            store::set_library(db, name, Some(code));
        }
        catalog.stamp = store::stamp(db);
        self.functions = Some(catalog);
        Ok(())
    }
}

/// FUNCTION DUMP
pub(crate) fn dump(_: &mut Engine, db: &mut Db, _: &mut Args, out: &mut Reply) -> Result {
    out.bulk(rdb::dump_libraries(&store::libraries(db)));
    Ok(())
}

/// FUNCTION RESTORE payload [FLUSH | APPEND | REPLACE]
pub(crate) fn restore(
    engine: &mut Engine,
    db: &mut Db,
    args: &mut Args,
    out: &mut Reply,
) -> Result {
    use RestorePolicy::*;
    if args.len() > 2 {
        return Err(args.bad_subcommand());
    }
    let payload = args.bytes()?;
    let policy = args.choice(&[("append", Append), ("replace", Replace), ("flush", Flush)]);
    args.end().or(Err(Error::new(
        "ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.",
    )))?;
    engine.refusal.clone().map_or(Ok(()), Err)?;
    let libraries =
        rdb::undump_libraries(payload, MAX_EXPANSION_BYTES).map_err(|invalid| match invalid {
            Invalid::UnknownType(_) => Error::new("ERR given type is not a function"),
            other => other.into(),
        })?;
    engine.restore_libraries(db, &libraries, policy.unwrap_or(Append))?;
    out.ok();
    Ok(())
}
