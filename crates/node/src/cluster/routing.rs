//! Where a slot is served.

use cluster::{GroupId, Map};
use consensus::NodeId;
use keyspace::{Slot, SlotStanding};

use crate::Node;

impl Node {
    /// The client address of another node, which serves `slot` or knows more. None if it is better
    /// to wait.
    pub(crate) fn address_for(&self, slot: Slot) -> Option<String> {
        let map = self.map()?;
        let Some((&owner, _)) = map.groups.iter().find(|(_, group)| group.slots.contains(slot))
        else {
            // Until there is a map, the directory has every slot.
            let view = self.root().view();
            return view
                .leader_member()
                .filter(|it| it.id != self.root().id())
                .map(|it| it.client_address.clone());
        };
        // The map learns of a move last.
        let has_left = self.find_seat(|node| node.group_id == owner).is_some_and(|node| {
            node.group.is_serving() && node.group.keyspace.standing(slot) == SlotStanding::Foreign
        });
        let group = match has_left {
            true => map.moves.iter().find(|it| it.from == owner && it.slots.contains(slot))?.to,
            false => owner,
        };
        let leader = self.leader_of(&map, group)?;
        let (node, record) = map.host_of(leader)?;
        // A group without a majority has nobody to say that its last leader is one no more.
        let is_gone = record.down_since.is_some() && map.groups[&group].leader == Some(leader);
        (node != self.root().id() && !is_gone).then(|| record.client_address.clone())
    }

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
