//! Keys, their hashes, and the stripes and databases that they belong to.

use std::fmt;

use siphasher::sip::SipHasher13;

use crate::Slot;
use crate::codec::{Malformed, Put, Reader};

/// How many databases clients can select.
pub const DATABASES: usize = 16;
/// How many locks the keyspace is split under.
pub const STRIPES: usize = 1 << STRIPE_BITS;
pub(crate) const STRIPE_BITS: u32 = 6;
const SLOT_BITS: u32 = crate::SLOTS.ilog2();
/// Where keys lie by slot, so many top bits of a position tell a stripe's slots apart.
pub(crate) const SLOT_POSITION_BITS: u32 = SLOT_BITS - STRIPE_BITS;

/// One of the databases that clients select, or the server's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DbIndex(u8);

impl DbIndex {
    /// Holds replicated state that is not clients' data. Being a database gives that state the
    /// same logging, gating and checkpoints; no client can select or flush it.
    pub const SYSTEM: DbIndex = DbIndex(0);
    pub const FIRST: DbIndex = DbIndex(1);

    /// The database that clients know by `number`.
    pub fn numbered(number: i64) -> Option<DbIndex> {
        (0..DATABASES as i64).contains(&number).then(|| DbIndex(number as u8 + 1))
    }

    /// The number by which clients know this database; none for [`DbIndex::SYSTEM`].
    pub fn number(self) -> Option<usize> {
        self.slot().checked_sub(1)
    }

    pub fn selectable() -> impl Iterator<Item = DbIndex> {
        DbIndex::all().skip(1)
    }

    pub(crate) fn all() -> impl Iterator<Item = DbIndex> {
        (0..=DATABASES as u8).map(DbIndex)
    }

    #[inline]
    pub(crate) fn slot(self) -> usize {
        self.0.into()
    }

    #[inline]
    pub fn encode(self, out: &mut Vec<u8>) {
        out.put_number(self.0.into());
    }

    #[inline]
    pub fn decode(reader: &mut Reader<'_>) -> Result<DbIndex, Malformed> {
        let slot: u8 = reader.narrow()?;
        if usize::from(slot) <= DATABASES { Ok(DbIndex(slot)) } else { Err(Malformed) }
    }
}

/// The secret of a group's hash function.
///
/// All members share it for the group's life, so a SCAN cursor holds on any of them and through
/// restarts. Cursors show bits of hashes to clients, which is why the function is SipHash and not
/// a faster one whose secret could be worked out from its results.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct HashSeed {
    secret: [u8; 16],
    is_by_slot: bool,
}

impl HashSeed {
    pub const fn new(secret: [u8; 16]) -> HashSeed {
        HashSeed { secret, is_by_slot: false }
    }

    pub fn secret(&self) -> [u8; 16] {
        self.secret
    }

    /// Makes a key's hash begin with its slot, which is then one range of one stripe. That is a
    /// choice of the process: nothing that is stored depends on it.
    pub fn by_slot(self) -> HashSeed {
        HashSeed { is_by_slot: true, ..self }
    }

    #[inline]
    pub fn is_by_slot(&self) -> bool {
        self.is_by_slot
    }

    /// The same secret under the other layout.
    pub(crate) fn other_layout(self) -> HashSeed {
        HashSeed { is_by_slot: !self.is_by_slot, ..self }
    }

    /// The hash of what is no key, under either layout.
    #[inline]
    pub(crate) fn scramble(&self, bytes: &[u8]) -> u64 {
        SipHasher13::new_with_key(&self.secret).hash(bytes)
    }

    #[inline]
    pub fn hash(&self, bytes: &[u8]) -> KeyHash {
        let bits = self.scramble(bytes);
        if self.is_by_slot { KeyHash::in_slot_of(bytes, bits) } else { KeyHash(bits) }
    }

    #[inline]
    pub fn key<'a>(&self, bytes: &'a [u8]) -> Key<'a> {
        Key { bytes, hash: self.hash(bytes) }
    }
}

impl fmt::Debug for HashSeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HashSeed(..)")
    }
}

/// From the top, its bits pick the stripe, the segment and the bucket; the low ones are tags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyHash(pub(crate) u64);

impl KeyHash {
    #[inline(never)]
    fn in_slot_of(key: &[u8], bits: u64) -> KeyHash {
        KeyHash::in_slot(Slot::of(key), bits)
    }

    /// Neighbouring slots go to different stripes, so that a range of them uses all locks.
    #[inline]
    pub(crate) fn in_slot(slot: Slot, bits: u64) -> KeyHash {
        let first = KeyHash::at(slot.stripe(), slot.first_position());
        KeyHash(first.0 | bits & u64::MAX >> SLOT_BITS)
    }

    #[inline]
    pub(crate) fn at(stripe: usize, position: u64) -> KeyHash {
        KeyHash((stripe as u64) << (64 - STRIPE_BITS) | position >> STRIPE_BITS)
    }

    /// The key's slot, if its seed was [`HashSeed::by_slot`].
    #[inline]
    pub fn slot(self) -> Slot {
        let in_stripe = (self.position() >> (64 - SLOT_POSITION_BITS)) as u16;
        Slot(in_stripe << STRIPE_BITS | self.stripe() as u16)
    }

    #[inline]
    pub fn stripe(self) -> usize {
        (self.0 >> (64 - STRIPE_BITS)) as usize
    }

    /// The key's place in its stripe's order.
    #[inline]
    pub(crate) fn position(self) -> u64 {
        self.0 << STRIPE_BITS
    }
}

/// Where its keys lie under [`HashSeed::by_slot`].
impl Slot {
    #[inline]
    pub fn stripe(self) -> usize {
        self.number() % STRIPES
    }

    #[inline]
    pub(crate) fn rank_in_stripe(self) -> usize {
        self.number() / STRIPES
    }

    #[inline]
    pub(crate) fn first_position(self) -> u64 {
        (self.rank_in_stripe() as u64) << (64 - SLOT_POSITION_BITS)
    }

    pub(crate) fn has_position(self, position: u64) -> bool {
        KeyHash::at(self.stripe(), position).slot() == self
    }

    pub(crate) fn and_later_in_stripe(self) -> impl Iterator<Item = Slot> {
        (self.0..crate::SLOTS as u16).step_by(STRIPES).map(Slot)
    }
}

/// A key with its hash, so that it is hashed once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key<'a> {
    pub bytes: &'a [u8],
    pub hash: KeyHash,
}

/// The stripes that a piece of work locks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StripeSet(u64);

impl StripeSet {
    pub const NONE: StripeSet = StripeSet(0);
    pub const ALL: StripeSet = StripeSet(u64::MAX);

    /// The stripe at `index`, which is below [`STRIPES`].
    #[inline]
    pub fn single(index: usize) -> StripeSet {
        StripeSet(1 << index)
    }

    #[inline]
    pub fn of(hash: KeyHash) -> StripeSet {
        StripeSet::single(hash.stripe())
    }

    #[inline]
    pub fn union(self, other: StripeSet) -> StripeSet {
        StripeSet(self.0 | other.0)
    }

    #[inline]
    pub(crate) fn is_single(self) -> bool {
        self.0.is_power_of_two()
    }

    /// In ascending order, which is the order of locking.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = usize> {
        let mut left = self.0;
        std::iter::from_fn(move || {
            let index = (left != 0).then(|| left.trailing_zeros() as usize)?;
            left &= left - 1;
            Some(index)
        })
    }

    #[inline]
    pub fn includes(self, other: StripeSet) -> bool {
        self.0 & other.0 == other.0
    }
}
