//! The leader's side of an order: it runs at most once, and is answered once that has committed.
//!
//! An order that may write is one record, which also stores its replies as a receipt in the system
//! database. Whoever leads later finds the receipt exactly if the order took effect.

use std::cell::Cell;
use std::sync::Arc;

use bytes::Bytes;
use consensus::probe::{self, Bug, Path};
use consensus::{Moment, NodeId};
use keyspace::codec::{Put, Reader};
use keyspace::{
    Actor, Change, Db, DbIndex, Effect, Key, KeyHash, Place, Seq, Slot, SlotStanding, StripeSet,
    UnixMillis,
};
use wire::{Batch, Reply, RequestParser};

use super::execute::{Execution, Outcome};
use super::long_orders::LongOrder;
use super::once::Tokens;
use super::parking::Rerun;
use super::runner::{Plan, Runner};
use super::sliced::Attempt;
use super::timing::trace_foreign;
use super::waiters::Among;
use crate::access::{Account, Author, Permit, Users};
use crate::control::Action;
use crate::diagnosis::Caller;
use crate::peer::{Answer, Content, Order, OrderId, Purpose, Replies, Verdict};
use crate::recorder::{Reason, SLOW, Source, Stopwatch};
use crate::{Durability, Node, group};

const RECEIPT_PREFIX: &[u8] = b"receipt:";
/// A receipt stays until its connection's next, which may never come. So a bigger one expires, long
/// after its origin has stopped asking.
const LASTING_RECEIPT_BYTES: usize = 1024;
const BIG_RECEIPT_MILLIS: u64 = 3_600_000;

/// An answer that waits at the gate.
struct HeldAnswer {
    depends_on: Seq,
    origin: NodeId,
    id: OrderId,
    verdict: Verdict,
    /// None for this node's own, which its session times.
    since: Option<Moment>,
}

/// What an order's first request brings from its earlier tries.
#[derive(Default)]
pub(super) struct Start {
    pub prepared: Option<Attempt>,
    pub rerun: Rerun,
}

/// A runner's state for serving orders.
pub(super) struct Desk {
    batch: Batch,
    plans: Vec<Plan>,
    held: Vec<HeldAnswer>,
    users: Arc<Users>,
}

impl Desk {
    pub fn new(node: &Node) -> Desk {
        let (batch, plans, held) = Default::default();
        Desk { batch, plans, held, users: node.access.users() }
    }
}

impl Runner {
    pub fn handle_order(&mut self, origin: NodeId, order: &Order) {
        // A repeat must not be refused while the first may still run.
        if !self.long_orders.has(origin, order) && !self.parking.has_order(origin, order.id) {
            self.serve_order(origin, order, Start::default());
        }
    }

    pub fn serve_order(&mut self, origin: NodeId, order: &Order, start: Start) {
        // This much needs no stripe, and so holds even if a script or a pause has the order refused.
        match order.purpose {
            Purpose::Block => self.node.waiters.lock().renew(origin, order.id, self.conditions.now),
            Purpose::Withdraw => self.node.waiters.lock().remove(origin, order.id),
            _ => {}
        }
        let busy_with = self.node.scripts.busy_with(&self.node);
        let verdict = match busy_with {
            _ if order.purpose == Purpose::Kill => Some(self.kill_script(order)),
            Some(kind) => Some(Verdict::Busy(kind)),
            // It came here because of a script that has ended since.
            None if order.has_scripts && self.engine.is_none() => Some(Verdict::Refused),
            None => self.attempt(origin, order, None, start).is_none().then_some(Verdict::Refused),
        };
        if let Some(verdict) = verdict {
            self.answer_at_once(origin, order.id, verdict);
        }
        self.serve_woken();
    }

    /// For a verdict that depends on no record.
    pub(super) fn answer_at_once(&self, origin: NodeId, id: OrderId, verdict: Verdict) {
        self.node.send(origin, Content::Answer(Answer { id, verdict, committed: 0 }));
    }

    /// Who is charged for an order. Whether it may run is for its [`Permit`] to say.
    pub fn account_of(&mut self, author: &Author) -> Arc<Account> {
        let users = self.users();
        let named = match author {
            Author::User(name, _) | Author::Claimant(name, _) => users.accounts.get(name),
            Author::Node => None,
        };
        named.unwrap_or_else(|| users.default_account()).clone()
    }

    fn users(&mut self) -> &Users {
        if self.desk.users.edition != self.node.access.edition() {
            self.desk.users = self.node.access.users();
        }
        &self.desk.users
    }

