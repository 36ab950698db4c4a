//! The directory leader's part: it feeds the planner, and logs each map that this gives.

use std::time::Duration;

use cluster::{Coordinator, Facts, Map};
use consensus::{Moment, NodeId};
use keyspace::{Scratch, Seq, StripeSet, UnixMillis};
use tracing::warn;

use super::{Cluster, ClusterMessage, store};
use crate::Node;

const PLANNING_PERIOD: Duration = Duration::from_millis(100);
const OBSTACLE_PERIOD: Duration = Duration::from_secs(10);
/// A new leader has heard from every member that is up within this time.
const FIRST_PLAN_AFTER: Duration = Duration::from_millis(300);

pub(super) struct Coordination {
    /// That in which the coordinator was made.
    term: Option<u64>,
    next_plan: Moment,
    /// When that was, by both clocks. A jump of the wall clock must not hold the planner up.
    began: (UnixMillis, Moment),
    /// Nobody acts on it until its record has committed.
    pending: Option<(Map, Seq)>,
    scratch: Scratch,
}

impl Default for Coordination {
    fn default() -> Coordination {
        Coordination {
            term: None,
            next_plan: Moment::PAST,
            began: (UnixMillis(0), Moment::PAST),
            pending: None,
            scratch: Scratch::new(0),
        }
    }
}

impl Coordination {
    pub fn awaits_commit(&self) -> bool {
        self.pending.is_some()
    }

    pub fn step(
        &mut self,
        root: &Node,
        cluster: &Cluster,
        news: Vec<(NodeId, ClusterMessage)>,
        now: Moment,
    ) {
        let (view, passage) = (root.view(), root.group.gate.passage());
        if let Some((map, seq)) = self.pending.take_if(|(_, seq)| *seq <= passage.committed)
            && !passage.is_lost(seq)
        {
            cluster.adopt(root, map);
        }
        let term = (view.leader == Some(root.id())).then_some(view.term);
        let mut coordinator = cluster.coordinator.lock();
        if std::mem::replace(&mut self.term, term) != term {
            (*coordinator, self.next_plan) =
                (term.map(|_| Coordinator::default()), now + FIRST_PLAN_AFTER);
            self.began = (root.wall_clock(), now);
        }
        let Some(planner) = coordinator.as_mut() else { return };
        for (from, message) in news {
            match message {
                ClusterMessage::Report(report) => planner.handle_report(report),
                ClusterMessage::Presence(presence) => planner.handle_presence(from, presence),
                _ => {}
            }
        }
        if now < self.next_plan || self.pending.is_some() || !root.group.is_serving() {
            return;
        }
        self.next_plan = now + PLANNING_PERIOD;
        let map = cluster.map();
        let time = UnixMillis(self.began.0.0 + now.since(self.began.1).as_millis() as u64);
        let next = planner.advance(&map, &Facts { now: time, ..root.facts() });
        drop(coordinator);
        let Some(next) = next else { return };
        if let Some(obstacle) = root.obstacle_to_cluster(&map) {
            warn!("{}", consensus::Error::UnfitForCluster(obstacle));
            self.next_plan = now + OBSTACLE_PERIOD;
            return;
        }
        let written = root.record(StripeSet::ALL, &mut self.scratch, |db| {
            (store::epoch(db) == map.epoch).then(|| store::write(db, &next))
        });
        self.pending = written.and_then(|(is_written, seq)| is_written.map(|()| (next, seq)));
    }
}

impl Node {
    /// As the directory's leader has them.
    pub(crate) fn facts(&self) -> Facts {
        let view = self.view();
        Facts {
            now: self.wall_clock(),
            members: view.progress.iter().map(|member| (member.id, member.reachable)).collect(),
            rebuild_after: Duration::from_secs(self.settings().cluster_rebuild_seconds.into()),
        }
    }
}
