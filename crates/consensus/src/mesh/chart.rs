//! What is known of the links, and the paths over them.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::NodeId;

/// A sighting this old says nothing. It is time enough to cross the longest path.
const STALE_TICKS: u32 = 60;
pub(super) const MAX_RELAYS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    Down,
    /// It works, but not yet for long.
    Up,
    Steady,
}

/// One direction of a link, as its receiving end saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sighting {
    pub state: State,
    pub round_trip: Option<Duration>,
    /// Orders the sightings of one link.
    pub serial: u64,
    /// Summed over the nodes that it has passed.
    pub age_ticks: u32,
}

/// By sender and receiver.
#[derive(Default)]
pub(super) struct Chart(BTreeMap<(NodeId, NodeId), Sighting>);

impl Chart {
    pub fn get(&self, from: NodeId, to: NodeId) -> Option<Sighting> {
        self.0.get(&(from, to)).copied()
    }

    pub fn all(&self) -> impl Iterator<Item = (NodeId, NodeId, Sighting)> {
        self.0.iter().map(|(&(from, to), &sighting)| (from, to, sighting))
    }

    /// Says whether the link went down or came up.
    pub fn note(&mut self, from: NodeId, to: NodeId, new: Sighting) -> bool {
        let old = self.get(from, to);
        if new.age_ticks >= STALE_TICKS || old.is_some_and(|old| old.serial >= new.serial) {
            return false;
        }
        self.0.insert((from, to), new);
        old.is_none_or(|old| (old.state == State::Down) != (new.state == State::Down))
    }

    pub fn age(&mut self, ticks: u32) {
        self.0.retain(|_, sighting| {
            sighting.age_ticks += ticks;
            sighting.age_ticks < STALE_TICKS
        });
    }

    /// Whether every link on the way is known to be up.
    pub fn carries(&self, from: NodeId, relays: &[NodeId], to: NodeId) -> bool {
        let (senders, receivers) = ([&from].into_iter().chain(relays), relays.iter().chain([&to]));
        let mut hops = senders.zip(receivers);
        hops.all(|(&from, &to)| self.get(from, to).is_some_and(|link| link.state != State::Down))
    }

    /// The fewest relays that lead there over links in at least that state.
    pub fn path(&self, from: NodeId, to: NodeId, least: State) -> Option<Vec<NodeId>> {
        let (mut reached, mut frontier) = (vec![from], VecDeque::from([(from, Vec::new())]));
        while let Some((at, relays)) = frontier.pop_front() {
            let links = self.0.range((at, NodeId(0))..=(at, NodeId(u64::MAX)));
            for (&(_, next), _) in links.filter(|(_, link)| link.state >= least) {
                if next == to {
                    return Some(relays);
                }
                if relays.len() < MAX_RELAYS && !reached.contains(&next) {
                    reached.push(next);
                    frontier.push_back((next, [&relays[..], &[next]].concat()));
                }
            }
        }
        None
    }
}
