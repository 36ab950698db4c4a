//! Typed views of collections. An absent key gives an empty one.

use super::{Db, WrongType};
use crate::{Collection, Entry, Hash, Key, List, Set, SortedSet, Stream};

#[inline]
fn view<'a, C: Collection<'a>>(entry: Option<Entry<'a>>) -> Result<C, WrongType> {
    entry.map_or(Ok(C::default()), |entry| C::of(entry.value.loaded()).ok_or(WrongType))
}

impl Db<'_> {
    #[inline]
    pub fn list(&mut self, key: Key<'_>) -> Result<List<'_>, WrongType> {
        view(self.get(key))
    }

    #[inline]
    pub fn set(&mut self, key: Key<'_>) -> Result<Set<'_>, WrongType> {
        view(self.get(key))
    }

    /// Fields that are past their deadlines are removed first, as a key would be.
    #[inline]
    pub fn hash(&mut self, key: Key<'_>) -> Result<Hash<'_>, WrongType> {
        view(self.get(key))
    }

    #[inline]
    pub fn sorted_set(&mut self, key: Key<'_>) -> Result<SortedSet<'_>, WrongType> {
        view(self.get(key))
    }

    /// An absent key gives none, as a stream may be empty.
    #[inline]
    pub fn stream(&mut self, key: Key<'_>) -> Result<Option<&Stream>, WrongType> {
        self.get(key).map(|entry| Stream::of(entry.value).ok_or(WrongType)).transpose()
    }

    /// As [`Db::peek`] is to [`Db::get`].
    #[inline]
    pub fn peek_as<'a, C: Collection<'a>>(&'a self, key: Key<'_>) -> Result<C, WrongType> {
        view(self.peek(key))
    }
}
