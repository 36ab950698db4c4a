//! Whose turn is next on one thread.
//!
//! Each tenant has a lane, and the lane that has cost least for its weight goes first. Within a
//! lane, short work goes before long work, which still gets a fourth of the time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use consensus::Moment;
use slab::Slab;

use crate::Settings;
use crate::access::Account;
use crate::tenant::{Amounts, Balance, Prices, Resource, Tenant, Terms};

/// While both kinds wait, short work gets this many times as much as long work.
const SHORT_PER_LONG: i64 = 3;
/// Long work gets a turn once short work is this far ahead of that ratio.
const SHORT_LEAD_NANOS: i64 = 300_000;
/// What a tenant can save up while it has no work. It bridges the round trips of a few connections.
const CREDIT_NANOS: u64 = 2_000_000;
/// The most that use on other threads sets a lane back at once, so that no connection starves.
const MOST_SETBACK_NANOS: u64 = 5_000_000;
/// What a nanosecond adds to a lane's place at weight 1. The rest is precision for other weights.
const FULL_STRIDE: u32 = 1 << 20;
/// However far behind it is, a lane with short work gets a turn this often, for an operator's sake.
const MERCY_PERIOD: Duration = Duration::from_millis(5);
const PRUNING_PERIOD: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Length {
    #[default]
    Short,
    Long,
}

struct Lane<T> {
    name: Arc<[u8]>,
    tenant: Arc<Tenant>,
    terms: Terms,
    stride: u32,
    /// By [`Length`].
    tasks: [VecDeque<T>; 2],
    short_lead_nanos: i64,
    /// Its weighted cost, without `spent`.
    settled_place: u128,
    /// What it has used here since it had this `balance`.
    spent: Amounts,
    balance: Balance,
    /// Whether it is in the order of lanes, or having its turn.
    is_listed: bool,
    is_unsettled: bool,
    was_used: bool,
    last_turn: Moment,
}

impl<T> Lane<T> {
    #[inline]
    fn place(&self) -> u128 {
        self.settled_place + self.weigh(self.spent[Resource::Cpu])
    }

    #[inline]
    fn weigh(&self, nanos: u64) -> u128 {
        u128::from(nanos) * u128::from(self.stride)
    }

    #[inline]
    fn has_tasks(&self) -> bool {
        self.tasks.iter().any(|tasks| !tasks.is_empty())
    }

    #[inline]
    fn pop(&mut self) -> Option<(T, Length)> {
        let [short, long] = &mut self.tasks;
        if short.is_empty() || long.is_empty() {
            self.short_lead_nanos = 0;
        }
        match short.pop_front_if(|_| self.short_lead_nanos < SHORT_LEAD_NANOS) {
            Some(task) => Some((task, Length::Short)),
            None => Some((long.pop_front()?, Length::Long)),
        }
    }

    fn go_by(&mut self, settings: &Settings) {
        self.terms = Terms::of(&self.name, settings);
        self.stride = FULL_STRIDE / self.terms.weight;
    }

    fn settle(&mut self, prices: Prices, now: Moment) {
        let spent = std::mem::take(&mut self.spent);
        let balance = self.tenant.settle(spent, self.terms.caps, prices, now);
        let cost = balance.cost - std::mem::replace(&mut self.balance, balance).cost;
        let most = prices.dominant(spent).saturating_add(MOST_SETBACK_NANOS);
        self.settled_place += self.weigh(cost.min(most));
        (self.is_unsettled, self.was_used) = (false, true);
    }
}

/// A turn that has begun. It goes back to [`RunQueue::end_turn`].
#[must_use]
pub(super) struct Ticket {
    lane: usize,
    length: Length,
}

pub(super) struct RunQueue<T> {
    lanes: Slab<Lane<T>>,
    /// By the address of the tenant, and that of the last one looked up.
    lane_of: BTreeMap<usize, usize>,
    last_found: (usize, usize),
    /// The lanes that have tasks, each by a place that it has reached or passed.
    order: BinaryHeap<Reverse<(u128, usize)>>,
    /// The furthest place at which a lane has had a turn.
    front: u128,
    unsettled: Vec<usize>,
    tasks: usize,
    settings: Arc<Settings>,
    prices: Prices,
    now: Moment,
    next_pruning: Moment,
    next_mercy: Moment,
}

impl<T> RunQueue<T> {
    pub fn new(settings: Arc<Settings>) -> RunQueue<T> {
        RunQueue {
            lanes: Slab::new(),
            lane_of: BTreeMap::new(),
            last_found: (0, 0),
            order: BinaryHeap::new(),
            front: 0,
            unsettled: Vec::new(),
            tasks: 0,
            prices: Prices::new(&settings),
            settings,
            now: Moment::PAST,
            next_pruning: Moment::PAST,
            next_mercy: Moment::PAST,
        }
    }

    pub fn len(&self) -> usize {
        self.tasks
    }

    pub fn is_empty(&self) -> bool {
        self.tasks == 0
    }

    #[inline]
    pub fn push(&mut self, account: &Account, task: T, length: Length) {
        let index = self.find(account);
        let lane = &mut self.lanes[index];
        lane.tasks[length as usize].push_back(task);
        self.tasks += 1;
        if !std::mem::replace(&mut lane.is_listed, true) {
            let least = self.front.saturating_sub(lane.weigh(CREDIT_NANOS));
            lane.settled_place = lane.settled_place.max(least);
            self.order.push(Reverse((lane.place(), index)));
        }
    }

