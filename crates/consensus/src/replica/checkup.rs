//! Takes this member's vitals, and exchanges them for the others'.
//!
//! Voters report to the leader, which passes on all reports. Every member scores them, and a
//! follower's next report says whether it wants another leader.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Replica, TICK};
use crate::health::{PERIOD, Scores, Standstill};
use crate::message::Body;
use crate::{Ailment, Moment, NodeId, Vitals};

/// A report stands in for later ones for this long.
const REPORT_LIFE: Duration = Duration::from_millis(350);

/// A voter, as one member judges it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Health {
    pub id: NodeId,
    pub vitals: Vitals,
    pub ailment: Option<Ailment>,
    /// Whether it should get the leadership only when there is need: it is slow, or lately was so
    /// as the leader.
    pub is_benched: bool,
}

#[derive(Default)]
pub(super) struct Checkup {
    /// Of the period under way.
    own: Vitals,
    last_tick: Option<Moment>,
    period_ends: Moment,
    /// Each with its time of arrival.
    reports: BTreeMap<NodeId, (Vitals, Moment)>,
    /// On the leader: the followers whose last report asked for another.
    pub objectors: Vec<NodeId>,
    scores: Scores,
    standstill: Standstill,
    /// It stepped down at a standstill, and has not heard of another leader since.
    pub has_given_up: bool,
    is_ignored: bool,
}

impl Checkup {
    pub fn note_sync(&mut self, time: Duration) {
        self.own.sync = Some(self.own.sync.map_or(time, |quickest| quickest.min(time)));
    }

    /// Whether leadership should stay away from a member.
    pub fn shuns(&self, id: NodeId) -> bool {
        !self.is_ignored && self.scores.ailment(id).is_some()
    }
}

impl Replica {
    /// Whether slowness has a say in who leads. It is measured and reported regardless.
    pub fn heed_health(&mut self, is_heeded: bool) {
        self.checkup.is_ignored = !is_heeded;
    }

    /// Takes the round trips to those other voters that it has a direct link with.
    pub fn handle_round_trips(&mut self, mut round_trips: Vec<Duration>) {
        round_trips.sort();
        let last_needed = self.membership.quorum().checked_sub(2);
        self.checkup.own.round_trip = last_needed.and_then(|at| round_trips.get(at)).copied();
    }

    /// Of the voters that have reported lately.
    pub fn health(&self) -> impl Iterator<Item = Health> {
        let Checkup { reports, scores, is_ignored, .. } = &self.checkup;
        reports.iter().map(move |(&id, &(vitals, _))| {
            let ailment = scores.ailment(id);
            let is_benched = !is_ignored && (ailment.is_some() || scores.has_led_slowly(id));
            Health { id, vitals, ailment, is_benched }
        })
    }

    /// On a leader that a majority finds slow: why, and who should take over.
    pub fn relief(&self) -> Option<(Ailment, NodeId)> {
        let (Checkup { scores, objectors, reports, .. }, me) = (&self.checkup, self.me.id);
        let objects = |id: &NodeId| match *id == me {
            true => scores.wants_other_than(me),
            false => objectors.contains(id),
        };
        if self.checkup.is_ignored
            || self.membership.voters().filter(objects).count() < self.membership.quorum()
        {
            return None;
        }
        let is_well = |&id: &NodeId| reports.contains_key(&id) && !scores.is_suspect(id);
        let fit = self.membership.voters().filter(is_well);
        let fit = fit.filter(|&id| self.successor(Some(id)).is_ok());
        Some((scores.ailment(me)?, fit.max_by_key(|&id| self.matched(id))?))
    }

    pub(super) fn handle_report(&mut self, from: NodeId, of: Vitals, objects: bool, now: Moment) {
        if self.is_leader() && self.membership.voters().any(|id| id == from) {
            self.checkup.reports.insert(from, (of, now));
            self.checkup.objectors.retain(|&id| id != from);
            self.checkup.objectors.extend(objects.then_some(from));
        }
    }

    pub(super) fn handle_reports(&mut self, from: NodeId, all: Vec<(NodeId, Vitals)>, now: Moment) {
        if self.leader() == Some(from) {
            self.checkup.has_given_up = false;
            self.checkup.reports = all.into_iter().map(|(id, of)| (id, (of, now))).collect();
        }
    }

    /// Nobody has the leader's last entries, so it cannot hand over. The others have to elect one.
    fn watch_commits(&mut self, reports: &[(NodeId, Vitals)]) {
        let idle = reports.iter().filter(|(id, vitals)| *id != self.me.id && vitals.sync.is_none());
        let committed = self.committed();
        let is_to_blame = self.raw.raft.raft_log.last_index() > committed
            && idle.count() >= self.membership.quorum();
        if self.checkup.standstill.observe(committed, is_to_blame && !self.checkup.is_ignored) {
            self.checkup.has_given_up = true;
            self.timers.heard_leader();
            self.step_down("its entries reach no majority, though its heartbeats do");
        }
    }

    pub(super) fn tick_checkup(&mut self, now: Moment) {
        // The ticks of a node that is alone are far apart, which is no stall.
        let last_tick = self.checkup.last_tick.take();
        self.checkup.last_tick = self.needs_ticks().then_some(now);
        let checkup = &mut self.checkup;
        checkup.own.stall = checkup.own.stall.max(last_tick.map(|last| now.since(last + TICK)));
        if now < checkup.period_ends {
            return;
        }
        checkup.period_ends = now + PERIOD;
        checkup.reports.retain(|_, (_, arrived)| now.since(*arrived) < REPORT_LIFE);
        checkup.objectors.retain(|id| checkup.reports.contains_key(id));
        let mut own = std::mem::take(&mut checkup.own);
        own.sync = own.sync.or(self.persist.waiting_since().map(|since| now.since(since)));

        let (Some(leader), me) = (self.leader(), self.me.id) else { return };
        let voters = Vec::from_iter(self.membership.voters());
        if leader == me {
            self.checkup.reports.insert(me, (own, now));
        }
        let all = Vec::from_iter(self.checkup.reports.iter().map(|(&id, &(of, _))| (id, of)));
        self.checkup.scores.judge(&voters, &all, leader);
        if leader == me {
            for id in self.others() {
                if !self.is_bystander(id) {
                    self.send(id, Body::Reports(all.clone()));
                }
            }
            self.watch_commits(&all);
        } else if voters.contains(&me) {
            let objects = self.checkup.scores.wants_other_than(leader);
            self.send(leader, Body::Report { vitals: own, objects });
        }
    }
}
