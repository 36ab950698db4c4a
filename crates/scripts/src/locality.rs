//! Which keys a script may reach in a cluster.

use commands::{Error, Result};
use keyspace::{Db, Slot, SlotStanding};

#[derive(Default)]
pub(crate) struct Locality {
    pub may_cross_slots: bool,
    /// That of its declared keys, or else of the first that it used.
    pub slot: Option<Slot>,
}

impl Locality {
    /// `slots` are those of the keys of one command.
    pub fn admit(&mut self, command: &str, slots: &[Slot], db: &Db) -> Result {
        let Some(&slot) = slots.first() else { return Ok(()) };
        if slots.iter().any(|&other| other != slot) {
            return Err(Error::from(format!(
                "ERR Command '{command}' in script attempted to access keys that don't hash to \
                the same slot"
            )));
        }
        if db.standing(slot) != SlotStanding::Owned {
            return Err(Error::new(
                "ERR Script attempted to access a non local key in a cluster node",
            ));
        }
        if !self.may_cross_slots && *self.slot.get_or_insert(slot) != slot {
            return Err(Error::new(
                "ERR Script attempted to access keys that do not hash to the same slot",
            ));
        }
        Ok(())
    }
}
