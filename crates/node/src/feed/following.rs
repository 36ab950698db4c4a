//! Merges the logs of all groups into one page: by time, as far as that needs no waiting, and so
//! that a slot's changes never overtake those that it had in another group.

use std::sync::atomic::Ordering::SeqCst;

use cluster::GroupId;
use commands::Error;
use keyspace::{UnixMillis, is_move_record};

use super::call::{Call, TRIMMED, UNEXPECTED};
use super::cursor::Position;
use super::feeder::{Halt, Poll, Turn};
use super::message::{Answer, Question};
use super::page::Page;
use super::track::Track;
use crate::Handover;

const AHEAD: Error = Error::new(
    "BADCURSOR That cursor is past the end of the log; was the data replaced by an older copy?",
);

/// Where a log ended when the reading began.
enum End {
    Unwanted,
    Asked(Box<Call>),
    At(u64),
}

struct Source {
    track: Track,
    end: End,
    /// Whether it has nothing more for this turn.
    is_dry: bool,
}

pub(super) struct Following {
    sources: Vec<Source>,
    /// Whether it waits for changes, and so need not know where the logs end.
    is_blocking: bool,
}

impl Following {
    pub fn new(is_blocking: bool) -> Following {
        Following { sources: Vec::new(), is_blocking }
    }

    /// Fills the page, and says whether more changes are known to follow.
    pub fn poll(&mut self, page: &mut Page, is_overdue: bool, turn: &mut Turn<'_>) -> Poll<bool> {
        let outcome = self.find_sources(page, turn).and_then(|()| self.merge(page, turn));
        self.sources.iter().for_each(|it| page.cursor.advance(it.track.group, it.track.position));
        match outcome {
            Ok(()) => Ok(self.is_blocking || !self.has_reached_ends()),
            // The client has the error from its next call.
            Err(Halt::Failed(_)) if !page.is_empty() => Ok(true),
            Err(Halt::Heavy) if is_overdue && !self.has_long_record() => Ok(true),
            Err(Halt::Waiting) if self.is_blocking && !self.is_within_record() => {
                if is_overdue || !page.is_empty() { Ok(false) } else { Err(Halt::Waiting) }
            }
            Err(halt) => Err(halt),
        }
    }

    /// The next reading would have to begin such a record again, and might never get further.
    fn has_long_record(&self) -> bool {
        self.sources.iter().any(|source| source.track.has_long_record())
    }

    fn is_within_record(&self) -> bool {
        self.sources.iter().any(|source| source.track.is_within_record())
    }

    fn has_reached_ends(&self) -> bool {
        self.sources.iter().all(|it| matches!(it.end, End::At(end) if it.track.has_passed(end)))
    }

    fn find_sources(&mut self, page: &Page, turn: &Turn<'_>) -> Poll<()> {
        let groups = unfinished_groups(page, turn);
        self.sources.retain(|source| groups.contains(&source.track.group));
        for group in groups {
            if self.source(group).is_none() {
                let track = Track::new(turn.root, group, page.cursor.position(group));
                let is_ahead = (track.own.as_ref()).is_some_and(|own| {
                    track.position > Position::after(own.group.applied.load(SeqCst))
                });
                let end = match is_ahead || !self.is_blocking {
                    true => End::Asked(Box::new(Call::new(group, Question::End, turn.now))),
                    false => End::Unwanted,
                };
                self.sources.push(Source { track, end, is_dry: false });
            }
        }
        let mut is_waiting = false;
        for Source { track, end, is_dry } in &mut self.sources {
            *is_dry = false;
            let End::Asked(call) = end else { continue };
            match call.poll(turn) {
                Ok((_, Answer::End(index))) if track.position <= Position::after(index) => {
                    *end = End::At(index)
                }
                Ok((_, Answer::End(_))) => return Err(AHEAD.into()),
                Ok(_) => return Err(UNEXPECTED.into()),
                Err(Halt::Waiting) => is_waiting = true,
                Err(halt) => return Err(halt),
            }
        }
        // The directory's end may have brought a map with further groups.
        match is_waiting {
            true => Err(Halt::Waiting),
            false if unfinished_groups(page, turn).iter().any(|&it| self.source(it).is_none()) => {
                Err(Halt::Heavy)
            }
            false => Ok(()),
        }
    }

