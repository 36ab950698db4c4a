//! Every way to cut links among three nodes that leaves them connected.

use std::time::Duration;

use anyhow::Result;

use super::trio::{Contender, Trio};
use super::writers::{watch_for, write_during};
use super::{count, on_own_thread};
use crate::faults::rows::Cell;

const WARM_UP: Duration = Duration::from_millis(300);
const RESUMPTION: Duration = Duration::from_secs(1);
/// Longer than etcd takes to hold an election.
const AFTERWARDS: Duration = Duration::from_secs(4);

pub struct Partition {
    pub name: &'static str,
    /// Directions of links, between places. The leader has place 0.
    cuts: &'static [(usize, usize)],
}

/// All that differ in more than the order of the followers.
pub const PARTITIONS: [Partition; 9] = [
    Partition { name: "the leader and a follower cut apart", cuts: &[(0, 1), (1, 0)] },
    Partition { name: "the followers cut apart", cuts: &[(1, 2), (2, 1)] },
    Partition { name: "one way: leader to A cut", cuts: &[(0, 1)] },
    Partition { name: "one way: A to leader cut", cuts: &[(1, 0)] },
    Partition { name: "one way: A to B cut", cuts: &[(1, 2)] },
    Partition { name: "one way: leader to A, A to B cut", cuts: &[(0, 1), (1, 2)] },
    Partition { name: "one way: A to B, B to leader cut", cuts: &[(1, 2), (2, 0)] },
    Partition { name: "one way: B to leader, leader to A cut", cuts: &[(2, 0), (0, 1)] },
    Partition { name: "one way: only a ring is left", cuts: &[(0, 1), (1, 2), (2, 0)] },
];

impl Partition {
    pub fn is_two_way(&self) -> bool {
        self.cuts.iter().all(|&(from, to)| self.cuts.contains(&(to, from)))
    }

    pub fn measure(&self, contender: Contender<'_>) -> Result<Cell> {
        on_own_thread(|| self.inflict(contender, &Trio::start(contender)?))
    }

    fn inflict(&self, contender: Contender<'_>, trio: &Trio) -> Result<Cell> {
        let cuts = self.cuts.iter().map(|&(from, to)| vec![trio.places[from], trio.places[to]]);
        let mut cuts = Vec::from_iter(cuts);
        let (writes, (window, terms)) = write_during(contender, trio, &trio.places, || {
            let (first_term, start) = (trio.term()?, watch_for(WARM_UP).end);
            cuts.iter().try_for_each(|ends| trio.cut(ends[0], ends[1]))?;
            watch_for(RESUMPTION);
            let (resumed_term, end) = (trio.term()?, watch_for(AFTERWARDS).end);
            Ok((start..end, [first_term, resumed_term, trio.term()?]))
        })?;
        let (pause, failures) = (writes.longest_pause(&window), writes.failures());
        let mut text = format!(
            "longest pause {} ms; {}; {}",
            pause.as_millis(),
            count(terms[2] - terms[0], "election"),
            count(failures, "error"),
        );
        // A link that is down both ways is named once.
        let blamed = trio.blamed(trio.places[0])?;
        cuts.sort();
        let is_named = blamed.as_ref().is_none_or(|blamed| match self.is_two_way() {
            true => blamed.len() == 1 && cuts.contains(&blamed[0]),
            false => *blamed == cuts,
        });
        if !is_named {
            text += &format!("; status names {blamed:?} and not {cuts:?}");
        }
        let keeps_promise = pause <= RESUMPTION && terms[1] == terms[2] && failures == 0;
        Ok(trio.judge(text, keeps_promise && is_named))
    }
}
