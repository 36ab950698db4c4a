//! Values that need no lock: frozen views of stored ones, and new ones that are being built.

use crate::value::Draft;
use crate::{Big, Edit, HashSeed, Kind, Litter, Miss, SetMerge, Value, Walk};

/// A value as it was at one instant. A packed one is copied, and a big one shares its chunks.
pub struct Frozen {
    draft: Draft,
    litter: Litter,
    is_view: bool,
}

impl Frozen {
    pub fn new(value: Value<'_>, litter: &Litter) -> Frozen {
        if let Value::Big(big) = value {
            litter.add_view(big);
        }
        Frozen { draft: value.into(), litter: litter.clone(), is_view: true }
    }

    #[inline]
    pub fn value(&self) -> Value<'_> {
        self.draft.value()
    }

    /// Whether `other` is known to be the same. An edit moves a big value that a view holds.
    pub fn is_same(&self, other: &Frozen) -> bool {
        match (self.value(), other.value()) {
            (Value::Packed(kind, bytes), Value::Packed(k, b)) => (kind, bytes) == (k, b),
            (Value::Big(big), Value::Big(other)) => big.identity().0 == other.identity().0,
            _ => false,
        }
    }

    /// About how much memory would be freed without it.
    pub fn held_bytes(&self) -> usize {
        match self.value() {
            Value::Packed(_, bytes) => bytes.len(),
            Value::Big(big) if self.is_view => self.litter.pinned_bytes(big),
            Value::Big(big) => big.bytes(),
            Value::Cold(_) => 0,
        }
    }

    /// For a collection with chunks on flash: the next stretch of `walk`, which it takes from that.
    /// What is loaded for it goes with it, so a walk neither fills memory nor displaces anything.
    pub fn take_stretch(&self, walk: &mut Walk) -> Option<Stretch> {
        let Value::Big(big) = self.value() else { return None };
        let (part, ranks, misses) = big.has_spilled().then(|| big.stretch(walk))?;
        let part = Frozen { draft: Draft::Big(part), litter: self.litter.clone(), is_view: false };
        Some(Stretch { part, walk: Walk { ranks, from: walk.from }, misses })
    }

    fn take(&mut self) -> Draft {
        if let (Draft::Big(big), true) = (&self.draft, self.is_view) {
            self.litter.remove_view(big);
        }
        std::mem::replace(&mut self.draft, Draft::Packed(Kind::String, Vec::new()))
    }

    pub(crate) fn into_draft(mut self) -> Draft {
        self.take()
    }
}

/// Some neighbouring chunks of a view. They can be walked, but not searched.
pub struct Stretch {
    pub part: Frozen,
    pub walk: Walk,
    /// Unless these are loaded first, the walk waits for each.
    pub misses: Vec<Miss>,
}

impl Drop for Frozen {
    fn drop(&mut self) {
        if let Draft::Big(big) = self.take() {
            self.litter.discard(big);
        }
    }
}

/// A value that belongs to no key yet.
pub struct Builder {
    built: Frozen,
    seed: HashSeed,
}

impl Builder {
    pub fn new(kind: Kind, seed: &HashSeed, litter: &Litter) -> Builder {
        Builder::starting_with(Value::Packed(kind, &[]), seed, litter)
    }

    pub fn starting_with(value: Value<'_>, seed: &HashSeed, litter: &Litter) -> Builder {
        let built = Frozen { draft: value.into(), litter: litter.clone(), is_view: false };
        Builder { built, seed: *seed }
    }

    #[inline]
    pub fn value(&self) -> Value<'_> {
        self.built.value()
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.built.held_bytes()
    }

    #[inline]
    pub fn edit(&mut self, edit: Edit<'_>) {
        edit.apply(&mut self.built.draft, &self.seed);
    }

    /// The start of a merge, for the same keyspace.
    pub fn begin_merge(&self) -> SetMerge {
        SetMerge::new(&self.seed, &self.built.litter)
    }

    pub(crate) fn big_mut(&mut self) -> &mut Big {
        let Draft::Big(big) = &mut self.built.draft else {
            unreachable!("it began as a big value")
        };
        big
    }

    pub fn finish(self) -> Frozen {
        self.built
    }
}
