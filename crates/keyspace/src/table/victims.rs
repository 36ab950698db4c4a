//! How a table offers victims to a [`Search`].

use super::heap::{Handle, Heap};
use super::{Entry, Table};
use crate::eviction::{Field, Order, Policy, Scope, Search, Tenure};
use crate::{Key, KeyHash};

/// By [`Order::Random`], the hand takes one key in this many.
const RANDOM_ODDS: u8 = 8;
/// With only one, a hot set that has moved is found too slowly to miss less than LRU. With flash,
/// where a scan meets many keys that were lately victims, more than one lets it displace the hot set.
const GHOSTS_PER_KEY: usize = 2;
/// The most judgements that a table saves up, from searches that ended early.
const MOST_CREDIT: f32 = 256.0;

/// Goes round a table's cells.
#[derive(Default)]
pub(super) struct Hand {
    page: usize,
    cell: usize,
    /// How many keys the table has yet to judge, to keep pace with the others.
    credit: f32,
}

/// A key that should give way. It holds until the table is changed.
#[derive(Clone, Copy)]
pub(crate) struct Victim {
    pub(super) handle: Handle,
    pub hash: KeyHash,
}

impl Table {
    /// Starts or stops remembering how keys are used. Those that it has already count as unused.
    pub fn set_ranked(&mut self, is_ranked: bool) {
        if is_ranked != self.ranking.is_some() {
            self.ranking = is_ranked.then(Box::default);
        }
    }

