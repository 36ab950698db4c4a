//! How a member whose flash is damaged comes to load another member's copy.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use consensus::Replica;

use super::Group;

/// A repair, as the parts other than the sequencer see it.
#[derive(Default)]
pub(crate) struct Repair {
    is_possible: AtomicBool,
    is_under_way: AtomicBool,
    is_stuck: AtomicBool,
    /// The current checkpoint is sound, and the applier is to load it. Nothing is served until then.
    pub(super) is_reload_due: AtomicBool,
    pub completed: AtomicU64,
}

impl Repair {
    /// Whether a request that has met damage should wait and be tried again. If not, it fails.
    pub fn is_expected(&self) -> bool {
        self.is_possible.load(SeqCst)
    }

    /// Whether the other members have been asked for long, in vain.
    pub fn is_stuck(&self) -> bool {
        self.is_stuck.load(SeqCst)
    }

    /// No checkpoint is written meanwhile: it would carry the damage on, past the borrowed one.
    pub fn is_under_way(&self) -> bool {
        self.is_under_way.load(SeqCst)
    }
}

/// The sequencer's side.
#[derive(Default)]
pub(super) struct Repairer {
    /// The sound checkpoint is there, but this node's own term has yet to end.
    is_replaced: bool,
    /// A leader hands over once for each repair, so that two damaged members do not take turns.
    pub wants_handover: bool,
}

impl Repairer {
    pub fn handle_damage(&mut self, group: &Group, replica: &mut Replica) {
        // What is about to be dropped needs no repair.
        if !self.awaits_reload(group) {
            self.wants_handover |= replica.begin_repair() && replica.is_leader();
        }
    }

    pub fn awaits_reload(&self, group: &Group) -> bool {
        self.is_replaced || group.repair.is_reload_due.load(SeqCst)
    }

    /// `own_term` is the term whose entries are in the keyspace ahead of the applier, if any. Says
    /// whether a waiting request could care.
    pub fn advance(&mut self, group: &Group, replica: &mut Replica, own_term: Option<u64>) -> bool {
        if replica.poll_repaired() {
            self.is_replaced = true;
            if replica.is_leader() && own_term == Some(replica.term()) {
                replica.step_down("its data must be loaded anew");
            }
        }
        if self.is_replaced && own_term.is_none() {
            self.is_replaced = false;
            group.repair.is_reload_due.store(true, SeqCst);
            group.applier_bell.ring();
        }
        let is_stuck = replica.is_repairing() && !replica.can_repair();
        if is_stuck && !group.flash.as_ref().is_some_and(|flash| flash.has_damage()) {
            replica.cancel_repair();
        }
        // A leader whose applier has met the damage cannot serve at all.
        self.wants_handover = replica.is_leader()
            && replica.is_repairing()
            && (self.wants_handover || group.is_reloading.load(SeqCst));
        let is_possible = replica.can_repair();
        let is_under_way = (replica.is_repairing() && is_possible) || self.awaits_reload(group);
        publish(&group.repair.is_under_way, is_under_way);
        if publish(&group.repair.is_stuck, is_stuck) {
            group.applier_bell.ring();
        }
        publish(&group.repair.is_possible, is_possible)
    }
}

/// Says whether it was news.
fn publish(flag: &AtomicBool, value: bool) -> bool {
    flag.load(SeqCst) != value && flag.swap(value, SeqCst) != value
}
