//! Turns `start`, `now` or `snapshot` into a cursor, by asking every group.

use std::time::Duration;

use cluster::GroupId;
use commands::Error;
use consensus::{Moment, NodeId};
use keyspace::{SLOTS, SlotSet, UnixMillis};

use super::call::{self, Call, UNEXPECTED};
use super::cursor::{Bookmark, Cursor, Holder, Position, Start};
use super::feeder::{Halt, Poll, Turn};
use super::message::{Answer, Question};
use super::paging::keep;
use crate::Node;

const MOST_ATTEMPTS: u32 = 8;
/// Times the number of attempts so far.
const ATTEMPT_PAUSE: Duration = Duration::from_millis(100);
const MOVING: Error =
    Error::new("TRYAGAIN Slots kept moving between the groups while their snapshots were taken");

type Answered = (GroupId, NodeId, Answer);

pub(super) struct Opening {
    start: Start,
    calls: Vec<(GroupId, Call)>,
    answers: Vec<Answered>,
    /// For `start`: to the other replicas, which may have kept more of a log.
    further_calls: Option<Vec<(usize, Call)>>,
    attempts: u32,
    next_attempt: Moment,
}

impl Opening {
    pub fn new(start: Start) -> Opening {
        let (calls, answers) = Default::default();
        Opening {
            start,
            calls,
            answers,
            further_calls: None,
            attempts: 0,
            next_attempt: Moment::PAST,
        }
    }

    /// Also gives the time of a snapshot that it has begun.
    pub fn poll(&mut self, turn: &Turn<'_>) -> Poll<(Cursor, Option<UnixMillis>)> {
        let question = match &self.start {
            Start::After(cursor) => return Ok((cursor.clone(), None)),
            _ if turn.now < self.next_attempt => return Err(Halt::Waiting),
            Start::Oldest | Start::Now => Question::Bounds,
            Start::Snapshot => Question::Snapshot,
        };
        if self.further_calls.is_none() {
            self.ask_all(&question, turn)?;
        }
        if self.start == Start::Oldest {
            self.ask_further(turn)?;
        }
        let answers = std::mem::take(&mut self.answers);
        let mut cursor = Cursor::new(turn.root.placement.identity.cluster);
        let dissolved = turn.root.dissolved_groups();
        dissolved.iter().for_each(|&group| cursor.advance(group, Position::END));
        if self.start != Start::Snapshot {
            self.place(&mut cursor, &answers, !dissolved.is_empty())?;
            return Ok((cursor, None));
        }
        if let Some(time) = begin_snapshot(turn.root, &mut cursor, &answers)? {
            return Ok((cursor, Some(time)));
        }
        self.attempts += 1;
        self.next_attempt = turn.now + ATTEMPT_PAUSE * self.attempts;
        Err(if self.attempts < MOST_ATTEMPTS { Halt::Waiting } else { MOVING.into() })
    }

    fn ask_all(&mut self, question: &Question, turn: &Turn<'_>) -> Poll<()> {
        // Until nothing is new: the directory's answer may bring a map with further groups.
        let mut is_news = true;
        while std::mem::take(&mut is_news) {
            let groups = turn.root.groups_with_logs();
            self.calls.retain(|(group, _)| groups.contains(group));
            for group in groups {
                let asked = self.calls.iter().map(|it| it.0);
                if !asked.chain(self.answers.iter().map(|it| it.0)).any(|it| it == group) {
                    self.calls.push((group, Call::new(group, question.clone(), turn.now)));
                }
            }
            for (group, mut call) in std::mem::take(&mut self.calls) {
                match call.poll(turn) {
                    Ok((replica, answer)) => {
                        self.answers.push((group, replica, answer));
                        is_news = true;
                    }
                    Err(Halt::Waiting) => self.calls.push((group, call)),
                    Err(halt) => return Err(halt),
                }
            }
        }
        self.calls.is_empty().then_some(()).ok_or(Halt::Waiting)
    }

    /// A replica that began with a checkpoint lacks what the others still have.
    fn ask_further(&mut self, turn: &Turn<'_>) -> Poll<()> {
        let calls = self.further_calls.get_or_insert_with(|| {
            let mut calls = Vec::new();
            for (at, &(group, asked, ref answer)) in self.answers.iter().enumerate() {
                if matches!(answer, Answer::Bounds { first, .. } if *first > Position::FIRST.entry)
                {
                    let others =
                        call::replicas(turn.root, group).1.into_iter().filter(|&it| it != asked);
                    let ask = |other| Call::new(group, Question::Bounds, turn.now).only_to(other);
                    calls.extend(others.map(|other| (at, ask(other))));
                }
            }
            calls
        });
        calls.retain_mut(|(at, call)| {
            let outcome = call.poll(turn);
            if let Ok((_, Answer::Bounds { first: theirs, .. })) = outcome
                && let Answer::Bounds { first, .. } = &mut self.answers[*at].2
            {
                *first = theirs.min(*first);
            }
            matches!(outcome, Err(Halt::Waiting))
        });
        calls.is_empty().then_some(()).ok_or(Halt::Waiting)
    }

    /// Whoever begins past some slots' arrival must not be given their changes from before it, with
    /// a gap between.
    fn place(&self, cursor: &mut Cursor, answers: &[Answered], is_any_dissolved: bool) -> Poll<()> {
        for (group, _, answer) in answers {
            let Answer::Bounds { first, last, lineage } = answer else {
                return Err(UNEXPECTED.into());
            };
            let position = match self.start {
                Start::Oldest => Position::at(*first),
                _ => Position::after(*last),
            };
            cursor.advance(*group, position);
            if position > Position::FIRST || is_any_dissolved {
                lineage.iter().for_each(|(source, to)| cursor.advance(source, to));
            }
        }
        Ok(())
    }
}

/// Gives its time, or none if the groups' parts do not fit together: slots moved between their cuts.
fn begin_snapshot(
    root: &Node,
    cursor: &mut Cursor,
    answers: &[Answered],
) -> Poll<Option<UnixMillis>> {
    let (mut holders, mut cuts, mut latest) = (Vec::new(), Vec::new(), UnixMillis(0));
    for (group, replica, answer) in answers {
        let Answer::Snapshot { hold, index, time, cut } = answer else {
            return Err(UNEXPECTED.into());
        };
        cursor.advance(*group, Position::after(*index));
        holders.push(Holder { group: *group, replica: *replica, hold: *hold });
        cuts.push(cut);
        latest = latest.max(*time);
    }
    let covered = cuts.iter().fold(SlotSet::default(), |all, cut| all.union(&cut.owned));
    let mut sources = cuts.iter().flat_map(|cut| cut.lineage.iter());
    if covered.len() == SLOTS
        && cuts.iter().map(|cut| cut.owned.len()).sum::<usize>() == SLOTS
        && sources.all(|(group, to)| cursor.position(group) >= to)
    {
        cursor.bookmark = Some(Bookmark { holders, ..Bookmark::default() });
        return Ok(Some(latest));
    }
    keep(root, &holders, false);
    Ok(None)
}
