//! A sort that can pause: short runs are sorted as they fill, and merged as they are read.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;

use keyspace::Scored;

use super::{Pace, work};

const RUN_ELEMENTS: usize = 1024;
const RUN_BYTES: usize = 64 << 10;

/// Orders elements by their scores, and then by their bytes.
#[derive(Default)]
pub(crate) struct Sorter {
    is_descending: bool,
    sorted: Vec<Run>,
    filling: Run,
    len: usize,
}

#[derive(Default)]
struct Run {
    members: Vec<u8>,
    entries: Vec<(f64, Range<usize>)>,
}

impl Run {
    #[inline]
    fn get(&self, index: usize) -> Option<Scored<'_>> {
        self.entries.get(index).map(|entry| read(&self.members, entry))
    }
}

#[inline]
fn read<'a>(members: &'a [u8], (score, place): &(f64, Range<usize>)) -> Scored<'a> {
    Scored { member: &members[place.clone()], score: *score }
}

#[inline]
fn compare(a: Scored<'_>, b: Scored<'_>, is_descending: bool) -> Ordering {
    // Adding zero makes the two zeros one.
    let order = (a.score + 0.0).total_cmp(&(b.score + 0.0)).then_with(|| a.member.cmp(b.member));
    if is_descending { order.reverse() } else { order }
}

impl Sorter {
    pub fn new(is_descending: bool) -> Sorter {
        Sorter { is_descending, ..Sorter::default() }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn push(&mut self, Scored { member, score }: Scored<'_>, pace: &mut Pace) {
        let Run { members, entries } = &mut self.filling;
        entries.push((score, members.len()..members.len() + member.len()));
        members.extend_from_slice(member);
        self.len += 1;
        pace.hold(member.len() + size_of_val(&entries[0]));
        if entries.len() == RUN_ELEMENTS || members.len() >= RUN_BYTES {
            self.end_run(pace);
        }
    }

    fn end_run(&mut self, pace: &mut Pace) {
        let Run { members, mut entries } = std::mem::take(&mut self.filling);
        entries.sort_unstable_by(|a, b| {
            compare(read(&members, a), read(&members, b), self.is_descending)
        });
        pace.spend(entries.len() * comparisons_work(entries.len()));
        self.sorted.push(Run { members, entries });
    }

    /// Visits the elements that have `ranks` in the order.
    pub async fn visit(
        mut self,
        ranks: Range<usize>,
        pace: &mut Pace,
        mut visit: impl FnMut(Scored<'_>, &mut Pace),
    ) {
        self.end_run(pace);
        let (is_descending, mut heads) = (self.is_descending, BinaryHeap::new());
        for run in &self.sorted {
            heads.extend(run.get(0).map(|element| Head { element, run, index: 0, is_descending }));
            pace.spend(work::SEARCH);
            pace.rest().await;
        }
        let each_work = work::ELEMENT + 2 * comparisons_work(heads.len());
        for rank in 0..ranks.end {
            pace.rest().await;
            let Some(mut head) = heads.peek_mut() else { break };
            if rank >= ranks.start {
                visit(head.element, pace);
            }
            pace.spend(each_work + work::of_bytes(head.element.member.len()));
            match head.run.get(head.index + 1) {
                Some(next) => (head.element, head.index) = (next, head.index + 1),
                None => _ = PeekMut::pop(head),
            }
        }
        drop(heads);
        for run in self.sorted {
            pace.release(run.members.len() + size_of_val(&*run.entries));
            pace.spend(work::SEARCH);
            pace.rest().await;
        }
    }
}

/// For placing one element among `len`.
fn comparisons_work(len: usize) -> usize {
    work::COMPARISON * len.max(1).ilog2() as usize
}

/// The next element of a run. The greatest is the one to come first.
struct Head<'a> {
    element: Scored<'a>,
    run: &'a Run,
    index: usize,
    is_descending: bool,
}

impl Ord for Head<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        compare(other.element, self.element, self.is_descending)
    }
}

impl PartialOrd for Head<'_> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Head<'_> {}
