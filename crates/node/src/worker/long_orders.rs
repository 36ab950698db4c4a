//! Orders from other members that take more than one slice.
//!
//! Their replies travel whole, so they are gathered here. Only an order that has no receipt has its
//! replies sliced; one that may write is only prepared for, which changes nothing.

use std::collections::VecDeque;

use consensus::NodeId;
use consensus::probe::{self, Path};
use keyspace::Seq;

use super::growth::Successor;
use super::run_queue::RunQueue;
use super::runner::Runner;
use super::serve::Start;
use super::sliced::Sliced;
use crate::diagnosis::Caller;
use crate::peer::{Order, Replies, Verdict};

/// How many take turns. The others wait, and take no memory for their replies meanwhile.
const AT_ONCE: usize = 4;

pub(super) struct LongOrder {
    pub origin: NodeId,
    pub order: Order,
    pub sliced: Box<Sliced>,
    /// Those so far and what they depend on, unless it is being prepared for.
    pub replies: Option<(Replies, Seq)>,
}

#[derive(Default)]
pub(super) struct LongOrders {
    /// With their replies' bytes.
    queue: VecDeque<(LongOrder, Vec<u8>, Successor)>,
}

impl LongOrders {
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Whether it is under way, so that a repeat needs no answer of its own.
    pub fn has(&self, origin: NodeId, order: &Order) -> bool {
        self.queue.iter().any(|(it, ..)| (it.origin, it.order.id) == (origin, order.id))
    }

    pub fn add(&mut self, mut long: LongOrder) {
        probe::reach(Path::OrderSliced);
        let replies = long.replies.as_mut().map(|(replies, _)| std::mem::take(&mut replies.bytes));
        self.queue.push_back((long, replies.unwrap_or_default().into(), Successor::default()));
    }
}

impl Runner {
    /// Runs one slice, and says whether there are more.
    #[inline]
    pub fn advance_long_orders<T>(&mut self, queue: &mut RunQueue<T>) -> bool {
        if let Some((first, ..)) = self.long_orders.queue.front() {
            self.out_of_turn(&first.order.author.clone(), queue, Runner::advance_first);
        }
        !self.long_orders.is_empty()
    }

    #[cold]
    fn advance_first(&mut self) {
        let queue = &mut self.long_orders.queue;
        let Some((mut long, mut bytes, mut successor)) = queue.pop_front() else { return };
        let before = bytes.len();
        long.sliced.slice(&self.node, &mut bytes);
        // Either way, its client's connection is closed.
        let overflowed =
            bytes.len() > self.conditions.reply_limit_bytes() || long.sliced.is_broken();
        if !long.sliced.has_ended() && !overflowed {
            let added_bytes = bytes.len() - before;
            successor.keep_up(&mut bytes, added_bytes);
            return queue.insert(queue.len().min(AT_ONCE - 1), (long, bytes, successor));
        }
        let LongOrder { origin, order, sliced, replies } = long;
        let attempt = self.conclude_job(*sliced, Caller::Member(origin), &mut bytes);
        match replies {
            Some((replies, depends_on)) => {
                let bytes = if overflowed { Vec::new() } else { bytes }.into();
                let verdict = Verdict::Done(Replies { bytes, overflowed, ..replies });
                self.hold_answer(origin, order.id, verdict, depends_on);
            }
            None => {
                self.serve_order(origin, &order, Start { prepared: attempt, ..Start::default() })
            }
        }
    }
}
