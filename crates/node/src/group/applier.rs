//! Brings the keyspace up to the committed log: at a start, on a follower, and after a leader's
//! records were lost.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use consensus::probe::{self, Bug, Path};
use consensus::{Bell, Checkpoint, Entries, Error, Position, Result};
use keyspace::{Access, Damaged, Db, Listening, STRIPES, Scratch, StripeSet, Unloadable};
use tracing::{info, warn};

use super::Input;
use super::records::{self, Assembler};
use crate::Node;

/// About how much is applied under one taking of the locks.
const STEP_BYTES: usize = 512 << 10;

pub struct Applier {
    node: Arc<Node>,
    entries: Arc<Entries>,
    assembler: Assembler,
    scratch: Scratch,
    seen_releases: u64,
    /// While reloading: the index at which the keyspace is again as far as it was.
    reload_through: u64,
    /// What a record ran into on flash. Nothing more is applied until that has been repaired.
    damage: Option<Error>,
}

impl Applier {
    pub(crate) fn new(node: Arc<Node>, entries: Arc<Entries>) -> Applier {
        Applier {
            node,
            entries,
            assembler: Assembler::default(),
            scratch: Scratch::new(0),
            seen_releases: 0,
            reload_through: 0,
            damage: None,
        }
    }

    pub fn bell(&self) -> &Bell {
        &self.node.group.applier_bell
    }

    /// Applies some entries, and says whether there were any. After an error the node must stop.
    pub fn step(&mut self) -> Result<bool> {
        let node = self.node.clone();
        let group = &node.group;
        group.applier_bell.reset();
        node.release_memory_if_called(&mut self.seen_releases);
        // In this order: the sequencer moves `applied` past its own entries before it asks for more.
        let (through, applied) = (group.apply_through.load(SeqCst), group.applied.load(SeqCst));
        let began = node.host.now();
        if group.repair.is_reload_due.load(SeqCst) {
            self.reload(through.max(applied))?;
            group.repair.completed.fetch_add(1, SeqCst);
            group.repair.is_reload_due.store(false, SeqCst);
            info!("the damaged data has been replaced by another member's");
        } else if self.damage.is_some() {
            return self.await_repair();
        } else if applied >= through {
            return Ok(false);
        } else if self.has_lost_records() || !self.apply(applied + 1, through)? {
            self.reload(through)?;
        }
        node.feed.handle_progress();
        node.spill_now(&mut self.scratch)?;
        node.record_job("the applying of the log", began);
        // A follower's sequencer ticks often enough, unless someone waits for this.
        let is_awaited = group.read_ticket.load(SeqCst) != group.readable_ticket.load(SeqCst);
        if is_awaited || !node.is_loaded() || group.view.lock().leader == Some(node.id()) {
            group.inputs.bell.ring();
        }
        Ok(true)
    }

    /// Loads the current checkpoint, if any, into an empty keyspace.
    pub(crate) fn load_checkpoint(&mut self) -> Result {
        let (group, mut position) = (&self.node.group, Position::default());
        if let Some(checkpoint) = self.entries.checkpoint() {
            if !checkpoint.pins.is_empty() {
                probe::reach(Path::SegmentsLoaded);
            }
            group.flash.iter().for_each(|flash| flash.begin_adoption());
            load(&self.node, &checkpoint)?;
            group.flash.iter().for_each(|flash| flash.end_adoption());
            group.keyspace.advance_clock(checkpoint.time);
            position = checkpoint.position();
        }
        self.arrive(Some(position), position.index, |_| Ok(()))
    }

    /// Gives the damage as an error if no other member can help.
    fn await_repair(&mut self) -> Result<bool> {
        let group = &self.node.group;
        let is_alone = group.view.lock().membership.members.len() < 2;
        match self.damage.take_if(|_| is_alone || group.repair.is_stuck()) {
            Some(damage) => return Err(damage),
            None if !group.repair.is_under_way() => group.inputs.send(Input::Damage),
            None => {}
        }
        Ok(false)
    }

    /// Whether this node ran records as leader that did not commit before the next leader's entry.
    fn has_lost_records(&mut self) -> bool {
        let group = &self.node.group;
        if group.exact_position.lock().is_some() || probe::is_planted(Bug::NoReloadAfterLostRecords)
        {
            return false;
        }
        // With all locks held, no command of the ended term is still running.
        let _all = group.keyspace.lock(StripeSet::ALL, Access::UPKEEP, &mut self.scratch);
        group.journal.last() > group.gate.passage().committed
    }