    #[inline]
    pub fn begin_turn(&mut self) -> Option<(T, Ticket)> {
        if self.order.len() > 1
            && self.now >= self.next_mercy
            && let Some(turn) = self.begin_turn_of_neglected()
        {
            return Some(turn);
        }
        loop {
            let Reverse((listed_at, index)) = self.order.pop()?;
            let lane = &mut self.lanes[index];
            if !self.order.is_empty() && lane.place() > listed_at {
                self.order.push(Reverse((lane.place(), index)));
            } else if let Some((task, length)) = lane.pop() {
                (self.front, self.tasks) = (self.front.max(lane.place()), self.tasks - 1);
                lane.last_turn = self.now;
                return Some((task, Ticket { lane: index, length }));
            } else {
                lane.is_listed = false;
            }
        }
    }

    #[cold]
    fn begin_turn_of_neglected(&mut self) -> Option<(T, Ticket)> {
        self.next_mercy = self.now + MERCY_PERIOD;
        let waiting =
            self.lanes.iter_mut().filter(|(_, it)| !it.tasks[Length::Short as usize].is_empty());
        let (index, lane) = waiting.min_by_key(|(_, lane)| lane.last_turn)?;
        if self.now.since(lane.last_turn) < MERCY_PERIOD {
            return None;
        }
        let task = lane.tasks[Length::Short as usize].pop_front()?;
        (lane.last_turn, self.tasks) = (self.now, self.tasks - 1);
        self.order.retain(|&Reverse((_, listed))| listed != index);
        Some((task, Ticket { lane: index, length: Length::Short }))
    }

    /// The terms of the tenant whose turn it is, and until when it is over a cap.
    #[inline]
    pub fn terms(&self, ticket: &Ticket) -> (&Terms, Moment) {
        let lane = &self.lanes[ticket.lane];
        (&lane.terms, lane.balance.capped_until)
    }

    pub fn capped_until(&mut self, account: &Account) -> Moment {
        let index = self.find(account);
        self.lanes[index].balance.capped_until
    }

    pub fn tenant(&self, ticket: &Ticket) -> &Tenant {
        &self.lanes[ticket.lane].tenant
    }

    #[inline]
    pub fn end_turn(&mut self, Ticket { lane: index, length }: Ticket, spent: Amounts) {
        let lane = self.spend(index, spent);
        let nanos = spent[Resource::Cpu] as i64;
        lane.short_lead_nanos += match length {
            Length::Short => nanos,
            Length::Long => -SHORT_PER_LONG * nanos,
        };
        lane.is_listed = lane.has_tasks();
        if lane.is_listed {
            let place = lane.place();
            self.order.push(Reverse((place, index)));
        }
    }

    /// For what is spent on a tenant outside its turns.
    #[inline]
    pub fn charge(&mut self, account: &Account, spent: Amounts) {
        let index = self.find(account);
        self.spend(index, spent);
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        self.tasks = 0;
        for tasks in self.lanes.iter_mut().flat_map(|(_, lane)| &mut lane.tasks) {
            tasks.retain(&mut keep);
            self.tasks += tasks.len();
        }
    }

    /// Reports what has been spent here, and learns what other threads have spent.
    pub fn settle(&mut self, now: Moment) {
        self.now = now;
        for index in self.unsettled.drain(..) {
            self.lanes[index].settle(self.prices, now);
        }
        if now >= self.next_pruning {
            self.prune();
        }
    }

    #[inline]
    pub fn go_by(&mut self, settings: &Arc<Settings>, now: Moment) {
        if Arc::ptr_eq(settings, &self.settings) {
            return;
        }
        self.settle(now);
        (self.settings, self.prices) = (settings.clone(), Prices::new(settings));
        for (_, lane) in &mut self.lanes {
            lane.go_by(settings);
            lane.settle(self.prices, now);
        }
    }

    /// Forgets the tenants that have done nothing here since the last call.
    #[cold]
    fn prune(&mut self) {
        self.next_pruning = self.now + PRUNING_PERIOD;
        self.lanes.retain(|_, lane| {
            std::mem::take(&mut lane.was_used) || lane.is_listed || lane.is_unsettled
        });
        self.lane_of.retain(|_, index| self.lanes.contains(*index));
        self.last_found = (0, 0);
    }

    #[inline]
    fn spend(&mut self, index: usize, spent: Amounts) -> &mut Lane<T> {
        let lane = &mut self.lanes[index];
        lane.spent.add(spent);
        if !std::mem::replace(&mut lane.is_unsettled, true) {
            self.unsettled.push(index);
        }
        lane
    }

    #[inline]
    fn find(&mut self, account: &Account) -> usize {
        let address = Arc::as_ptr(&account.tenant).addr();
        if self.last_found.0 != address {
            self.last_found = (address, self.find_or_add(address, account));
        }
        self.last_found.1
    }

    #[inline(never)]
    fn find_or_add(&mut self, address: usize, Account { name, tenant, .. }: &Account) -> usize {
        *self.lane_of.entry(address).or_insert_with(|| {
            let terms = Terms::of(name, &self.settings);
            self.lanes.insert(Lane {
                name: name.clone(),
                tenant: tenant.clone(),
                terms,
                stride: FULL_STRIDE / terms.weight,
                tasks: Default::default(),
                short_lead_nanos: 0,
                settled_place: 0,
                spent: Amounts::default(),
                balance: tenant.settle(Amounts::default(), terms.caps, self.prices, self.now),
                is_listed: false,
                is_unsettled: false,
                was_used: true,
                last_turn: self.now,
            })
        })
    }
}

/// The time that a turn's work has taken, as an amount.
#[inline]
pub(super) fn with_time(mut spent: Amounts, time: Duration) -> Amounts {
    spent[Resource::Cpu] += time.as_nanos() as u64;
    spent
}
