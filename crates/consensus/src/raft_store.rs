//! The log as the `raft` crate sees it. No call here waits for a disk.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use raft::prelude::{Entry, EntryType, Snapshot};
use raft::{GetEntriesContext, RaftState, StorageError};

use crate::entries::{MEMBERSHIP, RECORDS};
use crate::{Checkpoint, Entries, NodeId};

/// What an entry counts for in a message, beyond its data.
const ENTRY_OVERHEAD_BYTES: u64 = 32;

pub(crate) struct RaftStore {
    pub entries: Arc<Entries>,
    pub initial: RaftState,
    /// Old entries, with their terms, that were read from disk for the call under way.
    pub fetched: BTreeMap<u64, (u64, Bytes)>,
    /// What Raft asked for and could not have yet.
    pub wants: RefCell<Wants>,
}

#[derive(Default)]
pub(crate) struct Wants {
    /// The first index of entries that are only on disk, and who needs them.
    pub entries: Vec<(u64, GetEntriesContext)>,
    /// A checkpoint that knows of a newer member.
    pub checkpoint: bool,
}

/// Raft parses the data of a membership change when it is proposed, so ours travels as context.
pub(crate) fn to_raft(storage::Entry { index, term, kind, data }: storage::Entry) -> Entry {
    let entry = Entry { index, term, ..Entry::default() };
    match kind {
        MEMBERSHIP => Entry { entry_type: EntryType::EntryConfChange, context: data, ..entry },
        _ => Entry { data, ..entry },
    }
}

pub(crate) fn from_raft(entry: &Entry) -> storage::Entry {
    let (kind, data) = match entry.entry_type {
        EntryType::EntryNormal => (RECORDS, entry.data.clone()),
        _ => (MEMBERSHIP, entry.context.clone()),
    };
    storage::Entry { index: entry.index, term: entry.term, kind, data }
}

pub(crate) fn to_snapshot(checkpoint: &Checkpoint) -> Snapshot {
    let mut snapshot = Snapshot::default();
    let metadata = snapshot.mut_metadata();
    (metadata.index, metadata.term) = (checkpoint.position().index, checkpoint.position().term);
    metadata.set_conf_state(checkpoint.membership.conf_state());
    snapshot
}

impl raft::Storage for RaftStore {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(self.initial.clone())
    }

    /// Raft needs records only to send them, and then it can wait. Its other calls look for
    /// membership changes, and get entries without their records.
    fn entries(
        &self,
        low: u64,
        high: u64,
        max_bytes: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let (window, sending) = (self.entries.window(), context.can_async());
        let max_bytes = max_bytes.into().filter(|_| sending).unwrap_or(u64::MAX);
        let (mut found, mut bytes) = (Vec::new(), 0);
        for index in low..high {
            let slot = window.get(index).ok_or(StorageError::Compacted)?;
            bytes += u64::from(slot.bytes) + ENTRY_OVERHEAD_BYTES;
            let fetched = self.fetched.get(&index).filter(|(term, _)| *term == slot.term);
            let data = match slot.data.as_ref().or(fetched.map(|(_, data)| data)) {
                _ if bytes > max_bytes && !found.is_empty() => break,
                _ if !sending && slot.kind == RECORDS => Bytes::new(),
                Some(data) => data.clone(),
                None if !found.is_empty() => break,
                None => {
                    self.wants.borrow_mut().entries.push((low, context));
                    return Err(StorageError::LogTemporarilyUnavailable.into());
                }
            };
            found.push(to_raft(storage::Entry { index, term: slot.term, kind: slot.kind, data }));
        }
        Ok(found)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        Ok(self.entries.window().term(index).ok_or(StorageError::Compacted)?)
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.entries.window().base.index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.entries.window().last_index())
    }

    /// Raft refuses to restore a checkpoint whose membership lacks the receiver.
    fn snapshot(&self, _request_index: u64, to: u64) -> raft::Result<Snapshot> {
        match self.entries.checkpoint().filter(|found| found.membership.get(NodeId(to)).is_some()) {
            Some(checkpoint) => Ok(to_snapshot(&checkpoint)),
            None => {
                self.wants.borrow_mut().checkpoint = true;
                Err(StorageError::SnapshotTemporarilyUnavailable.into())
            }
        }
    }
}
