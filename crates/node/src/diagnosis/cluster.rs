//! A node's figures about its cluster, for `INFO` and for Prometheus.

use keyspace::SLOTS;

use crate::Node;

impl Node {
    /// Each with its name and its meaning. There are none in a plain group.
    pub(crate) fn cluster_figures(&self) -> Vec<(&'static str, usize, &'static str)> {
        let Some((map, topology)) = self.map().zip(self.topology()) else { return Vec::new() };
        let (nodes, seats) = (&topology.primaries, self.seats());
        let down = nodes.values().filter(|node| node.is_down).count();
        let led = nodes.get(&self.root().id()).map_or(0, |own| own.slots.len());
        let leading = seats.iter().filter(|node| !node.is_root() && node.group.is_serving());
        let moving = map
            .moves
            .iter()
            .filter_map(|it| Some(map.groups.get(&it.from)?.slots.intersection(&it.slots).len()));
        vec![
            ("epoch", map.epoch as usize, "It rises with each change of the map."),
            ("nodes", nodes.len(), "Nodes in the cluster."),
            ("nodes_down", down, "Those that do not answer the directory's leader."),
            ("groups", map.data_groups().count(), "Data groups in the cluster."),
            ("groups_hosted", seats.len() - 1, "Those of which this node has a replica."),
            ("groups_led", leading.count(), "Those that it leads."),
            ("slots_led", led, "Slots of which this node is the primary."),
            ("slots_unserved", SLOTS - topology.slots_served, "Slots with no leader that is up."),
            ("slots_moving", moving.sum(), "Slots that the moves under way have yet to hand over."),
        ]
    }

    /// The number of times that each rule is broken, if this node leads the directory.
    pub(crate) fn broken_rules(&self) -> Option<Vec<(&'static str, usize)>> {
        let cluster = self.cluster.as_ref()?;
        let unmet = cluster.coordinator.lock().as_ref()?.unmet(&cluster.map()).ok()?;
        let count = |rule| unmet.iter().filter(|it| it.rule == rule).count();
        Some(cluster::Rule::ALL.map(|rule| (rule.declaration().0, count(rule))).into())
    }
}
