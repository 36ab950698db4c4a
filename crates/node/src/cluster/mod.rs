//! A process's part in a cluster.
//!
//! - Its root is its member of the directory, from which it has its copy of the [`Map`].
//! - The [`Steward`] opens and closes its other seats as that says. For each group that it leads,
//!   it changes the members and reports. On the directory's leader it also makes the next map.
//! - A [`Mover`] for each seat carries out the map's moves while that seat leads.
//! - `routing` says where a slot is served, also while the directory is down.

mod archiving;
mod consulting;
mod conversion;
mod coordinating;
mod hosting;
mod leading;
mod message;
mod moving;
mod publishing;
mod routing;
mod steward;
mod store;
mod topology;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use cluster::{Coordinator, GroupId, Map};
use consensus::{Mailbox, NodeId};
use parking_lot::Mutex;
use scripts::RecentScripts;

pub use self::hosting::Opened;
pub(crate) use self::message::ClusterMessage;
#[cfg(feature = "simulation")]
pub use self::moving::MoveStep;
pub use self::moving::{Attempt, Handover, Mover};
pub(crate) use self::moving::{HANDOVER, MoveMessage, Ownership};
use self::moving::{MoveFigures, Moves};
use self::publishing::Outbox;
pub use self::steward::Steward;
pub(crate) use self::store::MAP_KEYS;
pub(crate) use self::topology::{Primary, Topology};
use crate::{Node, Server};

#[derive(Default)]
pub(crate) struct Cluster {
    /// Only ever one that has committed.
    map: Mutex<Arc<Map>>,
    /// The term and the leader of each group that has announced one.
    announced: Mutex<BTreeMap<GroupId, (u64, NodeId)>>,
    /// While this node leads the directory.
    pub coordinator: Mutex<Option<Coordinator>>,
    pub recent_scripts: RecentScripts,
    questions: Mutex<Vec<consulting::Question>>,
    /// The steward's, with each message's sender.
    inbox: Mailbox<(NodeId, ClusterMessage)>,
}

/// What a member does for its cluster, besides serving.
#[derive(Default)]
pub(crate) struct Duties {
    /// Counts the lookups and changes that it has made.
    pub operations: AtomicU64,
    has_stored_data: AtomicBool,
    outbox: Outbox,
    moves: Moves,
    /// Only the root's count.
    move_figures: MoveFigures,
    /// The term in which the steward was last told that it serves.
    served_term: AtomicU64,
}

impl Cluster {
    pub fn map(&self) -> Arc<Map> {
        self.map.lock().clone()
    }

    fn adopt(&self, root: &Node, map: Map) {
        let mut known = self.map.lock();
        if map.epoch > known.epoch {
            self.announced.lock().retain(|group, _| map.groups.contains_key(group));
            *known = Arc::new(map);
            drop(known);
            self.inbox.bell.ring();
            root.seats().iter().for_each(|node| node.call_mover());
            root.notify();
        }
    }
}

impl Server {
    /// This process's copy, which may lag. None in a plain group.
    pub fn map(&self) -> Option<Arc<Map>> {
        self.cluster.as_ref().map(|cluster| cluster.map())
    }
}

impl Node {
    /// For the sequencer, after each step.
    pub(crate) fn pass_on_commits(&self) {
        self.relay_published();
        self.tell_mover_of_commits();
        if self.group.is_serving() {
            let term = self.group.view.lock().term;
            if self.duties.served_term.swap(term, SeqCst) != term {
                self.call_steward();
                self.call_mover();
            }
        }
    }

    /// Has it look at this node now, and not within its usual period.
    pub(crate) fn call_steward(&self) {
        self.cluster.iter().for_each(|cluster| cluster.inbox.bell.ring());
    }
}
