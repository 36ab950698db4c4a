//! Long work, done a slice at a time.
//!
//! A handler describes such work once, through the methods of [`Args`] here. The first slice runs in
//! place, under the locks, and most commands need no second. The rest becomes a [`Job`] on frozen
//! views, which the caller of the handler runs as it sees fit. A caller that has no [`Slicer`], as
//! a transaction or a script, gets the same work done to its end in place.
//!
//! Work is counted, never timed, in units of about a nanosecond.

mod job;
mod pace;
mod pieces;
mod sorter;
mod store;

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use keyspace::{Element, Frozen, Litter, Value, Walk};
use wire::Reply;

pub use self::job::{Job, Progress};
pub(crate) use self::pace::{Pace, work};
pub(crate) use self::pieces::Pieces;
pub(crate) use self::sorter::Sorter;
pub use self::store::Prepared;
use crate::{Args, Ran, Result};

/// The frozen views that a job reads.
pub(crate) type Views = Arc<[Frozen]>;

/// Lets handlers leave work unfinished.
pub struct Slicer {
    /// How much a slice does.
    pub work: usize,
    /// Whether replies may be left unfinished, and not only results.
    pub slices_replies: bool,
    litter: Litter,
    job: Cell<Option<Job>>,
    has_job: Cell<bool>,
    prepared: Cell<Option<Box<Prepared>>>,
}

impl Slicer {
    pub fn new(work: usize, litter: &Litter) -> Slicer {
        let (job, has_job, prepared) = Default::default();
        Slicer { work, slices_replies: true, litter: litter.clone(), job, has_job, prepared }
    }

    /// However little a slice may do, it copies this much.
    pub const LEAST_BYTES: usize = 1024;

    /// How many bytes a slice of `work` copies.
    #[inline]
    pub fn bytes_for(work: usize) -> usize {
        work.saturating_mul(work::BYTES_PER_UNIT)
    }

    /// What the last command left to do.
    pub fn take_job(&self) -> Option<Job> {
        self.has_job.set(false);
        self.job.take()
    }

    /// Gives the next command what a job has prepared for it, or takes that back.
    pub fn offer(&self, prepared: Option<Box<Prepared>>) {
        self.prepared.set(prepared);
    }

    /// How a handler ended, if it left a job that still counts.
    #[inline]
    pub(crate) fn outcome(&self, result: &Result) -> Option<Ran> {
        match result {
            _ if !self.has_job.get() => None,
            Ok(()) => Some(Ran::Replying),
            Err(error) if *error == store::PREPARING => Some(Ran::Preparing),
            Err(_) => self.take_job().and(None),
        }
    }

    fn leave(&self, job: Job) {
        self.has_job.set(true);
        self.job.set(Some(job));
    }
}

/// Each of these writes the last part of a reply, since more of it may follow later.
impl Args<'_> {
    /// How much of a reply may be done in place.
    #[inline]
    pub(crate) fn slice_work(&self) -> usize {
        self.slicer.filter(|slicer| slicer.slices_replies).map_or(usize::MAX, |slicer| slicer.work)
    }

    /// Has `write` reply with each element of a walk.
    #[inline]
    pub(crate) fn reply_each(
        &self,
        (value, mut walk): (Value<'_>, Walk),
        out: &mut Reply<'_>,
        write: impl Fn(Element<'_>, &mut Reply<'_>) + Send + Sync + 'static,
    ) -> Result {
        let mut work_left = self.slice_work();
        walk.advance(value, |element| {
            write(element, out);
            work_left = work_left.saturating_sub(work::of_element(element));
            work_left > 0
        });
        if let Some(slicer) = self.slicer.filter(|_| !walk.is_done()) {
            self.reply_later([Frozen::new(value, &slicer.litter)], |mut pace, views| async move {
                pace.walk(&views[0], walk, |element, pace| write(element, &mut pace.out())).await;
            });
        }
        Ok(())
    }

    /// Replies with a part of a string.
    pub(crate) fn reply_string(&self, value: Value<'_>, part: Range<usize>, out: &mut Reply<'_>) {
        match self.slicer {
            Some(slicer) if work::of_bytes(part.len()) > self.slice_work() => self.reply_later(
                [Frozen::new(value, &slicer.litter)],
                |mut pace, views| async move {
                    pace.bulk(&views[0].value().as_string().unwrap_or_default()[part]).await;
                },
            ),
            _ => out.bulk(&value.as_string().unwrap_or_default()[part]),
        }
    }

    /// Has `read` fold some `bits` of a string into `state`, a piece at a time for as long as it
    /// gives true, and then has `write` reply with that.
    pub(crate) fn reply_from_bits<S: Send + 'static>(
        &self,
        (value, mut bits, mut state): (Value<'_>, Range<usize>, S),
        out: &mut Reply<'_>,
        read: impl Fn(&mut S, &[u8], Range<usize>) -> bool + Send + 'static,
        write: impl FnOnce(S, &mut Reply<'_>) + Send + 'static,
    ) {
        let piece_bits =
            Slicer::bytes_for(self.slice_work()).max(Slicer::LEAST_BYTES).saturating_mul(8);
        let mut read_piece = move |state: &mut S, value: Value<'_>| {
            let piece = bits.start..bits.start + bits.len().min(piece_bits);
            bits.start = piece.end;
            read(state, value.as_string().unwrap_or_default(), piece) && !bits.is_empty()
        };
        let has_more = read_piece(&mut state, value);
        let Some(slicer) = self.slicer.filter(|_| has_more) else { return write(state, out) };
        self.reply_later([Frozen::new(value, &slicer.litter)], |mut pace, views| async move {
            while read_piece(&mut state, views[0].value()) {
                pace.spend(work::of_bytes(piece_bits / 8));
                pace.rest().await;
            }
            write(state, &mut pace.out());
        });
    }

    /// Leaves the rest of the reply to a job. Only for work known to exceed [`Args::slice_work`].
    #[cold]
    pub(crate) fn reply_later<F: Future<Output = ()> + Send + 'static>(
        &self,
        views: impl Into<Views>,
        reply: impl FnOnce(Pace, Views) -> F,
    ) {
        let job = Job::new(views.into(), |pace, views| {
            let replying = reply(pace, views);
            async move {
                replying.await;
                Ok(None)
            }
        });
        self.slicer.expect("without a slicer, no work exceeds a slice").leave(job);
    }

    /// Has `reply` work out the reply from `views`. It may fail only before it has written.
    pub(crate) fn reply_from<F: Future<Output = Result> + Send + 'static>(
        &self,
        views: impl Into<Views>,
        out: &mut Reply<'_>,
        reply: impl FnOnce(Pace, Views) -> F,
    ) -> Result {
        let mut job = Job::new(views.into(), |pace, views| {
            let replying = reply(pace, views);
            async move { replying.await.map(|()| None) }
        });
        match (job.step(self.slice_work(), out), self.slicer) {
            (Progress::Failed(error), _) => return Err(error),
            (Progress::Damaged(damaged), _) => damaged.raise(),
            (Progress::Paused, Some(slicer)) => slicer.leave(job),
            (Progress::Paused, None) => unreachable!("work without a limit never pauses"),
            (Progress::Replied | Progress::Prepared(_), _) => {}
        }
        Ok(())
    }
}
