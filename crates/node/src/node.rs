//! What all parts of a node share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use consensus::{Identity, LogWriter, Member, Moment, NodeId, Result, Started, Stored};
use flash::Flash;
use keyspace::UnixMillis;
use keyspace::{Scratch, Unloadable};
use parking_lot::Mutex;
use storage::{Disk, Options};

use crate::access::{Access, ERRAND_WORKER};
use crate::channels::Channels;
use crate::clients::Clients;
use crate::control::{self, CommandTable};
use crate::diagnosis::Diagnosis;
use crate::group::{Group, Input};
use crate::memory::Memory;
use crate::peer::Content;
use crate::shipping::Shipping;
use crate::tracking::Tracking;
use crate::worker::{Claims, Mail, Post, ScriptWatch, Waiters};
use crate::{
    Applier, Checkpointer, Courier, Durability, Host, PeerMessage, Sequencer, Settings, View,
};

/// Who and where a node is.
pub struct Placement {
    pub identity: Identity,
    /// `HOST:PORT`, as advertised.
    pub client_address: String,
    pub peer_address: String,
    /// Tells this run from others, and seeds its chance.
    pub run_seed: u64,
}

/// Until when `CLIENT PAUSE` holds commands back, as [`Moment`]s.
#[derive(Default)]
pub(crate) struct Pause {
    pub writes_until: AtomicU64,
    pub all_until: AtomicU64,
}

pub struct Node {
    pub(crate) host: Arc<dyn Host>,
    pub(crate) placement: Placement,
    pub(crate) durability: Durability,
    pub(crate) settings: Mutex<Arc<Settings>>,
    pub(crate) commands: CommandTable,
    pub(crate) access: Access,
    pub(crate) group: Group,
    pub(crate) memory: Memory,
    pub(crate) clients: Clients,
    pub(crate) channels: Arc<Channels>,
    pub(crate) tracking: Tracking,
    pub(crate) diagnosis: Diagnosis,
    pub(crate) waiters: Mutex<Waiters>,
    pub(crate) claims: Claims,
    pub(crate) pause: Pause,
    pub(crate) shipping: Shipping,
    pub(crate) link: Mutex<crate::LinkStatus>,
    pub(crate) scripts: ScriptWatch,
    /// One for each worker, and a last one for the [`crate::ScriptRunner`].
    pub(crate) posts: Box<[Post]>,
    pub(crate) started: Moment,
    pub(crate) is_closing: AtomicBool,
    /// Counts the changes that a waiting session may care about.
    pub(crate) events: AtomicU64,
}

/// The parts behind the workers of a node that stores its data.
pub struct Crew {
    pub sequencer: Sequencer,
    pub applier: Applier,
    pub checkpointer: Checkpointer,
    pub writer: LogWriter,
    pub courier: Courier,
}

impl Node {
    /// With durability off, the node serves at once. Otherwise it is loading until its
    /// [`Crew`] has caught up. `settings.threads` is the number of workers. `flash` is that of
    /// the [`Stored`] to start from, if there is one.
    pub fn new(
        settings: Settings,
        placement: Placement,
        flash: Option<Arc<Flash>>,
        host: Arc<dyn Host>,
    ) -> Arc<Node> {
        let (workers, started) = (settings.threads.max(1) as usize, host.now());
        let me = member(&placement, &settings);
        let group = Group::new(&placement.identity, me, &settings, flash, workers + 1, started);
        let channels = Arc::<Channels>::default();
        group.keyspace.set_audience(channels.clone());
        group.keyspace.listeners.set_classes(settings.notify_keyspace_events.effective());
        let commands = control::command_table();
        let node = Arc::new(Node {
            group,
            memory: Memory::default(),
            channels,
            waiters: Mutex::default(),
            host,
            placement,
            durability: settings.durability,
            settings: Mutex::new(Arc::new(settings)),
            tracking: Tracking::default(),
            diagnosis: Diagnosis::new(&commands, workers + 1),
            access: Access::new(&commands),
            commands,
            clients: Clients::default(),
            claims: Claims::default(),
            pause: Pause::default(),
            shipping: Shipping::default(),
            link: Mutex::default(),
            scripts: ScriptWatch::default(),
            posts: (0..=workers).map(|_| Post::default()).collect(),
            started,
            is_closing: AtomicBool::new(false),
            events: AtomicU64::new(0),
        });
        node.rank_keys(&node.settings());
        node
    }

