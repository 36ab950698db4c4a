//! Sessions that wait for the gate, or for something else that only a look at the node will show.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use wire::Reply;

use super::conditions::Conditions;
use super::overload::FORSAKEN_CAP;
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
            session.output.release(self.runner.conditions.passage);
        }
        if session.needs_watching() && !std::mem::replace(&mut session.is_watched, true) {
            self.watched.push(id);
        }
    }

    /// Lets go of replies that have committed, and ends the waits that are over.
    pub(super) fn look_at_watched(&mut self) {
        let Conditions { now, passage, .. } = self.runner.conditions;
        let is_cut_off = self.is_leader_overdue();
        let mut watched = std::mem::take(&mut self.watched);
        watched.retain(|&id| {
            let session = &mut self.sessions[id.0];
            let ready_bytes = session.output.ready_bytes();
            if !session.output.release(passage) || (is_cut_off && session.output.is_held()) {
                self.abort(id);
            }
            let session = &mut self.sessions[id.0];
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
                Some(Wait::ReadIndex { ticket, input_bytes }) => {
                    let is_readable = *ticket <= self.node.group.readable_ticket.load(SeqCst);
                    if self.node.group.is_serving() {
                        session.read_waiting_since = None;
                    }
                    if is_readable {
                        (session.readable_bytes, session.read_waiting_since) = (*input_bytes, None);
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
