//! An attempt's parcels, each kept until the destination has committed it.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use consensus::{Moment, NodeId};
use keyspace::SlotSet;

use super::message::Body;
use super::ownership::Attempt;
use super::tenure::Tenure;

/// About the most of a move that can be ahead of a client's write in the destination's log.
const WINDOW_BYTES: usize = 1 << 20;
/// The wait doubles with each repeat, up to the second.
const REPEAT_AFTER: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(4)];

pub(super) struct Stream {
    pub to: NodeId,
    pub attempt: Attempt,
    /// How many have committed, by which index of the destination's log.
    stored: u64,
    pub stored_index: u64,
    /// The others, with their sizes.
    unstored: VecDeque<(Body, usize)>,
    /// When it last made headway or repeated itself, and how long to wait from then.
    patience: (Moment, Duration),
}

impl Stream {
    pub fn begin(tenure: &Tenure, to: NodeId, attempt: Attempt, slots: SlotSet) -> Stream {
        let (stored, stored_index, unstored) = Default::default();
        let patience = (tenure.node.host.now(), REPEAT_AFTER[0]);
        let mut stream = Stream { to, attempt, stored, stored_index, unstored, patience };
        stream.push(tenure, Body::Begin(slots), 0);
        stream
    }

    pub fn is_stored(&self) -> bool {
        self.unstored.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.unstored.iter().map(|(_, bytes)| bytes).sum::<usize>() < WINDOW_BYTES
    }

    pub fn send(&mut self, tenure: &Tenure, effects: Bytes, is_urgent: bool) {
        let (number, bytes) = (self.stored + self.unstored.len() as u64, effects.len());
        self.push(tenure, Body::Parcel { number, is_urgent, effects }, bytes);
    }

    fn push(&mut self, tenure: &Tenure, body: Body, bytes: usize) {
        if self.is_stored() {
            self.patience.0 = tenure.node.host.now();
        }
        tenure.send(self.to, self.attempt, body.clone());
        self.unstored.push_back((body, bytes));
    }

    pub fn handle_stored(&mut self, parcels: u64, index: u64, now: Moment) {
        while self.stored < parcels && self.unstored.pop_front().is_some() {
            (self.stored, self.stored_index) = (self.stored + 1, index);
            self.patience = (now, REPEAT_AFTER[0]);
        }
    }

    pub fn repeat_if_due(&mut self, tenure: &Tenure, now: Moment) {
        let (since, wait) = self.patience;
        if !self.is_stored() && now.since(since) >= wait {
            self.patience = (now, REPEAT_AFTER[1].min(2 * wait));
            for (body, _) in &self.unstored {
                tenure.send(self.to, self.attempt, body.clone());
            }
        }
    }
}
