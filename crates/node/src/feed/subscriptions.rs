//! Named cursors: the fields of one hash in the root's system database.
//!
//! Each change to them may be made twice to no harm, so a petition is simply sent again.

use std::sync::atomic::Ordering::SeqCst;

use commands::{Error, Result};
use keyspace::codec::{Malformed, Put, Reader};
use keyspace::{
    Access, Cause, Db, DbIndex, Edit, Field, Hash, ItemBuffer, Scratch, Seq, StripeSet, UnixMillis,
};

use super::Cursor;
use super::call::NO_LEADER;
use super::feeder::{Halt, Poll, Turn};
use super::message::Answer;
use crate::Node;

pub(crate) const KEY: &[u8] = b"subscriptions";
const READING: Access = Access { db: DbIndex::SYSTEM, ..Access::UPKEEP };
const MAX_SUBSCRIPTIONS: usize = 1000;
/// Stands for the cursor of one whose reader has yet to finish a snapshot.
pub(super) const SNAPSHOT: &[u8] = b"snapshot";

const TOO_MANY: Error =
    Error::new("ERR There may be 1,000 subscriptions; see CHANGES LIST and DROP");
const UNKNOWN: Error = Error::new("ERR no such subscription");
const ANOTHERS: Error = Error::new("NOPERM That subscription is another user's");

#[derive(Clone, Debug)]
pub(crate) struct Subscription {
    pub name: Vec<u8>,
    pub user: Vec<u8>,
    /// When it was created, or last moved.
    pub time: UnixMillis,
    /// As text.
    pub cursor: Vec<u8>,
}

impl Subscription {
    pub fn stored(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_bytes(&self.user);
        out.put_number(self.time.0);
        out.put_bytes(&self.cursor);
        out
    }

    pub fn decode(name: &[u8], stored: &[u8]) -> std::result::Result<Subscription, Malformed> {
        let r = &mut Reader(stored);
        let (user, time) = (r.bytes()?.to_vec(), UnixMillis(r.number()?));
        Ok(Subscription { name: name.to_vec(), user, time, cursor: r.bytes()?.to_vec() })
    }
}

/// The numbers are sent to peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Create = 0,
    Acknowledge = 1,
    Drop = 2,
    List = 3,
}

/// What a user asks of the leader. The answer has the subscriptions that it concerned.
#[derive(Clone, Debug)]
pub(crate) struct Petition {
    pub verb: Verb,
    pub name: Vec<u8>,
    pub cursor: Vec<u8>,
    pub user: Vec<u8>,
    /// Whether it may touch other users' too.
    pub is_unrestricted: bool,
}

