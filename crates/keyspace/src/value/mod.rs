//! Values, in their two forms: packed into the key's own cell, or big and apart from it.
//!
//! Each type's module gives the layout of its forms, a view that reads either, and what each
//! [`Edit`] does to them. All collections are made of `records`. Flash holds packed values and
//! chunks as they are in memory, so those layouts are a stored format: never change one.

mod edit;
mod hash;
mod hash_order;
mod items;
mod list;
mod names;
mod records;
mod set;
mod set_merge;
mod short_buffer;
mod sorted_set;
mod stream;
mod string;
mod trees;
mod walk;

use triomphe::Arc;

pub use self::edit::Edit;
pub(crate) use self::hash::BigHash;
pub use self::hash::{Field, Hash};
pub use self::items::{Item, ItemBuffer, Items};
pub use self::list::{End, List};
pub(crate) use self::records::Rubble;
pub(crate) use self::records::{Content, Piece, Sweep, Urge};
pub use self::set::Set;
pub use self::set_merge::SetMerge;
pub use self::sorted_set::{Scored, SortedSet};
pub use self::stream::{
    Activity, Consumer, Delivery, Group, Progress, Stream, StreamEdit, StreamEntry, StreamHistory,
    StreamId,
};
pub use self::walk::{Element, Walk};
use crate::{Change, UnixMillis};

/// The longest packed value. Beyond it, copying the value for each edit would cost too much.
pub(crate) const MAX_PACKED_BYTES: usize = 1024;
/// A change that rebuilds a collection ends with the element that brings it to this size.
pub(crate) const REBUILD_BYTES: usize = 32 << 10;

/// A value's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    String,
    List,
    Set,
    Hash,
    SortedSet,
    Stream,
}

impl Kind {
    /// In the order of the variants.
    pub const ALL: [Kind; 6] =
        [Kind::String, Kind::List, Kind::Set, Kind::Hash, Kind::SortedSet, Kind::Stream];

    /// As `TYPE` gives it.
    pub fn name(self) -> &'static str {
        match self {
            Kind::String => "string",
            Kind::List => "list",
            Kind::Set => "set",
            Kind::Hash => "hash",
            Kind::SortedSet => "zset",
            Kind::Stream => "stream",
        }
    }
}

/// A view of a collection in either form. The default is empty, and stands for an absent key:
/// no stored collection is empty.
pub trait Collection<'a>: Copy + Default {
    /// None if the value is of another type.
    fn of(value: Value<'a>) -> Option<Self>;

    fn len(self) -> usize;

    #[inline]
    fn is_empty(self) -> bool {
        self.len() == 0
    }
}

/// A value too big to pack. A clone is a frozen view: it is cheap, and shares its content until
/// either side is changed.
#[derive(Clone, Debug)]
pub enum Big {
    String(Arc<Vec<u8>>),
    List(Arc<records::Tree>),
    Set(Arc<names::NameTree>),
    Hash(Arc<BigHash>),
    SortedSet(Arc<sorted_set::BigSortedSet>),
    Stream(Arc<Stream>),
}

impl Big {
    #[inline]
    pub fn kind(&self) -> Kind {
        match self {
            Big::String(_) => Kind::String,
            Big::List(_) => Kind::List,
            Big::Set(_) => Kind::Set,
            Big::Hash(_) => Kind::Hash,
            Big::SortedSet(_) => Kind::SortedSet,
            Big::Stream(_) => Kind::Stream,
        }
    }

    /// Its address, and how many keys and views hold it.
    pub(crate) fn identity(&self) -> (usize, usize) {
        fn of<T>(shared: &Arc<T>) -> (usize, usize) {
            (Arc::as_ptr(shared).addr(), Arc::count(shared))
        }
        match self {
            Big::String(bytes) => of(bytes),
            Big::List(list) => of(list),
            Big::Set(set) => of(set),
            Big::Hash(hash) => of(hash),
            Big::SortedSet(set) => of(set),
            Big::Stream(stream) => of(stream),
        }
    }

    /// Its trees, unless it has none or something else still holds it.
    pub(crate) fn into_rubble(self) -> Option<Rubble> {
        let mut rubble = Rubble::default();
        match self {
            Big::String(_) => return None,
            Big::List(list) => rubble.add(Arc::try_unwrap(list).ok()?),
            Big::Set(set) => Arc::try_unwrap(set).ok()?.demolish(&mut rubble),
            Big::Hash(hash) => Arc::try_unwrap(hash).ok()?.demolish(&mut rubble),
            Big::SortedSet(set) => Arc::try_unwrap(set).ok()?.demolish(&mut rubble),
            Big::Stream(stream) => Arc::try_unwrap(stream).ok()?.demolish(&mut rubble),
        }
        Some(rubble)
    }

    /// The memory that it holds, known without a walk.
    #[inline]
    pub fn bytes(&self) -> usize {
        match self {
            Big::String(bytes) => bytes.capacity(),
            Big::List(list) => size_of_val(&**list) + list.bytes(),
            Big::Set(set) => size_of_val(&**set) + set.bytes(),
            Big::Hash(hash) => size_of_val(&**hash) + hash.bytes(),
            Big::SortedSet(set) => size_of_val(&**set) + set.bytes(),
            Big::Stream(stream) => size_of_val(&**stream) + stream.bytes(),
        }
    }
}

/// A stored value.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Packed(Kind, &'a [u8]),
    Big(&'a Big),
    /// It is on flash. Only what asks for a key without its value ever sees this.
    Cold(Kind),
}

