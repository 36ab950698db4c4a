//! Sessions that wait for the gate, or for something else that only a look at the node will show.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use wire::Reply;

use super::overload::FORSAKEN_CAP;
use super::runner::Runner;
use super::session::Wait;
use super::{ConnectionId, Worker};

/// A follower's read that gets no read index in this time goes to the leader instead.
const READ_INDEX_PATIENCE: Duration = Duration::from_millis(500);

impl Worker {
    #[inline]
    pub(super) fn watch_if_needed(&mut self, id: ConnectionId) {
        let session = &mut self.sessions[id.0];
        if session.output.is_held() {
            // It may have committed before the hold was placed, and then no news would come.
            session.output.release(|seq| self.runner.passage_for(seq));
            self.runner.time_commit(session);
        }
        if session.needs_watching() && !std::mem::replace(&mut session.is_watched, true) {
            self.watched.push(id);
        }
    }

    /// Lets go of replies that have committed, and ends the waits that are over.
    pub(super) fn look_at_watched(&mut self) {
        let now = self.runner.conditions.now;
        let mut watched = std::mem::take(&mut self.watched);
        watched.retain(|&id| {
            let session = &mut self.sessions[id.0];
            let ready_bytes = session.output.ready_bytes();
            let is_cut_off = |seat| self.runner.at(seat).is_none_or(Runner::is_leader_overdue);
            if !session.output.release(|seq| self.runner.passage_for(seq))
                || session.output.held_at().is_some_and(is_cut_off)
            {
                self.abort(id);
            }
            let session = &mut self.sessions[id.0];
            self.runner.time_commit(session);
            let is_over = match &mut session.wait {
                None | Some(Wait::Reader | Wait::Leader(_) | Wait::Flash(_)) => false,
                Some(Wait::Node) => true,
                Some(Wait::Cap) => {
                    let left = self.queue.capped_until(&session.state.login.account).since(now);
                    session.state.is_closing |= session.is_input_ended && left > FORSAKEN_CAP;
                    left.is_zero() || session.state.is_closing
                }
                Some(Wait::Pending(finish)) => {
                    let start = session.output.bytes.len();
                    let is_over = finish(
                        &self.node,
                        &mut Reply::new(&mut session.output.bytes, session.state.protocol),
                    );
                    if is_over && !session.state.end_command() {
                        session.output.rewind(start);
                    }
                    // Its client may be gone, and nothing else would ever close the connection.
                    let is_forsaken =
                        !is_over && session.is_input_ended && session.state.may_wait_for_ever;
                    session.state.is_closing |= is_forsaken;
                    is_over || is_forsaken
                }
                Some(Wait::ReadIndex { seat, ticket, input_bytes }) => {
                    let group = self.runner.at(*seat).map(|runner| &runner.node.group);
                    if group.is_none_or(|group| group.is_serving()) {
                        session.read_waiting_since = None;
                    }
                    if group.is_some_and(|group| *ticket <= group.readable_ticket.load(SeqCst)) {
                        session.readable.retain(|(other, _)| other != seat);
                        session.readable.push((*seat, *input_bytes));
                        session.read_waiting_since = None;
                    }
                    session
                        .read_waiting_since
                        .is_none_or(|since| now.since(since) > READ_INDEX_PATIENCE)
                }
            };
            session.wait.take_if(|_| is_over);
            let needs_watching = session.needs_watching();
            session.is_watched = needs_watching;
            if is_over {
                self.make_runnable(id);
            } else if !needs_watching || session.output.ready_bytes() != ready_bytes {
                self.mark_changed(id);
            }
            needs_watching
        });
        self.watched = watched;
    }
}
