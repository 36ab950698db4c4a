//! Runs commands against the keyspace, for a worker's own sessions and for other nodes'.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use commands::{Call, Error, Slicer};
use consensus::Moment;
use keyspace::{
    Access, Db, DbIndex, KeyHash, Listening, Mode, STRIPES, Scratch, Seq, StripeSet, Touch,
};
use scripts::Engine;
use wire::Batch;

use super::Stats;
use super::conditions::Conditions;
use super::executor::Executor;
use super::long_orders::LongOrders;
use super::overload::{CommitWatch, Turn};
use super::parking::Parking;
use super::reach::Reach;
use super::serve::Desk;
use crate::diagnosis::Caller;
use crate::recorder::Logbook;
use crate::tenant::Resource;
use crate::{Durability, Node, View};

/// A parsed request's command, and what it needs.
pub(super) struct Plan {
    pub command: Result<usize, Error>,
    pub call: Call,
    pub reach: Reach,
}

pub(super) struct Runner {
    pub node: Arc<Node>,
    pub worker: usize,
    pub conditions: Conditions,
    pub view: View,
    /// Those of the process's other seats. Only the one at work has any.
    pub others: Vec<Runner>,
    pub stats: Stats,
    pub logbook: Box<Logbook>,
    pub turn: Turn,
    pub commits: CommitWatch,
    /// Whether a record was submitted during this step.
    pub has_submitted: bool,
    pub scratch: Scratch,
    pub desk: Desk,
    pub long_orders: LongOrders,
    pub slicer: Slicer,
    /// See [`Executor::prepared_in`].
    pub prepared_in: Cell<Duration>,
    pub parking: Parking,
    /// Only the runner of scripts has one.
    pub engine: Option<Box<Engine>>,
    /// The keys of the last plan, until they have been prefetched, and whether any is to be logged.
    pub hashes: Vec<KeyHash>,
    pub has_logged_writes: bool,
    /// Whether any command of the last plan may write.
    pub has_writes: bool,
    /// Whether each command of the last plan is timed.
    pub measures_all: bool,
    /// See [`Node::release_memory_if_called`].
    pub seen_releases: u64,
    /// The next of this worker's stripes to tidy, while a round is under way.
    tidying: Option<usize>,
    /// Since when it has expired keys without telling the sequencer.
    untold_since: Option<Moment>,
    /// When that round wants a step, if it rests.
    pub next_expiry: Moment,
}

impl Runner {
    pub fn new(node: Arc<Node>, worker: usize) -> Runner {
        Runner {
            conditions: Conditions::of(&node),
            view: node.view(),
            others: Vec::new(),
            desk: Desk::new(&node),
            scratch: Scratch::new(node.placement.run_seed.wrapping_add(worker as u64)),
            slicer: Slicer::new(usize::MAX, &node.group.keyspace.litter),
            prepared_in: Cell::default(),
            node,
            worker,
            stats: Stats::default(),
            logbook: Logbook::new(worker),
            turn: Turn::default(),
            commits: CommitWatch::default(),
            has_submitted: false,
            long_orders: LongOrders::default(),
            parking: Parking::new(),
            engine: None,
            hashes: Vec::new(),
            has_logged_writes: false,
            has_writes: false,
            measures_all: false,
            seen_releases: 0,
            tidying: None,
            untold_since: None,
            next_expiry: Moment::NEVER,
        }
    }

    /// Finds each request's command and stripes. Their keys are prefetched when work on them begins.
    #[inline]
    pub fn plan(&mut self, batch: &Batch, input: &[u8], plans: &mut Vec<Plan>) {
        const MOST_PREFETCHED: usize = 128;
        let (table, keyspace) = (&self.node.commands, &self.node.group.keyspace);
        plans.clear();
        self.hashes.clear();
        let (mut previous, mut has_writes) = (None, false);
        let is_in_cluster = self.conditions.is_in_cluster;
        for request in (0..batch.len()).map(|index| batch.request(index, input)) {
            let command = table.resolve_like(request, &mut previous);
            let mut reach = Reach::Anywhere;
            let plan_call = |&number: &usize| {
                has_writes |= table.command(number).spec.may_write();
                let (number, request) = crate::once::unwrap(table, number, request);
                let call = Call::plan(table.command(number), request, keyspace.seed(), |hash| {
                    if is_in_cluster {
                        reach = reach.and(hash.slot());
                    }
                    if self.hashes.len() < MOST_PREFETCHED {
                        self.hashes.push(hash);
                    }
                });
                if is_in_cluster && reach == Reach::Anywhere {
                    reach = Reach::of_keyless(table.command(number), request);
                }
                call
            };
            let call = command.as_ref().map(plan_call).unwrap_or_default();
            plans.push(Plan { call, command, reach });
        }
        self.measures_all = self.conditions.measures_all(batch);
        self.has_writes = has_writes;
        self.has_logged_writes = has_writes && self.node.durability != Durability::Off;
        if self.hashes.len() == 1 {
            self.hashes.clear();
        }
    }

