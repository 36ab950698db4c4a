//! What a connection is told unasked: invalidations, a monitor's lines, and deferred messages.

use std::sync::Arc;

use commands::Flags;
use keyspace::{Listening, Published, Seq};
use wire::{Batch, Protocol, Reply};

use super::runner::Runner;
use super::session::{Session, State, Wait};
use super::subscriber::write_message;
use super::{ConnectionId, Mail, Worker};
use crate::Node;
use crate::clients::Client;

const INVALIDATION_CHANNEL: &str = "__redis__:invalidate";

pub(crate) enum Notice {
    /// Of some keys, or of all.
    Invalidation {
        keys: Option<Vec<Vec<u8>>>,
        is_own_write: bool,
    },
    RedirectedInvalidation(Option<Vec<Vec<u8>>>),
    BrokenRedirect(u64),
    Monitored(Arc<str>),
    /// With the pattern that it matched.
    Message(Arc<Published>, Option<Vec<u8>>),
}

impl Notice {
    pub fn send(self, node: &Node, to: Arc<Client>, depends_on: Seq) {
        node.posts[to.worker].mailbox.send(Mail::Notice { to, notice: self, depends_on });
    }

    /// Writes nothing for a session that could not tell it from a reply, or no longer wants it.
    fn write(&self, state: &State, out: &mut Reply<'_>) {
        let is_resp3 = state.protocol == Protocol::Resp3;
        let keys = match self {
            Notice::Message(message, pattern) => {
                return write_message(message, pattern.as_deref(), out);
            }
            Notice::Monitored(line) if state.is_monitor => return out.status(&**line),
            Notice::BrokenRedirect(id) if is_resp3 => {
                out.push(2);
                out.bulk("tracking-redir-broken");
                return out.integer(*id as i64);
            }
            Notice::Invalidation { keys, .. } | Notice::RedirectedInvalidation(keys)
                if is_resp3 =>
            {
                out.push(2);
                out.bulk("invalidate");
                keys
            }
            Notice::RedirectedInvalidation(keys) if state.is_subscriber() => {
                out.push(3);
                out.bulk("message");
                out.bulk(INVALIDATION_CHANNEL);
                keys
            }
            _ => return,
        };
        match keys {
            Some(keys) => out.bulks(keys),
            None => out.null(),
        }
    }
}

impl Worker {
    pub(super) fn handle_notice(&mut self, to: &Arc<Client>, notice: Notice, depends_on: Seq) {
        let is_open = |session: &&mut Session| {
            Arc::ptr_eq(&session.state.client, to) && !session.state.is_closing
        };
        let Some(session) = self.sessions.get_mut(to.connection.0).filter(is_open) else { return };
        // A write is answered before the invalidations that it causes.
        if let Notice::Invalidation { is_own_write: true, .. } = notice
            && let Some(Wait::Leader(_)) = session.wait
        {
            return session.notices_after_reply.push((notice, depends_on));
        }
        self.push(to.connection, depends_on, |state, out| notice.write(state, out));
    }

    /// A node without a leader hears of no writes, so what its clients have cached may go stale.
    pub(super) fn announce_cut_off(&mut self) {
        let is_cut_off = self.runner.all().any(Runner::is_leader_overdue);
        if !std::mem::replace(&mut self.is_cut_off, is_cut_off) && is_cut_off {
            self.node.tracking.invalidate_everything(&self.node);
        }
    }

    pub(super) fn release_notices(&mut self, id: ConnectionId) {
        for (notice, depends_on) in std::mem::take(&mut self.sessions[id.0].notices_after_reply) {
            self.push(id, depends_on, |state, out| notice.write(state, out));
        }
    }
}

impl Session {
    /// Shows monitors the first `count` requests of a batch of its input, but none twice.
    #[inline]
    pub(super) fn show_requests(&mut self, node: &Node, batch: &Batch, count: usize) {
        if !node.group.keyspace.listeners.get().contains(Listening::CALLS) {
            return;
        }
        for index in (0..count).filter(|index| batch.consumed_by(index + 1) > self.shown_bytes) {
            let request = batch.request(index, self.input.unread());
            let spec = node.commands.resolve(request).map(|it| &node.commands.command(it).spec);
            if spec.is_ok_and(|spec| !spec.flags.contains(Flags::ADMIN)) {
                let source = (self.state.db, &*self.state.client.endpoints.remote);
                node.diagnosis.monitors.show(node, source, request.iter(), Seq::NONE);
            }
        }
        self.shown_bytes = self.shown_bytes.max(batch.consumed_by(count));
    }
}
