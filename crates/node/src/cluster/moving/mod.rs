//! Moves whole slots between groups, as the map asks, while they are served.
//!
//! The source's leader takes a few megabytes of slots at a time:
//!
//! 1. The destination records the attempt, and deletes what earlier ones have left.
//! 2. The source sends a copy of each key, and then every change to it. The destination logs that,
//!    hidden.
//! 3. The source pauses the slots, and waits until the destination has committed the last change.
//! 4. The source records that it has ceded them. Until that commits, any trouble on either side
//!    only begins another attempt.
//! 5. It, or any later leader of its group, calls until the destination has recorded them as its own.
//! 6. The source deletes their keys.
//!
//! So a slot has at most one owner, and neither side needs the directory to finish a batch.

mod batch;
mod destination;
mod figures;
#[cfg(feature = "simulation")]
mod inspection;
mod message;
mod ownership;
mod source;
mod stream;
mod tenure;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use cluster::Holdings;
use consensus::{Bell, Mailbox, Moment, NodeId, Result};
use parking_lot::Mutex;

use self::destination::Destination;
pub(crate) use self::figures::MoveFigures;
#[cfg(feature = "simulation")]
pub use self::inspection::MoveStep;
use self::message::Body;
pub(crate) use self::message::MoveMessage;
use self::ownership::Enforced;
pub use self::ownership::{Attempt, Handover};
pub(crate) use self::ownership::{HANDOVER, Ownership};
use self::source::Source;
use self::tenure::{Tenure, serving_term};
use crate::Node;
use crate::pacing::Pacer;
use crate::peer::Content;

/// While there is work, nothing else says that a leader has changed or that there is room again.
const PERIOD: Duration = Duration::from_millis(10);

/// A member's mover, as other parts see it.
pub(super) struct Moves {
    inbox: Mailbox<(NodeId, MoveMessage)>,
    enforced: Mutex<Enforced>,
    /// What has committed, as of which term.
    reported: Mutex<Option<(u64, Holdings)>>,
    /// The first record whose commit the mover waits for.
    awaited: AtomicU64,
}

impl Default for Moves {
    fn default() -> Moves {
        let (inbox, enforced, reported) = Default::default();
        Moves { inbox, enforced, reported, awaited: AtomicU64::new(u64::MAX) }
    }
}

/// The part that does a member's share of moves while it leads. It may wait for locks and flash.
pub struct Mover {
    node: Arc<Node>,
    tenure: Option<Tenure>,
    source: Source,
    destination: Destination,
    pacer: Pacer,
}

impl Mover {
    /// None in a plain group.
    pub fn new(node: Arc<Node>) -> Option<Mover> {
        let (tenure, source, destination, pacer) = Default::default();
        node.is_in_cluster().then_some(Mover { node, tenure, source, destination, pacer })
    }

    pub fn bell(&self) -> &Bell {
        &self.node.duties.moves.inbox.bell
    }

    /// Gives the time to wait for the bell before the next step. After an error the node must stop.
    pub fn step(&mut self) -> Result<Duration> {
        let news = self.node.duties.moves.inbox.take();
        let now = self.node.host.now();
        self.follow_leadership();
        news.into_iter().for_each(|(from, message)| self.handle(from, message, now));
        let Mover { node, tenure: Some(tenure), source, destination, pacer } = self else {
            let is_leader = self.node.group.view.lock().leader == Some(self.node.id());
            return Ok(if is_leader { PERIOD } else { Duration::MAX });
        };
        let (map, rest) = (node.map().unwrap_or_default(), pacer.poll_rest(now));
        let may_work = rest.is_none() && !tenure.is_backlogged();
        let discards = may_work && !tenure.leftovers.is_done();
        if discards {
            tenure.discard_step();
        }
        let has_worked = discards
            | destination.step(tenure, may_work)?
            | source.step(tenure, &map, now, may_work);
        let is_idle = tenure.settle()
            && tenure.leftovers.is_done()
            && tenure.ownership.ceded.is_none()
            && !destination.has_parcels()
            && Source::order(tenure, &map).is_none();
        if has_worked && may_work {
            node.record_job(crate::recorder::MOVE, now);
            pacer.handle_burst(node, now);
        }
        let until_deadline = source.deadline().map_or(PERIOD, |deadline| deadline.since(now));
        Ok(match (has_worked, is_idle) {
            (true, _) => Duration::ZERO,
            (false, true) => Duration::MAX,
            (false, false) => rest.unwrap_or(PERIOD).min(until_deadline),
        })
    }

    fn follow_leadership(&mut self) {
        if self.tenure.take_if(|tenure| !tenure.goes_on()).is_some() {
            self.source.abandon(&self.node);
            self.destination = Destination::default();
        }
        if self.tenure.is_none() {
            self.tenure = serving_term(&self.node).and_then(|term| Tenure::begin(&self.node, term));
        }
    }

    fn handle(&mut self, from: NodeId, MoveMessage { attempt, body }: MoveMessage, now: Moment) {
        let Mover { node, tenure: Some(tenure), source, destination, .. } = self else {
            if matches!(body, Body::Begin(_) | Body::Parcel { .. }) {
                let refusal = MoveMessage { attempt, body: Body::Refused };
                self.node.send(from, Content::Move(Box::new(refusal)));
            }
            return;
        };
        match body {
            Body::Begin(slots) => destination.handle_begin(tenure, from, attempt, slots),
            Body::Parcel { number, is_urgent, effects } => {
                destination.handle_parcel(tenure, (from, attempt), number, (effects, is_urgent))
            }
            Body::Adopt { from: peer, slots, index: peer_index, time, lineage } => {
                // What had expired there must not come back to life here.
                node.group.keyspace.advance_clock(time);
                let handover = Handover { is_arrival: true, peer, peer_index, attempt, slots };
                destination.handle_adopt(tenure, from, handover, &lineage);
            }
            Body::Stored { parcels, index } => source.handle_stored(attempt, parcels, index, now),
            Body::Refused => source.handle_refused(node, attempt),
            Body::Adopted { time } => {
                // So at any time of the logs' one of the two has the keys, which a restore relies on.
                node.group.keyspace.advance_clock(time);
                source.handle_adopted(tenure, attempt);
            }
        }
    }
}

impl Node {
    /// The group's slots as they have committed. None unless this node serves it.
    pub fn holdings(&self) -> Option<Holdings> {
        let reported = self.duties.moves.reported.lock().clone();
        reported.filter(|(term, _)| serving_term(self) == Some(*term)).map(|(_, holdings)| holdings)
    }

    pub(crate) fn handle_move_message(&self, from: NodeId, message: MoveMessage) {
        if self.is_in_cluster() {
            self.duties.moves.inbox.send((from, message));
        }
    }

    /// For when the map or the leader has changed.
    pub(super) fn call_mover(&self) {
        self.duties.moves.inbox.bell.ring();
    }

    pub(super) fn tell_mover_of_commits(&self) {
        let awaited = &self.duties.moves.awaited;
        if awaited.load(SeqCst) <= self.group.gate.passage().committed.0 {
            awaited.store(u64::MAX, SeqCst);
            self.call_mover();
        }
    }

    pub(crate) fn move_figures(&self) -> &MoveFigures {
        &self.root().duties.move_figures
    }
}