const UNLOADED: &str = "a value is loaded before it is read";

impl<'a> Value<'a> {
    #[inline]
    pub fn kind(self) -> Kind {
        match self {
            Value::Packed(kind, _) | Value::Cold(kind) => kind,
            Value::Big(big) => big.kind(),
        }
    }

    #[inline]
    pub fn as_string(self) -> Option<&'a [u8]> {
        match self {
            Value::Packed(Kind::String, bytes) => Some(bytes),
            Value::Big(Big::String(bytes)) => Some(bytes),
            Value::Cold(Kind::String) => unreachable!("{UNLOADED}"),
            _ => None,
        }
    }

    /// Keeps a cold value from being taken for one of the wrong type.
    #[inline]
    pub(crate) fn loaded(self) -> Self {
        assert!(!matches!(self, Value::Cold(_)), "{UNLOADED}");
        self
    }

    /// Its bytes, if it is one that goes to flash whole and not by chunks.
    #[inline]
    pub(crate) fn flat(self) -> Option<&'a [u8]> {
        match self {
            Value::Packed(_, bytes) => Some(bytes),
            Value::Big(Big::String(bytes)) => Some(bytes),
            Value::Big(_) | Value::Cold(_) => None,
        }
    }

    /// The hash, if it is one whose fields have any deadline.
    #[inline]
    pub(crate) fn expiring_hash(self) -> Option<&'a BigHash> {
        match self {
            Value::Big(Big::Hash(hash)) if hash.deadlines().len() > 0 => Some(hash),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn first_field_deadline(self) -> Option<UnixMillis> {
        self.expiring_hash()?.deadlines().next().map(|(deadline, _)| deadline)
    }

    /// Gives the changes, each of bounded size, that build this value under an absent key.
    #[inline]
    pub(crate) fn rebuild(self, deadline: Option<UnixMillis>, emit: &mut impl FnMut(Change<'_>)) {
        match self.as_string() {
            Some(string) => string::rebuild(string, deadline, emit),
            None => self.rebuild_collection(deadline, emit),
        }
    }

    fn rebuild_collection(self, deadline: Option<UnixMillis>, emit: &mut dyn FnMut(Change<'_>)) {
        match self.kind() {
            Kind::String => unreachable!("a string is no collection"),
            Kind::List => in_batches(self.view::<List>().iter(), emit, |batch| Edit::Push {
                end: End::Back,
                elements: batch.items(),
            }),
            Kind::Set => {
                in_batches(self.view::<Set>().iter(), emit, |b| Edit::AddMembers(b.items()))
            }
            Kind::Hash => {
                in_batches(self.view::<Hash>().iter(), emit, |b| Edit::PutFields(b.items()))
            }
            Kind::SortedSet => {
                in_batches(self.view::<SortedSet>().iter(), emit, |b| Edit::PutScores(b.items()));
            }
            Kind::Stream => {
                let stream = Stream::of(self).expect("a stream is never packed");
                stream.rebuild(&mut |edit| emit(Change::Edit(Edit::Stream(edit))));
            }
        }
        if deadline.is_some() {
            emit(Change::SetDeadline(deadline));
        }
    }

    #[inline]
    fn view<C: Collection<'a>>(self) -> C {
        C::of(self).expect("the value's kind was checked")
    }
}

fn in_batches<'a>(
    mut items: impl ExactSizeIterator<Item: Item<'a>>,
    emit: &mut dyn FnMut(Change<'_>),
    edit: fn(&ItemBuffer) -> Edit<'_>,
) {
    let mut batch = ItemBuffer::default();
    while let Some(item) = items.next() {
        batch.push(item);
        if batch.bytes() >= REBUILD_BYTES || items.len() == 0 {
            emit(Change::Edit(edit(&batch)));
            batch.clear();
        }
    }
}

/// A value that is out of its table: being edited, or on its way to another key.
#[derive(Clone, Debug)]
pub(crate) enum Draft {
    /// No bytes is the empty value of every kind.
    Packed(Kind, Vec<u8>),
    Big(Big),
}

impl Draft {
    /// Whether it is a collection with nothing left in it.
    #[inline]
    pub fn is_emptied(&self) -> bool {
        match self.value().kind() {
            Kind::String | Kind::Stream => false,
            Kind::List => self.view::<List>().is_empty(),
            Kind::Set => self.view::<Set>().is_empty(),
            Kind::Hash => self.view::<Hash>().is_empty(),
            Kind::SortedSet => self.view::<SortedSet>().is_empty(),
        }
    }

    #[inline]
    pub fn value(&self) -> Value<'_> {
        match self {
            Draft::Packed(kind, bytes) => Value::Packed(*kind, bytes),
            Draft::Big(big) => Value::Big(big),
        }
    }

    #[inline]
    fn view<'a, C: Collection<'a>>(&'a self) -> C {
        self.value().view()
    }

    /// From the bytes that [`Value::flat`] gave.
    pub fn from_flat(kind: Kind, bytes: Vec<u8>) -> Draft {
        match bytes.len() <= MAX_PACKED_BYTES {
            true => Draft::Packed(kind, bytes),
            false => Draft::Big(Big::String(Arc::new(bytes))),
        }
    }
}

impl From<Value<'_>> for Draft {
    fn from(value: Value<'_>) -> Draft {
        match value {
            Value::Packed(kind, bytes) => Draft::Packed(kind, bytes.to_vec()),
            Value::Big(big) => Draft::Big(big.clone()),
            Value::Cold(_) => unreachable!("{UNLOADED}"),
        }
    }
}
