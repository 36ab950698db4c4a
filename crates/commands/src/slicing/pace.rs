//! What a job's code has in hand: its reply, and the count of its work.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use keyspace::{Builder, Edit, Element, Frozen, Miss, Stretch, Walk};
use parking_lot::Mutex;
use wire::{Protocol, Reply};

use super::Slicer;

/// What things cost, in about nanoseconds. Bytes include their way into the socket.
pub(crate) mod work {
    use keyspace::Element;

    pub const BYTES_PER_UNIT: usize = 2;
    pub const ELEMENT: usize = 25;
    pub const MERGE: usize = 40;
    pub const COMPARISON: usize = 15;
    /// A search in a big collection, or an edit of one.
    pub const SEARCH: usize = 300;

    #[inline]
    pub fn of_bytes(bytes: usize) -> usize {
        bytes / BYTES_PER_UNIT
    }

    #[inline]
    pub fn of_element(element: Element<'_>) -> usize {
        ELEMENT + of_bytes(element.bytes())
    }
}

/// What passes between a job and whoever runs it.
#[derive(Default)]
pub(super) struct Baton {
    /// The caller's own buffer, for the length of a slice.
    out: Vec<u8>,
    protocol: Protocol,
    limit_bytes: usize,
    work_left: usize,
    pub held_bytes: usize,
    pub is_growing: bool,
    pub misses: Vec<Miss>,
}

impl Baton {
    pub fn begin_slice(&mut self, work: usize, out: &mut Reply<'_>) {
        (self.protocol, self.limit_bytes) = (out.protocol(), out.limit_bytes());
        (self.work_left, self.is_growing) = (work.max(1), false);
        out.swap_buffer(&mut self.out);
    }

    pub fn end_slice(&mut self, out: &mut Reply<'_>) {
        out.swap_buffer(&mut self.out);
    }
}

pub(crate) struct Pace {
    shared: Arc<Mutex<Baton>>,
    /// Taken at its first use in a slice, so that a slice locks only twice.
    taken: Option<Baton>,
}

impl Drop for Pace {
    fn drop(&mut self) {
        self.hand_back();
    }
}

impl Pace {
    pub(super) fn new(shared: Arc<Mutex<Baton>>) -> Pace {
        Pace { shared, taken: None }
    }

    /// One for a part of the job. This one is not to be used until that is gone.
    pub(super) fn lend(&mut self) -> Pace {
        self.hand_back();
        Pace::new(self.shared.clone())
    }

    #[inline]
    fn baton(&mut self) -> &mut Baton {
        self.taken.get_or_insert_with(|| std::mem::take(&mut *self.shared.lock()))
    }

    fn hand_back(&mut self) {
        if let Some(baton) = self.taken.take() {
            *self.shared.lock() = baton;
        }
    }

    #[inline]
    pub fn out(&mut self) -> Reply<'_> {
        let baton = self.baton();
        Reply::new(&mut baton.out, baton.protocol).limited(baton.limit_bytes)
    }

    #[inline]
    pub fn spend(&mut self, work: usize) {
        let baton = self.baton();
        // Work without a limit stays so.
        if baton.work_left != usize::MAX {
            baton.work_left = baton.work_left.saturating_sub(work);
        }
    }

    #[inline]
    pub fn is_spent(&mut self) -> bool {
        self.baton().work_left == 0
    }

    /// Counts memory that the job has taken.
    #[inline]
    pub fn hold(&mut self, bytes: usize) {
        let baton = self.baton();
        (baton.held_bytes, baton.is_growing) = (baton.held_bytes + bytes, true);
    }

    pub fn release(&mut self, bytes: usize) {
        let baton = self.baton();
        baton.held_bytes = baton.held_bytes.saturating_sub(bytes);
    }

    /// Pauses if the slice is used up.
    pub async fn rest(&mut self) {
        if self.is_spent() {
            self.hand_back();
            let mut has_paused = false;
            let pause = poll_fn(|_| match std::mem::replace(&mut has_paused, true) {
                true => Poll::Ready(()),
                false => Poll::Pending,
            });
            pause.await;
        }
    }

    /// Visits the elements of a walk. `visit` spends only what it does beyond copying them.
    pub async fn walk(
        &mut self,
        view: &Frozen,
        walk: Walk,
        mut visit: impl FnMut(Element<'_>, &mut Pace),
    ) {
        let visit = |element: Element<'_>, pace: &mut Pace| {
            visit(element, pace);
            true
        };
        self.walk_while(view, walk, visit).await;
    }

    /// Likewise, until `visit` gives false.
    pub async fn walk_while(
        &mut self,
        view: &Frozen,
        mut walk: Walk,
        mut visit: impl FnMut(Element<'_>, &mut Pace) -> bool,
    ) {
        while !walk.is_done()
            && let Some(Stretch { part, walk, misses }) = view.take_stretch(&mut walk)
        {
            if !misses.is_empty() {
                self.baton().misses = misses;
                self.end_slice();
            }
            let visit = |element: Element<'_>, pace: &mut Pace| {
                pace.count_wait();
                visit(element, pace)
            };
            if !self.walk_loaded(&part, walk, visit).await {
                return;
            }
        }
        self.walk_loaded(view, walk, visit).await;
    }

    /// False if `visit` ended it.
    async fn walk_loaded(
        &mut self,
        view: &Frozen,
        mut walk: Walk,
        mut visit: impl FnMut(Element<'_>, &mut Pace) -> bool,
    ) -> bool {
        let mut goes_on = true;
        while goes_on && !walk.is_done() {
            self.rest().await;
            walk.advance(view.value(), |element| {
                goes_on = visit(element, self);
                self.spend(work::of_element(element));
                goes_on && !self.is_spent()
            });
        }
        goes_on
    }

    /// Counts a search in another collection.
    #[inline]
    pub fn spend_search(&mut self, name: &[u8]) {
        self.spend(work::SEARCH + work::of_bytes(name.len()));
        self.count_wait();
    }

    /// A wait for flash takes as long as a slice.
    #[inline]
    fn count_wait(&mut self) {
        if keyspace::take_wait() {
            self.end_slice();
        }
    }

    fn end_slice(&mut self) {
        self.spend(usize::MAX);
    }

    /// Makes an edit of one element.
    #[inline]
    pub fn edit(&mut self, builder: &mut Builder, edit: Edit<'_>) {
        let before = builder.bytes();
        builder.edit(edit);
        self.hold(builder.bytes().saturating_sub(before));
        self.spend(match edit {
            Edit::Push { .. } => 2 * work::ELEMENT,
            Edit::PutScores(_) => 3 * work::SEARCH,
            _ => work::SEARCH,
        });
    }

    /// Replies with a string of any length.
    pub async fn bulk(&mut self, bytes: &[u8]) {
        self.out().begin_bulk(bytes.len());
        self.raw(bytes).await;
        self.out().end_bulk();
    }

    /// Adds bytes that are in the protocol's form.
    pub async fn raw(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() && !self.out().has_overflowed() {
            self.rest().await;
            let room = Slicer::bytes_for(self.baton().work_left).max(Slicer::LEAST_BYTES);
            let (piece, rest) = bytes.split_at(room.min(bytes.len()));
            self.out().raw(piece);
            self.spend(work::of_bytes(piece.len()).max(1));
            bytes = rest;
        }
    }
}
