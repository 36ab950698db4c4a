//! Copies a long string out of its request in slices, before the command that stores it runs.

use commands::Slicer;
use keyspace::StagedString;
use wire::{Batch, Request};

use super::runner::{Plan, Runner};
use super::session::Session;
use crate::Durability;

impl Runner {
    /// Copies one slice for the first request of `batch`, if it needs that. False if it may run.
    #[inline]
    pub fn stage(
        &mut self,
        session: &mut Session,
        batch: &Batch,
        plans: &[Plan],
        input: &[u8],
    ) -> bool {
        let slice_bytes = self.conditions.slice_bytes();
        !plans.is_empty()
            && batch.consumed_by(1) > slice_bytes
            && self.stage_slice(session, (&plans[0], batch.request(0, input)), slice_bytes)
    }

    #[cold]
    fn stage_slice(
        &mut self,
        session: &mut Session,
        (plan, request): (&Plan, Request<'_>),
        slice_bytes: usize,
    ) -> bool {
        let spec = plan.command.as_ref().map(|&number| &self.node.commands.command(number).spec);
        let value = spec.ok().and_then(|spec| request.get(spec.stored_word?));
        let runs_here = self.node.group.is_serving() && session.state.transaction.is_none();
        let Some(value) = value.filter(|value| value.len() > slice_bytes && runs_here) else {
            return false;
        };
        let staged = session.staged.get_or_insert_with(|| {
            let place = (session.state.db, request.get(1).unwrap_or_default());
            let is_logged = self.node.durability != Durability::Off;
            Box::new(StagedString::new(value.len(), is_logged.then_some(place)))
        });
        if staged.copy_from(value, slice_bytes.max(Slicer::LEAST_BYTES)) {
            return true;
        }
        self.scratch.staged = session.staged.take();
        false
    }
}
