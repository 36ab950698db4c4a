//! What a group's leader does for its cluster: it brings its members in line with the map, and
//! says how things stand.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cluster::{GroupRecord, Map, NodeState, Report, Stage};
use consensus::{Member, Moment, NodeId};

use super::ClusterMessage;
use crate::group::{Input, Operation};
use crate::{Node, View};

/// A change is reported at once.
const REPORT_PERIOD: Duration = Duration::from_secs(1);
/// A member that is further behind would hold up a quorum.
const LAGGING_ENTRIES: u64 = 1024;
/// A learner that the map does not list, and that stays silent this long, was given up as it joined.
const STRAY_PATIENCE: Duration = Duration::from_secs(10);

/// It lasts one term.
pub(super) struct Leadership {
    pub term: u64,
    /// The last report, and the leader and term of the directory that it went to.
    reported: Option<(Report, (NodeId, u64))>,
    /// When the figures were last taken, and the count of operations then.
    measured: (Moment, u64),
    /// Those of the report: keys, bytes and the rate of operations.
    figures: [u64; 3],
    /// The node that was last reminded of this leader.
    reminded: NodeId,
    stray_since: Option<(NodeId, Moment)>,
}

impl Leadership {
    pub fn begin(node: &Node, term: u64, map: &Map, now: Moment) -> Leadership {
        map.nodes.keys().for_each(|&to| announce(node, term, to));
        let measured = (now, node.duties.operations.load(Relaxed));
        let figures = [keys(node).unwrap_or(0), node.stored_bytes(), 0];
        Leadership {
            term,
            reported: None,
            measured,
            figures,
            reminded: node.root().id(),
            stray_since: None,
        }
    }

    pub fn step(&mut self, node: &Node, view: &View, map: &Map, now: Moment) {
        let change = match map.groups.get(&node.group_id) {
            Some(_) if node.is_root() => directory_change(node.id(), view, map),
            Some(record) => {
                group_change(node.id(), view, record).or_else(|| self.stray(view, record, now))
            }
            None => None,
        };
        // One that is refused is worked out again in the next step.
        change
            .into_iter()
            .for_each(|it| node.group.inputs.send(Input::Operation(it, Arc::default())));

        let is_due = now.since(self.measured.0) >= REPORT_PERIOD;
        if is_due {
            self.measure(node, now);
        }
        let directory = node.root().view();
        match directory.leader {
            Some(leader) => self.report(node, view, (leader, directory.term), is_due),
            // With no map to correct it, a node that missed the announcement would stay wrong.
            None => self.remind_next(node, map),
        }
    }

    fn measure(&mut self, node: &Node, now: Moment) {
        let operations = node.duties.operations.load(Relaxed);
        let (since, before) = std::mem::replace(&mut self.measured, (now, operations));
        let rate = (operations - before) * 1000 / now.since(since).as_millis() as u64;
        self.figures = [keys(node).unwrap_or(self.figures[0]), node.stored_bytes(), rate];
    }

    fn report(&mut self, node: &Node, view: &View, directory: (NodeId, u64), is_due: bool) {
        let Some(holdings) = node.holdings() else { return };
        let ids = |is_wanted: &dyn Fn(&Member) -> bool| {
            view.membership.members.iter().filter(|it| is_wanted(it)).map(|it| it.id).collect()
        };
        let keeps_up = |member: &Member| {
            let progress = view.progress_of(member.id);
            progress.is_some_and(|it| {
                it.reachable && it.synced > 0 && it.synced + LAGGING_ENTRIES >= view.committed
            })
        };
        let [keys, bytes, commands_per_second] = self.figures;
        let report = Report {
            group: node.group_id,
            leader: node.id(),
            term: view.term,
            committed: view.committed,
            voters: ids(&|member| member.votes),
            learners: ids(&|member| !member.votes),
            lagging: ids(&|member| !keeps_up(member)),
            holdings,
            keys,
            bytes,
            commands_per_second,
        };
        let is_known = self.reported.take().is_some_and(|(last, to)| {
            to == directory && Report { committed: report.committed, ..last } == report
        });
        if is_due || !is_known {
            node.tell(directory.0, ClusterMessage::Report(report.clone()));
        }
        self.reported = Some((report, directory));
    }

