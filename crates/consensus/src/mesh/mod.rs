//! Finds out who can reach whom, and routes messages around links that are down.
//!
//! Each node probes the peers that it uses and a few neighbours, and a probe tells what its sender
//! knows of the links among a few nodes. The origin of a message chooses its whole route. Only the
//! receiving end can tell that a link works, so each direction stands alone.
//!
//! In a group of up to [`SCOPE_NODES`] everyone knows every link. In a larger one, a node that
//! misses a peer has its neighbours probe that peer, and one of them relays.

mod chart;
mod peer;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::BTreeMap;
use std::time::Duration;

use tracing::info;

use self::chart::{Chart, Sighting, State};
use self::peer::Peer;
pub use self::wire::{Probe, Waybill};
use crate::probe::{self, Path};
use crate::{Lane, Moment, NodeId};

const ROUND: Duration = Duration::from_millis(50);
/// A node's neighbours are so many members on either side of it, in the order of ids.
const NEIGHBOURS_EACH_WAY: usize = 3;
/// The most nodes that one probe tells of.
const SCOPE_NODES: usize = 2 * NEIGHBOURS_EACH_WAY + 1;
/// The most peers that a node probes only for its neighbours' sake.
const MAX_FAVOURS: usize = 6;
/// How long a request for probes holds.
const REQUEST_TICKS: u64 = 200;
/// For so long a peer that is no longer watched is told so. It would take silence for a broken link.
const FAREWELL_TICKS: u64 = 15;
/// How long the route to a node that was unreachable waits for steady links before it takes any.
/// Such a node's links come back one by one, and the first of them is no reason for a detour.
const DETOUR_TICKS: u64 = 10;
/// A node that is not a member is forgotten after so long without traffic.
const FORGET_TICKS: u64 = 6000;

/// One direction of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub from: NodeId,
    pub to: NodeId,
    pub is_up: bool,
    /// Known only while both directions work.
    pub round_trip: Option<Duration>,
}

/// What to do with a message that has arrived.
#[derive(Debug, PartialEq, Eq)]
pub enum Arrival {
    From(NodeId),
    PassOn(NodeId, Waybill),
    /// A later one of its lane came first, by another route.
    Overtaken,
}

/// One process's view of the links. Like the replica, it counts ticks and does not make them up.
pub struct Mesh {
    me: NodeId,
    /// In order, and with this node.
    members: Vec<NodeId>,
    neighbours: Vec<NodeId>,
    peers: BTreeMap<NodeId, Peer>,
    chart: Chart,
    /// Where this run's serials and epochs begin.
    first_serial: u64,
    ticks: u64,
    aged_at_tick: u64,
    next_round: Moment,
    /// Whether others should hear from it before the next round.
    has_news: bool,
}

impl Mesh {
    /// `starts` is how often the node has started.
    pub fn new(me: NodeId, starts: u64) -> Mesh {
        Mesh {
            me,
            members: vec![me],
            neighbours: Vec::new(),
            peers: BTreeMap::new(),
            chart: Chart::default(),
            first_serial: starts << 40,
            ticks: 0,
            aged_at_tick: 0,
            next_round: Moment::PAST,
            has_news: false,
        }
    }

    pub fn set_members(&mut self, members: impl Iterator<Item = NodeId>) {
        self.members = members.chain([self.me]).collect();
        self.members.sort();
        self.members.dedup();
        let (at, count) = (self.members.partition_point(|&id| id < self.me), self.members.len());
        let is_near = |step: &usize| *step.min(&(count - step)) <= NEIGHBOURS_EACH_WAY;
        let steps = (1..count).filter(is_near);
        self.neighbours = steps.map(|step| self.members[(at + step) % count]).collect();
        for id in self.neighbours.clone() {
            self.peer(id);
        }
    }

    /// The first hop of a message, and its waybill.
    pub fn route(&mut self, to: NodeId) -> (NodeId, Waybill) {
        self.peer(to).was_sent_to = true;
        self.route_quietly(to)
    }

    /// Likewise, for a message that is no reason to begin probing. It keeps a detour in use.
    pub fn route_quietly(&mut self, to: NodeId) -> (NodeId, Waybill) {
        let peer = self.peer(to);
        peer.was_sent_to |= !peer.relays.is_empty();
        let mut hops = peer.relays.iter().copied().chain([to]);
        let first = hops.next().unwrap_or(to);
        (first, Waybill { origin: None, epoch: peer.epoch, onward: hops.collect() })
    }

