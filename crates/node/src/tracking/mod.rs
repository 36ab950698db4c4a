//! Which of this node's clients may have cached which keys.
//!
//! Each node keeps its own table, and learns of writes as it runs or applies them. A read that runs
//! here is entered under its locks. One that went to the leader is entered with its reply, and is
//! invalidated at once if its key has been written here since the request left.

mod history;
mod prefixes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use keyspace::{Effects, Listening, Seq, Touch};
use parking_lot::Mutex;

use self::history::History;
pub(crate) use self::history::Stamp;
use self::prefixes::Prefixes;
use crate::Node;
use crate::clients::Client;
use crate::peer::KeysRead;
use crate::worker::{Notice, receipt_author};

/// Which reads a client wants to hear about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Scope {
    #[default]
    AllReads,
    OptIn,
    OptOut,
    /// None: it hears of every key with one of its prefixes.
    Broadcast,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TrackingMode {
    pub scope: Scope,
    /// The client that gets its invalidations instead.
    pub redirect: Option<u64>,
    pub skips_own_writes: bool,
}

struct Tracker {
    client: Arc<Client>,
    mode: TrackingMode,
    prefixes: BTreeSet<Vec<u8>>,
}

/// Where invalidations come from.
#[derive(Clone, Copy)]
struct Source<'a> {
    node: &'a Node,
    author: Option<u64>,
    depends_on: Seq,
}

impl Tracker {
    /// `keys` is none for all of them.
    fn invalidate(&self, keys: Option<Vec<Vec<u8>>>, Source { node, author, depends_on }: Source) {
        let find = |id| node.clients.get(id).filter(|it| !it.has_quit.load(Relaxed)).ok_or(id);
        let (to, notice) = match self.mode.redirect.map(find) {
            None => {
                let is_own_write = author == Some(self.client.id);
                (self.client.clone(), Notice::Invalidation { keys, is_own_write })
            }
            Some(Ok(other)) => (other, Notice::RedirectedInvalidation(keys)),
            Some(Err(id)) => {
                self.client.has_broken_redirect.store(true, Relaxed);
                (self.client.clone(), Notice::BrokenRedirect(id))
            }
        };
        notice.send(node, to, depends_on);
    }

    fn ignores(&self, author: Option<u64>) -> bool {
        self.mode.skips_own_writes && author == Some(self.client.id)
    }
}

#[derive(Default)]
struct Register {
    trackers: BTreeMap<u64, Tracker>,
    /// A client that has stopped tracking stays here until the key is invalidated.
    readers: BTreeMap<Vec<u8>, BTreeSet<u64>>,
    readings: usize,
    prefixes: Prefixes,
    history: History,
    /// Eviction goes round the keys, so that none is always the one to go.
    last_evicted: Vec<u8>,
    last_writes: BTreeMap<crate::Seat, Seq>,
}

impl Register {
    fn note_write(&mut self, source: Source<'_>) {
        let last = self.last_writes.entry(source.node.seat).or_default();
        *last = source.depends_on.max(*last);
    }

    fn remember(&mut self, key: Vec<u8>, client: u64) {
        self.readings += usize::from(self.readers.entry(key).or_default().insert(client));
    }

    fn invalidate(&mut self, key: &[u8], source: Source) {
        let Some(readers) = self.readers.get_mut(key) else { return };
        self.readings -= readers.len();
        readers.retain(|id| match self.trackers.get(id) {
            // It stays a reader: a follower may apply this write after the client's next read.
            Some(tracker) if tracker.ignores(source.author) => true,
            Some(tracker) if tracker.mode.scope != Scope::Broadcast => {
                tracker.invalidate(Some(vec![key.to_vec()]), source);
                false
            }
            _ => false,
        });
        self.readings += readers.len();
        if readers.is_empty() {
            self.readers.remove(key);
        }
    }

    fn sweep(&mut self, source: Source) {
        self.history.note_sweep();
        (self.readers, self.readings) = Default::default();
        self.trackers.values().for_each(|tracker| tracker.invalidate(None, source));
    }

    fn evict(&mut self, node: &Node) {
        let most = node.settings().tracking_table_max_keys as usize;
        while most != 0 && self.readers.len() > most {
            let mut keys = self.readers.range(self.last_evicted.clone()..).chain(&self.readers);
            let key = keys.next().expect("the table is not empty").0.clone();
            self.invalidate(&key, Source { node, author: None, depends_on: Seq::NONE });
            self.last_evicted = key;
        }
    }

