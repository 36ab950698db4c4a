//! On a leader: the blocked commands of the whole group, in the order of their arrival.
//!
//! Nothing here is replicated. Each origin sends its order again every second, and to any new
//! leader, so a waiter that is not renewed belongs to a node that is gone.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use consensus::{Moment, NodeId};
use keyspace::{DbIndex, KeyHash, Kind};

use crate::peer::{Blocked, Order, OrderId};

pub(super) const RENEWAL_PERIOD: Duration = Duration::from_secs(1);
const LIFETIME: Duration = Duration::from_secs(3);

type Slot = (NodeId, u32, u32);

#[derive(Clone)]
pub(super) struct Waiter {
    pub origin: NodeId,
    pub order: Order,
    pub blocked: Blocked,
    pub kind: Kind,
    pub wakes_on_loss: bool,
    pub renewed: Moment,
}

impl Waiter {
    pub fn is_stale(&self, now: Moment) -> bool {
        now.since(self.renewed) > LIFETIME
    }
}

/// Which of a key's waiters are meant.
#[derive(Clone, Copy)]
pub(super) enum Among {
    All,
    /// Those whose wait ends if the key is gone.
    WokenByLoss,
}

#[derive(Default)]
pub(crate) struct Waiters {
    /// With its place in the order, and its keys.
    by_slot: BTreeMap<Slot, (Waiter, u64, Vec<KeyHash>)>,
    /// By [`Among`].
    queues: [BTreeMap<(DbIndex, KeyHash, u64), Slot>; 2],
    arrivals: u64,
}

fn slot(origin: NodeId, id: OrderId) -> Slot {
    (origin, id.worker, id.slot)
}

impl Waiters {
    /// Whichever order of that slot is waiting.
    pub(super) fn get_mut(&mut self, origin: NodeId, id: OrderId) -> Option<&mut Waiter> {
        self.by_slot.get_mut(&slot(origin, id)).map(|(waiter, ..)| waiter)
    }

    pub(super) fn renew(&mut self, origin: NodeId, id: OrderId, now: Moment) {
        if let Some(waiter) = self.get_mut(origin, id).filter(|waiter| waiter.order.id == id) {
            waiter.renewed = now;
        }
    }

    /// Puts it last in the queue of each of its keys.
    pub(super) fn push(&mut self, waiter: Waiter, keys: Vec<KeyHash>) {
        let slot = slot(waiter.origin, waiter.order.id);
        self.remove_slot(slot);
        self.arrivals += 1;
        for queues in &mut self.queues[..=usize::from(waiter.wakes_on_loss)] {
            queues.extend(keys.iter().map(|&key| ((waiter.order.db, key, self.arrivals), slot)));
        }
        self.by_slot.insert(slot, (waiter, self.arrivals, keys));
    }

    /// Removes the order `id`, or an earlier one of its slot.
    pub(super) fn remove(&mut self, origin: NodeId, id: OrderId) {
        if self.get_mut(origin, id).is_some_and(|waiter| waiter.order.id.serial <= id.serial) {
            self.remove_slot(slot(origin, id));
        }
    }

    /// The first waiter for a key whose place is after `place`, and its own place.
    pub(super) fn next(
        &self,
        among: Among,
        db: DbIndex,
        key: KeyHash,
        place: u64,
    ) -> Option<(u64, Waiter)> {
        let (&(.., place), slot) =
            self.queues[among as usize].range((db, key, place + 1)..=(db, key, u64::MAX)).next()?;
        Some((place, self.by_slot[slot].0.clone()))
    }

    /// How many keys are waited for, and how many of those by a command that their loss would wake.
    pub fn key_counts(&self) -> [usize; 2] {
        let count = |queues: &BTreeMap<_, _>| {
            BTreeSet::from_iter(queues.keys().map(|&(db, key, _)| (db, key))).len()
        };
        self.queues.each_ref().map(count)
    }

    pub(super) fn remove_stale(&mut self, now: Moment) {
        let stale = self.by_slot.iter().filter(|(_, (waiter, ..))| waiter.is_stale(now));
        Vec::from_iter(stale.map(|(&slot, _)| slot))
            .into_iter()
            .for_each(|slot| self.remove_slot(slot));
    }

    fn remove_slot(&mut self, slot: Slot) {
        if let Some((waiter, place, keys)) = self.by_slot.remove(&slot) {
            for queues in &mut self.queues {
                keys.iter().for_each(|&key| _ = queues.remove(&(waiter.order.db, key, place)));
            }
        }
    }
}
