//! Who subscribes to what: this node's clients by name, and the other members' by number.
//!
//! Messages reach every member through the log, and each delivers them to its own clients. The
//! numbers serve only for the replies of PUBLISH and PUBSUB. Members also tell each other which
//! keyspace events they want, and whoever leads publishes those that any of them does.

mod patterns;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use consensus::{Moment, NodeId};
use keyspace::{Audience, EventClasses, Message, Published, Seq};
use parking_lot::Mutex;

use self::patterns::Patterns;
use crate::clients::Client;
use crate::peer::Content;
use crate::worker::Mail;
use crate::{ConnectionId, Node};

/// Changes are sent as they happen. A full count this often repairs what a link lost.
const CENSUS_PERIOD: Duration = Duration::from_secs(2);
/// A member that has sent none for this long has no subscribers, or is gone.
const CENSUS_LIFETIME: Duration = Duration::from_secs(5);

/// The three spaces of names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topic {
    Channel,
    Pattern,
    Shard,
}

impl Topic {
    /// In the order of the variants.
    pub const ALL: [Topic; 3] = [Topic::Channel, Topic::Pattern, Topic::Shard];

    pub fn of(is_sharded: bool) -> Topic {
        if is_sharded { Topic::Shard } else { Topic::Channel }
    }
}

/// How many of a member's clients subscribe to some names.
#[derive(Clone, Debug)]
pub(crate) struct Census {
    /// Whether every other name has none.
    pub is_complete: bool,
    pub counts: Vec<(Topic, Vec<u8>, u32)>,
    /// The keyspace events that the member wants.
    pub classes: EventClasses,
}

/// One message, for some of a worker's connections.
pub(crate) struct Delivery {
    pub message: Arc<Published>,
    /// The pattern that they subscribed by, if any.
    pub pattern: Option<Vec<u8>>,
    pub to: Vec<ConnectionId>,
    pub depends_on: Seq,
}

#[derive(Default)]
struct Subscribers {
    /// Each one's worker and connection, by its id.
    here: BTreeMap<u64, (usize, ConnectionId)>,
    elsewhere: BTreeMap<NodeId, u32>,
}

impl Subscribers {
    fn count(&self) -> usize {
        self.here.len() + self.elsewhere.values().map(|&count| count as usize).sum::<usize>()
    }
}

#[derive(Default)]
struct Register {
    names: [BTreeMap<Vec<u8>, Subscribers>; 3],
    patterns: Patterns,
    heard: BTreeMap<NodeId, (Moment, EventClasses)>,
    next_census: Moment,
}

impl Register {
    /// Gives how many of this node's clients subscribe to `name` afterwards.
    fn change(&mut self, topic: Topic, name: &[u8], change: impl FnOnce(&mut Subscribers)) -> u32 {
        let names = &mut self.names[topic as usize];
        let subscribers = names.entry(name.to_vec()).or_default();
        let was_empty = subscribers.count() == 0;
        change(subscribers);
        let (here, is_empty) = (subscribers.here.len(), subscribers.count() == 0);
        if is_empty {
            names.remove(name);
        }
        match (topic, was_empty, is_empty) {
            (Topic::Pattern, true, false) => self.patterns.insert(name),
            (Topic::Pattern, false, true) => self.patterns.remove(name),
            _ => {}
        }
        here as u32
    }

    fn apply_classes(&self, node: &Node) {
        let wanted = self.heard.values().map(|&(_, classes)| classes).chain([own_classes(node)]);
        let wanted = wanted.collect();
        node.change_listeners(|listeners| listeners.set_classes(wanted));
    }

    fn entries(&self) -> impl Iterator<Item = (Topic, &Vec<u8>, &Subscribers)> {
        let each = Topic::ALL.into_iter().zip(&self.names);
        each.flat_map(|(topic, names)| {
            names.iter().map(move |(name, subscribers)| (topic, name, subscribers))
        })
    }

    /// Forgets a member's subscribers, except to the names in `kept`, which is sorted.
    fn forget(&mut self, member: NodeId, kept: &[(Topic, Vec<u8>, u32)]) {
        let is_kept = |topic: Topic, name| {
            kept.binary_search_by_key(&(topic as u8, name), |k| (k.0 as u8, &k.1)).is_ok()
        };
        let stale = self.entries().filter(|&(topic, name, all)| {
            all.elsewhere.contains_key(&member) && !is_kept(topic, name)
        });
        for (topic, name) in Vec::from_iter(stale.map(|(topic, name, _)| (topic, name.clone()))) {
            self.change(topic, &name, |subscribers| _ = subscribers.elsewhere.remove(&member));
        }
    }

    /// Visits the subscribers of a channel, and of each pattern that matches it.
    fn visit(
        &mut self,
        is_sharded: bool,
        channel: &[u8],
        mut visit: impl FnMut(Option<&[u8]>, &Subscribers),
    ) {
        self.names[Topic::of(is_sharded) as usize]
            .get(channel)
            .into_iter()
            .for_each(|direct| visit(None, direct));
        let by_pattern = &self.names[Topic::Pattern as usize];
        if !is_sharded && !by_pattern.is_empty() {
            self.patterns
                .matching(channel)
                .into_iter()
                .for_each(|pattern| visit(Some(pattern), &by_pattern[pattern]));
        }
    }
}

