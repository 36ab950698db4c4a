//! A member of one group: what its parts share.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cluster::GroupId;
use consensus::{Identity, LogWriter, Member, NodeId, Result, Started, Stored};
use flash::Flash;
use keyspace::{Access, Db, DbIndex, Mode, Scratch, Seq, StripeSet, Unloadable};
use parking_lot::Mutex;
use storage::{Disk, Options};

use crate::access::ERRAND_WORKER;
use crate::group::{Group, Input};
use crate::memory::Memory;
use crate::peer::Content;
use crate::shipping::Shipping;
use crate::worker::{Claims, Mail, ScriptWatch, Waiters};
use crate::{
    Applier, Checkpointer, Courier, Host, PeerMessage, Seat, Sequencer, Server, Settings, View,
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

pub struct Node {
    server: Arc<Server>,
    /// None for the root itself.
    root: Option<Arc<Node>>,
    pub(crate) seat: Seat,
    /// In a plain group, that of the directory which it may become.
    pub(crate) group_id: GroupId,
    pub(crate) placement: Placement,
    pub(crate) group: Group,
    pub(crate) memory: Memory,
    pub(crate) waiters: Mutex<Waiters>,
    pub(crate) claims: Claims,
    pub(crate) shipping: Shipping,
    pub(crate) link: Mutex<crate::LinkStatus>,
    pub(crate) scripts: ScriptWatch,
    pub(crate) duties: crate::cluster::Duties,
    is_retired: AtomicBool,
}

impl Deref for Node {
    type Target = Server;

    #[inline]
    fn deref(&self) -> &Server {
        &self.server
    }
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
        let server = Arc::new(Server::new(settings, &placement.identity, host));
        Node::seated(server, None, (Seat::ROOT, GroupId::DIRECTORY), placement, flash)
    }

    /// Another member in the same process. It is loading until its [`Crew`] has caught up.
    pub(crate) fn beside(
        root: &Arc<Node>,
        place: (Seat, GroupId),
        identity: Identity,
        flash: Arc<Flash>,
    ) -> Arc<Node> {
        let placement = Placement {
            run_seed: root.placement.run_seed ^ identity.node.0.rotate_left(32),
            identity,
            client_address: root.placement.client_address.clone(),
            peer_address: root.placement.peer_address.clone(),
        };
        Node::seated(root.server.clone(), Some(root.clone()), place, placement, Some(flash))
    }

    fn seated(
        server: Arc<Server>,
        root: Option<Arc<Node>>,
        (seat, group_id): (Seat, GroupId),
        placement: Placement,
        flash: Option<Arc<Flash>>,
    ) -> Arc<Node> {
        let settings = server.settings();
        let me = member(&placement, &settings);
        let group = Group::new(&server, seat, &placement.identity, me, flash);
        group.keyspace.set_audience(server.channels.clone());
        group.keyspace.listeners.set_classes(settings.notify_keyspace_events.effective());
        let node = Arc::new(Node {
            server,
            root,
            seat,
            group_id,
            placement,
            group,
            memory: Memory::default(),
            waiters: Mutex::default(),
            claims: Claims::default(),
            shipping: Shipping::default(),
            link: Mutex::default(),
            scripts: ScriptWatch::default(),
            duties: Default::default(),
            is_retired: AtomicBool::new(false),
        });
        node.rank_keys(&settings);
        node.add_seat(&node);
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
            Content::Cluster(message) => self.handle_cluster_message(from, *message),
            Content::Feed(message) => self.handle_feed_message(from, *message),
            Content::Probe(probe) => self.relay.handle_probe(&*self.host, from, *probe),
            Content::Routed(waybill, content) => {
                let deliver = |origin, message| self.deliver(origin, message);
                self.relay.receive(&*self.host, from, (waybill, content), deliver)
            }
            Content::Move(message) => self.handle_move_message(from, *message),
            Content::Consensus(message) => self.group.inputs.send(Input::Peer(from, message)),
            Content::Order(order) => {
                // A node's own order stays on its worker; others' are spread by their slots.
                let spread = if from == self.id() { 0 } else { order.id.slot as usize };
                let worker = (order.id.worker as usize + spread) % self.workers();
                // Behind a runaway script it would wait for ever, so a worker refuses it.
                let is_script = order.has_scripts && self.scripts.busy_with(self).is_none();
                match is_script {
                    true => self.scripts.orders.send((from, order)),
                    false => self.posts[worker].mailbox.send(Mail::Order(self.seat, from, order)),
                }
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

    /// The process's first member: of its plain group, or of its cluster's directory. That one
    /// has the users.
    #[inline]
    pub fn root(&self) -> &Node {
        self.root.as_deref().unwrap_or(self)
    }

    #[inline]
    pub fn is_root(&self) -> bool {
        self.root.is_none()
    }

    pub fn group_id(&self) -> GroupId {
        self.group_id
    }

    /// Whether the process has given this member up. Its parts are then to be dropped, and their
    /// errors mean nothing.
    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Ordering::SeqCst)
    }

    pub(crate) fn retire(&self) {
        self.is_retired.store(true, Ordering::SeqCst);
        self.group.is_serving.store(false, Ordering::SeqCst);
        self.group.inputs.bell.ring();
        self.remove_seat(self);
        self.tracking.invalidate_everything(self);
        self.notify();
    }

    /// The group as this node last saw it.
    pub fn view(&self) -> View {
        self.group.view.lock().clone()
    }

    pub fn is_loaded(&self) -> bool {
        self.group.is_loaded.load(Ordering::SeqCst)
    }

    /// Whether it is a joiner that no leader has ever spoken to, although it has long been asking. The
    /// members that it knows of may all have been replaced, so its host should ask for others.
    pub fn is_stranded(&self) -> bool {
        const PATIENCE: std::time::Duration = std::time::Duration::from_secs(10);
        self.group.view.lock().term == 0
            && !self.placement.identity.contacts.is_empty()
            && self.uptime() > PATIENCE
    }

    /// The first step of a clean stop: a leader hands over, if it has someone to hand over to.
    /// [`View::leader`] shows when that is done.
    pub fn resign(&self) {
        self.group.inputs.send(Input::Resign);
    }

    /// The last step: everything that was run goes to disk. [`Sequencer::is_finished`] shows when
    /// that is done.
    pub fn seal_log(&self) {
        self.group.inputs.send(Input::Seal);
    }

    pub(crate) fn send(&self, to: NodeId, content: Content) {
        match to == self.id() {
            true => self.deliver(to, PeerMessage(content)),
            false if self.is_in_cluster() => self.send_in_cluster(to, content),
            false => self.send_on_link(to, content),
        }
    }

    /// From the root to another process's.
    pub(crate) fn send_on_link(&self, to: NodeId, content: Content) {
        // The directory's leader deals with every node, and could not afford to probe them all.
        let is_quiet = match &content {
            Content::Consensus(_) => self.is_in_cluster(),
            Content::Cluster(message) => message.is_routine(),
            _ => false,
        };
        self.relay.send(&*self.host, to, content, is_quiet);
    }

    /// Does the server's own `work` as one record, if this node leads. Gives what its result
    /// depends on. It waits for the locks, and tells no client of anything.
    pub(crate) fn record<T>(
        &self,
        stripes: StripeSet,
        scratch: &mut Scratch,
        work: impl FnOnce(&mut Db<'_>) -> T,
    ) -> Option<(T, Seq)> {
        let group = &self.group;
        let committed = group.gate.passage().committed;
        let access = Access { db: DbIndex::SYSTEM, mode: Mode::Logged, committed };
        let mut db = group.keyspace.lock(stripes, access, scratch);
        let result = group.is_serving().then(|| work(&mut db))?;
        let outcome = db.seal(|time, effects| group.journal.submit(self.workers(), time, effects));
        drop(db);
        group.inputs.bell.ring();
        Some((result, outcome.depends_on))
    }

    /// On a leader: whether a member answers it.
    pub(crate) fn can_reach(&self, id: NodeId) -> bool {
        id == self.id()
            || self.group.view.lock().progress_of(id).is_some_and(|progress| progress.reachable)
    }

    /// Wakes the workers that have sessions waiting for something that just changed.
    pub(crate) fn notify(&self) {
        self.events.fetch_add(1, Ordering::SeqCst);
        let waiting = self.posts.iter().filter(|post| post.is_waiting.load(Ordering::SeqCst));
        waiting.for_each(|post| post.mailbox.bell.ring());
        if self.scripts.is_waiting.load(Ordering::SeqCst) {
            self.scripts.orders.bell.ring();
        }
    }
}

fn member(placement: &Placement, settings: &Settings) -> Member {
    Member {
        id: placement.identity.node,
        client_address: placement.client_address.clone(),
        peer_address: placement.peer_address.clone(),
        // In a cluster, leaders give votes as the map says.
        wants_vote: !settings.learner && !settings.cluster_enabled,
        votes: false,
    }
}
