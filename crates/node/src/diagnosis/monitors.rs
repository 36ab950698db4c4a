//! The clients that watch this node's requests.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use keyspace::{DbIndex, Listening, Seq};
use parking_lot::Mutex;

use super::redaction;
use crate::Node;
use crate::clients::Client;
use crate::worker::Notice;

#[derive(Default)]
pub(crate) struct Monitors(Mutex<BTreeMap<u64, Arc<Client>>>);

impl Monitors {
    pub fn set(&self, node: &Node, client: &Arc<Client>, is_monitor: bool) {
        let mut monitors = self.0.lock();
        match is_monitor {
            true => monitors.insert(client.id, client.clone()),
            false => monitors.remove(&client.id),
        };
        node.change_listeners(|listeners| listeners.set(Listening::CALLS, !monitors.is_empty()));
    }

    /// Shows a request from `source`, once `depends_on` has committed.
    pub fn show<'a>(
        &self,
        node: &Node,
        (db, source): (DbIndex, &str),
        words: impl Iterator<Item = &'a [u8]> + Clone,
        depends_on: Seq,
    ) {
        let (time, db) = (node.host.wall_clock(), db.number().unwrap_or_default());
        let mut line = format!("{}.{:06} [{db} {source}]", time.as_secs(), time.subsec_micros());
        redaction::redact(words).for_each(|word| quote(word, &mut line));
        let line = Arc::<str>::from(line);
        for monitor in self.0.lock().values() {
            Notice::Monitored(line.clone()).send(node, monitor.clone(), depends_on);
        }
    }
}

fn quote(word: &[u8], line: &mut String) {
    line.push_str(" \"");
    for &byte in word {
        match byte {
            b'"' | b'\\' | b'\n' | b'\r' | b'\t' => line.extend(char::from(byte).escape_default()),
            7 => line.push_str("\\a"),
            8 => line.push_str("\\b"),
            b' '..=b'~' => line.push(byte.into()),
            _ => _ = write!(line, "\\x{byte:02x}"),
        }
    }
    line.push('"');
}
