//! Orders wait for their tenants' turns, as sessions do.

use std::time::Duration;

use consensus::{Moment, NodeId};
use wire::{Batch, RequestParser};

use super::overload::{Restraint, Turn, is_work};
use super::run_queue::{Length, RunQueue, Ticket, with_time};
use super::runner::Runner;
use crate::Seat;
use crate::access::Author;
use crate::peer::{Order, Purpose, Verdict};
use crate::recorder::Work;

/// Longer than a session's turn, since what is left of an order has to be sent again.
const ORDER_TURN: Duration = Duration::from_millis(1);
/// The requests of an order that is short work.
const SHORT_BYTES: usize = 1 << 10;
/// It may have waited at its origin already, and so gets only a fourth of the target here.
const TARGET_PARTS: u32 = 4;

pub(super) struct WaitingOrder {
    seat: Seat,
    origin: NodeId,
    order: Order,
    pub arrived: Moment,
}

impl WaitingOrder {
    pub fn new(seat: Seat, origin: NodeId, order: Order, arrived: Moment) -> Box<WaitingOrder> {
        Box::new(WaitingOrder { seat, origin, order, arrived })
    }

    pub fn work(&self, runner: &Runner) -> Work {
        runner.work_of(self.origin, &self.order)
    }

    /// A withdrawal must not overtake the command that blocks, and a kill must not wait.
    fn can_wait(&self) -> bool {
        matches!(self.order.purpose, Purpose::Run | Purpose::Exec(_))
    }
}

impl Runner {
    pub fn queue_order<T: From<Box<WaitingOrder>>>(
        &mut self,
        waiting: Box<WaitingOrder>,
        queue: &mut RunQueue<T>,
    ) {
        let WaitingOrder { origin, order, .. } = &*waiting;
        if !waiting.can_wait() {
            return self.out_of_turn(&order.author, queue, |it| it.handle_order(*origin, order));
        }
        let length = if order.requests.len() <= SHORT_BYTES { Length::Short } else { Length::Long };
        queue.push(&self.account_of(&order.author), waiting.into(), length);
    }

    /// Does work on an order at once, and charges its author for it.
    pub fn out_of_turn<T>(
        &mut self,
        author: &Author,
        queue: &mut RunQueue<T>,
        work: impl FnOnce(&mut Runner),
    ) {
        let began = self.node.host.now();
        self.turn = Turn { ends: began + ORDER_TURN, ..Turn::default() };
        work(self);
        let spent = with_time(self.turn.spent, self.node.host.now().since(began));
        queue.charge(&self.account_of(author), spent);
    }

    /// Gives the time at which the turn ended.
    pub fn give_order_turn<T>(
        &mut self,
        WaitingOrder { seat, origin, order, arrived }: WaitingOrder,
        ticket: Ticket,
        queue: &mut RunQueue<T>,
        began: Moment,
    ) -> Moment {
        let is_seated = self.take_seat(seat);
        let (terms, capped_until) = queue.terms(&ticket);
        let restraint = Restraint::of((terms, capped_until), TARGET_PARTS, &self.commits, began);
        self.turn = Turn { ends: began + ORDER_TURN, ..Turn::default() };
        let capped_for = capped_until.since(began);
        let verdict = restraint.and_then(|it| self.turn_away(&order, arrived, it, capped_for));
        // A debt must not grow by being asked about.
        let is_free = matches!(verdict, Some(Verdict::Capped(_)));
        match verdict {
            _ if !is_seated => {}
            Some(verdict) => self.answer_at_once(origin, order.id, verdict),
            None => self.handle_order(origin, &order),
        }
        let ended = self.node.host.now();
        let time = if is_free { Duration::ZERO } else { ended.since(began) };
        queue.end_turn(ticket, with_time(self.turn.spent, time));
        self.time_order((origin, &order), arrived, (began, ended));
        ended
    }

    /// None if it is to run.
    fn turn_away(
        &self,
        order: &Order,
        arrived: Moment,
        restraint: Restraint,
        capped_for: Duration,
    ) -> Option<Verdict> {
        let (is_capped, is_late) = (restraint.is_capped, arrived < restraint.late_before);
        if !(is_capped || is_late || restraint.refuses_writes) {
            return None;
        }
        let (mut batch, table) = (Batch::default(), &self.node.commands);
        RequestParser::default().parse(&order.requests, usize::MAX, &mut batch).ok()?;
        let mut may_write = false;
        for index in 0..batch.len() {
            let number = table.resolve(batch.request(index, &order.requests)).ok()?;
            let command = table.command(number);
            // A transaction holds commands like SELECT, which its origin runs.
            if order.purpose == Purpose::Run && !is_work(command) {
                return None;
            }
            may_write |= command.spec.may_write();
        }
        match is_late || (may_write && restraint.refuses_writes) {
            true => Some(Verdict::Overloaded),
            false => is_capped.then_some(Verdict::Capped(capped_for)),
        }
    }
}
