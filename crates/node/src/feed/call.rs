//! A question to a group. It goes to one replica after another, until one has the answer.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use cluster::GroupId;
use commands::Error;
use consensus::{Moment, NodeId};
use parking_lot::Mutex;

use super::feeder::{Halt, Poll, Turn};
use super::message::{Answer, FeedMessage, Question};
use crate::Node;
use crate::peer::Content;

pub(super) const NO_LEADER: Error =
    Error::new("CLUSTERDOWN A group has no leader, or is out of this node's reach");
pub(super) const TRIMMED: Error = Error::new(
    "TRIMMED The changes after that cursor are no longer kept; begin again from a snapshot",
);
pub(super) const UNEXPECTED: Error =
    Error::new("ERR A replica has answered another question than it was asked");

const RESEND_PERIOD: Duration = Duration::from_millis(250);
/// A replica that says nothing for this long is passed over.
pub(super) const SILENCE: Duration = Duration::from_secs(1);
/// Between two rounds in which every replica declined.
const ROUND_PAUSE: Duration = Duration::from_millis(50);

type Letterbox = Mutex<Option<Answer>>;

/// The questions that are out, by serial.
#[derive(Default)]
pub(super) struct Calls(Mutex<BTreeMap<u64, Weak<Letterbox>>>);

impl Calls {
    pub fn tidy(&self) {
        self.0.lock().retain(|_, letterbox| letterbox.strong_count() > 0);
    }
}

pub(super) fn handle_answer(node: &Node, serial: u64, answer: Answer) {
    let Some(letterbox) = node.feed.calls.0.lock().get(&serial).and_then(Weak::upgrade) else {
        return;
    };
    let mut letter = letterbox.lock();
    if matches!(*letter, None | Some(Answer::Working)) {
        *letter = Some(answer);
        node.feed.front.bell.ring();
    }
}

pub(super) fn send(root: &Node, to: NodeId, message: FeedMessage) {
    root.send(to, Content::Feed(Box::new(message)));
}

struct Attempt {
    replica: NodeId,
    serial: u64,
    letterbox: Arc<Letterbox>,
    heard: Moment,
    send_at: Moment,
}

pub(super) struct Call {
    group: GroupId,
    question: Question,
    /// If only one replica can answer.
    only: Option<NodeId>,
    attempt: Option<Attempt>,
    /// In this round.
    tried: Vec<NodeId>,
    /// Those that no longer have it.
    lacking: Vec<NodeId>,
    began: Moment,
    next_round: Moment,
}

impl Call {
    pub fn new(group: GroupId, question: Question, now: Moment) -> Call {
        Call {
            group,
            question,
            only: None,
            attempt: None,
            tried: Vec::new(),
            lacking: Vec::new(),
            began: now,
            next_round: now,
        }
    }

    /// For its bounds, it is not asked a second time.
    pub fn only_to(self, replica: NodeId) -> Call {
        Call { only: Some(replica), ..self }
    }

    /// Gives the answer, and whose it is.
    pub fn poll(&mut self, turn: &Turn<'_>) -> Poll<(NodeId, Answer)> {
        let (root, now) = (turn.root, turn.now);
        loop {
            let attempt = match &mut self.attempt {
                Some(attempt) => attempt,
                None => {
                    let attempt = self.next_attempt(root, now)?;
                    self.attempt.insert(attempt)
                }
            };
            let letter = attempt.letterbox.lock().take();
            match letter {
                Some(Answer::Working) => attempt.heard = now,
                // A job may have stood in line for longer than a replica may be silent.
                None if attempt.send_at.since(attempt.heard) > SILENCE
                    && now >= attempt.send_at =>
                {
                    self.attempt = None
                }
                None => {
                    if now >= attempt.send_at {
                        attempt.send_at = now + RESEND_PERIOD;
                        let message = FeedMessage::Question(attempt.serial, self.question.clone());
                        send(root, attempt.replica, message);
                    }
                    return Err(Halt::Waiting);
                }
                Some(Answer::Declined) => self.attempt = None,
                Some(Answer::Gone) => {
                    self.lacking.push(attempt.replica);
                    self.attempt = None;
                }
                Some(Answer::Refused(text)) => return Err(Halt::Failed(text.into())),
                Some(answer) => return Ok((attempt.replica, answer)),
            }
        }
    }

    fn next_attempt(&mut self, root: &Node, now: Moment) -> Poll<Attempt> {
        if now < self.next_round {
            return Err(Halt::Waiting);
        }
        let mut candidates = self.candidates(root);
        candidates.retain(|it| !self.lacking.contains(it));
        let Some(&replica) = candidates.iter().find(|it| !self.tried.contains(it)) else {
            let patience = Duration::from_millis(root.settings().leader_wait_millis.into());
            // One that is silent may be restarting, and be the last to have it.
            let is_over = now.since(self.began) > patience
                || (self.only.is_some() && matches!(self.question, Question::Bounds));
            let is_gone = !self.lacking.is_empty() || self.only.is_some();
            (self.tried, self.next_round) = (Vec::new(), now + ROUND_PAUSE);
            return Err(match is_gone {
                true if is_over || candidates.is_empty() => TRIMMED.into(),
                false if is_over => NO_LEADER.into(),
                _ => Halt::Waiting,
            });
        };
        self.tried.push(replica);
        let (serial, letterbox) = (root.next_feed_serial(), Arc::default());
        root.feed.calls.0.lock().insert(serial, Arc::downgrade(&letterbox));
        Ok(Attempt { replica, serial, letterbox, heard: now, send_at: now })
    }

    /// The best first. Some are named twice.
    fn candidates(&self, root: &Node) -> Vec<NodeId> {
        let own = root.replica_of(self.group).map(|node| node.id());
        let (leader, all) = replicas(root, self.group);
        let known = match (self.only, &self.question) {
            (Some(only), _) => return Vec::from_iter(is_replica(root, only).then_some(only)),
            (_, Question::Subscriptions(_)) => return Vec::from_iter(leader),
            // They are asked for only if this node's own replica lacks them.
            (_, Question::Entries(_)) => [leader, own],
            _ => [own, leader],
        };
        known.into_iter().flatten().chain(all).collect()
    }
}

/// A cursor names replicas, and a client can make one up.
pub(super) fn is_replica(root: &Node, id: NodeId) -> bool {
    root.view().membership.get(id).is_some()
        || root.map().is_some_and(|it| it.host_of(id).is_some())
}

/// A group's leader, and the replicas that keep its log.
pub(super) fn replicas(root: &Node, group: GroupId) -> (Option<NodeId>, Vec<NodeId>) {
    let Some(map) = root.map().filter(|_| group != GroupId::DIRECTORY) else {
        let view = root.view();
        // Every node of a cluster is a member, and a few of them are enough to ask.
        let members = view.membership.members.iter().filter(|it| it.votes || !root.is_in_cluster());
        return (view.leader, members.map(|it| it.id).collect());
    };
    let replicas = map.groups.get(&group).into_iter().flat_map(|it| &it.replicas);
    (root.leader_of(&map, group), replicas.map(|it| it.id).collect())
}