    /// Prefetches the planned keys now, for work that will not lock them all at once.
    pub fn prefetch(&mut self, db: DbIndex) {
        self.node.group.keyspace.prefetch(db, &self.hashes, self.has_logged_writes);
        self.hashes.clear();
    }

    pub fn is_turn_over(&self) -> bool {
        self.node.host.now() > self.turn.ends
    }

    /// Whether writes have to wait until the log, or a checkpoint, has caught up.
    #[inline]
    pub fn is_backlogged(&self) -> bool {
        self.node.group.journal.is_full(self.worker) || self.node.group.outruns_checkpoint()
    }

    /// Does `work` as one record, if this node leads and no slow script holds the locks. Gives what its results depend on.
    #[inline(always)]
    pub fn lead<T>(
        &mut self,
        stripes: StripeSet,
        db: DbIndex,
        caller: Caller,
        work: impl FnOnce(&mut Db<'_>, &mut Executor<'_>) -> T,
    ) -> Option<(T, Seq)> {
        let group = &self.node.group;
        let mode =
            if self.node.durability == Durability::Off { Mode::Unlogged } else { Mode::Logged };
        let access = Access { db, mode, committed: self.conditions.passage.committed };
        // Leadership only counts under a lock, so even a request without keys takes one.
        let stripes = if stripes == StripeSet::NONE { StripeSet::single(0) } else { stripes };
        let gives_up = || {
            self.logbook.note_contention(self.node.host.now());
            self.engine.is_none() && self.node.scripts.is_slow(&self.node)
        };
        let mut db = group.keyspace.lock_unless(stripes, access, &mut self.scratch, gives_up)?;
        if !group.is_serving() {
            return None;
        }
        if !self.hashes.is_empty() {
            db.prefetch(&self.hashes, self.has_logged_writes);
            self.hashes.clear();
        }
        let result = work(
            &mut db,
            &mut Executor {
                node: &self.node,
                conditions: &self.conditions,
                engine: self.engine.as_deref_mut(),
                tallies: self.node.diagnosis.counts.of(self.worker),
                measures_all: self.measures_all,
                caller,
                slicer: &self.slicer,
                may_slice: false,
                prepared_in: &self.prepared_in,
                turn_ends: self.turn.ends,
                is_turn_over: false,
            },
        );
        let mut submit = |time, effects: &mut Vec<u8>| {
            self.has_submitted = true;
            self.turn.spent[Resource::Log] += effects.len() as u64;
            group.journal.submit(self.worker, time, effects)
        };
        // Without a lease, an empty record proves by committing that this node still led.
        let needs_proof = (!self.conditions.has_lease || db.shows_time()) && !db.has_effects();
        let proof = if needs_proof { submit(db.now(), &mut Vec::new()) } else { Seq::NONE };
        let depends_on = db.seal(submit).depends_on.max(proof);
        if depends_on != Seq::NONE && group.journal.is_untold.load(Relaxed) {
            self.has_submitted = true;
        }
        // Still under the locks, so that subscribers get messages in the order of the log.
        for message in db.take_published() {
            self.node.publish(message, Some(depends_on));
        }
        if !db.trail().is_empty() {
            follow_trail(&self.node, &mut db, depends_on);
        }
        Some((result, depends_on))
    }

    /// Does `work`, which only reads, on a follower. None if it has to go to the leader after all.
    pub fn follow<T>(
        &mut self,
        stripes: StripeSet,
        db: DbIndex,
        caller: Caller,
        work: impl FnOnce(&mut Db<'_>, &mut Executor<'_>) -> T,
    ) -> Option<(T, Seq)> {
        let group = &self.node.group;
        let access =
            Access { db, mode: Mode::ReadOnly, committed: self.conditions.passage.committed };
        let gives_up = || {
            self.logbook.note_contention(self.node.host.now());
            self.node.scripts.is_slow(&self.node)
        };
        let mut db = group.keyspace.lock_unless(stripes, access, &mut self.scratch, gives_up)?;
        if group.is_reloading.load(SeqCst) {
            return None;
        }
        let result = work(
            &mut db,
            &mut Executor {
                node: &self.node,
                conditions: &self.conditions,
                engine: self.engine.as_deref_mut(),
                tallies: self.node.diagnosis.counts.of(self.worker),
                measures_all: self.measures_all,
                caller,
                slicer: &self.slicer,
                may_slice: false,
                prepared_in: &self.prepared_in,
                turn_ends: self.turn.ends,
                is_turn_over: false,
            },
        );
        let outcome = db.seal(|_, _| unreachable!("a read-only Db has no effects"));
        if !db.trail().is_empty() {
            follow_trail(&self.node, &mut db, outcome.depends_on);
        }
        (!outcome.needs_leader).then_some((result, outcome.depends_on))
    }

    /// Counts a request that was answered with `error` and not run.
    pub fn count_rejection(&self, command: Option<usize>, error: &[u8]) {
        let counts = &self.node.diagnosis.counts;
        counts.add_error(error);
        command.into_iter().for_each(|number| counts.of(self.worker)[number].add_rejection());
    }

    pub fn begin_tidying(&mut self) {
        self.tidying.get_or_insert(self.worker);
        self.others.iter_mut().for_each(Runner::begin_tidying);
    }

