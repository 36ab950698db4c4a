//! Requests that wait for flash. A miss parks only its own request, and those behind it in its
//! pipeline have their reads started with it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use commands::Ran;
use consensus::{Moment, NodeId};
use flash::ReadQueue;
use keyspace::{Access, Db, DbIndex, Miss, Scratch};
use slab::Slab;
use wire::Batch;

use super::runner::{Plan, Runner};
use super::serve::Start;
use super::session::Wait;
use super::{ConnectionId, Worker};
use crate::Seat;
use crate::control::Action;
use crate::peer::{Order, OrderId, Verdict};
use crate::recorder::Reason;
use crate::tenant::Resource;

/// A request that has missed this often reads the rest in place, so that it ends even if what it
/// loads is dropped again at once.
const MOST_MISSES: u8 = 64;
/// How much one request and its pipeline may have loaded at a time, beyond their first miss.
const MOST_READS: usize = 4096;
const MOST_READ_BYTES: usize = 4 << 20;
const REPAIR_PATIENCE: Duration = Duration::from_secs(10);

/// What a connection's next request, or an order, remembers from its earlier tries.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rerun {
    misses: u8,
    seed: Option<u64>,
    /// When it first met damage.
    damaged: Option<Moment>,
    /// For how many requests from this one on the reads have been started.
    foreseen: usize,
}

