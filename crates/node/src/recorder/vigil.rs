//! What a leader's commits wait for, and who is behind. The sequencer looks once a tick.

use std::time::Duration;

use consensus::{Moment, NodeId};

use super::ledger::Cost;
use super::{Cause, Kind, SLOW, Stage};
use crate::Node;

#[derive(Default)]
pub(crate) struct Vigil {
    last_look: Moment,
    /// For each follower that is behind: an index that it lacks, and since when that is committed.
    owed: Vec<(NodeId, u64, Moment)>,
}

impl Vigil {
    /// `oldest` is the first entry that this node has proposed and not seen committed.
    pub fn look(&mut self, node: &Node, oldest: Option<u64>, now: Moment) {
        let window = (std::mem::replace(&mut self.last_look, now), now);
        let (time, recorder) = (now.since(window.0), &node.recorder);
        let view = node.group.view.lock();
        // After a gap, it is this node that was slow.
        if view.leader != Some(node.id()) || view.progress.len() < 2 || time > 10 * SLOW {
            return self.owed.clear();
        }
        let votes = |id| view.membership.get(id).is_some_and(|member| member.votes);
        let followers = view.progress.iter().filter(|it| it.id != node.id() && votes(it.id));
        let (own, committed) =
            (view.progress_of(node.id()).map_or(0, |it| it.synced), view.committed);
        let followers = Vec::from_iter(followers.copied());
        drop(view);
        let slow = |id| Cause::member(Kind::SlowFollower, node.address_of(id));

        if let Some(index) = oldest {
            let lacking = followers.iter().filter(|it| it.synced < index && own >= index);
            let cause = match lacking.max_by_key(|it| (it.reachable, it.synced)) {
                Some(nearest) => slow(nearest.id),
                None => Kind::SlowFsync.into(),
            };
            recorder.commits.lock().add(window, time, cause);
        }

        let behind = followers.iter().filter(|it| it.synced < committed).map(|follower| {
            let known = self.owed.iter().find(|it| it.0 == follower.id && follower.synced < it.1);
            known.copied().unwrap_or((follower.id, committed, now))
        });
        self.owed = behind.collect();
        for &(id, _, since) in self.owed.iter().filter(|(.., since)| *since < now) {
            let (cause, worst) = (slow(id), now.since(since));
            recorder.laggards.lock().add(window, time, cause.clone());
            let (delay, stage) = (Duration::ZERO, Stage::Commit);
            let cost = Cost { cause, delay, waits: 0.0, worst, stage, hundredths: 0 };
            recorder.ledger.lock().add_cost(now, cost);
        }
    }
}