    /// As [`Table::get`], for a use that makes the key worth keeping.
    #[inline]
    pub fn get_for_use(&mut self, key: Key<'_>) -> Option<Entry<'_>> {
        let handle = self.index.find(key, &self.heap)?;
        self.note_use(handle);
        Some(self.heap.entry(handle))
    }

    /// How many passes of the hand `key` would outlast.
    pub fn uses(&self, key: Key<'_>) -> Option<u8> {
        let handle = self.index.find(key, &self.heap)?;
        Some(self.ranking.as_ref().map_or(0, |ranking| ranking.mark(handle).uses()))
    }

    #[inline(always)]
    pub(super) fn note_use(&mut self, handle: Handle) {
        if let Some(ranking) = &mut self.ranking {
            ranking.note_use(handle, &self.heap);
        }
    }

    /// A key has taken the cell `new`. If it was in memory before, its `old` cell has been freed.
    #[inline]
    pub(super) fn note_placed(&mut self, hash: KeyHash, old: Option<Handle>, new: Handle) {
        let keys = self.ranked_keys();
        match (&mut self.ranking, old) {
            (None, _) => {}
            (Some(ranking), None) => ranking.note_arrival(new, hash, keys, &self.heap),
            (Some(ranking), Some(old)) => ranking.note_move(old, new, keys, &self.heap),
        }
    }

    /// A key has left memory, and its cell has been freed.
    #[inline]
    pub(super) fn note_departure(&mut self, handle: Handle) {
        if let Some(ranking) = &mut self.ranking {
            ranking.note_departure(handle, &self.heap);
        }
    }

    /// How many keys compete for memory.
    #[inline]
    fn ranked_keys(&self) -> usize {
        self.len - self.heap.tally.cold
    }

    /// Whether the hand may leave out a whole page.
    fn has_no_contenders(&self, page: usize, search: &Search) -> bool {
        match search.scope {
            Scope::Everything => search.policy.is_volatile && !self.deadlines.has(page),
            Scope::Spillable | Scope::Clean => !self.heap.may_have_spillable(page),
        }
    }

    pub fn field(&self, policy: Policy, scope: Scope) -> Field {
        let (keys, contenders) = match scope {
            Scope::Everything if policy.is_volatile => (self.len, self.with_deadline),
            Scope::Everything => (self.len, self.len),
            Scope::Spillable => (self.ranked_keys(), self.heap.tally.spillable),
            Scope::Clean => (self.ranked_keys(), self.heap.tally.clean),
        };
        let newcomers = self.ranking.as_ref().map_or(0, |ranking| ranking.newcomers());
        Field { keys, contenders, newcomers }
    }

    /// Call it once for each search, before [`Table::next_victim`].
    pub fn join_search(&mut self, search: &mut Search) {
        let quota = search.quota(self.field(search.policy, search.scope));
        self.hand.credit = (self.hand.credit + quota).min(MOST_CREDIT);
        let returns = self.ranking.iter_mut().flat_map(|it| std::mem::take(&mut it.returns));
        search.findings.returns.iter_mut().zip(returns).for_each(|(sum, more)| *sum += more);
    }

    /// None once the table has done its share of the search. The caller must take each victim out
    /// of memory.
    pub(super) fn next_victim(
        &mut self,
        search: &mut Search,
        is_eligible: impl Fn(&Heap, Handle) -> bool,
    ) -> Option<Victim> {
        while self.hand.credit >= 1.0 && search.steps_left > 0 {
            search.steps_left -= 1;
            let next = match search.among {
                Tenure::Newcomer => {
                    self.ranking.as_mut().filter(|it| it.newcomers() > 0)?.dequeue(&self.heap)
                }
                Tenure::Settled => self.advance_hand(search),
            };
            let is_contender = |&handle: &Handle| {
                let cell = self.heap.cell(handle);
                (cell.deadline.is_some() || !search.policy.is_volatile)
                    && is_eligible(&self.heap, handle)
            };
            let Some(handle) = next.filter(is_contender) else { continue };
            self.hand.credit -= 1.0;
            search.findings.judged += 1;
            if self.judge(handle, search) {
                let (hash, keys) =
                    (self.index.seed().hash(self.heap.cell(handle).key), self.ranked_keys());
                let per_key = if self.heap.tier.is_some() { 1 } else { GHOSTS_PER_KEY };
                // One that goes before it was read at all is back at once, which proves nothing.
                let ranking = self.ranking.as_mut().filter(|it| !it.mark(handle).is_awaited());
                ranking
                    .into_iter()
                    .for_each(|it| it.ghosts.add(hash, search.among, keys * per_key));
                search.findings.victims += 1;
                return Some(Victim { handle, hash });
            }
        }
        None
    }

    /// Likewise, for a caller that deletes victims, and so can take any that it `may_delete`.
    pub fn next_to_evict(
        &mut self,
        search: &mut Search,
        may_delete: impl Fn(&[u8]) -> bool,
    ) -> Option<(Victim, Entry<'_>)> {
        let victim = self.next_victim(search, |heap, handle| may_delete(heap.cell(handle).key))?;
        Some((victim, self.heap.entry(victim.handle)))
    }

    /// Whether a contender is a victim.
    fn judge(&mut self, handle: Handle, search: &mut Search) -> bool {
        match search.policy.order {
            Order::Usage => {
                !self.ranking.as_mut().is_some_and(|ranking| ranking.spend_use(handle, &self.heap))
            }
            Order::Random => search.random.u8(..RANDOM_ODDS) == 0,
            Order::Deadline => {
                // Neighbours came at one time and expire together, so they make a poor sample.
                if let Some(next) = self.index.sample(&mut search.random) {
                    (self.hand.page, self.hand.cell) = (next.page(), next.cell());
                }
                let deadline = self.heap.cell(handle).deadline;
                search.findings.deadlines.extend(deadline);
                deadline.is_some() && deadline <= search.latest_deadline
            }
        }
    }

    /// Moves on by a cell or a page, and gives the key that it passed, unless that is a newcomer's.
    fn advance_hand(&mut self, search: &Search) -> Option<Handle> {
        let Hand { page, cell, .. } = self.hand;
        let is_worth_a_look =
            page < self.heap.page_limit() && !self.has_no_contenders(page, search);
        let Some(handle) = is_worth_a_look.then(|| self.heap.next_live(page, cell)).flatten()
        else {
            self.hand.page = if page + 1 < self.heap.page_limit() { page + 1 } else { 0 };
            self.hand.cell = 0;
            return None;
        };
        self.hand.cell = handle.cell() + 1;
        let ranking = self.ranking.as_ref().filter(|_| search.policy.order == Order::Usage);
        (!ranking.is_some_and(|ranking| ranking.mark(handle).is_newcomer())).then_some(handle)
    }
}
