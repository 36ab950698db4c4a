//! Makes the next map from the last one and from what has been reported.
//!
//! A round goes from facts to aims to steps: `observe` writes down what has happened, `hosts` decides
//! where each group belongs, `shares` which slots it should have, and `replicas` and `leaders` take
//! the next safe step there. Whatever must outlive the coordinator is in the map.

mod graces;
mod hosts;
mod leaders;
mod observe;
mod preview;
mod replicas;
mod review;
mod shares;
mod stalls;
mod view;

use std::collections::BTreeMap;
use std::time::Duration;

use consensus::NodeId;
use keyspace::UnixMillis;

pub use self::graces::READERS_GRACE;
pub use self::preview::Plan;
use self::view::View;
use crate::{GroupId, Map, NodeState, Presence, REPLICAS, Report, Step};

/// What the directory's leader knows by itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Facts {
    pub now: UnixMillis,
    /// The directory's members, and whether each can be reached.
    pub members: Vec<(NodeId, bool)>,
    /// How long a node may be down before its replicas are made anew elsewhere.
    pub rebuild_after: Duration,
}

/// Why an operator's wish is not granted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the directory's leader has yet to hear from the cluster; try again")]
    Uninformed,
    #[error("no such node in the cluster")]
    UnknownNode,
    #[error("several nodes have that address; name one by its id")]
    SharedAddress,
    #[error("only {0} other nodes would be left for three replicas; add a node first")]
    TooFewNodes(usize),
    #[error("the node is already being removed")]
    Leaving,
}

/// Soft state: each leader of the directory begins with a new one.
#[derive(Clone, Debug, Default)]
pub struct Coordinator {
    /// Those of the last round.
    facts: Option<Facts>,
    /// Each group's latest, and the round in which it was first seen.
    reports: BTreeMap<GroupId, (Report, Option<UnixMillis>)>,
    presences: BTreeMap<NodeId, Presence>,
    /// Since when each member has been out of reach, or without a record.
    missing_since: BTreeMap<NodeId, UnixMillis>,
    /// The nodes that are to have replicas, and since when it has been those.
    staying: (Vec<NodeId>, UnixMillis),
    wishes: BTreeMap<NodeId, NodeState>,
    /// Whether the last round looked at the balance, and changed nothing.
    has_reviewed: bool,
    graces: graces::Graces,
    shares: shares::Shares,
    stalls: stalls::Stalls,
    handovers: leaders::Handovers,
}

impl Coordinator {
    /// Every group's leader, the directory's too, is to send one each second and upon a change.
    pub fn handle_report(&mut self, report: Report) {
        let order = |report: &Report| (report.term, report.committed);
        if self.reports.get(&report.group).is_none_or(|(last, _)| order(last) <= order(&report)) {
            self.reports.insert(report.group, (report, None));
        }
    }

    pub fn handle_presence(&mut self, node: NodeId, presence: Presence) {
        self.presences.insert(node, presence);
    }

    /// The next map, if anything is to change. `map` must be committed, and no older than the last
    /// that this gave.
    pub fn advance(&mut self, map: &Map, facts: &Facts) -> Option<Map> {
        self.facts = Some(facts.clone());
        let mut next = map.clone();
        self.observe(&mut next, facts);
        self.stalls.observe(&next, facts.now);
        let view = View::new(&next, facts, &self.reports, &self.presences);
        if view.staying != self.staying.0 {
            self.staying = (view.staying.clone(), facts.now);
            self.shares.forget();
        }
        let unknown = |node: &NodeId| !next.nodes.contains_key(node);
        let awaited = self
            .missing_since
            .iter()
            .any(|(node, &since)| unknown(node) && elapsed(since, facts.now) < facts.rebuild_after);
        // Nodes that come or go together are planned for together, so that nothing moves twice.
        let calm = !awaited && elapsed(self.staying.1, facts.now) >= view.patience();

        self.graces.delete_unused(&mut next, &view, &self.presences);
        hosts::repair(&mut next, &view);
        let reviews = calm && view.is_all_up() && next.moves.is_empty() && self.shares.is_idle();
        if reviews {
            hosts::give_each_a_group(&mut next, &view);
            if view.is_settled(&next) {
                self.shares.plan(&next, &view);
                if self.shares.is_idle() {
                    hosts::balance(&mut next, &view);
                }
            }
        }
        // A node that is added to make room must get replicas, or the moves would wait for ever.
        let is_stuck = !next.moves.is_empty()
            && next.moves.iter().all(|it| self.stalls.is_stalled(it, facts.now));
        if is_stuck && calm && view.is_all_up() && view.is_settled(&next) {
            hosts::make_room(&mut next, &view);
        }
        self.shares.begin_moves(&mut next, &view);
        replicas::converge(&mut next, &view);
        if !awaited {
            replicas::choose_voters(&mut next, &view);
        }
        replicas::dismiss_drained(&mut next, &view);
        self.handovers.steer(&mut next, &view);

        self.has_reviewed = reviews && next == *map;
        (next != *map).then(|| Map { epoch: map.epoch.saturating_add(1), ..next })
    }

    /// Has the next map begin to empty `node`, and at last remove it.
    pub fn drain(&mut self, map: &Map, node: NodeId) -> Result<(), Refusal> {
        let record = map.nodes.get(&node).ok_or(Refusal::UnknownNode)?;
        let view = self.view(map)?;
        let stays = |other: &&NodeId| {
            **other != node && self.wishes.get(other) != Some(&NodeState::Draining)
        };
        let others = view.staying.iter().filter(stays).count();
        if others < REPLICAS && record.state == NodeState::Active {
            return Err(Refusal::TooFewNodes(others));
        }
        self.wishes.insert(node, NodeState::Draining);
        Ok(())
    }

    /// Has the next map end the drain of `node`.
    pub fn keep(&mut self, map: &Map, node: NodeId) -> Result<(), Refusal> {
        if map.nodes.get(&node).ok_or(Refusal::UnknownNode)?.state == NodeState::Leaving {
            return Err(Refusal::Leaving);
        }
        self.wishes.insert(node, NodeState::Active);
        Ok(())
    }

    /// Whether nothing is under way or about to be.
    pub fn is_at_rest(&self, map: &Map) -> Result<bool, Refusal> {
        let view = self.view(map)?;
        let is_idle = self.shares.is_idle() && self.wishes.is_empty();
        Ok(self.has_reviewed && is_idle && view.is_settled(map) && Step::under_way(map).is_empty())
    }

    /// The last that `group` has sent, however old.
    pub fn report(&self, group: GroupId) -> Option<&Report> {
        self.reports.get(&group).map(|(report, _)| report)
    }

    fn view(&self, map: &Map) -> Result<View<'_>, Refusal> {
        let facts = self.facts.as_ref().filter(|_| !map.nodes.is_empty());
        let facts = facts.ok_or(Refusal::Uninformed)?;
        Ok(View::new(map, facts, &self.reports, &self.presences))
    }
}

fn elapsed(since: UnixMillis, now: UnixMillis) -> Duration {
    Duration::from_millis(now.0.saturating_sub(since.0))
}
