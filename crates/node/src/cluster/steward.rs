//! The part that does a process's chores for its cluster. It may wait for locks and the disk.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cluster::Presence;
use consensus::{Bell, Moment, NodeId, Result};
use storage::{Disk, Options};

use super::coordinating::Coordination;
use super::hosting::{Hosting, Opened};
use super::leading::Leadership;
use super::{Cluster, ClusterMessage};
use crate::{Node, Seat, access};

const PERIOD: Duration = Duration::from_millis(100);
const COMMIT_PERIOD: Duration = Duration::from_millis(5);
/// A change is told at once.
const PRESENCE_PERIOD: Duration = Duration::from_secs(2);

pub struct Steward {
    root: Arc<Node>,
    hosting: Hosting,
    coordination: Coordination,
    leaderships: BTreeMap<Seat, Leadership>,
    /// Whether the map has been current since the start, and so is no older than the files.
    is_informed: bool,
    /// What was last told, to which leader in which term, and when.
    presence: Option<(Presence, (NodeId, u64), Moment)>,
    next_round: Moment,
}

impl Steward {
    /// Loads the replicas that the directory has. None in a plain group. `root` has been started.
    pub fn new(root: &Arc<Node>, disk: Arc<dyn Disk>, options: Options) -> Result<Option<Steward>> {
        let hosting = root.is_in_cluster().then(|| Hosting::new(root.clone(), disk, options));
        Ok(hosting.transpose()?.map(|hosting| Steward {
            root: root.clone(),
            hosting,
            coordination: Coordination::default(),
            leaderships: BTreeMap::new(),
            is_informed: false,
            presence: None,
            next_round: Moment::PAST,
        }))
    }

    pub fn bell(&self) -> &Bell {
        &cluster_of(&self.root).inbox.bell
    }

    /// Call it until it gives none, at the start and after each step.
    pub fn poll_opened(&mut self) -> Option<Opened> {
        self.hosting.opened.pop()
    }

    /// Gives the time to wait for the bell before the next step. After an error the process must stop.
    pub fn step(&mut self) -> Result<Duration> {
        let root = self.root.clone();
        let (cluster, now) = (cluster_of(&root), root.host.now());
        let news = cluster.inbox.take();
        // The directory's leader gets many, and they change nothing here.
        let is_round = news.is_empty() || now >= self.next_round;
        self.coordination.step(&root, cluster, news, now);
        cluster.answer_questions(&root);
        if is_round {
            self.next_round = now + PERIOD;
            self.make_round(cluster, now)?;
        }
        Ok(if self.coordination.awaits_commit() {
            COMMIT_PERIOD
        } else {
            self.next_round.since(now)
        })
    }

    fn make_round(&mut self, cluster: &Cluster, now: Moment) -> Result {
        let was_informed = self.is_informed;
        self.is_informed = was_informed || access::has_been_current(&self.root);
        let map = cluster.map();
        // Later it only holds the cluster up, since a running member may be needed for a quorum.
        if self.is_informed
            && !was_informed
            && let Some(obstacle) = self.root.obstacle_to_cluster(&map)
        {
            return Err(consensus::Error::UnfitForCluster(obstacle));
        }
        self.hosting.give_up_failed();
        if self.is_informed {
            self.hosting.follow(&map)?;
        }
        self.hosting.divide_flash();
        self.tell_presence(now);
        let mut before = std::mem::take(&mut self.leaderships);
        for node in self.root.seats().iter().filter(|node| node.group.is_serving()) {
            let view = node.view();
            if view.leader == Some(node.id()) {
                let going_on = before.remove(&node.seat).filter(|it| it.term == view.term);
                let mut leadership =
                    going_on.unwrap_or_else(|| Leadership::begin(node, view.term, &map, now));
                leadership.step(node, &view, &map, now);
                self.leaderships.insert(node.seat, leadership);
            }
        }
        Ok(())
    }

    fn tell_presence(&mut self, now: Moment) {
        let (root, view) = (&self.root, self.root.view());
        let Some(leader) = view.leader else { return };
        let presence = Presence {
            client_address: root.placement.client_address.clone(),
            peer_address: root.placement.peer_address.clone(),
            zone: root.settings().zone.clone().unwrap_or_default(),
            lost: self.hosting.lost(),
            has_readers: root.knows_of_readers(now),
        };
        let is_known = self.presence.as_ref().is_some_and(|(told, to, when)| {
            *told == presence && *to == (leader, view.term) && now.since(*when) < PRESENCE_PERIOD
        });
        if !is_known {
            root.tell(leader, ClusterMessage::Presence(presence.clone()));
            self.presence = Some((presence, (leader, view.term), now));
        }
    }
}

fn cluster_of(root: &Node) -> &Cluster {
    root.cluster.as_ref().expect("only a cluster's node has a steward")
}
