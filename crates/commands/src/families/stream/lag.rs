//! How many entries a group has read, and has yet to read. Deletions can make either unknown.

use keyspace::{Progress, Stream, StreamHistory, StreamId};

/// What is known of the place of an ID among all the entries that a stream ever had.
pub(crate) struct Counts {
    history: StreamHistory,
    first_id: Option<StreamId>,
    len: u64,
}

impl Counts {
    pub fn of(stream: &Stream) -> Counts {
        let first_id = stream.iter().next().map(|entry| entry.id);
        Counts { history: stream.history(), first_id, len: stream.len() as u64 }
    }

    /// A group's progress once it has read `id`, the next entry.
    pub fn advance(&self, progress: Progress, id: StreamId) -> Progress {
        // Before the first entry, the stream knows better than the group's own count.
        let has_begun = self.first_id.is_some_and(|first| first <= progress.last_id);
        let counted =
            self.trusted(progress).filter(|_| has_begun).map(|read| read.saturating_add(1));
        Progress { last_id: id, entries_read: counted.or_else(|| self.added_up_to(id)) }
    }

    pub fn lag(&self, progress: Progress) -> Option<i64> {
        if self.history.entries_added == 0 {
            return Some(0);
        }
        let read = self.trusted(progress).or_else(|| self.added_up_to(progress.last_id))?;
        Some(self.history.entries_added.wrapping_sub(read).cast_signed())
    }

    /// A group's own count, unless entries may have gone that it has not read.
    fn trusted(&self, progress: Progress) -> Option<u64> {
        let deleted = self.history.max_deleted_id;
        let has_gap_ahead = self.len > 0 && deleted != StreamId::MIN && progress.last_id <= deleted;
        progress.entries_read.filter(|_| !has_gap_ahead)
    }

    pub fn added_up_to(&self, id: StreamId) -> Option<u64> {
        let StreamHistory { last_id, max_deleted_id, entries_added } = self.history;
        match self.first_id {
            _ if entries_added == 0 || id == last_id => Some(entries_added),
            None => (id < last_id).then_some(entries_added),
            Some(_) if StreamId::MIN < id && id < max_deleted_id => None,
            Some(first) if id <= first && max_deleted_id < first => {
                Some(entries_added.saturating_sub(self.len) + u64::from(id == first))
            }
            Some(_) => None,
        }
    }
}
