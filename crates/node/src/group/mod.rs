//! One group's data, and the way from a change to its commit.
//!
//! A leader runs commands first and logs their effects after, so while it serves, its keyspace is
//! ahead of the committed log. When it stops leading, either all that it ran commits after all, or
//! the applier finds out before it applies the next leader's first entry, and loads anew.

mod allowance;
mod applier;
mod checkpointer;
mod flash_writer;
mod gate;
mod gathering;
#[cfg(feature = "simulation")]
mod inspection;
mod journal;
pub(crate) mod records;
mod repair;
mod sequencer;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use consensus::probe::{self, Bug};
use consensus::{
    Bell, DiskUse, Health, Identity, Mailbox, Member, Membership, Moment, NodeId, Position,
    Progress, Role,
};
use flash::Flash;
use keyspace::Keyspace;
use parking_lot::Mutex;

pub use self::applier::Applier;
pub(crate) use self::applier::unloadable;
pub use self::checkpointer::Checkpointer;
pub(crate) use self::checkpointer::Checkpoints;
pub use self::flash_writer::FlashWriter;
pub(crate) use self::gate::{Gate, Passage};
use self::journal::Journal;
use self::repair::Repair;
pub use self::sequencer::Sequencer;
pub(crate) use self::sequencer::{Input, Operation};
use crate::{Durability, Seat, Server};

/// A group as one of its members sees it.
#[derive(Clone, Debug)]
pub struct View {
    pub role: Role,
    pub term: u64,
    pub leader: Option<NodeId>,
    /// When this node last knew of a leader, or started.
    pub leader_seen: Moment,
    pub membership: Arc<Membership>,
    pub committed: u64,
    /// As the leader reports it; empty without one.
    pub progress: Vec<Progress>,
    /// Of the voters that have reported lately.
    pub health: Vec<Health>,
    pub is_removed: bool,
}

impl View {
    pub fn leader_member(&self) -> Option<&Member> {
        self.membership.get(self.leader?)
    }

    pub fn progress_of(&self, id: NodeId) -> Option<&Progress> {
        self.progress.iter().find(|progress| progress.id == id)
    }
}

pub(crate) struct Group {
    pub keyspace: Keyspace,
    /// Present whenever there is a disk. With `flash-size` 0 it only reads what a checkpoint has.
    pub flash: Option<Arc<Flash>>,
    pub repair: Repair,
    pub journal: Journal,
    pub gate: Gate,
    pub view: Mutex<View>,
    /// Whether this node may run commands on data. It counts only if read under a stripe's lock.
    pub is_serving: AtomicBool,
    /// The [`Moment`] until which no other node can be leader.
    pub lease: AtomicU64,
    /// Whether the data that the node had at its start, or was given on joining, is in memory.
    pub is_loaded: AtomicBool,
    /// Whether the keyspace has been set back, to be loaded anew. It changes under all locks.
    pub is_reloading: AtomicBool,
    /// The last ticket taken for reads on a follower, and the last whose reads may run.
    pub read_ticket: AtomicU64,
    pub readable_ticket: AtomicU64,
    /// The keyspace holds every entry up to here.
    pub applied: AtomicU64,
    pub checkpoints: Checkpoints,
    pub disk_use: Arc<DiskUse>,
    pub inputs: Arc<Mailbox<Input>>,
    /// How far the applier may go.
    apply_through: AtomicU64,
    pub applier_bell: Bell,
    /// The position that the keyspace is exactly at; none from when this node begins to serve
    /// until it has applied an entry again.
    exact_position: Mutex<Option<Position>>,
}

impl Group {
    pub fn new(
        server: &Server,
        seat: Seat,
        identity: &Identity,
        me: Member,
        flash: Option<Arc<Flash>>,
    ) -> Group {
        let (settings, now) = (server.settings(), server.host.now());
        // Without a log there is nothing to load, and nobody else who could lead.
        let is_alone = settings.durability == Durability::Off;
        let members = Vec::from_iter(is_alone.then_some(Member { votes: true, ..me }));
        let view = View {
            role: if is_alone { Role::Leader } else { Role::Learner },
            term: 0,
            leader: is_alone.then_some(identity.node),
            leader_seen: now,
            membership: Arc::new(Membership { members, removed: Vec::new() }),
            committed: 0,
            progress: Vec::new(),
            health: Vec::new(),
            is_removed: false,
        };
        Group {
            keyspace: Keyspace::with_flash(
                if server.is_in_cluster() { identity.seed.by_slot() } else { identity.seed },
                flash.clone(),
                settings.flash_min_value_size.0 as usize,
            ),
            flash,
            repair: Repair::default(),
            journal: Journal::new(server.workers() + 1, seat.origin()),
            gate: Gate::new(seat.origin()),
            view: Mutex::new(view),
            is_serving: AtomicBool::new(is_alone),
            lease: AtomicU64::new(if is_alone { Moment::NEVER.0 } else { Moment::PAST.0 }),
            is_loaded: AtomicBool::new(is_alone),
            is_reloading: AtomicBool::new(false),
            read_ticket: AtomicU64::new(first_serial(identity)),
            readable_ticket: AtomicU64::new(first_serial(identity)),
            applied: AtomicU64::new(0),
            checkpoints: Checkpoints::default(),
            disk_use: Arc::default(),
            inputs: Arc::default(),
            apply_through: AtomicU64::new(0),
            applier_bell: Bell::default(),
            exact_position: Mutex::new(Some(Position::default())),
        }
    }

    #[inline]
    pub fn is_serving(&self) -> bool {
        self.is_serving.load(Ordering::SeqCst)
    }

    /// Whether this node was the only leader at `now`.
    pub fn has_lease(&self, now: Moment) -> bool {
        now < Moment(self.lease.load(Ordering::SeqCst)) || probe::is_planted(Bug::ReadWithoutLease)
    }

    /// Whether writes have to wait for a checkpoint to catch up.
    #[inline]
    pub fn outruns_checkpoint(&self) -> bool {
        self.checkpoints.allowance.is_spent(&self.disk_use)
    }

    /// Whether writes that need room must be refused.
    pub fn is_disk_full(&self) -> bool {
        self.checkpoints.is_space_short() || self.disk_use.is_full.load(Ordering::Relaxed)
    }
}

/// Where this run's counts begin, for numbers that must be above those of every earlier run.
pub(crate) fn first_serial(identity: &Identity) -> u64 {
    // Room for a million runs of 17 trillion numbers each.
    identity.starts << 44
}