    fn source(&self, group: GroupId) -> Option<&Source> {
        self.sources.iter().find(|source| source.track.group == group)
    }

    /// It ends well when the page is full, or with no blocking, when the ends have been reached.
    fn merge(&mut self, page: &mut Page, turn: &mut Turn<'_>) -> Poll<()> {
        let mut failure = None;
        loop {
            let is_full = page.is_full();
            if is_full && !self.is_within_record() {
                return Ok(());
            }
            for Source { track, is_dry, .. } in &mut self.sources {
                let is_wanted = !*is_dry && (!is_full || track.is_within_record());
                match if is_wanted { track.load(turn) } else { Ok(()) } {
                    Ok(()) => {}
                    Err(Halt::Waiting) => *is_dry = true,
                    Err(Halt::Failed(error)) if error != TRIMMED => {
                        (*is_dry, failure) = (true, Some(error))
                    }
                    Err(halt) => return Err(halt),
                }
                page.cursor.advance(track.group, track.position);
            }
            if !self.is_blocking && self.has_reached_ends() {
                return Ok(());
            }
            match self.earliest(page, turn)? {
                _ if is_full && !self.is_within_record() => return Ok(()),
                Some(at) if !is_full => self.pass_record(at, page, turn)?,
                _ => return Err(failure.map_or(Halt::Waiting, Halt::Failed)),
            }
        }
    }

    /// The source whose record comes next, of those that have one which need not wait.
    fn earliest(&self, page: &Page, turn: &Turn<'_>) -> Poll<Option<usize>> {
        let mut earliest: Option<(UnixMillis, usize)> = None;
        for (at, source) in self.sources.iter().enumerate() {
            let Some((time, effects)) = source.track.record() else { continue };
            if may_pass(effects, page, turn)? && earliest.is_none_or(|(other, _)| time < other) {
                earliest = Some((time, at));
            }
        }
        Ok(earliest.map(|(_, at)| at))
    }

    fn pass_record(&mut self, at: usize, page: &mut Page, turn: &mut Turn<'_>) -> Poll<()> {
        let track = &mut self.sources[at].track;
        let Some(record @ (time, effects)) = track.record() else { return Ok(()) };
        turn.go_on()?;
        let (from, mut to) = (track.position, track.position_after());
        if !is_move_record(effects) {
            turn.take_on(page.filter.cost_bytes(effects.len()))?;
            to = page.add_record(record, track.group, from..to, turn)?;
        } else if let Some(slots) = Handover::emptied_in(effects) {
            page.cursor.advance(track.group, to);
            page.add_flush(slots, time);
        }
        track.move_to(to);
        page.cursor.advance(track.group, to);
        Ok(())
    }
}

/// The cursor may be of a node that knows of a group's end sooner than this one.
fn unfinished_groups(page: &Page, turn: &Turn<'_>) -> Vec<GroupId> {
    let mut groups = turn.root.groups_with_logs();
    groups.retain(|&it| it == GroupId::DIRECTORY || page.cursor.position(it) != Position::END);
    groups
}

/// Slots arrive only for a reader that has had all of their changes in the group that they leave.
fn may_pass(effects: &[u8], page: &Page, turn: &Turn<'_>) -> Poll<bool> {
    match Handover::in_record(effects).filter(|handover| handover.is_arrival) {
        Some(it) if page.cursor.position(it.peer) < Position::after(it.peer_index) => {
            if turn.root.dissolved_groups().contains(&it.peer) {
                Err(TRIMMED.into())
            } else {
                Ok(false)
            }
        }
        _ => Ok(true),
    }
}
