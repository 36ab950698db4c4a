//! The difference between two maps, in an operator's terms.

use consensus::NodeId;
use keyspace::SlotSet;

use crate::{GroupId, GroupRecord, Map, NodeState, Replica, Stage};

/// Something that a map sets going.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Found { group: GroupId, node: NodeId },
    AddReplica { group: GroupId, node: NodeId },
    RemoveReplica { group: GroupId, node: NodeId },
    HandOver { group: GroupId, node: NodeId },
    MoveSlots { from: GroupId, to: GroupId, slots: SlotSet },
    Delete { group: GroupId },
    GiveVote { node: NodeId },
    TakeVote { node: NodeId },
    RemoveNode { node: NodeId },
}

impl Step {
    pub fn between(old: &Map, new: &Map) -> Vec<Step> {
        let host = |replica| new.host_of(replica).map_or(replica, |(node, _)| node);
        let (mut steps, none) = (Vec::new(), GroupRecord::default());
        for (group, record) in new.data_groups() {
            let before = old.groups.get(&group).unwrap_or(&none);
            let changed = record.replicas.iter().filter(|it| !before.replicas.contains(it));
            steps.extend(changed.filter_map(|&Replica { id, stage }| match stage {
                Stage::Founding => Some(Step::Found { group, node: host(id) }),
                Stage::Joining => Some(Step::AddReplica { group, node: host(id) }),
                Stage::Leaving => Some(Step::RemoveReplica { group, node: host(id) }),
                Stage::Learning | Stage::Voting => None,
            }));
            let successor = record.successor.filter(|_| record.successor != before.successor);
            steps.extend(successor.map(|id| Step::HandOver { group, node: host(id) }));
        }
        for begun in new.moves.iter().filter(|it| !old.moves.contains(it)) {
            let slots = begun.slots.clone();
            steps.push(Step::MoveSlots { from: begun.from, to: begun.to, slots });
        }
        let deleted = old.groups.keys().filter(|group| !new.groups.contains_key(group));
        steps.extend(deleted.map(|&group| Step::Delete { group }));
        for (&node, record) in &new.nodes {
            let Some(before) = old.nodes.get(&node) else { continue };
            match (before.votes, record.votes) {
                (false, true) => steps.push(Step::GiveVote { node }),
                (true, false) => steps.push(Step::TakeVote { node }),
                _ => {}
            }
            if record.state == NodeState::Leaving && before.state != NodeState::Leaving {
                steps.push(Step::RemoveNode { node });
            }
        }
        steps
    }

    /// What `map` has set going, and has yet to see the end of.
    pub fn under_way(map: &Map) -> Vec<Step> {
        let (mut before, mut now) = (map.clone(), map.clone());
        before.moves.clear();
        before.groups.values_mut().for_each(|group| *group = GroupRecord::default());
        before.nodes.values_mut().for_each(|node| node.state = NodeState::Active);
        let replicas = now.groups.values_mut().flat_map(|group| &mut group.replicas);
        replicas.filter(|it| it.stage == Stage::Learning).for_each(|it| it.stage = Stage::Joining);
        Step::between(&before, &now)
    }

    /// With the names that nodes have in `map`.
    pub fn describe(&self, map: &Map) -> String {
        let name = |node: &NodeId| map.name_of(*node);
        match self {
            Step::Found { group, node } => format!("found {group} on {}", name(node)),
            Step::AddReplica { group, node } => format!("copy {group} to {}", name(node)),
            Step::RemoveReplica { group, node } => format!("remove {group} from {}", name(node)),
            Step::HandOver { group, node } => format!("let {} lead {group}", name(node)),
            Step::MoveSlots { from, to, slots } => {
                format!("move {} slots ({slots}) from {from} to {to}", slots.len())
            }
            Step::Delete { group } => format!("delete {group}, which is empty"),
            Step::GiveVote { node } => format!("give {} a vote in the directory", name(node)),
            Step::TakeVote { node } => format!("take the directory's vote from {}", name(node)),
            Step::RemoveNode { node } => format!("remove {} from the cluster", name(node)),
        }
    }
}
