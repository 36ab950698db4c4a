//! Where a slot is served.

use cluster::{GroupId, Map};
use consensus::NodeId;

use crate::Node;

impl Node {
    /// The replica that leads a group, as far as this process knows. Its own replica knows best.
    pub fn leader_of(&self, map: &Map, group: GroupId) -> Option<NodeId> {
        let record = map.groups.get(&group)?;
        let announced = self.cluster.as_ref()?.announced.lock().get(&group).copied();
        let heard = announced.max(record.leader.map(|leader| (record.term, leader)));
        let own = self.find_seat(|node| node.group_id == group).map(|node| {
            let view = node.group.view.lock();
            (view.term, view.leader, view.membership.get(node.id()).is_some() && !view.is_removed)
        });
        match (own, heard) {
            (Some((term, leader, true)), _) if heard.is_none_or(|heard| heard.0 <= term) => leader,
            _ => heard.map(|(_, leader)| leader),
        }
    }
}
