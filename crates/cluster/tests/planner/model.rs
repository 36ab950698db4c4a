//! A cluster that does what its map says, late and in any order, and checks each map that it is given.

use std::collections::BTreeMap;
use std::time::Duration;

use consensus::NodeId;
use holdfast_cluster::{
    Coordinator, Facts, GroupId, Holdings, Map, NodeState, Presence, Report, Stage, Step,
    is_hosted_by,
};
use keyspace::{SLOTS, SlotSet, UnixMillis};

const TICK_MILLIS: u64 = 500;
pub const REBUILD_AFTER: Duration = Duration::from_secs(30);

pub struct Node {
    pub presence: Presence,
    pub is_up: bool,
    /// It gives away any group that it is handed.
    pub is_slow: bool,
}

pub struct Model {
    pub chance: fastrand::Rng,
    pub coordinator: Coordinator,
    pub map: Map,
    pub nodes: BTreeMap<NodeId, Node>,
    /// Each group's true state, in the form in which it reports it.
    pub groups: BTreeMap<GroupId, Report>,
    pub steps: Vec<Step>,
    pub slot_bytes: u64,
    /// Slots, once for each replica that they were written to.
    pub copied: usize,
    /// Slots that get `hot_commands` in a second. The others get one.
    pub hot: SlotSet,
    pub hot_commands: u64,
    /// No slots move to a group whose leader's node holds more than these.
    pub room_slots: usize,
    delayed: Vec<Report>,
    pub now: UnixMillis,
}

fn founded(group: GroupId, leader: NodeId, owned: SlotSet) -> Report {
    Report {
        group,
        leader,
        term: 1,
        committed: 1,
        voters: vec![leader],
        learners: Vec::new(),
        lagging: Vec::new(),
        holdings: Holdings { owned, ..Holdings::default() },
        keys: 0,
        bytes: 0,
        commands_per_second: 0,
    }
}

impl Model {
    /// With a node for each of `zones`, and nothing planned yet.
    pub fn new(seed: u64, zones: &[&str], slot_bytes: u64) -> Model {
        let mut model = Model {
            chance: fastrand::Rng::with_seed(seed),
            coordinator: Coordinator::default(),
            map: Map::default(),
            nodes: BTreeMap::new(),
            groups: BTreeMap::new(),
            steps: Vec::new(),
            slot_bytes,
            copied: 0,
            hot: SlotSet::default(),
            hot_commands: 0,
            room_slots: usize::MAX,
            delayed: Vec::new(),
            now: UnixMillis(1 << 40),
        };
        zones.iter().for_each(|zone| _ = model.join(zone));
        model
    }

    pub fn join(&mut self, zone: &str) -> NodeId {
        let id = NodeId(self.chance.u64(1..));
        let presence = Presence {
            client_address: format!("{id}:6379"),
            peer_address: format!("{id}:16379"),
            zone: zone.into(),
            lost: Vec::new(),
            has_readers: false,
        };
        self.nodes.insert(id, Node { presence, is_up: true, is_slow: false });
        (self.groups.entry(GroupId::DIRECTORY))
            .and_modify(|directory| directory.learners.push(id))
            .or_insert_with(|| founded(GroupId::DIRECTORY, id, SlotSet::all()));
        id
    }

    pub fn node(&mut self, id: NodeId) -> &mut Node {
        self.nodes.get_mut(&id).unwrap()
    }

    fn host(&self, replica: NodeId) -> Option<&Node> {
        let (&id, node) = self.nodes.range(NodeId(replica.0 >> 16 << 16)..).next()?;
        is_hosted_by(replica, id).then_some(node)
    }

    fn answers(&self, replica: NodeId) -> bool {
        self.host(replica).is_some_and(|it| it.is_up && !it.presence.lost.contains(&replica))
    }

    fn has_quorum(&self, group: &Report) -> bool {
        group.voters.iter().filter(|&&voter| self.answers(voter)).count() > group.voters.len() / 2
    }

    /// The slots that each node leads.
    pub fn led(&self) -> Vec<usize> {
        self.slots_by_node(|group| std::slice::from_ref(&group.leader))
    }