    /// The caller must deliver a message before it asks about the next of that origin and lane.
    pub fn handle_waybill(&mut self, from: NodeId, mut waybill: Waybill, lane: Lane) -> Arrival {
        let origin = *waybill.origin.get_or_insert(from);
        if !waybill.onward.is_empty() {
            probe::reach(Path::Relayed);
            return Arrival::PassOn(waybill.onward.remove(0), waybill);
        }
        let seen = &mut self.peer(origin).epochs_seen[lane as usize];
        if waybill.epoch < *seen {
            return Arrival::Overtaken;
        }
        *seen = waybill.epoch;
        Arrival::From(origin)
    }

    pub fn handle_probe(&mut self, from: NodeId, probe: Probe, now: Moment) {
        let ticks = self.ticks;
        if self.neighbours.contains(&from) {
            probe.missed.iter().for_each(|&id| self.do_favour(id));
        }
        let peer = self.peer(from);
        peer.hear(probe.sent, probe.echo, ticks, now);
        peer.missed = probe.missed;
        // Only a node whose directory was set back can be behind its own epochs.
        if probe.epoch_seen > peer.epoch {
            peer.epoch = probe.epoch_seen.saturating_add(1);
        }
        peer.asks_until = if probe.is_asking { ticks + REQUEST_TICKS } else { 0 };
        if probe.is_asking {
            peer.watched_since.get_or_insert(ticks);
        }
        for ((from, to), sighting) in wire::pairs(&probe.scope).zip(probe.sightings) {
            if let Some(sighting) = sighting
                && to != self.me
                && (from == self.me || self.is_watched(from))
                && self.is_watched(to)
            {
                // The hop counts, so that no sighting goes round for ever.
                let age_ticks = sighting.age_ticks.saturating_add(1);
                self.has_news |= self.chart.note(from, to, Sighting { age_ticks, ..sighting });
            }
        }
    }

    /// Gives the probes to send. It is due every [`crate::TICK`].
    pub fn handle_tick(&mut self, now: Moment) -> Vec<(NodeId, Probe)> {
        self.ticks += 1;
        let (ticks, is_round) = (self.ticks, now >= self.next_round);
        if is_round {
            self.next_round = now + ROUND;
            self.chart.age((ticks - std::mem::replace(&mut self.aged_at_tick, ticks)) as u32);
            self.choose_watched();
        }
        for (&id, peer) in &self.peers {
            if let Some(state) = peer.state(ticks) {
                let (round_trip, serial) = (peer.round_trip(ticks), self.first_serial + ticks);
                let sighting = Sighting { state, round_trip, serial, age_ticks: 0 };
                self.has_news |= self.chart.note(id, self.me, sighting);
            }
        }
        if !(std::mem::take(&mut self.has_news) || is_round) {
            return Vec::new();
        }
        let watched = Vec::from_iter(self.peers.keys().copied().filter(|&id| self.is_watched(id)));
        watched.iter().for_each(|&id| self.choose_route(id));
        let is_missed = |&id: &NodeId| self.peers[&id].is_in_use() && self.is_cut_from(id);
        let missed = Vec::from_iter(watched.iter().copied().filter(is_missed).take(MAX_FAVOURS));
        let probed = self.peers.iter().filter(|(_, peer)| peer.is_probed(ticks));
        probed.map(|(&id, _)| (id, self.probe_for(id, &missed, now))).collect()
    }

    /// The round trip to a peer, which is measured for as long as this is asked.
    pub fn measure(&mut self, to: NodeId) -> Option<Duration> {
        let (ticks, peer) = (self.ticks, self.peer(to));
        peer.was_sent_to = true;
        peer.round_trip(ticks)
    }

    /// The links that it has recent word of.
    pub fn links(&self) -> impl Iterator<Item = Link> {
        self.chart.all().map(|(from, to, Sighting { state, round_trip, .. })| Link {
            from,
            to,
            is_up: state != State::Down,
            round_trip,
        })
    }

    /// The peers that it does not send to directly, each with the relays on the way.
    pub fn detours(&self) -> impl Iterator<Item = (NodeId, &[NodeId])> {
        let routes = self.peers.iter().map(|(&id, peer)| (id, &peer.relays[..]));
        routes.filter(|(_, relays)| !relays.is_empty())
    }

