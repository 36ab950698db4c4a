//! What decides whether a command may run, and whether its reply has to wait.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use commands::{Error, Flags, Spec};
use consensus::Moment;
use keyspace::{Db, Mirroring, Seq, StripeSet};
use wire::Batch;

use super::ScriptKind;
use crate::group::Passage;
use crate::{Durability, Node, Settings};

const OUT_OF_MEMORY: Error = Error::new("OOM command not allowed when used memory > 'maxmemory'.");
const DISK_FULL: Error = Error::new(
    "MISCONF The disk is full, so commands that may need more room are refused. Reads and deletes still work.",
);

/// The node as it was when a step began, which is after the step's requests arrived.
pub(super) struct Conditions {
    pub now: Moment,
    pub passage: Passage,
    pub settings: Arc<Settings>,
    pub has_lease: bool,
    pub is_loaded: bool,
    pub is_in_cluster: bool,
    /// A script that has run for too long.
    pub busy_with: Option<ScriptKind>,
    /// A reply of this size is logged.
    pub large_reply_bytes: usize,
    is_disk_full: bool,
    /// What the keyspace may use, if memory has a limit.
    pub budget_bytes: Option<usize>,
    /// Whether replies wait for commits. With asynchronous durability they seldom do.
    is_gated: bool,
    are_writes_paused: bool,
    is_all_paused: bool,
}

impl Conditions {
    pub fn of(node: &Node) -> Conditions {
        let (group, now, settings) = (&node.group, node.host.now(), node.settings());
        Conditions {
            now,
            passage: group.gate.passage(),
            budget_bytes: node.memory.budget_bytes(&settings),
            large_reply_bytes: settings.large_reply_bytes.try_into().unwrap_or(usize::MAX),
            settings,
            busy_with: node.scripts.busy_with(node),
            has_lease: group.has_lease(now),
            is_loaded: node.root().is_loaded(),
            is_in_cluster: node.is_in_cluster(),
            is_disk_full: group.is_disk_full(),
            is_gated: node.durability == Durability::Sync || group.gate.is_behind.load(Relaxed),
            are_writes_paused: now.0 < node.pause.writes_until.load(Relaxed),
            is_all_paused: now.0 < node.pause.all_until.load(Relaxed),
        }
    }

    #[inline]
    pub fn is_paused(&self, spec: &Spec) -> bool {
        self.is_all_paused || (self.are_writes_paused && spec.may_write())
    }

    /// Whether a reply that depends on `seq` has to wait.
    #[inline]
    pub fn must_hold(&self, seq: Seq) -> bool {
        self.is_gated && seq != Seq::NONE
    }

    #[inline]
    pub fn is_any_paused(&self) -> bool {
        self.is_all_paused || self.are_writes_paused
    }

    /// Checked before a command runs, so that a refusal means that nothing happened.
    #[inline]
    pub fn admit(&self, spec: &Spec, node: &Node, db: &Db<'_>) -> Result<(), Error> {
        if db.mirroring() != Mirroring::Off {
            crate::upstream::admit(spec, db.mirroring())?;
        }
        match spec.flags.contains(Flags::DENYOOM) {
            true => self.shortage(node).map_or(Ok(()), Err),
            false => Ok(()),
        }
    }

    /// Likewise when a transaction queues it, as far as this node can tell. EXEC checks again.
    pub fn admit_to_queue(&self, spec: &Spec, node: &Node) -> Result<(), Error> {
        let is_over = spec.flags.contains(Flags::DENYOOM)
            && node.group.is_serving()
            && self.is_out_of_memory(node);
        if is_over { Err(OUT_OF_MEMORY) } else { Ok(()) }
    }

    /// Why there is no room for more data, if there is none.
    #[inline]
    pub fn shortage(&self, node: &Node) -> Option<Error> {
        match self.is_disk_full {
            true => Some(DISK_FULL),
            false => self.is_out_of_memory(node).then_some(OUT_OF_MEMORY),
        }
    }

    /// Whether a run of commands should end before `spec`, so that room can be made for it.
    #[inline]
    pub fn wants_room(&self, spec: &Spec, node: &Node) -> bool {
        self.is_over_budget(node) && spec.may_write() && self.can_make_room(node)
    }

    /// While room can be made, work that has begun may go over the budget by its own size.
    #[inline]
    fn is_out_of_memory(&self, node: &Node) -> bool {
        self.is_over_budget(node)
            && (!self.can_make_room(node) || node.memory.is_exhausted.load(Relaxed))
    }

    #[inline]
    pub fn is_over_budget(&self, node: &Node) -> bool {
        self.budget_bytes.is_some_and(|budget| node.group.keyspace.last_used_bytes() > budget)
    }

    fn can_make_room(&self, node: &Node) -> bool {
        let keyspace = &node.group.keyspace;
        keyspace.is_tiered()
            || (self.settings.maxmemory_policy.eviction().is_some()
                && keyspace.mirroring() == Mirroring::Off)
    }

    /// Counts what a command did to `stripes`, for the admission of the next.
    #[inline]
    pub fn account(&self, spec: &Spec, stripes: StripeSet, db: &Db<'_>) {
        if self.budget_bytes.is_some() && spec.may_write() {
            db.used_bytes(stripes);
        }
    }

    /// Whether even the brief commands of a batch are each to be timed and measured.
    #[inline]
    pub fn measures_all(&self, batch: &Batch) -> bool {
        /// No brief command takes this long, unless its batch has many bytes.
        const BRIEF_MICROS: i64 = 1000;
        const BRIEF_BYTES: u64 = 256 << 10;
        let Settings { slow_micros, large_request_bytes, .. } = *self.settings;
        let large_bytes =
            large_request_bytes.try_into().map_or(BRIEF_BYTES, |it| BRIEF_BYTES.min(it));
        batch.len() == 1
            || (0..BRIEF_MICROS).contains(&slow_micros)
            || batch.consumed_by(batch.len()) as u64 >= large_bytes
    }

    /// In the units of [`commands::Slicer`].
    #[inline]
    pub fn slice_work(&self) -> usize {
        self.settings.slice_micros as usize * 1000
    }

    /// How much a slice copies.
    #[inline]
    pub fn slice_bytes(&self) -> usize {
        commands::Slicer::bytes_for(self.slice_work())
    }

    pub fn reader_limit_bytes(&self) -> usize {
        let share =
            if self.budget_bytes.is_some() { self.settings.maxmemory.0 / 4 } else { u64::MAX };
        self.settings.slow_reader_limit.0.min(share) as usize
    }

    pub fn query_limit_bytes(&self) -> usize {
        self.settings.client_query_buffer_limit.0 as usize
    }

    pub fn reply_limit_bytes(&self) -> usize {
        self.settings.client_reply_buffer_limit.0 as usize
    }
}
