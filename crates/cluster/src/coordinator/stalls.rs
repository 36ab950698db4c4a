//! Notices moves that get nowhere, as when their destination has no room.
//!
//! Such a move stays in the map: its source may cede at any moment, so it cannot be called off.

use std::collections::BTreeMap;
use std::time::Duration;

use keyspace::UnixMillis;

use super::elapsed;
use crate::{GroupId, Map, Move};

/// Far longer than a batch takes, even at the pace that busy clients leave it.
const STALL_TIME: Duration = Duration::from_secs(60);

/// By each move's id and source: the slots that it has left, and since when.
#[derive(Clone, Debug, Default)]
pub(super) struct Stalls(BTreeMap<(u64, GroupId), (usize, UnixMillis)>);

impl Stalls {
    pub fn observe(&mut self, map: &Map, now: UnixMillis) {
        let progress = map.moves.iter().map(|it| {
            let source = map.groups.get(&it.from);
            let left = source.map_or(0, |source| source.slots.intersection(&it.slots).len());
            let known = self.0.get(&(it.id, it.from)).filter(|known| known.0 == left);
            ((it.id, it.from), known.copied().unwrap_or((left, now)))
        });
        self.0 = progress.collect();
    }

    pub fn is_stalled(&self, it: &Move, now: UnixMillis) -> bool {
        self.0.get(&(it.id, it.from)).is_some_and(|&(_, since)| elapsed(since, now) >= STALL_TIME)
    }
}
