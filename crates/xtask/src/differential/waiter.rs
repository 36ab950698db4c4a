//! A connection whose command may block, while other connections go on.

use std::time::Duration;

use anyhow::{Context, Result};
use wire::Frame;

use super::comparison::Comparison;
use super::link::{Link, REPLY_TIMEOUT};
use super::script::Command;
use crate::process::wait_for;

const BLOCKED_POLL: Duration = Duration::from_micros(100);

pub struct Waiter {
    link: Link,
    id: String,
}

impl Waiter {
    /// Sends `command`, and gives a status that says whether it blocked. `usher` is another
    /// connection to the same server.
    pub fn start(mut link: Link, command: &Command, usher: &mut Link) -> Result<(Waiter, Frame)> {
        let id = link.call(&["CLIENT", "ID"])?.integer().context("CLIENT ID gave no number")?;
        let id = id.to_string();
        link.send(&[command]);
        let state = wait_for("a command to block or end", REPLY_TIMEOUT, BLOCKED_POLL, || {
            if link.has_news()? {
                return Ok(Some("(answered)"));
            }
            let line = usher.call(&["CLIENT", "LIST", "ID", &id])?;
            let mut fields = line.text().unwrap_or_default().split(' ');
            let flags = fields.find_map(|field| field.strip_prefix("flags="));
            Ok(flags.is_some_and(|flags| flags.contains('b')).then_some("(blocked)"))
        });
        let state = state.map_or_else(|error| link.failure(error), |it| Frame::Status(it.into()));
        Ok((Waiter { link, id }, state))
    }

    /// Its reply, which is that of a timeout if nothing has served it.
    pub fn release(mut self, command: &Command, usher: &mut Link) -> Frame {
        match usher.call(&["CLIENT", "UNBLOCK", &self.id]) {
            Ok(_) => self.link.receive(command, &Comparison::Exact),
            Err(error) => self.link.failure(error),
        }
    }
}
