//! A session's subscriptions, and the messages for them.

use keyspace::{Published, Seq};
use tracing::warn;
use wire::Reply;

use super::notice::Notice;
use super::session::{Session, State, Wait};
use super::{ConnectionId, Worker};
use crate::channels::{Delivery, Topic};
use crate::{Node, Seat, control};

/// A publisher is never slowed down, so a subscriber that falls this far behind is closed.
const MAX_UNREAD_BYTES: usize = 32 << 20;
/// More messages than this do not wait for a reply that is on its way.
const MAX_DEFERRED: usize = 1024;

impl State {
    #[inline]
    pub fn is_subscriber(&self) -> bool {
        self.subscriptions.iter().any(|names| !names.is_empty())
    }

    pub fn set_subscribed(&mut self, node: &Node, topic: Topic, name: &[u8], is_subscribed: bool) {
        let names = &mut self.subscriptions[topic as usize];
        if if is_subscribed { names.insert(name.to_vec()) } else { names.remove(name) } {
            node.channels.set_subscribed(node, &self.client, topic, name, is_subscribed);
        }
    }

    pub fn set_monitor(&mut self, node: &Node, is_monitor: bool) {
        if std::mem::replace(&mut self.is_monitor, is_monitor) != is_monitor {
            node.diagnosis.monitors.set(node, &self.client, is_monitor);
        }
    }

    /// Ends all that it would be told unasked.
    pub fn stop_listening(&mut self, node: &Node) {
        self.set_monitor(node, false);
        self.stop_tracking(node);
        for (topic, names) in Topic::ALL.into_iter().zip(std::mem::take(&mut self.subscriptions)) {
            names.iter().for_each(|name| {
                node.channels.set_subscribed(node, &self.client, topic, name, false)
            });
        }
    }
}

impl Worker {
    pub(super) fn handle_delivery(
        &mut self,
        Delivery { message, pattern, to, depends_on }: Delivery,
    ) {
        let (topic, name) = match &pattern {
            Some(pattern) => (Topic::Pattern, pattern),
            None if message.is_sharded => (Topic::Shard, &message.channel),
            None => (Topic::Channel, &message.channel),
        };
        for id in to {
            // It may have unsubscribed, or closed, while the message was on its way.
            let listens = |session: &&mut Session| {
                !session.state.is_closing
                    && session.state.subscriptions[topic as usize].contains(name)
            };
            let Some(session) = self.sessions.get_mut(id.0).filter(listens) else { continue };
            // What it waits for may be what published the message, and is answered first.
            let is_asking = matches!(session.wait, Some(Wait::Leader(_))) && !session.is_blocked;
            if is_asking && session.notices_after_reply.len() < MAX_DEFERRED {
                let notice = Notice::Message(message.clone(), pattern.clone());
                session.notices_after_reply.push((notice, depends_on));
                continue;
            } else if is_asking {
                self.release_notices(id);
            }
            self.push(id, depends_on, |_, out| write_message(&message, pattern.as_deref(), out));
        }
    }

    /// Adds something that is no reply to a session's output, behind the gate.
    pub(super) fn push(
        &mut self,
        id: ConnectionId,
        depends_on: Seq,
        write: impl FnOnce(&State, &mut Reply<'_>),
    ) {
        let session = &mut self.sessions[id.0];
        let start = session.output.bytes.len();
        let later = session.job.as_mut().map(|job| &mut job.later);
        if start + later.as_ref().map_or(0, |(bytes, _)| bytes.len()) > MAX_UNREAD_BYTES {
            warn!("closing client {}: it does not read its messages", session.state.client.id);
            self.runner.stats.output_limit_closures += 1;
            return self.kill(id);
        }
        if let Some((bytes, records)) = later {
            match records.iter_mut().find(|seq| Seat::of(**seq) == Seat::of(depends_on)) {
                Some(last) => *last = depends_on.max(*last),
                None => records.push(depends_on),
            }
            return write(&session.state, &mut Reply::new(bytes, session.state.protocol));
        }
        write(&session.state, &mut Reply::new(&mut session.output.bytes, session.state.protocol));
        if self.runner.conditions.must_hold(depends_on) {
            session.output.hold(start, depends_on);
            session.output.end_turn();
        }
        self.watch_if_needed(id);
        self.mark_changed(id);
    }

    /// Tells this node's subscribers of a new leader, as a Sentinel would.
    pub(super) fn announce_leader(&mut self) {
        let leader = self.runner.view.leader_member().filter(|_| !self.node.is_in_cluster());
        let Some(new) = leader.map(|member| &member.client_address) else {
            return;
        };
        if self.announced_leader.as_ref() != Some(new)
            && let Some(old) = self.announced_leader.replace(new.clone())
        {
            let message = control::switch_master(&self.runner.conditions.settings, &old, new);
            self.node.channels.deliver(&self.node, message, Seq::NONE);
        }
    }
}

pub(super) fn write_message(message: &Published, pattern: Option<&[u8]>, out: &mut Reply<'_>) {
    let Published { is_sharded, channel, payload } = message;
    let words: &[&[u8]] = match pattern {
        Some(pattern) => &[b"pmessage", pattern, channel, payload],
        None if *is_sharded => &[b"smessage", channel, payload],
        None => &[b"message", channel, payload],
    };
    out.push(words.len());
    words.iter().for_each(|word| out.bulk(word));
}
