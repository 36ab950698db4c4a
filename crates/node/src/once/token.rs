//! What is kept of a ONCE: keys of the system database, which expire with the window.
//!
//! The reply is kept under a name that begins with the tag of the request's slot, so that it moves
//! with the data. A plain group does the same, as it may become a cluster. It also notes the token
//! under a name without a tag, by which it knows of a reuse with other keys.

use commands::Error;
use keyspace::codec::Put;
use keyspace::{Db, DbIndex, HashSeed, Slot, StripeSet, UnixMillis};
use sha2::{Digest, Sha256};
use wire::{Protocol, Request};

use crate::Settings;

const PREFIX: &[u8] = b"once:";
const DIGEST_BYTES: usize = 16;

const REUSED: Error = Error::new(
    "ERR This ONCE token was used for another request, database or protocol, so the command was not run",
);
const NO_KEY: Error = Error::new("ERR In a cluster, ONCE needs a command that names a key");
const FULL: Error = Error::new(
    "OOM ONCE has no room for another token until older ones expire. See once-memory and once-window.",
);

/// A user's token, and the request that it came with this time.
pub(crate) struct Token {
    /// The first has the reply.
    names: Vec<Vec<u8>>,
    digest: [u8; DIGEST_BYTES],
}

pub(crate) enum Recalled {
    /// The request is to run.
    Nothing,
    Reply(Vec<u8>),
}

impl Token {
    /// `key` is the first that the `requests` name.
    pub fn new<'a>(
        (user, token): (&[u8], &[u8]),
        (db, protocol): (DbIndex, Protocol),
        requests: impl Iterator<Item = Request<'a>>,
        key: Option<&[u8]>,
        is_cluster: bool,
    ) -> Result<Token, Error> {
        let mut name = PREFIX.to_vec();
        name.put_bytes(user);
        name.extend(token);
        let tagged = key.map(|key| [Slot::of(key).tag().as_bytes(), &name].concat());
        let names = Vec::from_iter(tagged.into_iter().chain((!is_cluster).then_some(name)));
        if names.is_empty() {
            return Err(NO_KEY);
        }
        let mut hasher = Sha256::new();
        hasher.update([db.number().unwrap_or_default() as u8, protocol as u8]);
        for request in requests {
            hasher.update((request.len() as u64).to_le_bytes());
            let command = request.get(0).unwrap_or_default().to_ascii_lowercase();
            for word in [&command[..]].into_iter().chain(request.iter().skip(1)) {
                hasher.update((word.len() as u64).to_le_bytes());
                hasher.update(word);
            }
        }
        let digest = hasher.finalize()[..DIGEST_BYTES].try_into().expect("it has that length");
        Ok(Token { names, digest })
    }

    pub fn stripes(&self, seed: &HashSeed) -> StripeSet {
        self.names
            .iter()
            .fold(StripeSet::NONE, |all, name| all.union(StripeSet::of(seed.hash(name))))
    }

    /// A token that is new needs room: none is ever forgotten to make some.
    pub fn recall(&self, db: &mut Db<'_>, settings: &Settings) -> Result<Recalled, Error> {
        db.within(DbIndex::SYSTEM, |db| {
            for (at, name) in self.names.iter().enumerate() {
                let key = db.key(name);
                db.touch(key);
                if let Some(stored) = db.peek(key).and_then(|entry| entry.value.as_string()) {
                    let reply = stored.strip_prefix(&self.digest).filter(|_| at == 0);
                    return reply.map(|reply| Recalled::Reply(reply.to_vec())).ok_or(REUSED);
                }
            }
            // Tokens cannot be evicted, so they must not crowd the data out.
            let share = Some(settings.maxmemory.0 / 4).filter(|&share| share > 0);
            let most_bytes = settings.once_memory.0.min(share.unwrap_or(u64::MAX));
            let has_room = db.is_system_within(most_bytes as usize);
            if has_room { Ok(Recalled::Nothing) } else { Err(FULL) }
        })
    }

    pub fn remember(&self, db: &mut Db<'_>, reply: &[u8], settings: &Settings) {
        let deadline = Some(UnixMillis(db.now().0 + u64::from(settings.once_seconds) * 1000));
        let mut value = [&self.digest, reply].concat();
        db.within(DbIndex::SYSTEM, |db| {
            for name in &self.names {
                db.put_string(db.key(name), &std::mem::take(&mut value), deadline);
            }
        });
        db.measure_system();
    }
}