impl Petition {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend([self.verb as u8, self.is_unrestricted.into()]);
        [&self.name, &self.cursor, &self.user].into_iter().for_each(|it| out.put_bytes(it));
    }

    pub fn decode(r: &mut Reader<'_>) -> std::result::Result<Petition, Malformed> {
        let verbs = [Verb::Create, Verb::Acknowledge, Verb::Drop, Verb::List];
        Ok(Petition {
            verb: *verbs.get(usize::from(r.byte()?)).ok_or(Malformed)?,
            is_unrestricted: r.flag()?,
            name: r.bytes()?.to_vec(),
            cursor: r.bytes()?.to_vec(),
            user: r.bytes()?.to_vec(),
        })
    }

    /// Also gives the record that the answer depends on.
    pub(super) fn grant(&self, root: &Node, turn: &Turn<'_>) -> Poll<(Answer, Seq)> {
        if root.scripts.is_slow(root) || root.group.journal.is_full(root.workers()) {
            return Err(Halt::Waiting);
        }
        turn.take_time()?;
        let run = |db: &mut Db<'_>| match self.run(db) {
            Ok(concerned) => Answer::Subscriptions(concerned),
            Err(error) => Answer::Refused(error.text().to_vec()),
        };
        Ok(root.record(stripe(root), &mut Scratch::new(0), run).ok_or(NO_LEADER)?)
    }

    fn run(&self, db: &mut Db<'_>) -> Result<Vec<Subscription>> {
        let is_own = |it: &Subscription| self.is_unrestricted || it.user == self.user;
        let (key, time) = (db.key(KEY), db.now());
        let hash = db.hash(key)?;
        let old = hash.value(&self.name).and_then(|it| Subscription::decode(&self.name, it).ok());
        let new = match (self.verb, old) {
            (Verb::List, _) => return Ok(all(hash).filter(is_own).collect()),
            (_, Some(old)) if !is_own(&old) => return Err(ANOTHERS),
            (Verb::Create, Some(old)) => return Ok(vec![old]),
            (Verb::Create, None) if hash.iter().len() >= MAX_SUBSCRIPTIONS => return Err(TOO_MANY),
            (Verb::Create, None) => {
                let Petition { name, user, cursor, .. } = self.clone();
                Subscription { name, user, time, cursor }
            }
            (Verb::Acknowledge, Some(old)) => match advanced(&old.cursor, &self.cursor)? {
                cursor if cursor == old.cursor => return Ok(vec![old]),
                cursor => Subscription { time, cursor, ..old },
            },
            (Verb::Acknowledge, None) => return Err(UNKNOWN),
            (Verb::Drop, Some(old)) => {
                let mut names = ItemBuffer::default();
                names.push(&self.name[..]);
                db.edit(key, Edit::RemoveFields { names: names.items(), cause: Cause::Command });
                return Ok(vec![old]);
            }
            (Verb::Drop, None) => return Ok(Vec::new()),
        };
        let mut fields = ItemBuffer::default();
        fields.push(Field { name: &new.name, value: &new.stored(), deadline: None });
        db.edit(key, Edit::PutFields(fields.items()));
        Ok(vec![new])
    }
}

/// A subscription never goes back. Nor does it go into a snapshot, which may be gone by the time
/// that its reader returns.
fn advanced(old: &[u8], acknowledged: &[u8]) -> Result<Vec<u8>> {
    let mut cursor = Cursor::parse(acknowledged)?;
    if cursor.bookmark.is_some() {
        return Ok(old.to_vec());
    }
    Cursor::parse_of(old, cursor.dataset).iter().for_each(|old| cursor.merge(old));
    Ok(cursor.to_string().into_bytes())
}

fn all(hash: Hash<'_>) -> impl Iterator<Item = Subscription> {
    hash.iter().filter_map(|field| Subscription::decode(field.name, field.value).ok())
}

fn stripe(root: &Node) -> StripeSet {
    StripeSet::of(root.group.keyspace.seed().hash(KEY))
}

/// It does not wait for a slow script.
pub(super) fn may_exist(root: &Node) -> bool {
    let (mut scratch, is_slow) = (Scratch::new(0), || root.scripts.is_slow(root));
    let db = root.group.keyspace.lock_unless(stripe(root), READING, &mut scratch, is_slow);
    db.is_none_or(|db| db.peek(db.key(KEY)).is_some())
}

/// The first index of this member's log that a subscription has yet to pass.
pub(super) fn first_needed(node: &Node) -> u64 {
    let (root, mut scratch) = (node.root(), Scratch::new(0));
    let db = root.group.keyspace.lock(stripe(root), READING, &mut scratch);
    if !root.is_loaded() || root.group.is_reloading.load(SeqCst) {
        return 0;
    }
    let subscriptions = Vec::from_iter(db.peek_as(db.key(KEY)).into_iter().flat_map(all));
    drop(db);
    let dataset = root.placement.identity.cluster;
    let cursors = subscriptions.iter().filter_map(|it| Cursor::parse_of(&it.cursor, dataset).ok());
    cursors.map(|cursor| cursor.position(node.group_id).entry).min().unwrap_or(u64::MAX)
}
