//! What a backup needs to know of a cluster.

use cluster::{GroupId, Map, Stage};
use keyspace::SlotSet;
use wire::Reply;

use crate::Node;

impl Node {
    /// What an archive calls this member's log. A directory's is not that of the plain group which
    /// it may have been, since it no longer has all the data.
    pub(crate) fn log_id(&self) -> String {
        self.log_id_of(self.group_id)
    }

    fn log_id_of(&self, group: GroupId) -> String {
        let offset = if self.is_in_cluster() { u64::from(group.0) + 1 } else { 0 };
        format!("{:016x}", self.placement.identity.cluster.0 ^ offset)
    }

    /// See `HOLDFAST BACKUP GROUPS` in docs/formats.md. Groups that are getting slots come last, so
    /// that a slot which moves during a backup is rather seen twice than missed.
    pub(crate) fn list_groups(&self, map: &Map, out: &mut Reply<'_>) {
        let mut groups = Vec::from_iter(map.data_groups().map(|(id, _)| id));
        groups.insert(0, GroupId::DIRECTORY);
        groups.sort_by_key(|&id| map.moves.iter().any(|it| it.to == id));
        out.array(1 + groups.len());
        out.bulk(self.wall_clock().0.to_string());
        for id in groups {
            let (addresses, mut slots) = (self.addresses_of(map, id), Vec::new());
            slots_to_be(map, id).encode(&mut slots);
            out.array(3 + addresses.len());
            out.bulk(id.0.to_string());
            out.bulk(self.log_id_of(id));
            out.bulk(slots);
            addresses.iter().for_each(|address| out.bulk(address));
        }
    }

    /// Of the nodes that have its data. Its leader, which has more to do, comes last.
    fn addresses_of(&self, map: &Map, id: GroupId) -> Vec<String> {
        let Some(group) = map.groups.get(&id).filter(|_| id != GroupId::DIRECTORY) else {
            let members = self.root().view().membership;
            return members.members.iter().map(|it| it.client_address.clone()).collect();
        };
        let mut replicas =
            Vec::from_iter(group.replicas.iter().filter(|it| it.stage != Stage::Joining));
        replicas.sort_by_key(|it| (it.stage != Stage::Voting, Some(it.id) == group.leader));
        let hosts = replicas.iter().filter_map(|it| map.host_of(it.id));
        hosts.map(|(_, node)| node.client_address.clone()).collect()
    }
}

/// Those that it has once the map's moves have ended.
fn slots_to_be(map: &Map, id: GroupId) -> SlotSet {
    let slots = map.groups.get(&id).map(|group| group.slots.clone()).unwrap_or_default();
    map.moves.iter().fold(slots, |slots, it| match it.to == id {
        true => slots.union(&it.slots),
        false => slots.without(&it.slots),
    })
}
