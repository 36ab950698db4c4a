//! One attempt to copy some whole slots, up to the moment at which they can be ceded.

use std::time::Duration;

use cluster::{GroupId, Move};
use consensus::probe::{self, Bug};
use consensus::{Moment, NodeId};
use keyspace::{
    Access, Consignment, Damaged, Db, DbIndex, Scratch, SlotSet, SlotStanding, StripeSet,
};
use tracing::warn;

use super::ownership::Attempt;
use super::stream::Stream;
use super::tenure::Tenure;
use crate::Node;

/// A batch ends with the slot in which it passes this size, were all keys of the mean size. It is
/// no more than `checkpoint-log-size`, since it passes through the destination's log.
const BATCH_BYTES: usize = 4 << 20;
/// Slots are paused once a round trip leaves no more changes than this, or after so many.
const PAUSED_BYTES: usize = 128 << 10;
const MOST_ROUNDS: u32 = 8;
/// A pause ends if the destination takes longer than this to confirm it. Each that does doubles
/// the time, up to the second, so that even the slowest disks get there.
const PAUSE_PATIENCE: [Duration; 2] = [Duration::from_millis(40), Duration::from_secs(5)];

#[derive(Clone, Copy)]
pub(super) enum Stage {
    Copying,
    CatchingUp { rounds: u32 },
    Paused { since: Moment },
}

pub(super) enum Headway {
    Made,
    /// It waits for the destination, or for its turn.
    None,
    /// The slots are paused, and the destination has committed all that they hold.
    Complete {
        paused: Moment,
    },
    Failed,
}

pub(super) struct Batch {
    pub to: GroupId,
    pub stream: Stream,
    pub slots: SlotSet,
    pub stage: Stage,
    unsent: Consignment,
    pause_patience: Duration,
}

impl Batch {
    /// `order` has only the slots that are still to go.
    pub fn begin(tenure: &mut Tenure, order: Move, leader: NodeId, serial: u64) -> Option<Batch> {
        let stored_bytes = tenure.node.stored_bytes() as usize;
        let most_bytes = BATCH_BYTES.min(tenure.node.settings().checkpoint_log_size.0 as usize);
        let (slots, _) = tenure.record(|db| {
            let slots = first_slots(db, &order.slots, stored_bytes, most_bytes);
            db.open_tap(&slots);
            slots
        })?;
        let attempt = Attempt { move_id: order.id, term: tenure.term, serial };
        Some(Batch {
            to: order.to,
            stream: Stream::begin(tenure, leader, attempt, slots.clone()),
            slots,
            stage: Stage::Copying,
            unsent: Consignment::default(),
            pause_patience: PAUSE_PATIENCE[0],
        })
    }

    /// When it has to be stepped to end a pause.
    pub fn deadline(&self) -> Option<Moment> {
        if let Stage::Paused { since } = self.stage {
            Some(since + self.pause_patience)
        } else {
            None
        }
    }

    /// Without `may_work` it only sees a pause through.
    pub fn step(&mut self, tenure: &mut Tenure, now: Moment, may_work: bool) -> Headway {
        self.stream.repeat_if_due(tenure, now);
        let headway = match self.stage {
            Stage::Paused { since } if self.stream.is_stored() => {
                Some(Headway::Complete { paused: since })
            }
            Stage::Paused { since } if now >= since + self.pause_patience => {
                self.resume(&tenure.node, false);
                self.pause_patience = PAUSE_PATIENCE[1].min(2 * self.pause_patience);
                Some(Headway::Made)
            }
            Stage::Paused { .. } => Some(Headway::None),
            _ if !may_work || !self.stream.has_room() => Some(Headway::None),
            _ if !self.unsent.is_empty() => self.send(tenure, false),
            Stage::Copying => self.copy(tenure),
            // The cession would wait in the log behind the deletion of the last batch.
            _ if !self.stream.is_stored() || !tenure.leftovers.is_done() => Some(Headway::None),
            Stage::CatchingUp { rounds } => self.catch_up(tenure, rounds),
        };
        headway.unwrap_or(Headway::Failed)
    }

    fn copy(&mut self, tenure: &mut Tenure) -> Option<Headway> {
        let ((has_more, drained), _) = tenure.record(|db| (db.copy_step(), db.drain_tap()))?;
        self.unsent = drained?;
        if !has_more {
            self.stage = Stage::CatchingUp { rounds: 0 };
        }
        Some(Headway::Made)
    }

    fn catch_up(&mut self, tenure: &mut Tenure, rounds: u32) -> Option<Headway> {
        let (drained, _) = tenure.record(|db| {
            let changes = db.drain_tap()?;
            let is_near = changes.change_bytes() <= PAUSED_BYTES || rounds >= MOST_ROUNDS;
            is_near.then(|| db.set_standing(&self.slots, SlotStanding::Paused));
            Some((changes, is_near))
        })?;
        let is_paused;
        (self.unsent, is_paused) = drained?;
        if probe::is_planted(Bug::MoveDropsLastChanges) {
            self.unsent = Consignment::default();
        }
        if !is_paused {
            self.stage = Stage::CatchingUp { rounds: rounds + 1 };
            return Some(Headway::Made);
        }
        self.stage = Stage::Paused { since: tenure.node.host.now() };
        // Even an empty parcel shows that the destination has not been flushed before the pause.
        self.send(tenure, true)?;
        while !self.unsent.is_empty() {
            self.send(tenure, true)?;
        }
        Some(Headway::Made)
    }

    fn send(&mut self, tenure: &Tenure, is_urgent: bool) -> Option<Headway> {
        let parcel = self.unsent.next_parcel().inspect_err(|damaged| {
            let key = damaged.key.as_deref().map(Damaged::show_key).unwrap_or_default();
            warn!("the key {key} cannot move, since its value cannot be read from flash");
        });
        let parcel = parcel.ok()?;
        tenure.node.move_figures().count_sent(parcel.len());
        self.stream.send(tenure, parcel.into(), is_urgent);
        Some(Headway::Made)
    }

    /// Serves its slots again. The node need not lead any more.
    fn resume(&mut self, node: &Node, closes_tap: bool) {
        let mut scratch = Scratch::new(0);
        let mut db = node.group.keyspace.lock(StripeSet::ALL, Access::UPKEEP, &mut scratch);
        if let Stage::Paused { since } = self.stage {
            let still_owned = self.slots.intersection(&node.ownership().owned);
            db.set_standing(&still_owned, SlotStanding::Owned);
            node.move_figures().note_pause(node.host.now().since(since));
            self.stage = Stage::CatchingUp { rounds: 0 };
        }
        closes_tap.then(|| db.close_tap());
        drop(db);
        node.notify();
    }

    /// The destination deletes what it has got when the next attempt begins.
    pub fn abandon(mut self, node: &Node) {
        self.resume(node, true);
        node.move_figures().count_restart();
    }
}

/// Those of `slots` that make the next batch. All of the group's keys take `stored_bytes`.
fn first_slots(
    db: &mut Db<'_>,
    slots: &SlotSet,
    stored_bytes: usize,
    most_bytes: usize,
) -> SlotSet {
    db.select(DbIndex::FIRST);
    let key_bytes = stored_bytes / db.census(DbIndex::FIRST).keys.max(1);
    let mut bytes = 0;
    let fits = |&slot: &_| {
        let before = bytes;
        bytes += db.count_in_slot(slot) * key_bytes;
        before < most_bytes
    };
    slots.iter().take_while(fits).collect()
}
