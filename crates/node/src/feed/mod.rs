//! The change feed: the committed log, as clients read it.
//!
//! - A [`Cursor`] is a position in each group's log, so it holds on any node. The server remembers
//!   nothing of a reader, unless that has a subscription or is within a snapshot.
//! - A `Reading` answers one `CHANGES READ`. It follows a `Track` for each group, and turns the
//!   records into a `Page` of the changes that its [`Filter`] lets through.
//! - Tracks take their entries from the `Shelf`: from memory, from the disk, or from a replica on
//!   another node. Whatever else is needed of a group is a `Call`, which a `Serving` answers.
//! - All of these are jobs of the two [`Feeder`]s, and so never hold up a worker.

mod barrier;
mod call;
mod change;
mod cursor;
mod errand;
mod feeder;
mod filter;
mod following;
mod lineage;
mod message;
mod opening;
mod page;
mod paging;
mod reading;
mod serving;
mod shelf;
mod snapshots;
mod subscriptions;
mod track;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use cluster::GroupId;
use consensus::{Claim, Mailbox, Moment, NodeId};

use self::call::Calls;
pub use self::cursor::Cursor;
pub(crate) use self::cursor::Start;
pub(crate) use self::errand::Errand;
pub use self::feeder::Feeder;
use self::feeder::Job;
pub(crate) use self::feeder::Order;
pub(crate) use self::filter::{Filter, KINDS};
pub(crate) use self::lineage::{KEY as LINEAGE, Lineage};
pub(crate) use self::message::FeedMessage;
pub(crate) use self::reading::Reading;
use self::serving::Servings;
use self::shelf::Shelf;
pub(crate) use self::snapshots::Cut;
use self::snapshots::Snapshots;
pub(crate) use self::subscriptions::{KEY as SUBSCRIPTIONS, Verb};
use crate::{Node, group};

/// What a process's feeders share.
#[derive(Default)]
pub(crate) struct Feed {
    front: Mailbox<Job>,
    rear: Mailbox<Job>,
    /// Whether a job waits for something to commit.
    is_awaited: AtomicBool,
    /// Whether anyone has read lately.
    is_in_use: AtomicBool,
    /// The [`Moment`] until which whoever last did counts as a reader.
    read_until: AtomicU64,
    serials: AtomicU64,
    calls: Calls,
    servings: Servings,
    shelf: Shelf,
    snapshots: Snapshots,
}

impl Feed {
    /// Gives the cell for the reply. Dropping that cancels the order.
    pub fn order(&self, order: Order) -> Arc<OnceLock<Vec<u8>>> {
        let reply = Arc::default();
        self.front.send(Job::Order(order, Arc::downgrade(&reply)));
        reply
    }

    /// For the sequencer and the applier, when more has committed.
    #[inline]
    pub fn handle_progress(&self) {
        if self.is_awaited.load(SeqCst) {
            self.front.bell.ring();
        }
    }

    /// Whether the newest entries are worth keeping in memory.
    #[inline]
    pub fn is_in_use(&self) -> bool {
        self.is_in_use.load(SeqCst)
    }
}

impl Node {
    pub(crate) fn handle_feed_message(&self, from: NodeId, message: FeedMessage) {
        match message {
            FeedMessage::Question(serial, question) => serving::admit(self, from, serial, question),
            FeedMessage::Answer(serial, answer) => call::handle_answer(self, serial, answer),
        }
    }

    /// What the feed would keep of this member's log. It waits for a lock.
    pub(crate) fn feed_claims(&self) -> Vec<Claim> {
        let settings = self.settings();
        let pinned = subscriptions::first_needed(self).min(self.feed.snapshots.first_needed(self));
        vec![
            Claim { from: 0, most_bytes: settings.changes_window.0 },
            // After a restart, the first entry on disk only marks where the log begins.
            Claim { from: pinned.saturating_sub(1), most_bytes: settings.changes_budget.0 },
        ]
    }

    /// Whether anyone may yet want the log of a group that has lost its slots.
    pub(crate) fn knows_of_readers(&self, now: Moment) -> bool {
        now < Moment(self.feed.read_until.load(SeqCst)) || subscriptions::may_exist(self.root())
    }

    /// A number that this process has not given before, in any run.
    fn next_feed_serial(&self) -> u64 {
        group::first_serial(&self.root().placement.identity)
            + self.feed.serials.fetch_add(1, SeqCst)
    }

    /// This process's replica of a group, if that has its data.
    fn replica_of(&self, group: GroupId) -> Option<Arc<Node>> {
        self.find_seat(|node| node.group_id == group && node.is_loaded())
    }

    /// The groups that may have changes. One that has never had a leader has none.
    fn groups_with_logs(&self) -> Vec<GroupId> {
        let map = self.map().unwrap_or_default();
        let others = map.data_groups().filter(|(_, group)| group.term > 0).map(|(id, _)| id);
        [GroupId::DIRECTORY].into_iter().chain(others).collect()
    }

    /// Those that have given all their slots away, and are gone with their logs.
    fn dissolved_groups(&self) -> Vec<GroupId> {
        let map = self.map().unwrap_or_default();
        (1..=map.groups_founded).map(GroupId).filter(|id| !map.groups.contains_key(id)).collect()
    }
}
