//! Reads on in a snapshot, one group after another.

use keyspace::UnixMillis;

use super::call::{self, Call, UNEXPECTED};
use super::change::Seen;
use super::cursor::{Bookmark, Holder, Part};
use super::feeder::{Poll, Turn};
use super::message::{Answer, FeedMessage, Question};
use super::page::Page;
use crate::Node;

/// Tells the holders of a snapshot whether it is still being read.
pub(super) fn keep(root: &Node, holders: &[Holder], is_wanted: bool) {
    let is_known = |holder: &&Holder| call::is_replica(root, holder.replica);
    let groups = 1 + root.map().map_or(0, |map| map.groups_founded as usize);
    for &Holder { replica, hold, .. } in holders.iter().take(groups).filter(is_known) {
        call::send(root, replica, FeedMessage::Question(0, Question::Keep { hold, is_wanted }));
    }
}

#[derive(Default)]
pub(super) struct Paging {
    call: Option<Call>,
    /// The effects at the bookmark, and the part after them.
    part: Option<(bytes::Bytes, Option<Part>)>,
    time: Option<UnixMillis>,
}

impl Paging {
    /// It ends when the page is full, or the snapshot over.
    pub fn poll(&mut self, page: &mut Page, turn: &mut Turn<'_>) -> Poll<()> {
        while let Some(bookmark) = &page.cursor.bookmark {
            let Some(&holder) = bookmark.holders.get(bookmark.finished) else {
                keep(turn.root, &bookmark.holders, false);
                page.cursor.bookmark = None;
                page.add_mark(
                    Seen::SnapshotEnds,
                    self.time.unwrap_or_else(|| turn.root.wall_clock()),
                );
                break;
            };
            if page.is_full() {
                keep(turn.root, &bookmark.holders, true);
                break;
            }
            if self.part.is_none() {
                self.fetch(holder, bookmark.part, turn)?;
            }
            turn.take_time().and_then(|()| turn.go_on())?;
            if let Some(((effects, next), time)) = self.part.take().zip(self.time)
                && page.add_part((time, &effects), turn)?
                && let Some(Bookmark { finished, part, step, .. }) = &mut page.cursor.bookmark
            {
                *finished += usize::from(next.is_none());
                (*part, *step) = (next.unwrap_or_default(), 0);
            }
        }
        Ok(())
    }

    fn fetch(&mut self, holder: Holder, part: Part, turn: &Turn<'_>) -> Poll<()> {
        let (Holder { group, replica, hold }, now) = (holder, turn.now);
        let begin = || Call::new(group, Question::Part { hold, part }, now).only_to(replica);
        let (_, answer) = self.call.get_or_insert_with(begin).poll(turn)?;
        let Answer::Part { effects, time, next } = answer else { return Err(UNEXPECTED.into()) };
        *self = Paging { call: None, part: Some((effects, next)), time: Some(time) };
        Ok(())
    }
}
