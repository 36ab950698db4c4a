//! Users as replicated state: strings in the system database. Every function needs every lock.
//!
//! | key | value |
//! |---|---|
//! | `acl:user:<name>` | its generation, then its rules as `ACL LIST` gives them |
//! | `acl:configured:<node>` | the users in that member's files, when it last read or wrote them |
//! | `acl:stamp` | how many changes there have been |

use acl::{DEFAULT_USER, User};
use commands::{Error, Result};
use consensus::NodeId;
use keyspace::codec::{Put, Reader};
use keyspace::{Db, DbIndex};

const USERS: &[u8] = b"acl:user:";
const CONFIGURED: &[u8] = b"acl:configured:";
const STAMP: &[u8] = b"acl:stamp";

/// Each change has every member look at every user.
pub(crate) const MAX_USERS: usize = 10_000;
pub(crate) const TOO_MANY_USERS: Error = Error::new("ERR A group may have 10,000 users");

fn read(db: &mut Db, key: &[u8]) -> Option<Vec<u8>> {
    let key = db.key(key);
    db.within(DbIndex::SYSTEM, |db| {
        db.touch(key);
        db.peek(key)?.value.as_string().map(<[u8]>::to_vec)
    })
}

/// Stores a value, or with none deletes it. Says whether that changed anything.
fn write(db: &mut Db, key: &[u8], value: Option<&[u8]>) -> bool {
    if read(db, key).as_deref() == value {
        return false;
    }
    let mut next = Vec::new();
    next.put_number(stamp(db) + 1);
    db.within(DbIndex::SYSTEM, |db| {
        db.put_string(db.key(STAMP), &next, None);
        match value {
            Some(value) => db.put_string(db.key(key), value, None),
            None => _ = db.delete(db.key(key)),
        }
    });
    true
}

/// The rest of each key that starts with `prefix`, and its value.
fn under(db: &mut Db, prefix: &[u8]) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut found = Vec::new();
    db.within(DbIndex::SYSTEM, |db| {
        db.for_each(|entry| {
            let pair = entry.key.strip_prefix(prefix).zip(entry.value.as_string());
            found.extend(pair.map(|(name, value)| (name.to_vec(), value.to_vec())));
        });
    });
    found
}

pub(super) fn stamp(db: &mut Db) -> u64 {
    read(db, STAMP).and_then(|value| Reader(&value).number().ok()).unwrap_or(0)
}

/// The generation and the user. Rules that only a newer version can read permit nothing.
pub(super) fn decode(value: &[u8]) -> (u64, User) {
    let mut reader = Reader(value);
    let generation = reader.number().unwrap_or(u64::MAX);
    (generation, User::described(reader.0).unwrap_or_else(|_| User::new(acl::Dialect::DESCRIBED)))
}

/// Names and values for [`decode`]. The default user is among them only once it has been changed.
pub(super) fn users(db: &mut Db) -> Vec<(Vec<u8>, Vec<u8>)> {
    under(db, USERS)
}

/// Replaces a user by what `change` makes of it. Its logins end if it is new or has been turned off.
pub(crate) fn change_user(
    db: &mut Db,
    name: &[u8],
    change: impl FnOnce(Option<User>) -> Result<User>,
) -> Result {
    let key = [USERS, name].concat();
    let stored = read(db, &key).map(|value| decode(&value));
    let (generation, old) =
        stored.or_else(|| (name == DEFAULT_USER).then(|| (0, User::open()))).unzip();
    let was_enabled = old.as_ref().is_some_and(User::is_enabled);
    let user = change(old)?;
    let generation = generation.filter(|_| user.is_enabled() || !was_enabled);
    let mut value = Vec::new();
    value.put_number(generation.unwrap_or_else(|| stamp(db) + 1));
    value.extend(user.describe());
    write(db, &key, Some(&value));
    Ok(())
}

pub(crate) fn delete_user(db: &mut Db, name: &[u8]) -> bool {
    write(db, &[USERS, name].concat(), None)
}

fn configured_key(node: NodeId) -> Vec<u8> {
    [CONFIGURED, node.to_string().as_bytes()].concat()
}

pub(super) fn configured(db: &mut Db, node: NodeId) -> Option<Vec<u8>> {
    read(db, &configured_key(node))
}

pub(super) fn configured_anywhere(db: &mut Db) -> Vec<Vec<u8>> {
    under(db, CONFIGURED).into_iter().map(|(_, record)| record).collect()
}

pub(super) fn set_configured(db: &mut Db, node: NodeId, record: &[u8]) {
    write(db, &configured_key(node), Some(record));
}