    fn kill_script(&mut self, order: &Order) -> Verdict {
        let (batch, table) = (&mut self.desk.batch, &self.node.commands);
        let parsed = RequestParser::default().parse(&order.requests, 1, batch);
        let number = (parsed.is_ok() && batch.len() == 1)
            .then(|| table.resolve(batch.request(0, &order.requests)).ok());
        let Some(Action::Kill(kind)) = number.flatten().and_then(|n| table.command(n).handler)
        else {
            return Verdict::Refused;
        };
        let mut bytes = Vec::new();
        let mut out = Reply::new(&mut bytes, order.protocol);
        match self.node.scripts.kill(kind) {
            Ok(()) => out.ok(),
            Err(error) => out.error(error.text()),
        }
        Verdict::Done(Replies { requests: 1, bytes: bytes.into(), ..Replies::default() })
    }

    /// Runs the commands that were blocked on the keys just written, first come first served. What
    /// they write wakes others in turn.
    pub fn serve_woken(&mut self) {
        while let Some((db, key)) = self.scratch.poll_woken() {
            let (mut among, mut place) = (Among::All, 0);
            while let Some((next, waiter)) =
                { self.node.waiters.lock().next(among, db, key, place) }
            {
                place = next;
                // No element is taken for a client whose node has gone.
                let is_gone =
                    waiter.is_stale(self.conditions.now) || !self.node.can_reach(waiter.origin);
                if is_gone {
                    continue;
                }
                match self.attempt(waiter.origin, &waiter.order, Some(key), Start::default()) {
                    Some(true) => {}
                    Some(false) => among = Among::WokenByLoss,
                    None => break,
                }
            }
        }
    }

    /// How many requests the last order had, and the command of its first.
    pub(super) fn last_order(&self) -> (u64, Option<&'static str>) {
        let first = self.desk.plans.first().and_then(|plan| plan.command.as_ref().ok());
        (self.desk.plans.len() as u64, first.map(|&it| self.node.commands.command(it).spec.name))
    }

    pub fn holds_answers(&self) -> bool {
        !self.desk.held.is_empty() || !self.long_orders.is_empty()
    }

    pub fn hold_answer(&mut self, origin: NodeId, id: OrderId, verdict: Verdict, depends_on: Seq) {
        let since = (origin != self.node.id()).then(|| self.node.host.now());
        self.desk.held.push(HeldAnswer { depends_on, origin, id, verdict, since });
    }

    /// Sends the answers that have committed. A lost one needs no word: its origin asks again.
    pub fn release_answers(&mut self) {
        let (conditions, passage) = (&self.conditions, self.conditions.passage);
        let is_settled = |held: &mut HeldAnswer| {
            held.depends_on <= passage.committed || !conditions.must_hold(held.depends_on)
        };
        // A worker's view may be older than the passage, and then would not cover the answers.
        let mut committed = None;
        for HeldAnswer { depends_on, origin, id, verdict, since } in
            self.desk.held.extract_if(.., is_settled)
        {
            if let Some(since) = since.filter(|&since| conditions.now.since(since) >= SLOW) {
                let watch = Stopwatch::of_wait(Reason::Commit, (since, conditions.now));
                let source = Source { member: Some(origin), client: 0, user: None };
                trace_foreign(&mut self.logbook, &self.node, &watch, &source);
            }
            if !passage.is_lost(depends_on) {
                let committed =
                    *committed.get_or_insert_with(|| self.node.group.view.lock().committed);
                self.node.send(origin, Content::Answer(Answer { id, verdict, committed }));
            }
        }
    }

    /// None if this node cannot run the order now. Otherwise, says whether the key that woke it,
    /// if any, could still serve another waiter.
    fn attempt(
        &mut self,
        origin: NodeId,
        order: &Order,
        woken_by: Option<KeyHash>,
        mut start: Start,
    ) -> Option<bool> {
        let (mut batch, mut plans) =
            (std::mem::take(&mut self.desk.batch), std::mem::take(&mut self.desk.plans));
        let result = self.run_order(origin, order, woken_by, &mut start, &mut batch, &mut plans);
        (self.desk.batch, self.desk.plans) = (batch, plans);
        self.end_attempt();
        let (outcome, depends_on) = result?;
        if let Outcome::Done(replies) | Outcome::Replying(replies, _) = &outcome {
            let (batch, has_job) = (&self.desk.batch, matches!(outcome, Outcome::Replying(..)));
            let is_exec = matches!(order.purpose, Purpose::Exec(_));
            let done = if is_exec { batch.len() } else { replies.requests.min(batch.len()) };
            self.logbook.sampler.offer(
                &self.node,
                (batch, &order.requests, done),
                order.db,
                has_job,
            );
        }
        let request = |index: usize| {
            let number = self.desk.plans[index].command.clone().expect("it has left a job");
            (number, self.desk.batch.request(index, &order.requests))
        };
        let verdict = match outcome {
            Outcome::Replying(replies, bytes) => {
                let sliced = self.take_reply(request(replies.requests - 1), bytes, order.protocol);
                let replies = Some((replies, depends_on));
                self.long_orders.add(LongOrder { origin, order: order.clone(), sliced, replies });
                return Some(true);
            }
            Outcome::Preparing => {
                let (number, request) = request(0);
                let command = (&self.node.commands.command(number).spec, request, order.db);
                let sliced = self.take_preparation(command, start.prepared, order.protocol);
                self.long_orders.add(LongOrder {
                    origin,
                    order: order.clone(),
                    sliced,
                    replies: None,
                });
                return Some(true);
            }
            Outcome::Done(replies) => Verdict::Done(replies),
            Outcome::Blocked(blocked) if woken_by.is_none() => Verdict::Blocked(blocked),
            Outcome::Blocked(_) | Outcome::Superseded | Outcome::Missed => return Some(true),
            Outcome::Exhausted => return Some(false),
            Outcome::Refused => return None,
        };
        self.hold_answer(origin, order.id, verdict, depends_on);
        Some(true)
    }

