//! The latest commands that were slow or large.

use std::collections::VecDeque;

use wire::Request;

use super::{Caller, redaction};
use crate::{Node, Settings};

const MAX_WORDS: usize = 32;
const MAX_WORD_BYTES: usize = 128;

/// What gets a command into a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Excess {
    Slow,
    LargeRequest,
    LargeReply,
}

impl Excess {
    /// In the order of the variants.
    pub const ALL: [Excess; 3] = [Excess::Slow, Excess::LargeRequest, Excess::LargeReply];

    /// The least amount that is logged, negative for none, and the most entries.
    pub fn limits(self, settings: &Settings) -> (i64, usize) {
        let (threshold, most) = match self {
            Excess::Slow => (settings.slow_micros, settings.slow_entries),
            Excess::LargeRequest => (settings.large_request_bytes, settings.large_request_entries),
            Excess::LargeReply => (settings.large_reply_bytes, settings.large_reply_entries),
        };
        (threshold, most as usize)
    }
}

pub(crate) struct Entry {
    pub unix_seconds: u64,
    /// Microseconds or bytes.
    pub amount: u64,
    pub words: Vec<Vec<u8>>,
    pub address: String,
    pub client_name: String,
}

#[derive(Default)]
pub(crate) struct CommandLog {
    /// With their ids, the newest first.
    pub entries: VecDeque<(u64, Entry)>,
    added: u64,
}

impl CommandLog {
    pub(super) fn add(&mut self, entry: Entry, most: usize) {
        self.entries.push_front((self.added, entry));
        self.entries.truncate(most);
        self.added += 1;
    }
}

pub(super) fn entry(node: &Node, request: Request<'_>, caller: Caller, amount: u64) -> Entry {
    let shown = if request.len() > MAX_WORDS { MAX_WORDS - 1 } else { request.len() };
    let shorten = |word: &[u8]| match word.split_at_checked(MAX_WORD_BYTES) {
        Some((head, rest @ [_, ..])) => {
            [head, format!("... ({} more bytes)", rest.len()).as_bytes()].concat()
        }
        _ => word.to_vec(),
    };
    let mut words = Vec::from_iter(redaction::redact(request.iter()).take(shown).map(shorten));
    if let left @ 1.. = request.len() - shown {
        words.push(format!("... ({left} more arguments)").into());
    }
    let (address, client_name) = match caller {
        Caller::Client(id) => (node.clients.get(id))
            .map(|client| (client.endpoints.remote.clone(), client.labels.lock().name.clone())),
        Caller::Member(id) => (node.view().membership.get(id))
            .map(|member| (member.client_address.clone(), String::new())),
    }
    .unwrap_or_default();
    Entry { unix_seconds: node.host.wall_clock().as_secs(), amount, words, address, client_name }
}
