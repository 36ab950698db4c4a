//! EVAL and SCRIPT.

use std::collections::HashMap;

use commands::{Args, Error, Result};
use keyspace::Db;
use wire::Reply;

use crate::Engine;
use crate::host::{Host, Purpose};
use crate::sandbox::{Inputs, Sandbox};
use crate::shebang::{self, ScriptFlags};
use crate::store::{self, Sha, Tenure};
use crate::vm::Handle;

const NO_SCRIPT: Error = Error::new("NOSCRIPT No matching script.");
const MAX_COMPILED_SCRIPTS: usize = 4096;

/// Compiled scripts. A digest names one body for ever, so an entry is never wrong; whether the
/// script still exists is the store's to say.
pub(crate) struct Compiled {
    sandbox: Sandbox,
    scripts: HashMap<Sha, (Handle, Option<ScriptFlags>)>,
}

impl Engine {
    fn is_compiled(&self, sha: Sha) -> bool {
        self.scripts.as_ref().is_some_and(|compiled| compiled.scripts.contains_key(&sha))
    }

    fn compile(&mut self, db: &mut Db, sha: Sha, body: &[u8]) -> Result {
        if self.is_compiled(sha) {
            return Ok(());
        }
        let (flags, code) = shebang::of_script(body)?;
        self.scripts.take_if(|compiled| {
            compiled.scripts.len() >= MAX_COMPILED_SCRIPTS
                || compiled.sandbox.used_bytes() > self.limit_bytes / 4
        });
        let compiled = self.scripts.get_or_insert_with(|| {
            let mut host = Host::new(db, &mut self.dispatcher, &self.watchdog, Purpose::Script);
            Compiled { sandbox: Sandbox::new(self.limit_bytes, &mut host), scripts: HashMap::new() }
        });
        let complaint = "ERR Error compiling script (new function): ";
        let function = compiled.sandbox.compile(code, c"@user_script", complaint)?;
        compiled.scripts.insert(sha, (function, flags));
        Ok(())
    }

    fn run_compiled(
        &mut self,
        db: &mut Db,
        sha: Sha,
        inputs: Inputs,
        is_read_only: bool,
        out: &mut Reply,
    ) -> Result {
        let Compiled { sandbox, scripts } = self.scripts.as_mut().expect("it was compiled");
        let (function, flags) = &scripts[&sha];
        let mut host = Host::new(db, &mut self.dispatcher, &self.watchdog, Purpose::Script);
        host.admit(*flags, is_read_only, self.refusal.as_ref())?;
        sandbox.run(function, inputs, &mut host, out)
    }
}

/// EVAL script numkeys [key ...] [arg ...]
pub(crate) fn eval<const READ_ONLY: bool>(
    engine: &mut Engine,
    db: &mut Db,
    args: &mut Args,
    out: &mut Reply,
) -> Result {
    let body = args.bytes()?;
    let inputs = Inputs::new(args.integer()?, args)?;
    let sha = Sha::of(body);
    engine.compile(db, sha, body)?;
    if engine.refusal.is_none() && store::tenure(db, sha).is_none() {
        store::put_script(db, sha, body, Tenure::Passing);
        engine.recent_scripts().inspect(|recent| recent.add(body));
    }
    engine.run_compiled(db, sha, inputs, READ_ONLY, out)
}

/// EVALSHA sha1 numkeys [key ...] [arg ...]
pub(crate) fn evalsha<const READ_ONLY: bool>(
    engine: &mut Engine,
    db: &mut Db,
    args: &mut Args,
    out: &mut Reply,
) -> Result {
    let sha = Sha::parse(args.bytes()?).ok_or(NO_SCRIPT)?;
    let inputs = Inputs::new(args.integer()?, args)?;
    if store::tenure(db, sha).is_none() {
        let recent = engine.recent_scripts().and_then(|recent| recent.get(sha));
        let shared = || engine.read_shared(db, |db| store::script(db, sha).map(Into::into))?;
        let body = recent.or_else(shared).ok_or(NO_SCRIPT)?;
        engine.compile(db, sha, &body)?;
    }
    if !engine.is_compiled(sha) {
        let body = store::script(db, sha).ok_or(NO_SCRIPT)?;
        engine.compile(db, sha, &body)?;
    }
    engine.run_compiled(db, sha, inputs, READ_ONLY, out)
}

/// SCRIPT LOAD script
pub(crate) fn load(engine: &mut Engine, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let body = args.bytes()?;
    let sha = Sha::of(body);
    engine.compile(db, sha, body)?;
    if store::tenure(db, sha) != Some(Tenure::Loaded) {
        engine.refusal.clone().map_or(Ok(()), Err)?;
        store::put_script(db, sha, body, Tenure::Loaded);
    }
    out.bulk(sha.0);
    Ok(())
}

/// SCRIPT EXISTS sha1 [sha1 ...]
pub(crate) fn exists(_: &mut Engine, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    out.array(args.len());
    for word in args {
        out.integer(Sha::parse(word).and_then(|sha| store::tenure(db, sha)).is_some().into());
    }
    Ok(())
}

/// SCRIPT SHOW sha1
pub(crate) fn show(_: &mut Engine, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let sha = Sha::parse(args.bytes()?).ok_or(NO_SCRIPT)?;
    out.bulk(store::script(db, sha).ok_or(NO_SCRIPT)?);
    Ok(())
}

/// SCRIPT FLUSH [ASYNC | SYNC]
pub(crate) fn flush(engine: &mut Engine, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    args.choice(&[("sync", ()), ("async", ())]);
    args.end().or(Err(Error::new("ERR SCRIPT FLUSH only support SYNC|ASYNC option")))?;
    store::flush_scripts(db);
    engine.scripts = None;
    out.ok();
    Ok(())
}
