//! The setting `timeout`.

use std::time::Duration;

use super::{ConnectionId, Worker};

impl Worker {
    /// A client that listens, or waits for a reply, is not idle.
    pub(super) fn close_idle(&mut self) {
        let conditions = &self.runner.conditions;
        let timeout = Duration::from_secs(conditions.settings.idle_seconds.into());
        if timeout.is_zero() {
            return;
        }
        let idle = self.sessions.iter().filter(|(_, session)| {
            let is_listening = session.state.is_subscriber() || session.state.is_monitor;
            let is_served =
                session.wait.is_some() || session.is_runnable || session.output.is_held();
            conditions.now.since(session.activity.last_active) > timeout
                && !is_listening
                && !is_served
        });
        for id in Vec::from_iter(idle.map(|(id, _)| ConnectionId(id))) {
            self.abort(id);
        }
    }
}
