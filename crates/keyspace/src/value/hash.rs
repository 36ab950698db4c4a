//! Hashes: names whose payloads are their values.
//!
//! Only the big form has room for deadlines. There a payload starts with its field's deadline, and
//! a second tree has a record of `deadline | name` for each field that has one.

use std::ops::Range;

use triomphe::Arc;

use super::names::{NameTree, Named, Names, put_packed, remove_from_packed};
use super::records::{Records, Rubble, Tree};
use super::short_buffer::ShortBuffer;
use super::{Big, Collection, Draft, Kind, Value};
use crate::codec::{Number, Reader};
use crate::effect::{deadline_number, decode_deadline};
use crate::{HashSeed, UnixMillis};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field<'a> {
    pub name: &'a [u8],
    pub value: &'a [u8],
    pub deadline: Option<UnixMillis>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Hash<'a>(Names<'a>);

impl<'a> Collection<'a> for Hash<'a> {
    #[inline]
    fn of(value: Value<'a>) -> Option<Self> {
        match value {
            Value::Packed(Kind::Hash, bytes) => Some(Hash(Names::packed(bytes))),
            Value::Big(Big::Hash(big)) => Some(Hash(Names::Tree(&big.fields))),
            _ => None,
        }
    }

    #[inline]
    fn len(self) -> usize {
        self.0.len()
    }
}

impl<'a> Hash<'a> {
    #[inline]
    pub fn field(self, name: &'a [u8]) -> Option<Field<'a>> {
        self.0.payload(name).map(|payload| self.read((name, payload)))
    }

    #[inline]
    pub fn value(self, name: &'a [u8]) -> Option<&'a [u8]> {
        self.field(name).map(|field| field.value)
    }

    /// The field that [`Hash::iter`] gives after `rank` others.
    pub fn at(self, rank: usize) -> Option<Field<'a>> {
        self.0.at(rank).map(|named| self.read(named))
    }

    #[inline]
    pub(super) fn range(
        self,
        ranks: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = Field<'a>> + ExactSizeIterator {
        self.0.range(ranks).map(move |named| self.read(named))
    }

    pub fn iter(self) -> impl ExactSizeIterator<Item = Field<'a>> {
        self.0.iter().map(move |named| self.read(named))
    }

    /// See [`crate::Set::scan`].
    pub fn scan(self, cursor: u64, count: usize, mut visit: impl FnMut(Field<'a>)) -> u64 {
        self.0.scan(cursor, count, |named| visit(self.read(named)))
    }

    #[inline]
    fn read(self, (name, payload): Named<'a>) -> Field<'a> {
        let (deadline, value) = match self.0 {
            Names::Packed(_) => (None, payload),
            Names::Tree(_) => split_payload(payload),
        };
        Field { name, value, deadline }
    }
}

#[inline]
fn split_payload(payload: &[u8]) -> (Option<UnixMillis>, &[u8]) {
    let mut reader = Reader(payload);
    (decode_deadline(&mut reader).expect("a payload starts with its deadline"), reader.0)
}

#[derive(Clone, Debug)]
pub struct BigHash {
    pub(super) fields: NameTree,
    pub(super) by_deadline: Tree,
}

impl BigHash {
    pub(super) fn new(seed: &HashSeed) -> BigHash {
        BigHash { fields: NameTree::new(seed), by_deadline: Tree::default() }
    }

    pub(super) fn bytes(&self) -> usize {
        self.fields.bytes() + self.by_deadline.bytes()
    }

    pub(super) fn demolish(self, rubble: &mut Rubble) {
        self.fields.demolish(rubble);
        rubble.add(self.by_deadline);
    }

    /// The fields that have deadlines, the earliest first.
    #[inline]
    pub(crate) fn deadlines(
        &self,
    ) -> impl DoubleEndedIterator<Item = (UnixMillis, &[u8])> + ExactSizeIterator {
        Records::Tree(&self.by_deadline).iter().map(|record| {
            let (deadline, name) = record.split_first_chunk().expect("it starts with a deadline");
            (UnixMillis(u64::from_be_bytes(*deadline)), name)
        })
    }

    /// When its last field goes, if they all do.
    pub(crate) fn last_deadline(&self) -> Option<UnixMillis> {
        let all_go = self.by_deadline.len() == Names::Tree(&self.fields).len();
        self.deadlines().next_back().filter(|_| all_go).map(|(deadline, _)| deadline)
    }

    fn put(&mut self, Field { name, value, deadline }: Field<'_>) {
        let (slot, old) = self.fields.find(name);
        self.refile(name, old.and_then(|payload| split_payload(payload).0), deadline);
        self.fields.put(&slot, [&Number::new(deadline_number(deadline)), value]);
    }

    fn remove(&mut self, name: &[u8]) {
        let (slot, old) = self.fields.find(name);
        self.refile(name, old.and_then(|payload| split_payload(payload).0), None);
        self.fields.remove(&slot);
    }

    #[inline]
    fn refile(&mut self, name: &[u8], old: Option<UnixMillis>, new: Option<UnixMillis>) {
        let record = |deadline: UnixMillis| {
            let mut record = ShortBuffer::<48>::default();
            record.put(&deadline.0.to_be_bytes());
            record.put(name);
            record
        };
        if let Some(old) = old {
            self.by_deadline.remove_sorted(&record(old));
        }
        if let Some(new) = new {
            self.by_deadline.insert_sorted(&record(new));
        }
    }
}

pub(super) fn put(draft: &mut Draft, field: Field<'_>, seed: &HashSeed) {
    if let Draft::Packed(_, packed) = draft {
        if field.deadline.is_none()
            && put_packed(packed, (field.name, field.value), |all| all.len())
        {
            return;
        }
        let mut big = BigHash::new(seed);
        draft.view::<Hash>().iter().for_each(|field| big.put(field));
        *draft = Draft::Big(Big::Hash(Arc::new(big)));
    }
    let Draft::Big(Big::Hash(big)) = draft else { unreachable!("the edit's kind was checked") };
    Arc::make_mut(big).put(field);
}

pub(super) fn set_deadline(
    draft: &mut Draft,
    name: &[u8],
    deadline: Option<UnixMillis>,
    seed: &HashSeed,
) {
    if let Some(value) = draft.view::<Hash>().value(name).map(<[u8]>::to_vec) {
        put(draft, Field { name, value: &value, deadline }, seed);
    }
}

pub(super) fn remove(draft: &mut Draft, name: &[u8]) {
    match draft {
        Draft::Packed(_, packed) => remove_from_packed(packed, name),
        Draft::Big(Big::Hash(big)) => Arc::make_mut(big).remove(name),
        Draft::Big(_) => unreachable!("the edit's kind was checked"),
    }
}
