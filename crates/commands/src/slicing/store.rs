//! Writes whose results take long to make.
//!
//! A job makes the result, and its effects, from frozen views of the sources. Then the request is
//! run again. If it finds the sources as they were, it puts the result in place, and has taken
//! effect at that instant like any other command. If not, it begins anew.

use keyspace::{Db, Frozen, Key, Replacement};
use wire::Reply;

use super::{Job, Pace, Progress, Views, work};
use crate::{Args, Error, Result};

/// Ends a handler that has left a job to prepare for it. No client sees it.
pub(super) const PREPARING: Error = Error::new("ERR the result is not ready");

/// A result, and what it was made from.
pub struct Prepared {
    sources: Views,
    result: Result<Replacement>,
}

impl Prepared {
    fn failure(sources: Views, error: Error) -> Box<Prepared> {
        Box::new(Prepared { sources, result: Err(error) })
    }

    fn is_made_from(&self, sources: &[Frozen]) -> bool {
        self.sources.len() == sources.len()
            && self.sources.iter().zip(sources).all(|(then, now)| then.is_same(now))
    }
}

impl Args<'_> {
    /// Replaces `destination` by the collection that `make` gives for `sources`, and replies with
    /// its length. The result may depend on nothing else but the request.
    pub(crate) fn store<F: Future<Output = Result<Frozen>> + Send + 'static>(
        &self,
        (db, destination): (&mut Db<'_>, Key<'_>),
        sources: impl Into<Views>,
        out: &mut Reply<'_>,
        make: impl FnOnce(Pace, Views) -> F + Send + 'static,
    ) -> Result {
        let (sources, offered) = (sources.into(), self.slicer.and_then(|it| it.prepared.take()));
        let prepared = match offered.filter(|prepared| prepared.is_made_from(&sources)) {
            Some(prepared) => prepared,
            None => {
                let place = db.is_logged().then(|| (db.selected(), destination.bytes.to_vec()));
                let job = Job::new(sources, |mut pace, sources| async move {
                    let result = make(pace.lend(), sources.clone()).await;
                    let mut replacement = match result {
                        Ok(value) => Replacement::of_collection(value),
                        Err(error) => return Ok(Some(Prepared::failure(sources, error))),
                    };
                    while let Some((db, key)) = &place
                        && let Some((elements, bytes)) = replacement.encode_piece(*db, key)
                    {
                        pace.hold(bytes);
                        pace.spend(elements * work::ELEMENT + work::of_bytes(bytes));
                        pace.rest().await;
                    }
                    Ok(Some(Box::new(Prepared { sources, result: Ok(replacement) })))
                });
                self.prepare(job, out)?
            }
        };
        let replacement = prepared.result?;
        out.count(replacement.value().elements());
        db.replace(destination, replacement);
        Ok(())
    }

    fn prepare(&self, mut job: Job, out: &mut Reply<'_>) -> Result<Box<Prepared>> {
        match (job.step(self.slicer.map_or(usize::MAX, |slicer| slicer.work), out), self.slicer) {
            (Progress::Prepared(prepared), _) => Ok(prepared),
            (Progress::Damaged(damaged), _) => damaged.raise(),
            (Progress::Paused, Some(slicer)) => {
                slicer.leave(job);
                Err(PREPARING)
            }
            _ => unreachable!("it prepares, and pauses only if it has a limit"),
        }
    }
}
