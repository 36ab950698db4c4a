//! Commands on data that may be on flash. No handler knows of this.

use keyspace::{Damaged, Db, Key};
use wire::{Protocol, Reply, Request};

use crate::{Args, Categories, Command, Flags, Handler, KeySpec, KeyUse, Result, Spec};

/// How many keys an error names.
const SHOWN_KEYS: usize = 4;

/// Whether a command is sure to read the values of some of its keys. This only lets reads begin
/// early: one that it leaves out misses when it comes to the value.
fn reads_values(spec: &Spec, keys: &KeySpec) -> bool {
    let categories = spec.categories();
    !categories.intersects(Categories::KEYSPACE | Categories::TRANSACTION)
        && !keys.usage.intersects(KeyUse::OW | KeyUse::RM | KeyUse::VARIABLE_FLAGS)
        && (keys.usage.contains(KeyUse::ACCESS) || !categories.contains(Categories::STRING))
}

fn keys_of<'a>(
    specs: impl Iterator<Item = &'a KeySpec>,
    request: Request<'a>,
) -> impl Iterator<Item = &'a [u8]> {
    specs.flat_map(move |keys| keys.positions(request)).filter_map(move |at| request.get(at))
}

/// None if it missed.
#[inline]
pub(crate) fn attempt(
    spec: &Spec,
    request: Request<'_>,
    first_key: Option<Key<'_>>,
    db: &mut Db<'_>,
    run: impl FnOnce(&mut Db<'_>) -> Result,
) -> Option<Result> {
    let sure = first_key.filter(|_| spec.keys.first().is_some_and(|keys| reads_values(spec, keys)));
    let changes = db.counters().changes;
    db.attempt(sure, run).unwrap_or_else(|damaged| {
        let subject = name_keys(&damaged, spec, request, db);
        let outcome = match db.counters().changes == changes {
            true => "nothing was changed",
            false => "the command was carried out in part",
        };
        let text = format!("ERR {subject} cannot be read from flash ({damaged}), and {outcome}; set it anew, or delete it");
        Some(Err(text.into()))
    })
}

#[cold]
fn name_keys(damaged: &Damaged, spec: &Spec, request: Request<'_>, db: &Db<'_>) -> String {
    let with_chunks = keys_of(spec.keys.iter(), request).filter(|key| db.has_spilled(db.key(key)));
    let suspects = match &damaged.key {
        Some(key) => vec![&**key],
        None => with_chunks.take(SHOWN_KEYS).collect(),
    };
    let names = Vec::from_iter(suspects.into_iter().map(Damaged::show_key)).join(" or ");
    if names.is_empty() { "a value".to_owned() } else { format!("the key {names}") }
}

/// Adds to the misses of `db`, which is read-only, what a request is likely to need from flash.
pub fn foresee<H>(
    command: &Command<H>,
    handler: Option<Handler>,
    request: Request<'_>,
    db: &mut Db<'_>,
) {
    let (spec, mut has_chunks) = (&command.spec, false);
    for key in keys_of(spec.keys.iter().filter(|keys| reads_values(spec, keys)), request) {
        let key = db.key(key);
        has_chunks |= !db.ask_for(key) && db.has_spilled(key);
    }
    // Only running it shows which chunks it needs, and a brief read can be run for nothing.
    if let Some(handler) = handler
        && has_chunks
        && spec.flags.contains(Flags::READONLY | Flags::FAST)
    {
        let (mut args, mut unwanted) = (Args::new(command, request, db.seed()), Vec::new());
        db.let_give_way(Some(0));
        let mut out = Reply::new(&mut unwanted, Protocol::Resp2).limited(0);
        let _ = db.attempt(None, |db| handler(db, &mut args, &mut out));
    }
}