    fn peer(&mut self, id: NodeId) -> &mut Peer {
        let peer = self.peers.entry(id).or_default();
        (peer.last_active, peer.epoch) = (self.ticks, peer.epoch.max(self.first_serial));
        peer
    }

    fn is_watched(&self, id: NodeId) -> bool {
        self.peers.get(&id).is_some_and(|peer| peer.watched_since.is_some())
    }

    /// Whether the direct link is down in either direction.
    fn is_cut_from(&self, id: NodeId) -> bool {
        let is_down = |from, to| self.chart.get(from, to).is_some_and(|it| it.state == State::Down);
        is_down(id, self.me) || is_down(self.me, id)
    }

    fn do_favour(&mut self, id: NodeId) {
        let ticks = self.ticks;
        let is_favoured = |peer: &Peer| peer.favour_until > ticks;
        let has_room = self.peers.get(&id).is_some_and(is_favoured)
            || self.peers.values().filter(|peer| is_favoured(peer)).count() < MAX_FAVOURS;
        if has_room && id != self.me && self.members.binary_search(&id).is_ok() {
            let peer = self.peer(id);
            peer.favour_until = ticks + REQUEST_TICKS;
            let is_new = peer.watched_since.is_none();
            peer.watched_since.get_or_insert(ticks);
            self.has_news |= is_new;
        }
    }

    fn choose_watched(&mut self) {
        let ticks = self.ticks;
        self.peers.retain(|id, peer| {
            peer.end_round();
            let is_requested = peer.asks_until.max(peer.favour_until) > ticks;
            if peer.is_in_use() || is_requested || self.neighbours.contains(id) {
                peer.watched_since.get_or_insert(ticks);
            } else if peer.watched_since.take().is_some() {
                (peer.farewell_until, peer.broken_since) = (ticks + FAREWELL_TICKS, None);
                peer.reroute(Vec::new());
            }
            ticks - peer.last_active < FORGET_TICKS || self.members.binary_search(id).is_ok()
        });
    }

    /// A change of route can lose messages, so one that works yields only to a shorter, steady one.
    fn choose_route(&mut self, to: NodeId) {
        let Mesh { me, ref chart, ticks, .. } = *self;
        let Some(peer) = self.peers.get_mut(&to) else { return };
        let better = if chart.carries(me, &peer.relays, to) {
            (peer.broken_since, peer.was_unreachable) = (None, false);
            let shortest = (!peer.relays.is_empty()).then(|| chart.path(me, to, State::Steady));
            shortest.flatten().filter(|relays| relays.len() < peer.relays.len())
        } else if let Some(any) = chart.path(me, to, State::Up) {
            let has_waited = ticks - *peer.broken_since.get_or_insert(ticks) >= DETOUR_TICKS;
            // A link that nobody has reported on yet gets the same wait.
            let is_known = chart.get(me, to).is_some() || has_waited;
            let steady = chart.path(me, to, State::Steady).filter(|_| is_known);
            steady.or((has_waited || (is_known && !peer.was_unreachable)).then_some(any))
        } else {
            // The wait begins when there is a way again.
            (peer.broken_since, peer.was_unreachable) = (None, true);
            Some(Vec::new())
        };
        if let Some(relays) = better.filter(|relays| *relays != peer.relays) {
            match relays.first() {
                Some(relay) => info!("the link to {to} is down; sending through {relay}"),
                None => info!("sending to {to} directly again"),
            }
            peer.reroute(relays);
        }
    }

    fn probe_for(&self, to: NodeId, missed: &[NodeId], now: Moment) -> Probe {
        let (peer, mut scope) = (&self.peers[&to], vec![self.me, to]);
        for id in peer.missed.iter().chain(missed).chain(&self.neighbours) {
            if scope.len() < SCOPE_NODES && !scope.contains(id) && self.is_watched(*id) {
                scope.push(*id);
            }
        }
        let is_neighbour = self.neighbours.contains(&to);
        Probe {
            sent: now,
            echo: peer.echo(self.ticks, now),
            is_asking: peer.is_in_use() || is_neighbour || peer.favour_until > self.ticks,
            epoch_seen: peer.epochs_seen.into_iter().max().unwrap_or_default(),
            missed: missed.to_vec(),
            sightings: wire::pairs(&scope).map(|(from, to)| self.chart.get(from, to)).collect(),
            scope,
        }
    }
}
