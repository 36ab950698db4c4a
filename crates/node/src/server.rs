//! What a process has once, however many groups it is a member of.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use consensus::{Identity, Moment};
use keyspace::{Listening, UnixMillis};
use parking_lot::Mutex;

use crate::access::Access;
use crate::channels::Channels;
use crate::clients::Clients;
use crate::cluster::Cluster;
use crate::control::{self, CommandTable};
use crate::diagnosis::Diagnosis;
use crate::feed::Feed;
use crate::recorder::Recorder;
use crate::relay::Relay;
use crate::tracking::Tracking;
use crate::worker::Post;
use crate::{Durability, Host, Node, Seat, Settings};

/// Until when `CLIENT PAUSE` holds commands back, as [`Moment`]s.
#[derive(Default)]
pub(crate) struct Pause {
    pub writes_until: AtomicU64,
    pub all_until: AtomicU64,
}

pub struct Server {
    pub(crate) host: Arc<dyn Host>,
    pub(crate) relay: Relay,
    pub(crate) durability: Durability,
    pub(crate) settings: Mutex<Arc<Settings>>,
    pub(crate) commands: CommandTable,
    pub(crate) access: Access,
    pub(crate) clients: Clients,
    pub(crate) channels: Arc<Channels>,
    pub(crate) tracking: Tracking,
    pub(crate) diagnosis: Diagnosis,
    pub(crate) feed: Feed,
    pub(crate) recorder: Recorder,
    pub(crate) pause: Pause,
    /// None in a plain group.
    pub(crate) cluster: Option<Box<Cluster>>,
    /// One for each worker, and a last one for the figures of scripts.
    pub(crate) posts: Box<[Post]>,
    pub(crate) started: Moment,
    pub(crate) is_closing: AtomicBool,
    /// Counts the changes that a waiting session may care about.
    pub(crate) events: AtomicU64,
    /// The root is the first.
    seats: Mutex<Vec<Weak<Node>>>,
    /// Counts the changes to them.
    pub(crate) seating: AtomicU64,
}

impl Server {
    pub(crate) fn new(settings: Settings, root: &Identity, host: Arc<dyn Host>) -> Server {
        let (workers, commands) = (settings.threads.max(1) as usize, control::command_table());
        Server {
            started: host.now(),
            host,
            relay: Relay::new(root),
            durability: settings.durability,
            cluster: settings.cluster_enabled.then(Box::default),
            settings: Mutex::new(Arc::new(settings)),
            channels: Arc::default(),
            tracking: Tracking::default(),
            diagnosis: Diagnosis::new(&commands, workers + 1),
            recorder: Recorder::new(workers + 1),
            access: Access::new(&commands),
            commands,
            clients: Clients::default(),
            feed: Feed::default(),
            pause: Pause::default(),
            posts: (0..=workers).map(|_| Post::default()).collect(),
            is_closing: AtomicBool::new(false),
            events: AtomicU64::new(0),
            seats: Mutex::default(),
            seating: AtomicU64::new(0),
        }
    }

    pub fn workers(&self) -> usize {
        self.posts.len() - 1
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.lock().clone()
    }

    #[inline]
    pub fn is_in_cluster(&self) -> bool {
        self.cluster.is_some()
    }

    /// Its member of each group, beginning with the root.
    pub fn seats(&self) -> Vec<Arc<Node>> {
        self.seats.lock().iter().filter_map(Weak::upgrade).collect()
    }

    pub(crate) fn find_seat(&self, is_wanted: impl Fn(&Node) -> bool) -> Option<Arc<Node>> {
        self.seats.lock().iter().filter_map(Weak::upgrade).find(|node| is_wanted(node))
    }

    pub(crate) fn seat(&self, seat: Seat) -> Option<Arc<Node>> {
        self.find_seat(|node| node.seat == seat)
    }

    /// It has the root's listeners from now on.
    pub(crate) fn add_seat(&self, node: &Arc<Node>) {
        let mut seats = self.seats.lock();
        let (root, own) = (&node.root().group.keyspace.listeners, &node.group.keyspace.listeners);
        own.set_classes(root.get().classes());
        own.set(root.get() & (Listening::TRACKING | Listening::CALLS), true);
        seats.push(Arc::downgrade(node));
        self.seating.fetch_add(1, SeqCst);
    }

    pub(crate) fn remove_seat(&self, node: &Node) {
        self.seats.lock().retain(|other| !std::ptr::eq(other.as_ptr(), node));
        self.seating.fetch_add(1, SeqCst);
    }

    /// Changes who listens to every group's keyspace.
    pub(crate) fn change_listeners(&self, change: impl Fn(&keyspace::Listeners)) {
        let seats = self.seats.lock();
        seats.iter().filter_map(Weak::upgrade).for_each(|it| change(&it.group.keyspace.listeners));
    }

    /// The second step of a clean stop: workers take no more requests, and close each connection
    /// once its replies are out. [`crate::Worker::is_finished`] shows when that is done.
    pub fn close_connections(&self) {
        self.is_closing.store(true, SeqCst);
        self.posts.iter().for_each(|post| post.mailbox.bell.ring());
    }

    pub(crate) fn wall_clock(&self) -> UnixMillis {
        UnixMillis(self.host.wall_clock().as_millis() as u64)
    }

    pub(crate) fn uptime(&self) -> Duration {
        self.host.now().since(self.started)
    }
}
