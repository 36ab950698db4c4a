//! Keys, their hashes, and the stripes and databases that they belong to.

use std::fmt;

use siphasher::sip::SipHasher13;

use crate::codec::{Malformed, Put, Reader};

/// How many databases clients can select.
pub const DATABASES: usize = 16;
/// How many locks the keyspace is split under.
pub const STRIPES: usize = 1 << STRIPE_BITS;
pub(crate) const STRIPE_BITS: u32 = 6;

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
pub struct HashSeed(pub [u8; 16]);

impl HashSeed {
    #[inline]
    pub fn hash(&self, bytes: &[u8]) -> KeyHash {
        KeyHash(SipHasher13::new_with_key(&self.0).hash(bytes))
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
