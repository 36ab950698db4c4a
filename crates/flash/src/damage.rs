//! A record that cannot be read.

use std::fmt;
use std::path::PathBuf;

use crate::Flash;
use crate::segment::Health;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub file: PathBuf,
    pub offset: u64,
    pub problem: &'static str,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is damaged at offset {}: {}", self.file, self.offset, self.problem)
    }
}

impl std::error::Error for Damage {}

impl From<Damage> for storage::Error {
    fn from(Damage { file, offset, problem }: Damage) -> storage::Error {
        storage::Error::Damaged { path: file, offset, problem }
    }
}

impl Flash {
    /// The latest damage that any read has met since the last call.
    pub fn poll_damage(&self) -> Option<Damage> {
        self.ledger.lock().damage.take()
    }

    /// Whether any segment that has been found damaged is still there.
    pub fn has_damage(&self) -> bool {
        self.ledger.lock().segments.iter().any(|(_, it)| it.health != Health::Sound)
    }

    /// Every [`Damage`] is made here, so none goes uncounted or unrepaired.
    pub(crate) fn note_damage(&self, segment: u64, offset: u64, problem: &'static str) -> Damage {
        let damage = Damage { file: self.files.path_of(segment), offset, problem };
        self.change(|ledger| {
            if let Some(slot) = ledger.segments.find(segment)
                && ledger.segments[slot].health == Health::Sound
            {
                ledger.segments[slot].health = Health::Damaged;
                ledger.seal_if(|head| head.id == segment);
            }
            ledger.stats.damaged_reads += 1;
            ledger.damage = Some(damage.clone());
            ledger.should_wake = true;
        });
        damage
    }
}
