//! Applies recorded effects in bulk.
//!
//! Changes to single keys commute across stripes, so a long run of them is shared out among threads.
//! Any other effect ends the run.

use crate::locked::Locked;
use crate::stripe::Stripe;
use crate::{
    Change, Damaged, DbIndex, Effect, Effects, HashSeed, Key, Message, Prefetch, STRIPES,
    Unloadable, patiently,
};

/// A shorter run takes less time than starting threads for it.
const MIN_SHARED_RUN: usize = 4096;
/// How many changes ahead each of the two prefetches runs.
const LOOKAHEAD: usize = 8;

struct Step<'a> {
    db: DbIndex,
    key: Key<'a>,
    change: Change<'a>,
}

pub(crate) fn replay<'a>(
    locked: &mut Locked<'_>,
    seed: &HashSeed,
    records: impl Iterator<Item = &'a [u8]>,
    threads: usize,
    mut publish: impl FnMut(Message<'_>),
) -> Result<(), Unloadable> {
    let mut run = Vec::new();
    for effect in records.flat_map(Effects::new) {
        match effect? {
            Effect::Key(place, change) => {
                run.push(Step { db: place.db, key: seed.key(place.key), change });
            }
            Effect::Publish(message) => publish(message),
            other => {
                apply_run(locked, &run, threads)?;
                run.clear();
                locked.apply(&other, seed);
            }
        }
    }
    Ok(apply_run(locked, &run, threads)?)
}

fn apply_run(locked: &mut Locked<'_>, run: &[Step<'_>], threads: usize) -> Result<(), Damaged> {
    if run.is_empty() {
        return Ok(());
    }
    let mut stripes: Vec<&mut Stripe> = locked.all_mut().collect();
    if threads == 1 || run.len() < MIN_SHARED_RUN {
        return apply_share(&mut stripes, 0, run);
    }
    let share = STRIPES.div_ceil(threads);
    std::thread::scope(|scope| {
        let threads =
            Vec::from_iter(stripes.chunks_mut(share).enumerate().map(|(number, stripes)| {
                scope.spawn(move || apply_share(stripes, number * share, run))
            }));
        threads.into_iter().try_for_each(|thread| thread.join().expect("a panic ends the process"))
    })
}

/// Applies the steps that fall into `stripes`, of which the first has the index `first`.
fn apply_share(stripes: &mut [&mut Stripe], first: usize, run: &[Step<'_>]) -> Result<(), Damaged> {
    let mine = first..first + stripes.len();
    let steps: Vec<_> = run.iter().filter(|step| mine.contains(&step.key.hash.stripe())).collect();
    let mut key = &[][..];
    let applied = patiently(|| {
        for (at, step) in steps.iter().enumerate() {
            key = step.key.bytes;
            for (distance, what) in
                [(2 * LOOKAHEAD, Prefetch::Bucket), (LOOKAHEAD, Prefetch::Entry)]
            {
                if let Some(ahead) = steps.get(at + distance) {
                    stripes[ahead.key.hash.stripe() - first].prefetch(
                        ahead.db,
                        ahead.key.hash,
                        what,
                    );
                }
            }
            stripes[step.key.hash.stripe() - first]
                .table_mut(step.db)
                .apply(step.key, &step.change);
        }
    });
    applied.map_err(|damaged| Damaged { key: Some(key.into()), ..damaged })
}
