//! A worker has a runner for each of its process's groups, and works with one at a time.

use std::mem::{swap, take};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use keyspace::Seq;

use super::Worker;
use super::conditions::Conditions;
use super::runner::Runner;
use crate::Seat;
use crate::group::Passage;

impl Runner {
    /// This one, and then the others.
    pub fn all(&self) -> impl Iterator<Item = &Runner> {
        [self].into_iter().chain(&self.others)
    }

    /// None if the process has given that seat up.
    #[inline]
    pub fn at(&self, seat: Seat) -> Option<&Runner> {
        if self.node.seat == seat {
            Some(self)
        } else {
            self.others.iter().find(|it| it.node.seat == seat)
        }
    }

    /// Of the gate that `seq` has to pass.
    #[inline]
    pub fn passage_for(&self, seq: Seq) -> Option<Passage> {
        self.at(Seat::of(seq)).map(|runner| runner.conditions.passage)
    }

    /// Becomes that seat's runner. False if there is none.
    #[inline]
    pub fn take_seat(&mut self, seat: Seat) -> bool {
        self.node.seat == seat || self.change_seat(seat)
    }

    #[inline(never)]
    fn change_seat(&mut self, seat: Seat) -> bool {
        let at = self.others.iter().position(|other| other.node.seat == seat);
        at.map(|at| self.change_with(at)).is_some()
    }

    /// What belongs to the thread, or to the turn that is under way, stays.
    fn change_with(&mut self, at: usize) {
        let mut others = take(&mut self.others);
        let other = &mut others[at];
        swap(self, other);
        swap(&mut self.stats, &mut other.stats);
        swap(&mut self.logbook, &mut other.logbook);
        swap(&mut self.turn, &mut other.turn);
        swap(&mut self.parking, &mut other.parking);
        swap(&mut self.hashes, &mut other.hashes);
        swap(&mut self.scratch.staged, &mut other.scratch.staged);
        (self.has_writes, self.has_logged_writes, self.measures_all) =
            (other.has_writes, other.has_logged_writes, other.measures_all);
        self.others = others;
    }

    /// Looks at every group anew.
    pub fn renew_conditions(&mut self) {
        self.conditions = Conditions::of(&self.node);
        self.others.iter_mut().for_each(Runner::renew_conditions);
    }

    pub fn look_at_commits(&mut self) {
        self.commits.look(&self.node, &self.conditions);
        self.others.iter_mut().for_each(Runner::look_at_commits);
    }

    /// Says whether any group has another leader, or none, since the last look.
    pub fn renew_views(&mut self) -> bool {
        let before = std::mem::replace(&mut self.view, self.node.view());
        let is_new = (before.leader, before.term) != (self.view.leader, self.view.term);
        self.others.iter_mut().fold(is_new, |is_new, other| other.renew_views() | is_new)
    }

    /// Whether its group has been without a leader for longer than requests wait.
    pub fn is_leader_overdue(&self) -> bool {
        let Conditions { now, settings, .. } = &self.conditions;
        let patience = Duration::from_millis(settings.leader_wait_millis.into());
        self.view.leader.is_none() && now.since(self.view.leader_seen) > patience
    }
}

impl Worker {
    /// Says whether the process's seats have changed.
    #[inline]
    pub(super) fn follow_seating(&mut self) -> bool {
        let seating = self.node.seating.load(SeqCst);
        let is_new = std::mem::replace(&mut self.seen_seating, seating) != seating;
        if is_new {
            self.runner.take_seat(Seat::ROOT);
            self.runner.others.retain(|other| !other.node.is_retired());
            for node in self.node.seats() {
                if self.runner.at(node.seat).is_none() {
                    self.runner.others.push(Runner::new(node, self.runner.worker));
                }
            }
        }
        is_new
    }

    #[inline]
    pub(super) fn at_each_seat(&mut self, mut work: impl FnMut(&mut Worker)) {
        work(self);
        for at in 0..self.runner.others.len() {
            self.runner.change_with(at);
            work(self);
            self.runner.change_with(at);
        }
    }
}