    fn run_order(
        &mut self,
        origin: NodeId,
        order: &Order,
        woken_by: Option<KeyHash>,
        Start { prepared, rerun }: &mut Start,
        batch: &mut Batch,
        plans: &mut Vec<Plan>,
    ) -> Option<(Outcome, Seq)> {
        let node = self.node.clone();
        let seed = node.group.keyspace.seed();
        // What is prepared is for one request, and a write that is prepared has waited enough.
        let (most, may_wait) =
            if prepared.is_some() { (1, false) } else { (usize::MAX, woken_by.is_none()) };
        RequestParser::default().parse(&order.requests, most, batch).ok()?;
        self.plan(batch, &order.requests, plans);
        let is_errand = order.purpose == Purpose::Errand;
        let (mut stripes, mut may_write) =
            (if is_errand { StripeSet::ALL } else { StripeSet::NONE }, is_errand);
        let heeds_claims = may_wait && order.purpose != Purpose::Withdraw && node.claims.is_any();
        for (index, plan) in plans.iter().enumerate() {
            let Ok(number) = plan.command else { continue };
            let spec = &node.commands.command(number).spec;
            if self.conditions.is_paused(spec) && order.purpose != Purpose::Withdraw {
                return None;
            }
            if heeds_claims
                && node.claims.hold_off(
                    &node,
                    spec,
                    batch.request(index, &order.requests),
                    order.db,
                )
            {
                return None;
            }
            may_write |= spec.may_write();
            stripes = stripes.union(plan.call.stripes);
        }
        let tokens = Tokens::of(&node, order, batch, plans);
        for token in tokens.iter() {
            (stripes, may_write) = (stripes.union(token.stripes(seed)), true);
        }
        if may_write && may_wait && (self.lacks_room() || self.is_backlogged()) {
            return None;
        }
        if prepared.is_some() {
            rerun.stop_giving_way();
        }
        if node.group.keyspace.is_tiered()
            && matches!(order.purpose, Purpose::Run | Purpose::Exec(_))
            && node.group.is_serving()
            && rerun.take_preload(plans.len())
            && self.park_order(origin, order, (batch, plans), rerun)
        {
            return Some((Outcome::Missed, Seq::NONE));
        }
        if let Purpose::Exec(watches) = &order.purpose {
            stripes = watches
                .iter()
                .fold(stripes, |all, watch| all.union(StripeSet::of(seed.hash(&watch.key))));
        }
        // Even a write that changed nothing needs its receipt: run again later, it might. And a
        // script that only reads may be slow enough for its origin to send it again.
        let name = receipt_name(origin, order.id);
        let may_repeat = may_write || (order.has_scripts && origin != node.id());
        // Without a log there is no other node, and only an order that blocks is sent twice.
        let is_needed = node.durability != Durability::Off
            || matches!(order.purpose, Purpose::Block | Purpose::Withdraw);
        let receipt = (may_repeat && is_needed).then(|| seed.key(&name));
        stripes = receipt.map_or(stripes, |key| stripes.union(StripeSet::of(key.hash)));

        let client = (origin == node.id()).then_some(order.client);
        let caller = client.map_or(Caller::Member(origin), Caller::Client);
        let permit = Permit::of(&order.author, self.users(), &node, caller);
        if let Some(engine) = &mut self.engine {
            engine.set_guard(permit.clone().map(|permit| Box::new(permit) as _));
        }
        let may_slice = order.purpose == Purpose::Run && self.engine.is_none();
        self.begin_slicing(prepared, !may_write);
        let rerun = Cell::new(*rerun);
        let result = self.lead(stripes, order.db, caller, |db, executor| {
            executor.may_slice = may_slice;
            db.act_for(Actor { client, tracks_reads: order.tracks_reads });
            if let Some((serial, replies)) = receipt.and_then(|key| read_receipt(db, key))
                && serial >= order.id.serial
                && !probe::is_planted(Bug::NoReceiptCheck)
            {
                probe::reach(Path::RepeatAnsweredFromReceipt);
                node.waiters.lock().remove(origin, order.id);
                return if serial == order.id.serial {
                    Outcome::Done(replies)
                } else {
                    Outcome::Superseded
                };
            }
            // The origin routes the rest again.
            let standings = plans.iter().map(|plan| plan.reach.standing(&node));
            let (owned, standing) = first_unowned(order, standings, &node);
            let outcome = match standing {
                SlotStanding::Paused if owned == 0 => return Outcome::Refused,
                SlotStanding::Foreign if owned == 0 => {
                    node.waiters.lock().remove(origin, order.id);
                    Outcome::Done(Replies::default())
                }
                _ => Execution {
                    origin,
                    order,
                    batch,
                    plans: &plans[..owned],
                    tokens: &tokens,
                    woken_by,
                    permit: permit.as_ref(),
                    rerun: &rerun,
                }
                .run(db, executor),
            };
            if let (Some(key), Outcome::Done(replies)) = (receipt, &outcome) {
                write_receipt(db, key, order, replies);
            }
            outcome
        });
        match result {
            Some((Outcome::Missed, _)) => {
                _ = self.park_order(origin, order, (batch, plans), &mut rerun.get())
            }
            // Its origin sends the rest again.
            _ => _ = self.scratch.take_misses(),
        }
        result
    }
}

