//! A connection that outlasts its node, by turning to the other members.

use std::io;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use client::{Client, Frame};

use crate::dialer::Remote;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// How long trouble may last, unless it is to be sat out.
const TROUBLE_PATIENCE: Duration = Duration::from_secs(15);
const PASSING_ERRORS: [&str; 5] = ["BUSY ", "CLUSTERDOWN ", "LOADING ", "OVERLOADED ", "TRYAGAIN "];

pub struct Link {
    node: Remote,
    client: Option<Client>,
    /// The addresses to try, in turn.
    members: Vec<String>,
    never_gives_up: bool,
}

impl Link {
    /// The first node has to answer.
    pub fn open(node: Remote, never_gives_up: bool) -> Result<Link> {
        let members = vec![node.address.clone()];
        let mut link = Link { node, client: None, members, never_gives_up };
        link.client = Some(link.connect()?);
        Ok(link)
    }

    /// The request may be sent several times. An error that will not pass is returned.
    pub fn call(&mut self, words: &[&str], timeout: Duration) -> Result<Frame> {
        let mut troubled_since = None;
        loop {
            let trouble = match self.attempt(words, timeout) {
                Ok(Frame::Error(text)) if PASSING_ERRORS.iter().any(|it| text.starts_with(it)) => {
                    format!("{} says: {text}", self.node)
                }
                Ok(Frame::Error(text)) => bail!("{}", text.strip_prefix("ERR ").unwrap_or(&text)),
                Ok(reply) => return Ok(reply),
                Err(error) if is_denied(&error) => return Err(error),
                Err(error) => format!("{error:#}"),
            };
            let since = *troubled_since.get_or_insert_with(|| {
                eprintln!("warning: {trouble}; trying again");
                Instant::now()
            });
            if since.elapsed() > TROUBLE_PATIENCE && !self.never_gives_up {
                bail!("{trouble}");
            }
            self.members.rotate_left(1);
            (self.node, self.client) = (self.node.dialer.at(&self.members[0]), None);
            std::thread::sleep(RETRY_PAUSE);
        }
    }

    fn attempt(&mut self, words: &[&str], timeout: Duration) -> Result<Frame> {
        let mut client = self.client.take().map_or_else(|| self.connect(), Ok)?;
        client.set_read_timeout(timeout)?;
        let reply =
            client.call(words).map_err(|error| anyhow::anyhow!("{}: {error}", self.node))?;
        self.client = Some(client);
        Ok(reply)
    }

    fn connect(&mut self) -> Result<Client> {
        self.node.ask(CONNECT_TIMEOUT, |mut client| {
            // A user who may not ask stays with the nodes that are known.
            let fields = client.info("consensus").unwrap_or_default();
            let lines = fields.iter().filter(|(name, _)| name.starts_with("member"));
            let parts = lines.flat_map(|(_, line)| line.split(','));
            for address in parts.filter_map(|part| part.strip_prefix("address=")) {
                if !self.members.iter().any(|known| known == address) {
                    self.members.push(address.to_owned());
                }
            }
            match client.call(&["HELLO", "3"])? {
                Frame::Error(why) => Err(client::refusal(&why)),
                _ => Ok(client),
            }
        })
    }
}

fn is_denied(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::PermissionDenied)
}