    /// The slots that `node` leads.
    pub fn slots_of(&self, node: NodeId) -> SlotSet {
        let led = self.groups.values().filter(|group| is_hosted_by(group.leader, node));
        led.fold(SlotSet::default(), |all, group| all.union(&group.holdings.owned))
    }

    /// The slots that each node has a copy of.
    pub fn held(&self) -> Vec<usize> {
        self.slots_by_node(|group| &group.voters)
    }

    fn slots_by_node(&self, replicas: fn(&Report) -> &[NodeId]) -> Vec<usize> {
        Vec::from_iter(self.nodes.keys().map(|&node| {
            let on_node = |it: &&Report| replicas(it).iter().any(|&id| is_hosted_by(id, node));
            self.groups.values().filter(on_node).map(|it| it.holdings.owned.len()).sum::<usize>()
        }))
    }

    pub fn run(&mut self, time: Duration) {
        (0..time.as_millis() as u64 / TICK_MILLIS).for_each(|_| self.tick());
    }

    /// Runs until the map has rested for ten seconds.
    pub fn settle(&mut self) {
        for _ in 0..200 {
            let epoch = self.map.epoch;
            self.run(Duration::from_secs(10));
            if self.map.epoch == epoch {
                return;
            }
        }
        panic!("the map never rests: {:?}", &self.steps[self.steps.len() - 10..]);
    }

    pub fn unmet(&self) -> Vec<String> {
        self.coordinator.unmet(&self.map).unwrap().iter().map(ToString::to_string).collect()
    }

    pub fn tick(&mut self) {
        self.now.0 += TICK_MILLIS;
        for id in Vec::from_iter(self.map.groups.keys().copied()) {
            if self.chance.u8(..4) > 0 {
                self.reconcile(id);
            }
        }
        self.move_slots();
        self.report();
        if !self.has_quorum(&self.groups[&GroupId::DIRECTORY]) {
            return;
        }
        let members = self.nodes.iter().map(|(&id, node)| (id, node.is_up)).collect();
        let facts = Facts { now: self.now, members, rebuild_after: REBUILD_AFTER };
        if let Some(next) = self.coordinator.advance(&self.map, &facts) {
            self.check(&next);
            self.steps.extend(Step::between(&self.map, &next));
            self.groups.retain(|id, _| next.groups.contains_key(id));
            self.map = next;
        }
    }

    fn check(&self, next: &Map) {
        assert_eq!(next.epoch, self.map.epoch + 1);
        let listed = next.groups.values().map(|group| &group.slots);
        assert_eq!(listed.clone().map(SlotSet::len).sum::<usize>(), SLOTS);
        assert_eq!(listed.fold(SlotSet::default(), |all, it| all.union(it)), SlotSet::all());
        for (id, group) in &self.groups {
            let Some(record) = next.groups.get(id) else {
                assert_eq!(group.holdings, Holdings::default(), "{id} was deleted");
                continue;
            };
            assert!(next.moves.iter().filter(|it| it.from == *id).count() <= 1);
            assert!(next.moves.iter().filter(|it| it.to == *id).count() <= 1);
            let is_listed = |&voter: &NodeId| record.replicas.iter().any(|it| it.id == voter);
            assert!(*id == GroupId::DIRECTORY || group.voters.iter().all(is_listed));
        }
    }