    /// Loads the checkpoint, and only if that is sound opens the log for writing.
    pub fn start(
        self: &Arc<Self>,
        disk: Arc<dyn Disk>,
        stored: Stored,
        options: Options,
    ) -> Result<Crew> {
        stored.flash.remove_leftovers()?;
        let mut applier = Applier::new(self.clone(), stored.entries.clone());
        applier.load_checkpoint()?;
        self.shipping.entries.get_or_init(|| stored.entries.clone());
        let checkpointer = Checkpointer::new(self.clone(), disk, stored.entries.clone());
        let inputs = self.group.inputs.clone();
        let Started { replica, writer, courier } = stored.start(
            member(&self.placement, &self.settings()),
            options,
            self.group.disk_use.clone(),
            move |event| inputs.send(Input::Disk(event)),
        )?;
        let sequencer = Sequencer::new(self.clone(), replica);
        let courier = Courier::new(self.clone(), courier);
        Ok(Crew { sequencer, applier, checkpointer, writer, courier })
    }

    /// With durability off, and before any worker starts: adds a block of [`crate::dataset::import`].
    pub fn preload(&self, stripe: usize, block: &[u8]) -> std::result::Result<(), Unloadable> {
        self.group.keyspace.load(stripe, block)?;
        Ok(self.spill_now(&mut Scratch::new(0))?)
    }

    /// Takes a message from an authenticated peer. It never waits.
    pub fn deliver(&self, from: NodeId, PeerMessage(content): PeerMessage) {
        match content {
            Content::Consensus(message) => self.group.inputs.send(Input::Peer(from, message)),
            Content::Order(order) => {
                // A node's own order stays on its worker; others' are spread by their slots.
                let spread = if from == self.id() { 0 } else { order.id.slot as usize };
                let worker = (order.id.worker as usize + spread) % self.workers();
                // Behind a runaway script it would wait for ever, so a worker refuses it.
                let is_script = order.has_scripts && self.scripts.busy_with(self).is_none();
                let runner = if is_script { self.workers() } else { worker };
                self.posts[runner].mailbox.send(Mail::Order(from, order));
            }
            Content::Subscribers(census) => {
                self.channels.handle_census(self, from, &census, self.host.now())
            }
            Content::Answer(answer) if answer.id.worker == ERRAND_WORKER => {
                self.access.handle_answer(self, answer)
            }
            Content::Answer(answer) => {
                if let Some(post) = self.posts.get(answer.id.worker as usize) {
                    post.mailbox.send(Mail::Answer(answer));
                }
            }
        }
    }

    pub fn id(&self) -> NodeId {
        self.placement.identity.node
    }

    pub fn workers(&self) -> usize {
        self.posts.len() - 1
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.lock().clone()
    }

    /// The group as this node last saw it.
    pub fn view(&self) -> View {
        self.group.view.lock().clone()
    }

    pub fn is_loaded(&self) -> bool {
        self.group.is_loaded.load(Ordering::SeqCst)
    }

    /// The first step of a clean stop: a leader hands over, if it has someone to hand over to.
    /// [`View::leader`] shows when that is done.
    pub fn resign(&self) {
        self.group.inputs.send(Input::Resign);
    }

    /// The second step: workers take no more requests, and close each connection once its replies
    /// are out. [`crate::Worker::is_finished`] shows when that is done.
    pub fn close_connections(&self) {
        self.is_closing.store(true, Ordering::SeqCst);
        self.posts.iter().for_each(|post| post.mailbox.bell.ring());
    }

    /// The last step: everything that was run goes to disk. [`Sequencer::is_finished`] shows when
    /// that is done.
    pub fn seal_log(&self) {
        self.group.inputs.send(Input::Seal);
    }

    pub(crate) fn send(&self, to: NodeId, content: Content) {
        match to == self.id() {
            true => self.deliver(to, PeerMessage(content)),
            false => self.host.send(to, PeerMessage(content)),
        }
    }

    /// On a leader: whether a member answers it.
    pub(crate) fn can_reach(&self, id: NodeId) -> bool {
        id == self.id()
            || self.group.view.lock().progress_of(id).is_some_and(|progress| progress.reachable)
    }

    pub(crate) fn wall_clock(&self) -> UnixMillis {
        UnixMillis(self.host.wall_clock().as_millis() as u64)
    }

    pub(crate) fn uptime(&self) -> Duration {
        self.host.now().since(self.started)
    }

    /// Wakes the workers that have sessions waiting for something that just changed.
    pub(crate) fn notify(&self) {
        self.events.fetch_add(1, Ordering::SeqCst);
        let waiting = self.posts.iter().filter(|post| post.is_waiting.load(Ordering::SeqCst));
        waiting.for_each(|post| post.mailbox.bell.ring());
    }
}

fn member(placement: &Placement, settings: &Settings) -> Member {
    Member {
        id: placement.identity.node,
        client_address: placement.client_address.clone(),
        peer_address: placement.peer_address.clone(),
        wants_vote: !settings.learner,
        votes: false,
    }
}