    /// Expires keys and frees memory in this worker's share of the stripes, and makes room, for a
    /// moment. Says whether there is more to do at once.
    pub fn tidy(&mut self) -> bool {
        /// Expiring the keys of a page takes about a slice, and freeing one far less.
        const PAGES: usize = 8;
        /// A step that has written much expires more pages, so that expiry keeps up.
        const CHANGES_PER_PAGE: usize = 64;
        /// Without requests, this lies between two pages.
        const EXPIRY_REST: Duration = Duration::from_micros(500);
        /// A flood of tiny syncs would leave the machine no time for the request that comes next.
        const EXPIRY_COMMIT_PERIOD: Duration = Duration::from_millis(20);
        let expiries = PAGES.min(1 + self.scratch.counters.changes as usize / CHANGES_PER_PAGE);
        let (mut pages, mut expired) = (0, 0);
        let is_sweeping = self.sweep_litter();
        while let Some(stripe) = self.tidying.filter(|_| pages < PAGES && expired < expiries) {
            if stripe >= STRIPES {
                self.tidying = None;
            } else if self.expire_page(stripe) {
                (pages, expired) = (pages + 1, expired + 1);
            } else if self.node.group.keyspace.reclaim_step(stripe) {
                pages += 1;
            } else {
                self.tidying = Some(stripe + self.node.workers());
            }
        }
        let is_making_room = self.make_room_ahead() | self.repack();
        self.serve_woken();
        let is_overdue =
            |since: &mut Moment| self.conditions.now.since(*since) >= EXPIRY_COMMIT_PERIOD;
        if self.untold_since.take_if(|since| self.tidying.is_none() || is_overdue(since)).is_some()
        {
            self.has_submitted = true;
        }
        let rests = self.tidying.is_some() && expired > 0;
        self.next_expiry = if rests { self.conditions.now + EXPIRY_REST } else { Moment::NEVER };
        is_sweeping || (self.tidying.is_some() && !rests) || is_making_room
    }

    /// While values pile up, it sweeps for as long as the step has taken so far. That keeps up with
    /// any step, since a value takes longer to make than to free.
    fn sweep_litter(&self) -> bool {
        let (host, litter) = (&self.node.host, &self.node.group.keyspace.litter);
        let is_sweeping = litter.sweep();
        if litter.values() > 1 {
            let until = host.now() + host.now().since(self.conditions.now);
            while litter.values() > 1 && host.now() < until && litter.sweep() {}
        }
        is_sweeping
    }

    fn expire_page(&mut self, stripe: usize) -> bool {
        // Without a lease, each look would log an empty record.
        let may_expire =
            self.conditions.has_lease && !self.conditions.is_any_paused() && !self.is_backlogged();
        let expire = |db: &mut Db<'_>, _: &mut Executor<'_>| db.expire_step();
        let (stripe, caller) = (StripeSet::single(stripe), Caller::Member(self.node.id()));
        let (had_submitted, now) = (self.has_submitted, self.conditions.now);
        let is_due = may_expire
            && self.lead(stripe, DbIndex::FIRST, caller, expire).is_some_and(|(due, _)| due);
        // Nobody waits for these records, so they need not have a sync each.
        if is_due
            && !self
                .node
                .group
                .keyspace
                .listeners
                .get()
                .intersects(Listening::EVENTS | Listening::TRACKING)
        {
            self.has_submitted = had_submitted;
            self.untold_since.get_or_insert(now);
            self.node.group.journal.is_untold.store(true, Relaxed);
        }
        is_due
    }

    /// Passes on what a step has produced: answers, records and figures.
    pub fn end_step(&mut self) {
        self.release_answers();
        self.publish_stats();
        let group = &self.node.group;
        if std::mem::take(&mut self.has_submitted)
            && (group.journal.is_awaited.load(SeqCst) || self.is_backlogged())
        {
            group.journal.is_untold.store(false, Relaxed);
            group.inputs.bell.ring();
        }
    }

    /// Adds this step's figures to the worker's totals.
    pub fn publish_stats(&mut self) {
        let keyspace = &self.node.group.keyspace;
        keyspace.sizing.learn(&mut self.scratch, keyspace.now());
        self.stats.keyspace = std::mem::take(&mut self.scratch.counters);
        if self.node.is_in_cluster() {
            let keyspace::Counters { hits, misses, changes, .. } = self.stats.keyspace;
            self.node.duties.operations.fetch_add(hits + misses + changes, Relaxed);
        }
        self.node.posts[self.worker].stats.lock().add(&std::mem::take(&mut self.stats));
    }
}

/// Passes on what work touched. Its locks order this with other work on the same keys.
#[inline(never)]
fn follow_trail(node: &Node, db: &mut Db<'_>, depends_on: Seq) {
    let trail = std::mem::take(db.trail());
    for touch in &trail {
        if let Touch::Called(db, words) = touch {
            let words = words.iter().map(Vec::as_slice);
            node.diagnosis.monitors.show(node, (*db, "lua"), words, depends_on);
        }
    }
    node.tracking.handle_trail(node, trail, db.actor().client, depends_on);
}