    /// One change of leader or of membership.
    fn reconcile(&mut self, id: GroupId) {
        let record = &self.map.groups[&id];
        let Some(mut group) = self.groups.get(&id).cloned() else {
            let founder = record.replicas.iter().find(|it| it.stage == Stage::Founding);
            if let Some(founder) = founder.filter(|it| self.answers(it.id)) {
                self.groups.insert(id, founded(id, founder.id, SlotSet::default()));
            }
            return;
        };
        if !self.has_quorum(&group) {
            return;
        }
        let stages = if id == GroupId::DIRECTORY {
            Vec::from_iter(self.map.nodes.iter().filter_map(|(&id, node)| match node.state {
                _ if node.votes => Some((id, Stage::Voting)),
                NodeState::Leaving => Some((id, Stage::Leaving)),
                _ => group.voters.contains(&id).then_some((id, Stage::Leaving)),
            }))
        } else {
            record.replicas.iter().map(|it| (it.id, it.stage)).collect()
        };
        let leaves = |replica| stages.contains(&(replica, Stage::Leaving));
        let is_fit = |it| self.answers(it) && !leaves(it) && !self.host(it).unwrap().is_slow;
        let successor =
            record.successor.filter(|&it| record.term == group.term && self.answers(it));
        let deputy = group.voters.iter().copied().find(|&it| is_fit(it));
        if let Some(leader) = successor.or(deputy.filter(|_| !is_fit(group.leader))) {
            (group.leader, group.term) = (leader, group.term + 1);
        } else if let Some(&(replica, stage)) = self.chance.choice(&stages) {
            let (votes, learns) =
                (group.voters.contains(&replica), group.learners.contains(&replica));
            if stage == Stage::Leaving && replica != group.leader {
                group.voters.retain(|&it| it != replica);
                group.learners.retain(|&it| it != replica);
                if votes && !self.host(replica).is_none_or(|it| it.presence.lost.contains(&replica))
                {
                    let lost = |it: &&(NodeId, Stage)| {
                        self.host(it.0).is_none_or(|node| node.presence.lost.contains(&it.0))
                    };
                    let excused = stages.iter().filter(lost).count();
                    assert!(group.voters.len() + excused >= 3, "{id} lost a voter that it needs");
                }
                if id == GroupId::DIRECTORY && votes {
                    group.learners.push(replica);
                } else if id == GroupId::DIRECTORY {
                    self.nodes.remove(&replica);
                }
            } else if stage != Stage::Leaving && learns && self.answers(replica) {
                group.learners.retain(|&it| it != replica);
                group.voters.push(replica);
                self.copied +=
                    if id == GroupId::DIRECTORY { 0 } else { group.holdings.owned.len() };
            } else if stage == Stage::Joining && !votes && self.answers(replica) {
                group.learners.push(replica);
            }
        }
        group.committed += 1;
        self.groups.insert(id, group);
    }

    /// One of the four records of a batch, for each move.
    fn move_slots(&mut self) {
        for it in &self.map.moves {
            let (mut from, mut to) = (self.groups[&it.from].clone(), self.groups[&it.to].clone());
            if !self.has_quorum(&from) || !self.has_quorum(&to) || self.chance.u8(..4) == 0 {
                continue;
            }
            let mut nodes = self.nodes.keys().zip(self.held());
            if nodes.any(|(&node, held)| is_hosted_by(to.leader, node) && held > self.room_slots) {
                continue;
            }
            let (source, target) = (&mut from.holdings, &mut to.holdings);
            let arrived = target.arrived.clone();
            if source.ceded.is_some() && arrived.is_empty() {
                source.ceded = None;
            } else if source.ceded.is_some() {
                target.owned = target.owned.union(&std::mem::take(&mut target.arrived));
                self.copied += arrived.len() * to.voters.len();
            } else if arrived.is_empty() {
                target.arrived = source.owned.intersection(&it.slots).iter().take(1500).collect();
            } else {
                source.owned = source.owned.without(&arrived);
                source.ceded = Some((it.to, arrived));
            }
            for mut group in [from, to] {
                group.committed += 1;
                self.groups.insert(group.group, group);
            }
        }
    }

    fn report(&mut self) {
        for group in self.groups.values() {
            if !self.has_quorum(group) || !self.answers(group.leader) {
                continue;
            }
            let mut report = group.clone();
            let members = group.voters.iter().chain(&group.learners).copied();
            report.lagging = members.filter(|&it| !self.answers(it)).collect();
            let owned = &group.holdings.owned;
            report.bytes = owned.len() as u64 * self.slot_bytes;
            let hot = owned.intersection(&self.hot).len();
            report.commands_per_second =
                (owned.len() - hot) as u64 + hot as u64 * self.hot_commands;
            match self.chance.u8(..10) {
                0 => self.delayed.push(report),
                _ => self.coordinator.handle_report(report),
            }
        }
        for late in self.delayed.extract_if(.., |_| self.chance.u8(..10) == 0) {
            self.coordinator.handle_report(late);
        }
        for (&id, node) in self.nodes.iter().filter(|(_, node)| node.is_up) {
            self.coordinator.handle_presence(id, node.presence.clone());
        }
    }
}
