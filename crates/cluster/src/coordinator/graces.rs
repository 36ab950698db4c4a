//! Deletes unused groups, but not at once if readers of the change feed may need their logs.

use std::collections::BTreeMap;
use std::time::Duration;

use consensus::NodeId;
use keyspace::UnixMillis;

use super::view::View;
use super::{elapsed, hosts};
use crate::{GroupId, Map, Presence};

pub const READERS_GRACE: Duration = Duration::from_secs(3600);

/// Since when each unused group has been kept for readers.
#[derive(Clone, Debug, Default)]
pub(super) struct Graces(BTreeMap<GroupId, UnixMillis>);

impl Graces {
    pub fn delete_unused(
        &mut self,
        map: &mut Map,
        view: &View<'_>,
        presences: &BTreeMap<NodeId, Presence>,
    ) {
        let has_readers = presences.values().any(|presence| presence.has_readers);
        let is_informed =
            map.nodes.keys().all(|&it| presences.contains_key(&it) || !view.is_up(it));
        for id in hosts::unused(map, view) {
            let has_had_slots = map.groups[&id].committed > 0;
            if has_had_slots && has_readers {
                self.0.entry(id).or_insert(view.now);
            }
            let is_over = |&since: &UnixMillis| elapsed(since, view.now) >= READERS_GRACE;
            if self.0.get(&id).map_or(is_informed || !has_had_slots, is_over) {
                map.groups.remove(&id);
            }
        }
        self.0.retain(|id, _| map.groups.get(id).is_some_and(|group| group.slots.is_empty()));
    }
}
