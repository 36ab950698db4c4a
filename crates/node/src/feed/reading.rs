//! One `CHANGES READ`.

use consensus::Moment;
use wire::Protocol;

use super::barrier::Barrier;
use super::change::Seen;
use super::cursor::Start;
use super::feeder::{Halt, Poll, Turn};
use super::following::Following;
use super::opening::Opening;
use super::page::Page;
use super::paging::Paging;
use super::{Cursor, Filter};
use crate::Node;

enum Stage {
    Opening(Opening),
    Snapshot(Paging),
    Log(Following),
}

pub(crate) struct Reading {
    /// For a login that this node may have let in by rules that are out of date.
    admission: Option<Barrier>,
    stage: Stage,
    page: Page,
    /// None if it does not block.
    deadline: Option<Moment>,
}

impl Reading {
    pub fn new(
        root: &Node,
        start: Start,
        filter: Filter,
        (count, deadline): (usize, Option<Moment>),
        protocol: Protocol,
    ) -> Reading {
        Reading {
            admission: filter.is_provisional().then(Barrier::default),
            stage: Stage::Opening(Opening::new(start)),
            page: Page::new(Cursor::new(root.placement.identity.cluster), filter, count, protocol),
            deadline,
        }
    }

    /// Gives the reply.
    pub(super) fn poll(&mut self, turn: &mut Turn<'_>) -> Poll<Vec<u8>> {
        self.admission.as_mut().map(|barrier| barrier.poll(turn.root)).transpose()?;
        let page = &mut self.page;
        let has_more = loop {
            page.filter.renew(turn.root)?;
            match &mut self.stage {
                Stage::Opening(opening) => {
                    let (cursor, snapshot_time) = opening.poll(turn)?;
                    self.stage = match cursor.bookmark {
                        Some(_) => Stage::Snapshot(Paging::default()),
                        None => Stage::Log(Following::new(self.deadline.is_some())),
                    };
                    page.cursor = cursor;
                    snapshot_time
                        .into_iter()
                        .for_each(|it| page.add_mark(Seen::SnapshotBegins, it));
                }
                Stage::Snapshot(paging) => match paging.poll(page, turn) {
                    Err(Halt::Failed(_)) if !page.is_empty() => break true,
                    outcome => break outcome.map(|()| true)?,
                },
                Stage::Log(following) => {
                    let is_overdue = self.deadline.is_some_and(|deadline| turn.now >= deadline);
                    break following.poll(page, is_overdue, turn)?;
                }
            }
        };
        Ok(page.finish(has_more))
    }
}
