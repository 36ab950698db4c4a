//! Changes to the users that a node asks of the leader for itself: one order at a time, sent until
//! it is answered.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use consensus::Moment;
use keyspace::DbIndex;
use wire::{Protocol, Reply, encode_request};

use super::{Access, Author, ConfiguredUsers, Occasion};
use crate::peer::{Answer, Content, Order, OrderId, Purpose, Verdict};
use crate::{Node, group};

/// Stands for the node itself in an order's id.
pub(crate) const ERRAND_WORKER: u32 = u32::MAX;

const RESEND_PERIOD: Duration = Duration::from_millis(250);
const UNANSWERED: &str = "ERR No leader has answered; the change is made once one does";

struct Errand {
    request: Bytes,
    reply: Arc<OnceLock<Bytes>>,
}

#[derive(Default)]
pub(crate) struct Errands {
    queue: VecDeque<Errand>,
    answered: u64,
    send_at: Moment,
    has_started: bool,
}

impl Errands {
    fn push(&mut self, occasion: Occasion, users: &ConfiguredUsers) -> Arc<OnceLock<Bytes>> {
        let (mut request, reply) = (Vec::new(), Arc::<OnceLock<Bytes>>::default());
        encode_request(&mut request, [vec![occasion as u8], users.record()]);
        self.queue.push_back(Errand { request: request.into(), reply: reply.clone() });
        reply
    }

    fn id(&self, node: &Node) -> OrderId {
        let serial = group::first_serial(&node.placement.identity) + self.answered + 1;
        OrderId { worker: ERRAND_WORKER, slot: 0, serial }
    }
}

impl Access {
    /// Gives what finishes the command that asked for it.
    pub fn send_errand(
        &self,
        node: &Node,
        occasion: Occasion,
        users: &ConfiguredUsers,
    ) -> impl FnMut(&Node, &mut Reply<'_>) -> bool + Send + use<> {
        let reply = self.errands.lock().push(occasion, users);
        self.has_errands.store(true, SeqCst);
        node.posts[0].mailbox.bell.ring();
        let deadline =
            node.host.now() + Duration::from_millis(node.settings().leader_wait_millis.into());
        move |node, out| {
            match reply.get() {
                Some(reply) => out.raw(reply),
                None if node.host.now() > deadline => out.error(UNANSWERED),
                None => return false,
            }
            true
        }
    }

    /// The first worker calls it while `has_errands` is set.
    pub fn run_errands(&self, node: &Node, now: Moment) {
        let Some(leader) = node.view().leader.filter(|_| node.is_loaded()) else { return };
        let mut errands = self.errands.lock();
        if !std::mem::replace(&mut errands.has_started, true) {
            // Asking now spares the first client from being provisional.
            super::is_readable(node, super::first_ticket(node));
            if !self.is_ready(node) {
                errands.push(Occasion::Start, &node.settings().users);
            }
        }
        let Some(errand) = errands.queue.front() else {
            return self.has_errands.store(false, SeqCst);
        };
        if now < errands.send_at {
            return;
        }
        let order = Order {
            id: errands.id(node),
            purpose: Purpose::Errand,
            db: DbIndex::FIRST,
            protocol: Protocol::Resp2,
            has_scripts: false,
            client: 0,
            author: Author::Node,
            tracks_reads: false,
            requests: errand.request.clone(),
        };
        errands.send_at = now + RESEND_PERIOD;
        drop(errands);
        node.send(leader, Content::Order(order));
    }

    pub fn handle_answer(&self, node: &Node, answer: Answer) {
        let mut errands = self.errands.lock();
        if let Verdict::Done(replies) = answer.verdict
            && answer.id == errands.id(node)
            && let Some(errand) = errands.queue.pop_front()
        {
            errand.reply.get_or_init(|| replies.bytes);
            (errands.answered, errands.send_at) = (errands.answered + 1, Moment::PAST);
            node.notify();
        }
    }
}
