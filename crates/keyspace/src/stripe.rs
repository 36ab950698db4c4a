//! Everything under one lock: a share of each database's keys.

use std::sync::Arc;

use crate::eviction::{Field, Policy, Scope, Search};
use crate::marks::Marks;
use crate::recent_writes::RecentWrites;
use crate::table::{Table, Thrift};
use crate::tier::Tier;
use crate::{DATABASES, DbIndex, HashSeed, KeyHash, Litter, Prefetch, Repacker, SnapshotSlice};

pub(crate) struct Stripe {
    seed: HashSeed,
    litter: Litter,
    tier: Option<Arc<Tier>>,
    tables: [Option<Box<Table>>; DATABASES + 1],
    /// Flushed tables, which are freed a little at a time once no snapshot or listing needs them.
    discarded: Vec<Table>,
    pub recent: RecentWrites,
    pub marks: Marks,
    /// The last CAS token that this node gave one of its keys.
    pub last_cas: u64,
    /// Whether its tables remember how keys are used.
    is_ranked: bool,
}

impl Stripe {
    pub fn new(seed: HashSeed, litter: Litter, tier: Option<Arc<Tier>>) -> Stripe {
        let tables = Default::default();
        Stripe {
            seed,
            litter,
            tier,
            tables,
            discarded: Vec::new(),
            recent: RecentWrites::default(),
            marks: Marks::default(),
            last_cas: 0,
            is_ranked: false,
        }
    }

    #[inline]
    pub fn table(&self, db: DbIndex) -> Option<&Table> {
        self.tables[db.slot()].as_deref()
    }

    /// Fires the marks of `db`, whose keys are about to go, and those of `successor` to replace them.
    pub fn fire_marks(
        &mut self,
        db: DbIndex,
        successor: Option<DbIndex>,
        wake: impl FnMut(KeyHash),
    ) {
        let table = successor.and_then(|db| self.tables[db.slot()].as_deref());
        let arrives = |hash: KeyHash| {
            let mut is_found = false;
            if let Some(table) = table.filter(|table| table.census().keys > 0) {
                table.scan(hash.position(), |entry| is_found |= self.seed.hash(entry.key) == hash);
            }
            is_found
        };
        self.marks.fire_all(db, arrives, wake);
    }

    /// Makes the table if it is not there yet.
    #[inline]
    pub fn table_mut(&mut self, db: DbIndex) -> &mut Table {
        self.tables[db.slot()].get_or_insert_with(|| {
            let tier = self.tier.clone().filter(|_| db != DbIndex::SYSTEM);
            let mut table = Box::new(Table::new(self.seed, tier).littering(&self.litter));
            table.set_ranked(self.is_ranked && db != DbIndex::SYSTEM);
            table
        })
    }

    #[inline]
    pub fn existing_table_mut(&mut self, db: DbIndex) -> Option<&mut Table> {
        self.tables[db.slot()].as_deref_mut()
    }

    pub fn set_ranked(&mut self, is_ranked: bool) {
        self.is_ranked = is_ranked;
        self.tables_mut()
            .for_each(|(db, table)| table.set_ranked(is_ranked && db != DbIndex::SYSTEM));
    }

    /// The server's own keys never give way.
    pub fn field(&self, policy: Policy, scope: Scope) -> Field {
        let tables = DbIndex::selectable().filter_map(|db| self.table(db));
        tables.fold(Field::default(), |sum, table| sum + table.field(policy, scope))
    }

    /// Gives the databases whose tables take part. They come first by turns, since a search may end early.
    pub fn join_search(&mut self, search: &mut Search) -> impl Iterator<Item = DbIndex> + use<> {
        let mut joined = [None; DATABASES + 1];
        for (db, table) in self.tables_mut().filter(|(db, _)| *db != DbIndex::SYSTEM) {
            table.join_search(search);
            joined[db.slot()] = Some(db);
        }
        joined.rotate_left(search.random.usize(..=DATABASES));
        joined.into_iter().flatten()
    }

    pub fn tables_mut(&mut self) -> impl Iterator<Item = (DbIndex, &mut Table)> {
        DbIndex::all()
            .zip(&mut self.tables)
            .filter_map(|(db, table)| Some((db, table.as_deref_mut()?)))
    }

    #[inline(always)]
    pub fn prefetch(&self, db: DbIndex, hash: KeyHash, what: Prefetch) {
        if what == Prefetch::BucketAndLastWrite {
            self.recent.prefetch(hash);
        }
        if let Some(table) = self.table(db) {
            table.prefetch(hash, what);
        }
    }

    /// The memory of its tables, flushed ones included.
    pub fn bytes(&self) -> usize {
        let tables = self.tables.iter().flatten().map(Box::as_ref).chain(&self.discarded);
        tables.map(|table| table.census().bytes).sum()
    }

    /// The part of its memory that only a deletion would free.
    pub fn used_bytes(&self) -> usize {
        size_of::<Stripe>()
            + self.tables.iter().flatten().map(|table| table.used_bytes()).sum::<usize>()
    }

    pub fn discarded_keys(&self) -> usize {
        self.discarded.iter().map(|table| table.census().keys).sum()
    }

    pub fn dirty_chunk_bytes(&self) -> usize {
        self.tables.iter().flatten().map(|table| table.dirty_chunk_bytes()).sum()
    }

    pub fn spillable_bytes(&self) -> usize {
        self.tables.iter().flatten().map(|table| table.spillable_bytes()).sum()
    }

    pub fn flush(&mut self, db: DbIndex) {
        const FREED_AT_ONCE_BYTES: usize = 64 << 10;
        let Some(table) = self.tables[db.slot()].take() else { return };
        if table.is_needed() || table.census().bytes > FREED_AT_ONCE_BYTES {
            self.discarded.push(*table);
        }
    }

    pub fn swap(&mut self, first: DbIndex, second: DbIndex) {
        self.tables.swap(first.slot(), second.slot());
    }

    /// Gives back about a page of memory. False if there is none to give.
    pub fn reclaim_step(&mut self) -> bool {
        self.walkable().for_each(Table::drop_abandoned_listings);
        if let Some(at) = self.discarded.iter().position(|table| !table.is_needed()) {
            if !self.discarded[at].dismantle_step() {
                self.discarded.swap_remove(at);
            }
            return true;
        }
        self.tables_mut().any(|(_, table)| table.compact_step(Thrift::Loose))
    }

    /// True once `repacker` is through all its tables.
    pub fn repack(&mut self, repacker: &mut Repacker) -> bool {
        while let Some(table) = self.tables.get_mut(repacker.table) {
            if table.as_mut().is_some_and(|table| !table.repack(repacker)) {
                return false;
            }
            (repacker.table, repacker.place, repacker.cell) = (repacker.table + 1, 0, None);
        }
        true
    }

    /// True once the stripe has given all that the snapshot needs of it.
    pub fn snapshot_step(&mut self, slice: &mut SnapshotSlice) -> bool {
        self.walkable().for_each(|table| table.walk_step(slice));
        self.walkable().all(|table| !table.is_walking())
    }

    pub fn cancel_snapshot(&mut self) {
        self.walkable().for_each(Table::cancel_walk);
    }

    pub fn walkable(&mut self) -> impl Iterator<Item = &mut Table> {
        self.tables.iter_mut().flatten().map(Box::as_mut).chain(&mut self.discarded)
    }
}
