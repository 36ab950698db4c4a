//! Which of a process's groups something belongs to.

use keyspace::Seq;

/// A process's membership of one group. Its number is not used again within a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Seat(u16);

impl Seat {
    /// That in a plain group, or in a cluster's directory.
    pub const ROOT: Seat = Seat(0);
    /// A record's number names its seat above these bits, so whatever waits for it knows its gate.
    const RECORD_BITS: u32 = 48;

    #[inline]
    pub(crate) fn of(seq: Seq) -> Seat {
        Seat((seq.0 >> Seat::RECORD_BITS) as u16)
    }

    /// What comes before its first record.
    pub(crate) fn origin(self) -> Seq {
        Seq(u64::from(self.0) << Seat::RECORD_BITS)
    }

    pub(crate) fn next(self) -> Option<Seat> {
        self.0.checked_add(1).map(Seat)
    }
}
