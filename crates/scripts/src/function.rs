//! FCALL and FUNCTION.

use commands::{Args, Error, Result, glob};
use keyspace::Db;
use wire::Reply;

use crate::host::{Host, Purpose};
use crate::libraries::Registration;
use crate::sandbox::Inputs;
use crate::{Engine, shebang, store};

/// FCALL function numkeys [key ...] [arg ...]
pub(crate) fn fcall<const READ_ONLY: bool>(
    engine: &mut Engine,
    db: &mut Db,
    args: &mut Args,
    out: &mut Reply,
) -> Result {
    let (request, name) = (args.clone(), args.bytes()?.to_ascii_lowercase());
    engine.with_catalog(db, |engine, catalog, db| {
        let function = catalog.functions.get(&name).ok_or(Error::new("ERR Function not found"))?;
        let key_count = args.integer().or(Err(Error::new("ERR Bad number of keys provided")))?;
        let inputs = Inputs::new(key_count, args)?;
        let mut host = Host::new(db, &mut engine.dispatcher, &engine.watchdog, Purpose::Function);
        host.admit(Some(function.flags), READ_ONLY, engine.refusal.as_ref())?;
        engine.watchdog.call.lock().set(&request, catalog);
        let result = catalog.sandbox.run(&function.callback, inputs, &mut host, out);
        engine.watchdog.call.lock().clear();
        result
    })
}

/// FUNCTION LOAD \[REPLACE\] code
pub(crate) fn load(engine: &mut Engine, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let mut may_replace = false;
    while args.len() > 1 {
        if !args.keyword("replace") {
            return Err(Error::quoting("ERR Unknown option given: ", args.bytes()?, ""));
        }
        may_replace = true;
    }
    let body = args.bytes()?;
    let may_replace = may_replace || is_repeat(db, body);
    engine.refusal.clone().map_or(Ok(()), Err)?;
    engine.with_catalog(db, |engine, catalog, db| {
        let mut host = Host::new(db, &mut engine.dispatcher, &engine.watchdog, Purpose::Load);
        let name = catalog.add(body, may_replace, &mut host)?;
        store::set_library(db, &name, Some(body));
        catalog.stamp = store::stamp(db);
        out.bulk(name);
        Ok(())
    })
}

/// A cluster's clients send a library to every primary, and here those share their libraries.
pub(crate) fn is_repeat(db: &mut Db, body: &[u8]) -> bool {
    db.seed().is_by_slot()
        && shebang::of_library(body)
            .is_ok_and(|(name, _)| store::library(db, &name).as_deref() == Some(body))
}

/// FUNCTION DELETE library
pub(crate) fn delete(engine: &mut Engine, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let name = String::from_utf8_lossy(args.bytes()?);
    if store::library(db, &name).is_none() {
        // In a cluster, it may have been deleted through another primary just now.
        return db.seed().is_by_slot().then(|| out.ok()).ok_or(Error::new("ERR Library not found"));
    }
    // It needs no catalog, so that even a library that no longer loads can be deleted.
    let before = store::stamp(db);
    store::set_library(db, &name, None);
    if let Some(catalog) = engine.functions.as_mut().filter(|catalog| catalog.stamp == before) {
        catalog.remove(&name);
        catalog.stamp = store::stamp(db);
    }
    out.ok();
    Ok(())
}

/// FUNCTION FLUSH [ASYNC | SYNC]
pub(crate) fn flush(engine: &mut Engine, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    if args.len() > 1 {
        return Err(args.bad_subcommand());
    }
    args.choice(&[("sync", ()), ("async", ())]);
    args.end().or(Err(Error::new("ERR FUNCTION FLUSH only supports SYNC|ASYNC option")))?;
    store::flush_libraries(db);
    engine.functions = None;
    out.ok();
    Ok(())
}

/// FUNCTION LIST [LIBRARYNAME pattern] \[WITHCODE\]
pub(crate) fn list(engine: &mut Engine, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (mut with_code, mut pattern) = (false, None);
    while args.has_more() {
        if !with_code && args.keyword("withcode") {
            with_code = true;
        } else if pattern.is_none() && args.keyword("libraryname") {
            let given = args.next().ok_or(Error::new("ERR library name argument was not given"))?;
            pattern = Some(given.to_ascii_lowercase());
        } else {
            return Err(Error::quoting("ERR Unknown argument ", args.bytes()?, ""));
        }
    }
    let pattern = pattern.as_deref().unwrap_or(b"*");
    let is_wanted = |name: &str| glob::matches(pattern, name.to_ascii_lowercase().as_bytes());
    engine.with_catalog(db, |_, catalog, db| {
        let wanted: Vec<_> = catalog.libraries.iter().filter(|(name, _)| is_wanted(name)).collect();
        out.array(wanted.len());
        for (name, keys) in wanted {
            out.map(3 + usize::from(with_code));
            ["library_name", name, "engine", "LUA", "functions"].iter().for_each(|it| out.bulk(it));
            out.array(keys.len());
            keys.iter().for_each(|key| describe(&catalog.functions[key], out));
            if with_code {
                out.bulk("library_code");
                out.bulk_or_null(store::library(db, name));
            }
        }
        Ok(())
    })
}

fn describe(function: &Registration, out: &mut Reply) {
    out.map(3);
    out.bulk("name");
    out.bulk(&function.name);
    out.bulk("description");
    out.bulk_or_null(function.description.as_ref());
    out.bulk("flags");
    let flags = function.flags.names();
    out.set(flags.len());
    flags.iter().for_each(|flag| out.status(flag));
}
