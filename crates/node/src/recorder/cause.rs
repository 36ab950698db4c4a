//! What a delay is put down to.

use std::fmt::Write;
use std::sync::Arc;

use consensus::NodeId;
use serde::{Deserialize, Serialize};

use crate::Node;
use crate::clients::Client;

/// A longer name is cut short.
const MOST_NAME_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    LongScript,
    LongCommand,
    PipelineFlood,
    /// More small requests than a worker can run.
    Overload,
    BackgroundJob,
    /// A thread that had work, and no processor.
    Stall,
    FlashMisses,
    SlowFsync,
    SlowFollower,
    SlowLeader,
    NoLeader,
    TenantCap,
    ClientPause,
    MemoryPressure,
    SlowReader,
    LossyPath,
    NarrowPath,
    /// A lock whose holder left no trace.
    Lock,
}

/// A client, as it was when it waited or made others wait. All of it is [`printable`].
#[derive(Debug, Default)]
pub(crate) struct Party {
    /// Empty if it has none, or is another member's.
    pub name: String,
    pub user: String,
    pub address: String,
}

/// Enough to find a [`Party`], and cheap to keep.
#[derive(Clone)]
pub(crate) struct Source {
    /// None for a client of this process.
    pub member: Option<NodeId>,
    /// 0 if it is not known.
    pub client: u64,
    pub user: Option<Arc<[u8]>>,
}

impl Party {
    pub fn of_client(client: &Client) -> Arc<Party> {
        let labels = client.labels.lock();
        Arc::new(Party {
            name: printable(labels.name.as_bytes()),
            user: printable(&labels.user),
            address: printable(client.endpoints.remote.as_bytes()),
        })
    }

    pub fn of(node: &Node, source: &Source) -> Arc<Party> {
        let address = match source.member {
            None => match node.clients.get(source.client) {
                Some(client) => return Party::of_client(&client),
                None => format!("id {}", source.client),
            },
            Some(member) if source.client == 0 => format!("at {}", node.address_of(member)),
            Some(member) => format!("id {} at {}", source.client, node.address_of(member)),
        };
        let user = source.user.as_deref().map(printable).unwrap_or_default();
        Arc::new(Party { name: String::new(), user, address })
    }

    /// A pool's connections count as one party: those of a name, or without one those of a host.
    fn identity(&self) -> (&str, &str, &str) {
        let host = self.address.rsplit_once(':').map_or("", |(host, _)| host);
        (&self.name, &self.user, if self.name.is_empty() { host } else { "" })
    }
}

impl Node {
    /// Of a member of this node's group, or else its id.
    pub(super) fn address_of(&self, id: NodeId) -> String {
        let view = self.group.view.lock();
        let member = view.membership.get(id);
        member.map_or_else(|| id.to_string(), |member| printable(member.client_address.as_bytes()))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Cause {
    pub kind: Kind,
    pub party: Option<Arc<Party>>,
    pub member: Option<Arc<str>>,
    /// An example of what the party ran.
    pub command: Option<&'static str>,
    /// The job that is the cause, or one that ran meanwhile.
    pub job: Option<&'static str>,
}

impl From<Kind> for Cause {
    fn from(kind: Kind) -> Cause {
        Cause { kind, party: None, member: None, command: None, job: None }
    }
}

impl Cause {
    pub fn job(job: &'static str) -> Cause {
        Cause { job: Some(job), ..Kind::BackgroundJob.into() }
    }

    pub fn member(kind: Kind, address: String) -> Cause {
        Cause { member: Some(address.into()), ..kind.into() }
    }

    pub fn client(kind: Kind, party: Arc<Party>, command: Option<&'static str>) -> Cause {
        Cause { party: Some(party), command, ..kind.into() }
    }

    pub fn is_like(&self, other: &Cause) -> bool {
        self.kind == other.kind
            && self.member == other.member
            && self.party.as_deref().map(Party::identity)
                == other.party.as_deref().map(Party::identity)
            && (self.kind != Kind::BackgroundJob || self.job == other.job)
    }
}

/// A name as text that no terminal acts on. A backslash is doubled, and bytes that are not UTF-8,
/// or that control or reorder text, become `\xNN`.
pub fn printable(name: &[u8]) -> String {
    let escape = |text: &mut String, bytes: &[u8]| {
        bytes.iter().for_each(|byte| _ = write!(text, "\\x{byte:02x}"));
    };
    let mut text = String::new();
    for chunk in name[..name.len().min(MOST_NAME_BYTES)].utf8_chunks() {
        for letter in chunk.valid().chars() {
            match letter {
                '\\' => text.push_str("\\\\"),
                '\0'..' '
                | '\x7f'..'\u{a0}'
                | '\u{61c}'
                | '\u{200b}'..='\u{200f}'
                | '\u{2028}'..='\u{202e}'
                | '\u{2060}'..='\u{2069}'
                | '\u{feff}' => escape(&mut text, letter.encode_utf8(&mut [0; 4]).as_bytes()),
                _ => text.push(letter),
            }
        }
        escape(&mut text, chunk.invalid());
    }
    if name.len() > MOST_NAME_BYTES {
        text.push_str("...");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_letters_and_loses_its_powers() {
        assert_eq!(printable("größe:<b>".as_bytes()), "größe:<b>");
        assert_eq!(printable(b"\x1b[2J\r\n\xff\\x"), r"\x1b[2J\x0d\x0a\xff\\x");
        assert_eq!(printable("\u{9b}\u{202e}".as_bytes()), r"\xc2\x9b\xe2\x80\xae");
        assert_eq!(printable(&[b'a'; 1000]), "a".repeat(MOST_NAME_BYTES) + "...");
    }
}
