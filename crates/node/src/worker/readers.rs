//! Bounds the memory that a worker's clients hold in unsent replies, frozen views and unfinished
//! results.
//!
//! The client that holds most is not counted, so one big read always gets through. Over budget,
//! only one job at a time takes more memory, and the clients that have gone longest without
//! reading are closed.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tracing::warn;

use super::session::Session;
use super::{ConnectionId, Worker};

/// A client that has read within this time is not slow, unless twice the budget is in use.
const PATIENCE: Duration = Duration::from_secs(1);
/// One that has read within this time never is.
const LEAST_PATIENCE: Duration = Duration::from_millis(50);
/// Between ticks, sessions are counted again after this many slices.
const SLICES_PER_COUNT: u32 = 64;

#[derive(Default)]
pub(super) struct Readers {
    is_over_budget: bool,
    /// The one whose job may grow meanwhile.
    favoured: Option<ConnectionId>,
    slices: u32,
}

impl Readers {
    pub fn handle_job_end(&mut self) {
        if self.is_over_budget {
            self.slices = SLICES_PER_COUNT;
        }
    }
}

impl Session {
    fn held_bytes(&self) -> usize {
        self.output.unread_bytes() + self.job.as_ref().map_or(0, |job| job.held_bytes())
    }

    fn is_growing(&self) -> bool {
        self.job.as_ref().is_some_and(|job| job.is_growing())
    }
}

impl Worker {
    /// Whether a session's job has to wait for others to give memory back.
    pub(super) fn must_save_memory(&mut self, id: ConnectionId) -> bool {
        self.readers.slices += 1;
        // A count visits every session, so with many it has to be rarer.
        if self.readers.slices > SLICES_PER_COUNT + self.sessions.len() as u32 / 64 {
            self.limit_readers();
        }
        self.readers.is_over_budget
            && self.readers.favoured != Some(id)
            && self.sessions[id.0].is_growing()
    }

    pub(super) fn limit_readers(&mut self) {
        let conditions = &self.runner.conditions;
        let (now, budget) = (conditions.now, conditions.reader_limit_bytes() / self.node.workers());
        let holders = self.sessions.iter().map(|(id, it)| (it.held_bytes(), ConnectionId(id)));
        let mut holders = Vec::from_iter(holders.filter(|&(bytes, _)| bytes > 0));
        holders.sort_unstable();
        let total: usize = holders.iter().map(|(bytes, _)| bytes).sum();
        self.post().reader_bytes.store(total, Relaxed);
        let growing = holders.iter().rev().find(|(_, id)| self.sessions[id.0].is_growing());
        self.readers.favoured = growing.map(|&(_, id)| id);

        // Without its biggest holder.
        let counted =
            |total: usize, holders: &[(usize, _)]| total - holders.last().map_or(0, |it| it.0);
        let mut total = total;
        if counted(total, &holders) > budget {
            let since = |id: ConnectionId| self.sessions[id.0].output.sending_since();
            let mut slow =
                Vec::from_iter(holders.iter().filter_map(|&it| Some((since(it.1)?, it))));
            slow.sort_unstable();
            for (since, holder @ (bytes, id)) in slow {
                let counted = counted(total, &holders);
                let patience = if counted > 2 * budget { LEAST_PATIENCE } else { PATIENCE };
                if counted <= budget || now.since(since) < patience {
                    break;
                }
                let client = self.sessions[id.0].state.client.id;
                warn!(
                    "closing client {client}: it is the slowest reader, and slow-reader-limit is used up"
                );
                self.runner.stats.output_limit_closures += 1;
                self.kill(id);
                holders.remove(holders.binary_search(&holder).expect("it is one of them"));
                total -= bytes;
            }
        }
        (self.readers.is_over_budget, self.readers.slices) = (counted(total, &holders) > budget, 0);
    }
}