    /// False if the log no longer has the entry at `first`.
    fn apply(&mut self, first: u64, through: u64) -> Result<bool> {
        let (mut whole, mut bytes, mut last, mut exact) = (Vec::new(), 0, first - 1, None);
        let unreadable = |index| Error::Unreadable(format!("the log near entry {index}"));
        while last < through && bytes < STEP_BYTES {
            let Some((term, entry)) = self.entries.records(last + 1)? else { return Ok(false) };
            (last, bytes) = (last + 1, bytes + entry.len().max(64));
            whole.extend(self.assembler.add(term, entry).or(Err(unreadable(last)))?);
            if !self.assembler.is_within_record() {
                exact = Some(Position { index: last, term });
            }
        }
        let mut effects = Vec::new();
        for entry in &whole {
            let time = records::split(entry, |_, record| effects.push(record))
                .or(Err(unreadable(last)))?;
            self.node.group.keyspace.advance_clock(time);
        }
        #[cfg(feature = "simulation")]
        self.node.host.observe_replay(&effects);
        let node = self.node.clone();
        let arrived = self.arrive(exact, last, |db| {
            db.replay(effects.iter().copied(), node.workers())
                .map_err(|error| unloadable(error, format!("the log near entry {last}")))?;
            if db.listening().contains(Listening::TRACKING) {
                node.tracking.handle_records(&node, &effects);
            }
            Ok(())
        });
        match arrived {
            Err(damage @ Error::Storage(storage::Error::Damaged { .. })) => {
                self.damage = Some(damage)
            }
            other => other?,
        }
        Ok(true)
    }

    /// Does `work` and moves to the index `applied`, as one step for whoever takes the locks.
    fn arrive(
        &mut self,
        exact: Option<Position>,
        applied: u64,
        work: impl FnOnce(&mut Db<'_>) -> Result,
    ) -> Result {
        let group = &self.node.group;
        let mut db = group.keyspace.lock(StripeSet::ALL, Access::UPKEEP, &mut self.scratch);
        work(&mut db).inspect_err(|_| {
            // Half of it is done, which nobody may see.
            group.is_reloading.store(true, SeqCst);
            *group.exact_position.lock() = None;
        })?;
        db.used_bytes(StripeSet::ALL);
        crate::Upstream::enforce(&mut db);
        self.node.enforce_ownership(&mut db)?;
        // What is replayed at a start or a reload was published long ago.
        let is_live = self.node.is_loaded() && !group.is_reloading.load(SeqCst);
        for message in db.take_published().into_iter().filter(|_| is_live) {
            self.node.publish(message, None);
        }
        if exact.is_some() {
            *group.exact_position.lock() = exact;
        }
        group.is_reloading.store(applied < self.reload_through, SeqCst);
        self.node.access.refresh(&self.node, &mut db);
        self.node.refresh_map(&mut db)?;
        group.applied.store(applied, SeqCst);
        Ok(())
    }

    fn reload(&mut self, through: u64) -> Result {
        let group = &self.node.group;
        probe::reach(Path::Reloaded);
        info!("loading the committed state anew");
        let mut db = group.keyspace.lock(StripeSet::ALL, Access::UPKEEP, &mut self.scratch);
        db.reset();
        group.is_reloading.store(true, SeqCst);
        self.node.access.refresh(&self.node, &mut db);
        *group.exact_position.lock() = None;
        group.journal.discard();
        if group.journal.last() > group.gate.passage().committed {
            probe::reach(Path::RecordsLost);
            group.gate.give_up(group.journal.last());
        }
        drop(db);
        self.node.notify();
        // Freeing first keeps the peak at one copy of the data.
        (0..STRIPES).for_each(|stripe| while group.keyspace.reclaim_step(stripe) {});
        // Damage to what has just been dropped needs no repair.
        group.flash.iter().for_each(|flash| _ = flash.poll_damage());
        (self.assembler, self.reload_through, self.damage) = (Assembler::default(), through, None);
        self.load_checkpoint()?;
        self.node.tracking.invalidate_everything(&self.node);
        Ok(())
    }
}

/// Each lane of a checkpoint is one stripe, so threads load lanes without meeting.
fn load(node: &Node, checkpoint: &Checkpoint) -> Result {
    let (keyspace, threads) = (&node.group.keyspace, node.workers());
    let (lanes, next) = (checkpoint.file.lanes(), AtomicUsize::new(0));
    let work = || {
        let (mut block, mut scratch) = (Vec::new(), Scratch::new(0));
        while let Some(&lane) = lanes.get(next.fetch_add(1, SeqCst)) {
            let mut blocks = checkpoint.file.lane(lane);
            while blocks.read_next(&mut block)? {
                keyspace.load(lane.into(), &block).map_err(|error| {
                    unloadable(
                        error,
                        format!("the checkpoint at index {}", checkpoint.position().index),
                    )
                })?;
                node.spill_now(&mut scratch)?;
            }
        }
        Ok(())
    };
    // A small checkpoint loads faster than a thread starts.
    let helpers = (threads - 1).min((checkpoint.file.bytes() >> 20) as usize);
    std::thread::scope(|scope| {
        let helpers = Vec::from_iter((0..helpers).map(|_| scope.spawn(work)));
        let own = work();
        helpers
            .into_iter()
            .try_for_each(|helper| helper.join().expect("a panic ends the process"))?;
        own
    })
}

pub(crate) fn unloadable(error: Unloadable, what: String) -> Error {
    match error {
        Unloadable::Malformed(_) => Error::Unreadable(what),
        Unloadable::Storage(error) => error.into(),
        Unloadable::Damaged(damaged) => {
            let key = damaged.key.as_deref().map(Damaged::show_key).unwrap_or_default();
            warn!("{what} needs the value of the key {key}, which cannot be read from flash");
            storage::Error::from(damaged.damage).into()
        }
    }
}
