//! The cluster as clients are shown it: every node is a primary, of the slots that it leads.
//!
//! No node is shown as a replica too, since clients keep one role for each address.

use std::collections::BTreeMap;

use cluster::Map;
use consensus::NodeId;
use keyspace::{SLOTS, SlotSet};

use crate::Node;

pub(crate) struct Primary {
    pub client_address: String,
    pub peer_address: String,
    pub is_down: bool,
    pub slots: SlotSet,
}

pub(crate) struct Topology {
    pub epoch: u64,
    pub primaries: BTreeMap<NodeId, Primary>,
    /// Those that have a leader which is up, as far as this node knows.
    pub slots_served: usize,
}

impl Topology {
    pub fn is_whole(&self) -> bool {
        self.slots_served == SLOTS
    }
}

impl Node {
    /// None in a plain group.
    pub(crate) fn topology(&self) -> Option<Topology> {
        let (map, root) = (self.map()?, self.root());
        let mut primaries = BTreeMap::from_iter(map.nodes.iter().map(|(&id, node)| {
            let primary = Primary {
                client_address: node.client_address.clone(),
                peer_address: node.peer_address.clone(),
                is_down: node.down_since.is_some() && id != root.id(),
                slots: SlotSet::default(),
            };
            (id, primary)
        }));
        // The map may not have this node yet, or the directory's leader.
        let (view, own) = (root.view(), &root.placement);
        let leader = view.leader_member().map(|it| (it.id, &it.client_address, &it.peer_address));
        let me = (root.id(), &own.client_address, &own.peer_address);
        for (id, client_address, peer_address) in leader.into_iter().chain([me]) {
            primaries.entry(id).or_insert_with(|| Primary {
                client_address: client_address.clone(),
                peer_address: peer_address.clone(),
                is_down: false,
                slots: SlotSet::default(),
            });
        }
        let mut slots_served = 0;
        for (slots, leader, is_current) in self.leaderships(&map, view.leader) {
            let host = map.host_of(leader).map_or(leader, |(host, _)| host);
            if let Some(primary) = primaries.get_mut(&host) {
                slots_served += if is_current && !primary.is_down { slots.len() } else { 0 };
                primary.slots = primary.slots.union(&slots);
            }
        }
        Some(Topology { epoch: map.epoch, primaries, slots_served })
    }

    /// During an election the last leader stands in, since clients refuse a table with gaps.
    fn leaderships(&self, map: &Map, directory: Option<NodeId>) -> Vec<(SlotSet, NodeId, bool)> {
        if map.groups.is_empty() {
            return Vec::from_iter(directory.map(|leader| (SlotSet::all(), leader, true)));
        }
        Vec::from_iter(map.groups.iter().filter_map(|(&id, group)| {
            let leader = self.leader_of(map, id);
            Some((group.slots.clone(), leader.or(group.leader)?, leader.is_some()))
        }))
    }
}
