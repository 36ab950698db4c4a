//! Spilling the victims of a search. As a cache, it deletes those that are not worth a write.

use flash::NoRoom;

use super::Db;
use crate::eviction::{Search, Tenure};
use crate::value::{Sweep, Urge};
use crate::{Key, SlotStanding, StripeSet};

/// What a cache writes to flash. Values that it may not delete are written regardless.
#[derive(Clone, Copy, Debug)]
pub struct Admission {
    /// Whether it may delete only keys with a deadline.
    pub is_volatile: bool,
    /// If so, it writes those that were used again after they came into memory.
    pub may_write: bool,
}

impl Db<'_> {
    /// Takes the victims of `search`, whose stripe is locked, out of memory. Only with an
    /// `admission` does that make effects.
    pub fn spill(&mut self, search: &mut Search, admission: Option<Admission>) {
        let Some(tier) = &self.keyspace.tier else { return };
        let (mut sweep, mut name) = (Sweep::new(tier, Urge::Spill), Vec::new());
        for db in self.locked.stripe_mut(search.stripe).join_search(search) {
            while sweep.effort > 0 && sweep.refusal != Some(NoRoom::Busy) {
                let table = self.locked.stripe_mut(search.stripe).table_mut(db);
                let Some((victim, entry, is_clean)) = table.next_to_spill(search) else { break };
                let is_turned_away = admission.is_some_and(|it| {
                    let is_proven = search.among == Tenure::Settled;
                    !(is_clean || (it.may_write && is_proven))
                        && (entry.deadline.is_some() || !it.is_volatile)
                        && self.keyspace.standings.of_key(db, entry.key) == SlotStanding::Owned
                });
                if is_turned_away {
                    sweep.freed_bytes += entry.bytes();
                    entry.key.clone_into(&mut name);
                    self.delete_victim(db, Key { bytes: &name, hash: victim.hash });
                } else {
                    table.spill(victim, &mut sweep);
                }
            }
        }
        let field = self.locked.stripe(search.stripe).field(search.policy, search.scope);
        (search.findings.field, search.findings.freed_bytes) = (Some(field), sweep.freed_bytes);
        self.used_bytes(StripeSet::single(search.stripe));
    }
}
