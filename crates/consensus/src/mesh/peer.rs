//! One other node: whether it is probed, what its probes show, and the route to it.

use std::time::Duration;

use super::chart::State;
use crate::{Lane, Moment, NodeId};

/// The silence after which a link is down: three probes.
const SILENT_TICKS: u64 = 15;
/// How long a link must have been up before traffic that has another way goes back to it.
const STEADY_TICKS: u64 = 150;
/// A round with traffic adds this much heat, and one without takes 1. So a peer is in use once it
/// is sent something more often than once a second, and for at most ten seconds afterwards.
const USE_HEAT: u32 = 20;
const MAX_HEAT: u32 = 200;

/// Times are counts of ticks.
#[derive(Default)]
pub(super) struct Peer {
    pub was_sent_to: bool,
    heat: u32,
    /// Until when it wants probes, and until when another node wants it probed.
    pub asks_until: u64,
    pub favour_until: u64,
    /// Since when its link is watched, while it is.
    pub watched_since: Option<u64>,
    /// Until when it is told that it need send no more.
    pub farewell_until: u64,
    pub last_active: u64,
    /// The first and the last of its probes that came without a gap.
    heard: Option<(u64, u64)>,
    /// When its last probe was sent, by its clock, and when it arrived, by ours.
    last_probe: Option<(Moment, Moment)>,
    round_trips: [Option<Duration>; 3],
    /// The nodes that it has no direct link with.
    pub missed: Vec<NodeId>,
    pub relays: Vec<NodeId>,
    pub epoch: u64,
    /// Since when the route is not known to work.
    pub broken_since: Option<u64>,
    /// Whether there has been no way at all since then.
    pub was_unreachable: bool,
    /// The highest epoch that it has used on each lane.
    pub epochs_seen: [u64; Lane::ALL.len()],
}

impl Peer {
    pub fn end_round(&mut self) {
        self.heat = match std::mem::take(&mut self.was_sent_to) {
            true => (self.heat + USE_HEAT).min(MAX_HEAT),
            false => self.heat.saturating_sub(1),
        };
    }

    pub fn is_in_use(&self) -> bool {
        self.heat > USE_HEAT
    }

    pub fn is_probed(&self, ticks: u64) -> bool {
        self.watched_since.is_some() || ticks < self.farewell_until
    }

    pub fn hear(&mut self, sent: Moment, echo: Option<Moment>, ticks: u64, now: Moment) {
        let unbroken = self.heard.filter(|&(_, last)| ticks - last < SILENT_TICKS);
        self.heard = Some((unbroken.map_or(ticks, |(first, _)| first), ticks));
        self.last_probe = Some((sent, now));
        self.round_trips.rotate_left(1);
        self.round_trips[0] = echo.filter(|&echo| echo <= now).map(|echo| now.since(echo));
    }

    pub fn echo(&self, ticks: u64, now: Moment) -> Option<Moment> {
        self.last_probe.filter(|_| self.is_heard(ticks)).map(|(sent, at)| sent + now.since(at))
    }

    /// Of the link from it. None if it is not probed, or has not had the time to answer.
    pub fn state(&self, ticks: u64) -> Option<State> {
        let watched_since = self.watched_since?;
        match self.heard.filter(|_| self.is_heard(ticks)) {
            Some((first, _)) if ticks - first >= STEADY_TICKS => Some(State::Steady),
            Some(_) => Some(State::Up),
            None => (ticks - watched_since >= SILENT_TICKS).then_some(State::Down),
        }
    }

    /// The least of the last few, since a thread that was woken late is not a slow link.
    pub fn round_trip(&self, ticks: u64) -> Option<Duration> {
        self.round_trips.iter().flatten().min().copied().filter(|_| self.is_heard(ticks))
    }

    pub fn reroute(&mut self, relays: Vec<NodeId>) {
        if relays != self.relays {
            (self.relays, self.epoch) = (relays, self.epoch.saturating_add(1));
        }
    }

    fn is_heard(&self, ticks: u64) -> bool {
        self.heard.is_some_and(|(_, last)| ticks - last < SILENT_TICKS)
    }
}