    fn follow(&mut self, trail: Vec<Touch>, source: Source) {
        let mut broadcasts = BTreeMap::<(u64, Vec<u8>), BTreeSet<Vec<u8>>>::new();
        let known = self.readers.len();
        for touch in trail {
            let (key, source) = match (touch, source.author) {
                (Touch::Written(key), _) => (key, source),
                (Touch::Expired(key), _) => (key, Source { author: None, ..source }),
                (Touch::Swept, _) => {
                    self.note_write(source);
                    self.sweep(source);
                    continue;
                }
                (Touch::Read(key), Some(reader)) => {
                    self.remember(key, reader);
                    continue;
                }
                (Touch::ReadTooMuch, Some(reader)) => {
                    self.trackers.get(&reader).inspect(|it| it.invalidate(None, source));
                    continue;
                }
                (Touch::Read(_) | Touch::ReadTooMuch | Touch::Called(..), _) => continue,
            };
            self.note_write(source);
            self.history.note_write(&key, source.author);
            self.invalidate(&key, source);
            for (id, prefix) in self.prefixes.clients_for(&key) {
                if !self.trackers[&id].ignores(source.author) {
                    broadcasts.entry((id, prefix.to_vec())).or_default().insert(key.clone());
                }
            }
        }
        for ((id, _), keys) in broadcasts {
            self.trackers[&id].invalidate(Some(Vec::from_iter(keys)), source);
        }
        if self.readers.len() > known {
            self.evict(source.node);
        }
    }
}

/// For `INFO`.
pub(crate) struct TrackingSizes {
    pub clients: usize,
    pub keys: usize,
    pub readings: usize,
    pub prefixes: usize,
}

#[derive(Default)]
pub(crate) struct Tracking(Mutex<Register>);

impl Tracking {
    /// For a client that tracks already, the mode is replaced and the prefixes are added.
    pub fn start(&self, node: &Node, client: &Arc<Client>, mode: TrackingMode, prefixes: &[&[u8]]) {
        let register = &mut *self.0.lock();
        let new = Tracker { client: client.clone(), mode, prefixes: BTreeSet::new() };
        let tracker = register.trackers.entry(client.id).or_insert(new);
        tracker.mode = mode;
        for prefix in prefixes {
            tracker.prefixes.insert(prefix.to_vec());
            register.prefixes.insert(prefix, client.id);
        }
        client.has_broken_redirect.store(false, Relaxed);
        node.change_listeners(|listeners| listeners.set(Listening::TRACKING, true));
    }

    pub fn stop(&self, node: &Node, client: &Client) {
        let mut register = self.0.lock();
        let prefixes = register.trackers.remove(&client.id).into_iter().flat_map(|it| it.prefixes);
        prefixes.for_each(|prefix| register.prefixes.remove(&prefix, client.id));
        client.has_broken_redirect.store(false, Relaxed);
        if register.trackers.is_empty() {
            node.change_listeners(|listeners| listeners.set(Listening::TRACKING, false));
            *register = Register::default();
        }
    }

    pub fn prefixes(&self, client: u64) -> BTreeSet<Vec<u8>> {
        self.0.lock().trackers.get(&client).map(|it| it.prefixes.clone()).unwrap_or_default()
    }

    /// Takes what `author`'s work touched. Its locks must still be held.
    pub fn handle_trail(&self, node: &Node, trail: Vec<Touch>, author: Option<u64>, seq: Seq) {
        self.0.lock().follow(trail, Source { node, author, depends_on: seq });
    }

    /// Takes committed records that have just been applied. Their locks must still be held.
    pub fn handle_records(&self, node: &Node, records: &[&[u8]]) {
        for record in records.iter().filter(|record| !keyspace::is_move_record(record)) {
            let (mut trail, mut author) = (Vec::new(), None);
            for effect in Effects::new(record).flatten() {
                author = author.or_else(|| receipt_author(node, &effect));
                Touch::trace(&effect, &mut trail);
            }
            self.handle_trail(node, trail, author, Seq::NONE);
        }
    }

    /// To be taken before an order leaves, for [`Tracking::handle_reads`].
    pub fn stamp(&self) -> Stamp {
        self.0.lock().history.now()
    }

    /// Takes the keys that an order read.
    pub fn handle_reads(&self, node: &Node, client: u64, read: &KeysRead, since: Stamp) {
        let register = &mut *self.0.lock();
        let Some(tracker) = register.trackers.get(&client) else { return };
        let last_write = register.last_writes.get(&node.seat).copied().unwrap_or_default();
        let is_uncommitted = last_write > node.group.gate.passage().committed;
        let depends_on = if is_uncommitted { last_write } else { Seq::NONE };
        let source = Source { node, author: None, depends_on };
        if read.is_partial {
            return tracker.invalidate(None, source);
        }
        let ignored = tracker.mode.skips_own_writes.then_some(client);
        let (stale, fresh): (Vec<_>, Vec<_>) =
            read.keys.iter().partition(|key| register.history.is_written(key, since, ignored));
        stale.into_iter().for_each(|key| tracker.invalidate(Some(vec![key.clone()]), source));
        fresh.into_iter().for_each(|key| register.remember(key.clone(), client));
        register.evict(node);
    }

    /// For when this node may have missed writes.
    pub fn invalidate_everything(&self, node: &Node) {
        self.0.lock().sweep(Source { node, author: None, depends_on: Seq::NONE });
    }

    /// Invalidates the keys beyond `tracking-table-max-keys`.
    pub fn enforce_limit(&self, node: &Node) {
        self.0.lock().evict(node);
    }

    pub fn sizes(&self) -> TrackingSizes {
        let register = self.0.lock();
        TrackingSizes {
            clients: register.trackers.len(),
            keys: register.readers.len(),
            readings: register.readings,
            prefixes: register.prefixes.len(),
        }
    }
}
