//! `ACL LOG`: what this node has lately refused.

use std::collections::{BTreeMap, VecDeque};

use acl::Reason;
use keyspace::UnixMillis;
use wire::Reply;

use crate::diagnosis::Caller;
use crate::{Node, control};

/// Like offences make one entry, if it is among the newest and was updated this recently.
const MERGED_ENTRIES: usize = 10;
const MERGED_MILLIS: u64 = 60_000;
const KEPT_BYTES: usize = 1024;

/// Where a command stood.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DenialContext {
    Alone,
    Transaction,
    Script,
}

#[derive(PartialEq, Eq)]
pub(crate) struct Offence {
    /// None for a login that failed.
    reason: Option<Reason>,
    context: DenialContext,
    object: Vec<u8>,
    user: Vec<u8>,
}

impl Offence {
    pub fn new(
        reason: Option<Reason>,
        context: DenialContext,
        object: &[u8],
        user: &[u8],
    ) -> Offence {
        let cut = |text: &[u8]| text[..text.len().min(KEPT_BYTES)].to_vec();
        Offence { reason, context, object: cut(object), user: cut(user) }
    }

    /// Its names in the log and in `INFO`.
    fn kind(&self) -> (&'static str, &'static str) {
        match self.reason {
            None => ("auth", "auth"),
            Some(Reason::Command) => ("command", "cmd"),
            Some(Reason::Key | Reason::Lookup) => ("key", "key"),
            Some(Reason::Channel) => ("channel", "channel"),
            Some(Reason::Database) => ("database", "db"),
        }
    }

    pub fn report(self, node: &Node, caller: Caller) {
        let client = match caller {
            Caller::Client(id) => {
                node.clients.get(id).map(|it| control::describe_client(&it, node.host.now()))
            }
            Caller::Member(id) => Some(format!("member={id}")),
        };
        let (now, most) = (node.wall_clock(), node.settings().acllog_entries as usize);
        node.access.denials.lock().add(self, client.unwrap_or_default(), now, most);
    }
}

struct Entry {
    offence: Offence,
    id: u64,
    count: usize,
    client: String,
    created: UnixMillis,
    updated: UnixMillis,
}

#[derive(Default)]
pub(crate) struct Denials {
    /// The newest first.
    entries: VecDeque<Entry>,
    next_id: u64,
    totals: BTreeMap<&'static str, u64>,
}

impl Denials {
    fn add(&mut self, offence: Offence, client: String, now: UnixMillis, most: usize) {
        *self.totals.entry(offence.kind().1).or_default() += 1;
        let is_like =
            |it: &Entry| it.offence == offence && it.updated.0.abs_diff(now.0) <= MERGED_MILLIS;
        let like = self.entries.iter().take(MERGED_ENTRIES).position(is_like);
        let (id, count, created) = match like.and_then(|at| self.entries.remove(at)) {
            Some(like) => (like.id, like.count + 1, like.created),
            None => (self.next_id, 1, now),
        };
        self.next_id = self.next_id.max(id + 1);
        self.entries.push_front(Entry { offence, id, count, client, created, updated: now });
        self.entries.truncate(most);
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }

    pub fn reset_totals(&mut self) {
        self.totals.clear();
    }

    pub fn totals(&self) -> [(&'static str, u64); 5] {
        ["auth", "cmd", "key", "channel", "db"]
            .map(|it| (it, self.totals.get(it).copied().unwrap_or(0)))
    }

    pub fn write(&self, count: usize, now: UnixMillis, out: &mut Reply<'_>) {
        out.array(count.min(self.entries.len()));
        for entry @ Entry { offence, .. } in self.entries.iter().take(count) {
            let context = match offence.context {
                DenialContext::Alone => "toplevel",
                DenialContext::Transaction => "multi",
                DenialContext::Script => "lua",
            };
            out.map(10);
            out.bulk("count");
            out.count(entry.count);
            ["reason", offence.kind().0, "context", context].iter().for_each(|word| out.bulk(word));
            for (name, text) in [("object", &offence.object), ("username", &offence.user)] {
                out.bulk(name);
                out.bulk(text);
            }
            out.bulk("age-seconds");
            out.double(now.0.saturating_sub(entry.updated.0) as f64 / 1000.0);
            out.bulk("client-info");
            out.bulk(entry.client.trim_end());
            let numbers = [
                ("entry-id", entry.id),
                ("timestamp-created", entry.created.0),
                ("timestamp-last-updated", entry.updated.0),
            ];
            for (name, number) in numbers {
                out.bulk(name);
                out.integer(number as i64);
            }
        }
    }
}