#[derive(Default)]
pub(crate) struct Channels(Mutex<Register>);

impl Audience for Channels {
    fn receivers(&self, message: Message<'_>) -> usize {
        let mut receivers = 0;
        self.0.lock().visit(message.is_sharded, message.channel, |_, subscribers| {
            receivers += subscribers.count()
        });
        receivers
    }
}

impl Channels {
    /// Whether anyone subscribes to anything, on any member.
    pub fn has_any(&self) -> bool {
        self.0.lock().names.iter().any(|names| !names.is_empty())
    }

    pub fn set_subscribed(
        &self,
        node: &Node,
        client: &Client,
        topic: Topic,
        name: &[u8],
        is_subscribed: bool,
    ) {
        let mut register = self.0.lock();
        let count = register.change(topic, name, |subscribers| match is_subscribed {
            true => _ = subscribers.here.insert(client.id, (client.worker, client.connection)),
            false => _ = subscribers.here.remove(&client.id),
        });
        // Sent under the lock, so that counts arrive in the order in which they changed.
        broadcast(node, false, vec![(topic, name.to_vec(), count)]);
    }

    /// For when this node's `notify-keyspace-events` has changed.
    pub fn handle_new_classes(&self, node: &Node) {
        let register = self.0.lock();
        register.apply_classes(node);
        broadcast(node, false, Vec::new());
    }

    /// Hands a message to the workers of this node's subscribers.
    pub fn deliver(&self, node: &Node, message: Published, depends_on: Seq) {
        let message = Arc::new(message);
        self.0.lock().visit(message.is_sharded, &message.channel, |pattern, subscribers| {
            let mut by_worker = BTreeMap::<usize, Vec<ConnectionId>>::new();
            subscribers
                .here
                .values()
                .for_each(|&(worker, id)| by_worker.entry(worker).or_default().push(id));
            for (worker, to) in by_worker {
                let (message, pattern) = (message.clone(), pattern.map(<[u8]>::to_vec));
                node.posts[worker].mailbox.send(Mail::Message(Delivery {
                    message,
                    pattern,
                    to,
                    depends_on,
                }));
            }
        });
    }

    pub fn handle_census(&self, node: &Node, from: NodeId, census: &Census, now: Moment) {
        let mut register = self.0.lock();
        register.heard.insert(from, (now, census.classes));
        register.apply_classes(node);
        if census.is_complete {
            register.forget(from, &census.counts);
        }
        for &(topic, ref name, count) in &census.counts {
            register.change(topic, name, |subscribers| match count {
                0 => _ = subscribers.elsewhere.remove(&from),
                _ => _ = subscribers.elsewhere.insert(from, count),
            });
        }
    }

    pub fn handle_tick(&self, node: &Node, now: Moment) {
        let mut register = self.0.lock();
        if now < register.next_census {
            return;
        }
        register.next_census = now + CENSUS_PERIOD;
        let silent = register.heard.extract_if(.., |_, heard| now.since(heard.0) > CENSUS_LIFETIME);
        Vec::from_iter(silent).into_iter().for_each(|(member, _)| register.forget(member, &[]));
        register.apply_classes(node);
        if node.view().membership.members.len() > 1 {
            let own = register.entries().filter(|(_, _, subscribers)| !subscribers.here.is_empty());
            let counts = Vec::from_iter(
                own.map(|(topic, name, all)| (topic, name.clone(), all.here.len() as u32)),
            );
            if !counts.is_empty() || !own_classes(node).is_empty() {
                broadcast(node, true, counts);
            }
        }
    }

    /// The names that have subscribers anywhere in the group, and that `wanted` accepts.
    pub fn names(&self, topic: Topic, wanted: impl Fn(&[u8]) -> bool) -> Vec<Vec<u8>> {
        self.0.lock().names[topic as usize].keys().filter(|name| wanted(name)).cloned().collect()
    }

    pub fn other_members_on_shard(&self, name: &[u8]) -> Vec<NodeId> {
        let register = self.0.lock();
        let subscribers = register.names[Topic::Shard as usize].get(name);
        subscribers.iter().flat_map(|all| all.elsewhere.keys().copied()).collect()
    }

    pub fn subscribers(&self, topic: Topic, name: &[u8]) -> usize {
        self.0.lock().names[topic as usize].get(name).map_or(0, Subscribers::count)
    }
}

fn own_classes(node: &Node) -> EventClasses {
    node.settings().notify_keyspace_events.effective()
}

fn broadcast(node: &Node, is_complete: bool, counts: Vec<(Topic, Vec<u8>, u32)>) {
    let census = Census { is_complete, counts, classes: own_classes(node) };
    let membership = node.group.view.lock().membership.clone();
    for member in membership.members.iter().filter(|member| member.id != node.id()) {
        node.send(member.id, Content::Subscribers(census.clone()));
    }
}