impl Rerun {
    /// Runs a request that may miss.
    #[inline(always)]
    pub fn run(&mut self, db: &mut Db<'_>, run: impl FnOnce(&mut Db<'_>) -> Ran) -> Ran {
        let is_tiered = db.is_tiered();
        if is_tiered {
            let seed = *self.seed.get_or_insert_with(|| db.random().u64(..));
            db.let_give_way((self.misses < MOST_MISSES).then_some(seed));
        }
        let ran = run(db);
        if is_tiered {
            db.let_give_way(None);
            *self = match ran {
                Ran::Missed => Rerun { misses: self.misses + 1, ..*self },
                _ => Rerun { foreseen: self.foreseen.saturating_sub(1), ..Rerun::default() },
            };
        }
        ran
    }

    /// Whether an order that has yet to be tried should have its keys loaded first. That counts as
    /// a miss, so that it too comes to an end.
    pub fn take_preload(&mut self, requests: usize) -> bool {
        let is_due = self.foreseen < requests && self.misses < MOST_MISSES;
        self.misses += u8::from(is_due);
        is_due
    }

    /// Says whether the request should wait for a sound copy, or for a leader that has one. If not,
    /// it will meet the damage again in place, and say so.
    fn handle_damage(&mut self, is_repairable: bool, now: Moment) -> bool {
        let waits = is_repairable && now.since(*self.damaged.get_or_insert(now)) < REPAIR_PATIENCE;
        self.misses = if waits { 0 } else { MOST_MISSES };
        waits
    }

    /// The next request reads what it needs in place.
    pub fn stop_giving_way(&mut self) {
        self.misses = MOST_MISSES;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Parked {
    Session(ConnectionId),
    Order(NodeId, OrderId),
}

struct Party {
    who: Parked,
    seat: Seat,
    reads_left: usize,
    has_met_damage: bool,
}

pub(super) struct Parking {
    pub queue: ReadQueue,
    /// Each read under way, and the party that waits for it.
    reads: Slab<(Miss, usize)>,
    parties: Slab<Party>,
    /// By origin, worker and slot: a slot has one order out at a time.
    orders: BTreeMap<(NodeId, u32, u32), (Order, Rerun)>,
    /// For trial runs, of which nothing is kept.
    trials: Scratch,
    /// How many reads have been put in memory since room was last made.
    pub loads: usize,
}

impl Parking {
    pub fn new() -> Parking {
        Parking {
            queue: ReadQueue::default(),
            reads: Slab::new(),
            parties: Slab::new(),
            orders: BTreeMap::new(),
            trials: Scratch::new(0),
            loads: 0,
        }
    }

    pub fn holds_orders(&self) -> bool {
        !self.orders.is_empty()
    }

    /// Whether this order is parked, or a later one of its slot. An earlier one has been given up,
    /// and goes.
    pub fn has_order(&mut self, origin: NodeId, id: OrderId) -> bool {
        let slot = (origin, id.worker, id.slot);
        if self.orders.get(&slot).is_some_and(|(order, _)| order.id.serial < id.serial) {
            self.orders.remove(&slot);
        }
        self.orders.contains_key(&slot)
    }

    fn take_order(&mut self, origin: NodeId, id: OrderId) -> Option<(Order, Rerun)> {
        let slot = (origin, id.worker, id.slot);
        self.orders.get(&slot).filter(|(order, _)| order.id == id)?;
        self.orders.remove(&slot)
    }
}

impl Runner {
    /// Starts the reads, and gives the number of the party that waits for them.
    pub(super) fn park(&mut self, who: Parked, misses: Vec<Miss>) -> usize {
        self.charge_flash(&misses);
        let Parking { parties, queue, reads, .. } = &mut self.parking;
        let party = parties.insert(Party {
            who,
            seat: self.node.seat,
            reads_left: misses.len(),
            has_met_damage: false,
        });
        for miss in misses {
            let extent = miss.extent();
            queue.submit(reads.insert((miss, party)) as u64, extent);
        }
        party
    }

    /// To the tenant whose turn it is.
    fn charge_flash(&mut self, misses: &[Miss]) {
        let bytes = misses.iter().map(|miss| miss.extent().bytes() as u64);
        self.turn.spent[Resource::Flash] += bytes.sum::<u64>();
    }

    /// What the request that has just missed needs, if any has, and what those from `first` on
    /// are likely to need.
    pub(super) fn gather_misses(
        &mut self,
        (batch, plans, input): (&Batch, &[Plan], &[u8]),
        first: usize,
        db: DbIndex,
        rerun: &mut Rerun,
    ) -> Vec<Miss> {
        let (node, trials) = (&*self.node, &mut self.parking.trials);
        let mut misses = self.scratch.take_misses();
        let mut bytes = misses.iter().map(|miss| miss.extent().bytes()).sum::<usize>();
        let mut asked = BTreeSet::from_iter(misses.iter().map(|miss| miss.extent().id().0));
        for (index, plan) in plans.iter().enumerate().skip(first + rerun.foreseen) {
            let Ok(command) = plan.command.as_ref().map(|&it| node.commands.command(it)) else {
                break;
            };
            let handler = match command.handler {
                Some(Action::Data(handler)) => Some(handler),
                Some(Action::Script(_)) => None,
                // It may select another database.
                _ => break,
            };
            let (access, gives_up) = (Access { db, ..Access::UPKEEP }, || {
                self.engine.is_none() && node.scripts.is_slow(node)
            });
            let keyspace = &node.group.keyspace;
            let Some(mut db) = keyspace.lock_unless(plan.call.stripes, access, trials, gives_up)
            else {
                break;
            };
            commands::foresee(command, handler, batch.request(index, input), &mut db);
            db.trail().clear();
            drop(db);
            for miss in trials.take_misses() {
                let extent = miss.extent();
                if !asked.insert(extent.id().0) {
                    continue;
                }
                bytes += extent.bytes();
                if !misses.is_empty() && (misses.len() >= MOST_READS || bytes > MOST_READ_BYTES) {
                    return misses;
                }
                misses.push(miss);
            }
            rerun.foreseen += 1;
        }
        misses
    }

    /// Starts loading what an order has missed, and what its requests are likely to need. False if
    /// it can run now.
    pub(super) fn park_order(
        &mut self,
        origin: NodeId,
        order: &Order,
        (batch, plans): (&Batch, &[Plan]),
        rerun: &mut Rerun,
    ) -> bool {
        let misses = self.gather_misses((batch, plans, &order.requests), 0, order.db, rerun);
        if self.engine.is_some() || misses.is_empty() {
            self.load_now(misses);
            return false;
        }
        self.park(Parked::Order(origin, order.id), misses);
        self.parking
            .orders
            .insert((origin, order.id.worker, order.id.slot), (order.clone(), *rerun));
        true
    }

    /// For the thread of scripts, which waits for its reads, but holds no lock meanwhile.
    fn load_now(&mut self, misses: Vec<Miss>) {
        self.charge_flash(&misses);
        for miss in misses {
            // The script will meet the damage itself.
            if let Ok(bytes) = miss.extent().read() {
                self.node.group.keyspace.install(miss, bytes, || false);
            }
        }
    }
}

impl Worker {
    /// Puts in memory what has been read, and resumes those whose reads are all done.
    pub(super) fn finish_reads(&mut self) {
        while let Some((tag, _, result)) = self.runner.parking.queue.poll_done() {
            let (miss, number) = self.runner.parking.reads.remove(tag as usize);
            let is_seated = self.runner.take_seat(self.runner.parking.parties[number].seat);
            let (node, parking) = (&*self.runner.node, &mut self.runner.parking);
            let party = &mut parking.parties[number];
            match result {
                Ok(_) if !is_seated => {}
                Ok(bytes) => {
                    parking.loads += 1;
                    node.group.keyspace.install(miss, bytes, || node.scripts.is_slow(node))
                }
                Err(_) => party.has_met_damage = true,
            }
            party.reads_left -= 1;
            if party.reads_left == 0 {
                let party = parking.parties.remove(number);
                self.resume(number, &party);
            }
        }
    }

    fn resume(&mut self, number: usize, party: &Party) {
        match party.who {
            // The connection may have gone, and its number be another's.
            Parked::Session(id) => {
                let Some(session) = self.sessions.get_mut(id.0) else { return };
                if session
                    .wait
                    .take_if(|wait| matches!(*wait, Wait::Flash(it) if it == number))
                    .is_some()
                {
                    session.timing.watch.switch(Reason::Queue, self.runner.conditions.now);
                    let is_repairable =
                        self.runner.node.group.repair.is_expected() && session.job.is_none();
                    if party.has_met_damage
                        && session.rerun.handle_damage(is_repairable, self.runner.conditions.now)
                    {
                        session.wait = Some(Wait::Node);
                    }
                    self.make_runnable(id);
                }
            }
            Parked::Order(origin, id) => {
                let Some((order, mut rerun)) = self
                    .runner
                    .parking
                    .take_order(origin, id)
                    .filter(|_| self.runner.node.seat == party.seat)
                else {
                    return;
                };
                let is_repairable = self.runner.node.group.repair.is_expected();
                match party.has_met_damage
                    && rerun.handle_damage(is_repairable, self.runner.conditions.now)
                {
                    true => self.runner.answer_at_once(origin, id, Verdict::Refused),
                    false => self.runner.out_of_turn(&order.author, &mut self.queue, |runner| {
                        runner.serve_order(origin, &order, Start { prepared: None, rerun })
                    }),
                }
            }
        }
    }
}