    fn remind_next(&mut self, node: &Node, map: &Map) {
        let mut nodes = map.nodes.keys().copied();
        if let Some(next) = nodes.clone().find(|&id| id > self.reminded).or(nodes.next()) {
            self.reminded = next;
            announce(node, self.term, next);
        }
    }

    fn stray(&mut self, view: &View, record: &GroupRecord, now: Moment) -> Option<Operation> {
        let is_stray = |member: &&Member| {
            !member.votes
                && !record.replicas.iter().any(|replica| replica.id == member.id)
                && !view.progress_of(member.id).is_some_and(|progress| progress.reachable)
        };
        let before = self.stray_since.take();
        let id = view.membership.members.iter().find(is_stray)?.id;
        let (_, since) =
            *self.stray_since.insert(before.filter(|it| it.0 == id).unwrap_or((id, now)));
        (now.since(since) > STRAY_PATIENCE).then_some(Operation::Remove(id))
    }
}

fn announce(node: &Node, term: u64, to: NodeId) {
    if !node.is_root() {
        node.tell(to, ClusterMessage::Leads { group: node.group_id, term, leader: node.id() });
    }
}

/// None while a slow script has them.
fn keys(node: &Node) -> Option<u64> {
    let count = || node.own_databases().0.iter().map(|it| it.census.keys as u64).sum();
    (!node.scripts.is_slow(node)).then(count)
}

impl Node {
    /// In memory and on flash.
    pub(super) fn stored_bytes(&self) -> u64 {
        let on_flash = self.group.keyspace.flash().map_or(0, |flash| flash.stats().live_bytes);
        self.group.keyspace.used_bytes() as u64 + on_flash
    }
}

/// It acts only on what the map says outright, since its copy may be older than the membership.
fn group_change(me: NodeId, view: &View, record: &GroupRecord) -> Option<Operation> {
    let members = |is_in_stage: fn(Stage) -> bool| {
        let replicas = record.replicas.iter().filter(move |replica| is_in_stage(replica.stage));
        replicas.filter_map(|replica| view.membership.get(replica.id))
    };
    let promotion = members(|stage| matches!(stage, Stage::Learning | Stage::Voting))
        .find(|member| !member.votes && is_near(view, member.id));
    // Balance is not worth a slow leader. The offer lapses, and comes back ever more seldom.
    let is_benched = |id| view.health.iter().any(|health| health.id == id && health.is_benched);
    let successor =
        record.successor.filter(|&id| id != me && record.term == view.term && !is_benched(id));
    match (promotion, members(|stage| stage == Stage::Leaving).next()) {
        (Some(learner), _) => Some(Operation::SetVote(learner.id, true)),
        (_, Some(leaver)) if leaver.id != me => Some(Operation::Remove(leaver.id)),
        (_, Some(_)) => Some(Operation::Transfer(successor.filter(|&id| is_near(view, id)))),
        _ => successor.map(|id| Operation::Transfer(Some(id))),
    }
}

/// Votes are given before any is taken.
fn directory_change(me: NodeId, view: &View, map: &Map) -> Option<Operation> {
    let members = view.membership.members.iter();
    let members = members.filter_map(|member| Some((member, map.nodes.get(&member.id)?)));
    let mut owed =
        members.clone().filter(|(member, record)| record.votes && !member.votes).peekable();
    let is_owing = owed.peek().is_some();
    if let Some((learner, _)) = owed.find(|(member, _)| is_near(view, member.id)) {
        return Some(Operation::SetVote(learner.id, true));
    }
    members.filter(|(member, _)| !(member.votes && is_owing)).find_map(|(member, record)| {
        let is_leaving = record.state == NodeState::Leaving;
        match is_leaving || (member.votes && !record.votes) {
            true if member.id == me => Some(Operation::Transfer(None)),
            true if is_leaving => Some(Operation::Remove(member.id)),
            true => Some(Operation::SetVote(member.id, false)),
            false => None,
        }
    })
}

fn is_near(view: &View, id: NodeId) -> bool {
    view.progress_of(id)
        .is_some_and(|it| it.reachable && it.synced + LAGGING_ENTRIES >= view.committed)
}