/// How many of an order's requests are for slots that this group serves now, and the standing of
/// what ends them. A transaction counts whole or not at all.
fn first_unowned(
    order: &Order,
    mut standings: impl ExactSizeIterator<Item = SlotStanding>,
    node: &Node,
) -> (usize, SlotStanding) {
    let (all, is_unowned) =
        ((standings.len(), SlotStanding::Owned), |it: &SlotStanding| *it != SlotStanding::Owned);
    match &order.purpose {
        _ if !node.is_in_cluster() => all,
        Purpose::Withdraw => all,
        Purpose::Exec(watches) => {
            let keys = watches.iter().filter(|watch| watch.db != DbIndex::SYSTEM);
            let watched = keys.map(|watch| node.group.keyspace.standing(Slot::of(&watch.key)));
            standings.by_ref().chain(watched).find(is_unowned).map_or(all, |standing| (0, standing))
        }
        _ => standings.enumerate().find(|(_, standing)| is_unowned(standing)).unwrap_or(all),
    }
}

fn receipt_name(origin: NodeId, id: OrderId) -> Vec<u8> {
    let mut name = RECEIPT_PREFIX.to_vec();
    [origin.0, id.worker.into(), id.slot.into()]
        .into_iter()
        .for_each(|number| name.put_number(number));
    name
}

/// If `effect` stores the receipt of an order from this run of this node, the client that sent it.
pub(crate) fn receipt_author(node: &Node, effect: &Effect<'_>) -> Option<u64> {
    let Effect::Key(Place { db: DbIndex::SYSTEM, key }, Change::PutString { value, .. }) = *effect
    else {
        return None;
    };
    let (origin, mut receipt) = (Reader(key.strip_prefix(RECEIPT_PREFIX)?).number(), Reader(value));
    let is_own = origin == Ok(node.id().0)
        && receipt.number().ok()? >= group::first_serial(&node.root().placement.identity);
    receipt.number().ok().filter(|_| is_own)
}

fn read_receipt(db: &mut Db<'_>, key: Key<'_>) -> Option<(u64, Replies)> {
    db.within(DbIndex::SYSTEM, |db| {
        db.touch(key);
        let mut reader = Reader(db.peek(key)?.value.as_string()?);
        let (serial, _client) = (reader.number().ok()?, reader.number().ok()?);
        Some((serial, Replies::decode(&mut reader, Bytes::copy_from_slice).ok()?))
    })
}

fn write_receipt(db: &mut Db<'_>, key: Key<'_>, order: &Order, replies: &Replies) {
    let mut receipt = Vec::with_capacity(replies.bytes.len() + 24);
    receipt.put_number(order.id.serial);
    receipt.put_number(order.client);
    replies.encode(&mut receipt);
    let deadline = (receipt.len() > LASTING_RECEIPT_BYTES)
        .then(|| UnixMillis(db.now().0 + BIG_RECEIPT_MILLIS));
    db.within(DbIndex::SYSTEM, |db| db.put_string(key, &receipt, deadline));
}
