//! The 16,384 slots of Redis Cluster.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use crc::{CRC_16_XMODEM, Crc, Table};

use crate::codec::{Malformed, Put, Reader};

pub const SLOTS: usize = 1 << 14;
const WORDS: usize = SLOTS / 64;

static CRC: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&CRC_16_XMODEM);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot(pub(crate) u16);

impl Slot {
    pub fn numbered(number: i64) -> Option<Slot> {
        (0..SLOTS as i64).contains(&number).then_some(Slot(number as u16))
    }

    /// That of a key or a shard channel: of what its first braces enclose, or else of all of it.
    #[inline]
    pub fn of(key: &[u8]) -> Slot {
        let tag = memchr::memchr(b'{', key).and_then(|open| {
            let rest = &key[open + 1..];
            Some(&rest[..memchr::memchr(b'}', rest)?]).filter(|tag| !tag.is_empty())
        });
        Slot(CRC.checksum(tag.unwrap_or(key)) % SLOTS as u16)
    }

    #[inline]
    pub fn number(self) -> usize {
        self.0.into()
    }

    pub fn all() -> impl DoubleEndedIterator<Item = Slot> + Clone {
        (0..SLOTS as u16).map(Slot)
    }

    /// What a key can begin with to be of this slot: the least such number, in braces.
    pub fn tag(self) -> String {
        static NUMBERS: LazyLock<Vec<u32>> = LazyLock::new(|| {
            let (mut numbers, mut missing) = (vec![u32::MAX; SLOTS], SLOTS);
            for number in 0.. {
                let found = &mut numbers[Slot::of(number.to_string().as_bytes()).number()];
                missing -= usize::from(*found == u32::MAX);
                *found = number.min(*found);
                if missing == 0 {
                    break;
                }
            }
            numbers
        });
        format!("{{{}}}", NUMBERS[self.number()])
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct SlotSet(Box<[u64; WORDS]>);

impl Default for SlotSet {
    fn default() -> SlotSet {
        SlotSet(Box::new([0; WORDS]))
    }
}

impl SlotSet {
    pub fn all() -> SlotSet {
        SlotSet(Box::new([u64::MAX; WORDS]))
    }

    #[inline]
    pub fn contains(&self, slot: Slot) -> bool {
        self.0[slot.number() / 64] >> (slot.0 % 64) & 1 == 1
    }

    pub fn insert(&mut self, slot: Slot) {
        self.0[slot.number() / 64] |= 1 << (slot.0 % 64);
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|&word| word == 0)
    }

    pub fn union(&self, other: &SlotSet) -> SlotSet {
        self.combine(other, |ours, theirs| ours | theirs)
    }

    pub fn intersection(&self, other: &SlotSet) -> SlotSet {
        self.combine(other, |ours, theirs| ours & theirs)
    }

    pub fn without(&self, other: &SlotSet) -> SlotSet {
        self.combine(other, |ours, theirs| ours & !theirs)
    }

    fn combine(&self, other: &SlotSet, by: impl Fn(u64, u64) -> u64) -> SlotSet {
        SlotSet(Box::new(std::array::from_fn(|at| by(self.0[at], other.0[at]))))
    }

    /// In ascending order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Slot> + Clone {
        let words = (0..WORDS as u16).filter(|&at| self.0[usize::from(at)] != 0);
        words.flat_map(|at| (at * 64..(at + 1) * 64).map(Slot)).filter(|&slot| self.contains(slot))
    }

    /// Its runs of neighbours, in ascending order.
    pub fn ranges(&self) -> Vec<RangeInclusive<Slot>> {
        let mut ranges = Vec::<RangeInclusive<Slot>>::new();
        for slot in self.iter() {
            match ranges.last_mut() {
                Some(last) if last.end().0 + 1 == slot.0 => *last = *last.start()..=slot,
                _ => ranges.push(slot..=slot),
            }
        }
        ranges
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let ranges = self.ranges();
        out.put_number(ranges.len() as u64);
        for range in ranges {
            [range.start(), range.end()].into_iter().for_each(|end| out.put_number(end.0.into()));
        }
    }

    pub fn decode(reader: &mut Reader<'_>) -> Result<SlotSet, Malformed> {
        let (mut set, mut least) = (SlotSet::default(), 0);
        for _ in 0..reader.number()? {
            let (first, last): (u16, u16) = (reader.narrow()?, reader.narrow()?);
            if first < least || last < first || usize::from(last) >= SLOTS {
                return Err(Malformed);
            }
            (first..=last).for_each(|number| set.insert(Slot(number)));
            least = last + 1;
        }
        Ok(set)
    }
}

impl FromIterator<Slot> for SlotSet {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> SlotSet {
        let mut set = SlotSet::default();
        slots.into_iter().for_each(|slot| set.insert(slot));
        set
    }
}

/// As `CLUSTER NODES` shows them: `0-99 200`.
impl fmt::Display for SlotSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |range: RangeInclusive<Slot>| match range.into_inner() {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        f.write_str(&Vec::from_iter(self.ranges().into_iter().map(show)).join(" "))
    }
}

impl fmt::Debug for SlotSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{self}]")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_has_the_slot_that_clients_compute() {
        assert_eq!(Slot::of(b"123456789"), Slot(0x31c3));
        assert_eq!(Slot::of(b"a{foo}{bar}"), Slot(12182));
        assert_eq!(Slot::of(b"a{{foo}}"), Slot::of(b"{foo"));
        assert_ne!(Slot::of(b"{}{foo}"), Slot(12182));
        assert!(Slot::all().all(|slot| Slot::of(slot.tag().as_bytes()) == slot));
    }

    #[test]
    fn a_set_is_stored_and_shown_as_ranges() {
        let (set, mut stored) = (SlotSet::from_iter([0, 63, 64, 16383].map(Slot)), Vec::new());
        set.encode(&mut stored);
        assert_eq!(SlotSet::decode(&mut Reader(&stored)), Ok(set.clone()));
        assert_eq!(set.to_string(), "0 63-64 16383");
        assert_eq!(SlotSet::decode(&mut Reader(&[2, 5, 9, 9, 9])), Err(Malformed));
    }
}
