//! A request on data, from the stripes that it needs to its reply.

use keyspace::{Db, Event, EventClasses, HashSeed, Key, KeyHash, StripeSet};
use wire::{Reply, Request};

use crate::{Args, Block, Categories, Command, Error, Flags, KeyUse, Result, Slicer, Spec, cold};

/// Runs a command on data. It checks everything before it changes anything; if it fails, what it
/// wrote of a reply is replaced by the error.
pub type Handler = fn(&mut Db<'_>, &mut Args<'_>, &mut Reply<'_>) -> Result;

/// How a command ended. Unless it left a job or missed, it has written one reply.
#[derive(Debug, PartialEq, Eq)]
pub enum Ran {
    Done,
    Failed,
    /// It took nothing, and can be run again. A caller that can wait takes the reply back.
    Blocked(Box<Block>),
    /// It has taken effect, and the rest of its reply is the job that it left with its [`Slicer`].
    Replying,
    /// It has done nothing but leave a job, after which it is to be run again.
    Preparing,
    /// It was allowed to give way, and needs data from flash. It changed nothing, and has no reply.
    Missed,
}

impl Ran {
    /// Puts `error` in place of the reply that begins at `start`.
    #[cold]
    pub fn fail(error: &Error, request: Request<'_>, start: usize, out: &mut Reply<'_>) -> Ran {
        out.rewind(start);
        out.refuse(request, error.text());
        Ran::Failed
    }
}

/// What a request needs before it can run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Call {
    pub stripes: StripeSet,
    pub is_in_script: bool,
    first_key: Option<(usize, KeyHash)>,
}

impl Call {
    /// Hashes the request's keys, and shows each hash to `each_key`.
    #[inline]
    pub fn plan<H>(
        command: &Command<H>,
        request: Request<'_>,
        seed: &HashSeed,
        mut each_key: impl FnMut(KeyHash),
    ) -> Call {
        let stripes = if command.spec.whole_keyspace { StripeSet::ALL } else { StripeSet::NONE };
        let mut call = Call { stripes, ..Call::default() };
        for spec in command.spec.keys {
            for position in spec.positions(request) {
                let hash = seed.hash(request.get(position).unwrap_or_default());
                call.stripes = call.stripes.union(StripeSet::of(hash));
                call.first_key.get_or_insert((position, hash));
                each_key(hash);
            }
        }
        call
    }

    /// Runs `handler` and writes its reply.
    #[inline]
    pub fn run<H>(
        &self,
        command: &Command<H>,
        handler: Handler,
        request: Request<'_>,
        db: &mut Db<'_>,
        out: &mut Reply<'_>,
    ) -> Ran {
        self.run_sliced(command, handler, request, None, db, out)
    }

    /// Likewise, but with a `slicer` it does about one slice of work, and may leave a job there.
    #[inline]
    pub fn run_sliced<H>(
        &self,
        command: &Command<H>,
        handler: Handler,
        request: Request<'_>,
        slicer: Option<&Slicer>,
        db: &mut Db<'_>,
        out: &mut Reply<'_>,
    ) -> Ran {
        let mut args = Args::new(command, request, db.seed());
        args.slicer = slicer;
        (args.hashed, args.is_in_script) = (self.first_key, self.is_in_script);
        let (start, before) = (out.position(), *db.counters());
        let result = match db.is_observed() || db.is_tiered() {
            false => Some(handler(db, &mut args, out)),
            true => self.attend(&command.spec, request, db, |db| handler(db, &mut args, out)),
        };
        if !command.spec.flags.contains(Flags::READONLY) || result.is_none() {
            // The hit rate is that of reads; what a write looks up on its way does not count.
            (db.counters().hits, db.counters().misses) = (before.hits, before.misses);
        }
        let Some(result) = result else {
            out.rewind(start);
            slicer.and_then(Slicer::take_job);
            return Ran::Missed;
        };
        if let Some(ran) = slicer.and_then(|slicer| slicer.outcome(&result)) {
            return ran;
        }
        if let Err(error) = result {
            return Ran::fail(&error, request, start, out);
        }
        args.block.map_or(Ran::Done, Ran::Blocked)
    }

    /// Runs a command that has listeners, or whose data may be on flash. None if it missed.
    #[inline(never)]
    fn attend(
        &self,
        spec: &Spec,
        request: Request<'_>,
        db: &mut Db<'_>,
        run: impl FnOnce(&mut Db<'_>) -> Result,
    ) -> Option<Result> {
        let first_key = self
            .first_key
            .map(|(at, hash)| Key { bytes: request.get(at).unwrap_or_default(), hash });
        let run = |db: &mut Db<'_>| match db.is_tiered() {
            true => cold::attempt(spec, request, first_key, db, run),
            false => Some(run(db)),
        };
        if db.is_observed() { observed(spec, request, db, run) } else { run(db) }
    }
}

/// Runs a command for listeners: its declaration says which keys it reads and what its events are.
#[cold]
#[inline(never)]
fn observed(
    spec: &Spec,
    request: Request<'_>,
    db: &mut Db<'_>,
    run: impl FnOnce(&mut Db<'_>) -> Option<Result>,
) -> Option<Result> {
    // What a script reads is what the commands that it calls read.
    if spec.categories().contains(Categories::SCRIPTING) {
        return run(db);
    }
    let keys = |wanted: KeyUse| {
        let specs = spec.keys.iter().filter(move |keys| keys.usage.contains(wanted));
        specs.flat_map(|keys| keys.positions(request)).filter_map(|at| request.get(at))
    };
    let outer = db.begin_command(spec.naming);
    if db.listening().classes().contains(EventClasses::MISS) {
        for key in keys(KeyUse::RO).map(|key| db.key(key)).collect::<Vec<_>>() {
            db.settle(key);
            if db.peek(key).is_none() {
                db.notify(Event::MISS, key);
            }
        }
    }
    let result = run(db);
    db.end_command(outer, !matches!(result, Some(Ok(()))));
    if db.actor().tracks_reads && spec.flags.contains(Flags::READONLY) {
        keys(KeyUse::empty()).for_each(|key| db.note_read(key));
    }
    result
}
