//! The connections of all workers, as `CLIENT LIST` and `CLIENT KILL` see them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use consensus::Moment;
use parking_lot::Mutex;
use wire::Protocol;

use crate::ConnectionId;
use crate::tracking::TrackingMode;

/// The two ends of a connection.
#[derive(Clone, Debug, Default)]
pub struct Endpoints {
    pub remote: String,
    pub local: String,
    pub descriptor: i32,
    /// What its port speaks at first.
    pub protocol: Protocol,
    /// Whether it came by neither loopback nor a Unix socket.
    pub is_remote: bool,
}

/// What a client said of itself.
#[derive(Clone, Default)]
pub(crate) struct Labels {
    pub name: String,
    pub user: Arc<[u8]>,
    pub library: String,
    pub library_version: String,
    pub no_evict: bool,
    pub no_touch: bool,
    pub redirects: bool,
}

/// A session's state as of the end of its last turn.
#[derive(Clone, Copy, Default)]
pub(crate) struct Activity {
    pub last_active: Moment,
    pub last_command: Option<&'static str>,
    pub db: usize,
    pub protocol: Protocol,
    pub reads_locally: bool,
    pub is_blocked: bool,
    /// Whether what it waits for is a key, which `CLIENT UNBLOCK` can end.
    pub is_blocked_on_keys: bool,
    /// How many channels, patterns and shard channels.
    pub subscriptions: [usize; 3],
    pub queued_commands: Option<usize>,
    pub watched_keys: usize,
    pub tracking: Option<TrackingMode>,
    pub is_monitor: bool,
    pub input_bytes: usize,
    pub output_bytes: usize,
    pub commands: u64,
    pub received_bytes: u64,
    pub sent_bytes: u64,
}

impl Activity {
    pub fn is_subscriber(&self) -> bool {
        self.subscriptions != [0; 3]
    }
}

pub(crate) struct Client {
    pub id: u64,
    pub worker: usize,
    pub connection: ConnectionId,
    pub endpoints: Endpoints,
    pub opened: Moment,
    pub labels: Mutex<Labels>,
    pub activity: Mutex<Activity>,
    /// Set at once by `CLIENT KILL`; its worker closes it a moment later.
    pub is_killed: AtomicBool,
    /// It said QUIT, and stays only until it has its replies.
    pub has_quit: AtomicBool,
    /// Whether an invalidation has found the client gone that it was to be redirected to.
    pub has_broken_redirect: AtomicBool,
}

#[derive(Default)]
pub(crate) struct Clients {
    by_id: Mutex<BTreeMap<u64, Arc<Client>>>,
    last_id: AtomicU64,
}

impl Clients {
    /// Gives the client, and whether there was room for it; if not, it is not listed.
    pub fn admit(
        &self,
        (worker, connection): (usize, ConnectionId),
        endpoints: Endpoints,
        now: Moment,
        most: usize,
    ) -> (Arc<Client>, bool) {
        let client = Arc::new(Client {
            id: self.last_id.fetch_add(1, Ordering::Relaxed) + 1,
            worker,
            connection,
            endpoints,
            opened: now,
            labels: Mutex::default(),
            activity: Mutex::new(Activity { last_active: now, ..Activity::default() }),
            is_killed: AtomicBool::new(false),
            has_quit: AtomicBool::new(false),
            has_broken_redirect: AtomicBool::new(false),
        });
        let mut by_id = self.by_id.lock();
        let has_room = by_id.len() < most;
        if has_room {
            by_id.insert(client.id, client.clone());
        }
        (client, has_room)
    }

    pub fn remove(&self, id: u64) {
        self.by_id.lock().remove(&id);
    }

    pub fn get(&self, id: u64) -> Option<Arc<Client>> {
        self.by_id
            .lock()
            .get(&id)
            .filter(|client| !client.is_killed.load(Ordering::Relaxed))
            .cloned()
    }

    /// In the order of their ids.
    pub fn all(&self) -> Vec<Arc<Client>> {
        let by_id = self.by_id.lock();
        by_id.values().filter(|client| !client.is_killed.load(Ordering::Relaxed)).cloned().collect()
    }
}
