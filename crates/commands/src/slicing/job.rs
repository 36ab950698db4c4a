//! The rest of a command's work, which needs no lock.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use keyspace::{Damaged, Frozen, Miss};
use parking_lot::Mutex;
use wire::Reply;

use super::pace::{Baton, Pace};
use super::{Prepared, Views};
use crate::{Error, Result};

type Ending = Result<Option<Box<Prepared>>>;

/// What came of a slice.
pub enum Progress {
    Paused,
    /// The reply is whole.
    Replied,
    /// The job has written nothing, and this is its reply.
    Failed(Error),
    /// The job has written nothing. Its request is to be run again, with this on offer.
    Prepared(Box<Prepared>),
    /// It cannot go on, and may have written part of a reply.
    Damaged(Damaged),
}

/// A future is only the compiler's way to write the state machine: nothing wakes it, and any thread
/// may run its next slice. Dropping it at any point has no effect on the data.
pub struct Job {
    future: Pin<Box<dyn Future<Output = Ending> + Send>>,
    baton: Arc<Mutex<Baton>>,
    views: Views,
}

impl Job {
    pub(super) fn new<F: Future<Output = Ending> + Send + 'static>(
        views: Views,
        work: impl FnOnce(Pace, Views) -> F,
    ) -> Job {
        let baton = Arc::<Mutex<Baton>>::default();
        Job { future: Box::pin(work(Pace::new(baton.clone()), views.clone())), baton, views }
    }

    /// One that only writes what is already in the protocol's form.
    pub fn writing(replies: impl AsRef<[u8]> + Send + 'static) -> Job {
        Job::new(Views::default(), |mut pace, _| async move {
            let replies = replies.as_ref();
            pace.hold(replies.len());
            pace.raw(replies).await;
            Ok(None)
        })
    }

    /// Does about `work`, and at least one element's. Call it until it gives other than `Paused`.
    pub fn step(&mut self, work: usize, out: &mut Reply<'_>) -> Progress {
        self.baton.lock().begin_slice(work, out);
        let poll = || self.future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        let polled = keyspace::patiently(poll);
        self.baton.lock().end_slice(out);
        match polled {
            Ok(Poll::Pending) => Progress::Paused,
            Ok(Poll::Ready(Ok(None))) => Progress::Replied,
            Ok(Poll::Ready(Ok(Some(prepared)))) => Progress::Prepared(prepared),
            Ok(Poll::Ready(Err(error))) => Progress::Failed(error),
            Err(damaged) => Progress::Damaged(damaged),
        }
    }

    /// What its next slices need from flash. Unless that is loaded first, they wait for it.
    pub fn take_misses(&mut self) -> Vec<Miss> {
        std::mem::take(&mut self.baton.lock().misses)
    }

    /// About how much memory would be freed without it.
    pub fn held_bytes(&self) -> usize {
        self.baton.lock().held_bytes + self.views.iter().map(Frozen::held_bytes).sum::<usize>()
    }

    /// Whether its next slice is likely to add to that.
    pub fn is_growing(&self) -> bool {
        self.baton.lock().is_growing
    }
}
