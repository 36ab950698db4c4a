//! A session's subscriptions, and the messages for them.

use keyspace::{Published, Seq};
use tracing::warn;

use super::Worker;
use super::session::State;
use crate::channels::{Delivery, Topic};
use crate::{Node, control};

/// A publisher is never slowed down, so a subscriber that falls this far behind is closed.
const MAX_UNREAD_BYTES: usize = 32 << 20;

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

    pub fn unsubscribe_all(&mut self, node: &Node) {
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
        let Published { is_sharded, channel, payload } = &*message;
        let (topic, name, words): (_, _, &[&[u8]]) = match &pattern {
            Some(pattern) => (Topic::Pattern, pattern, &[b"pmessage", pattern, channel, payload]),
            None if *is_sharded => (Topic::Shard, channel, &[b"smessage", channel, payload]),
            None => (Topic::Channel, channel, &[b"message", channel, payload]),
        };
        for id in to {
            // It may have unsubscribed, or closed, while the message was on its way.
            let listens = |state: &State| {
                !state.is_closing && state.subscriptions[topic as usize].contains(name)
            };
            let Some(session) =
                self.sessions.get_mut(id.0).filter(|session| listens(&session.state))
            else {
                continue;
            };
            let start = session.output.bytes.len();
            if start > MAX_UNREAD_BYTES {
                warn!("closing client {}: it does not read its messages", session.state.client.id);
                self.runner.stats.output_limit_closures += 1;
                self.kill(id);
                continue;
            }
            let mut out = session.reply();
            out.push(words.len());
            words.iter().for_each(|word| out.bulk(word));
            if self.runner.conditions.must_hold(depends_on) {
                session.output.hold(start, depends_on);
                session.output.end_turn();
            }
            self.watch_if_needed(id);
            self.mark_changed(id);
        }
    }

    /// Tells this node's subscribers of a new leader, as a Sentinel would.
    pub(super) fn announce_leader(&mut self) {
        let Some(new) = self.view.leader_member().map(|member| &member.client_address) else {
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
