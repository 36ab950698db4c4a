//! Following a Redis or Valkey server, in order to take over from it.
//!
//! `REPLICAOF` stores an [`Upstream`] in the system database. Whoever leads keeps a link to that
//! server, and feeds what arrives to an [`Intake`](crate::Intake). Each record that this makes also
//! holds the place in the stream that it reaches, so after a restart or a change of leader the
//! stream goes on exactly where the data ends.

mod stream;

use std::time::Duration;

use commands::{Error, Flags, Spec};
use consensus::Moment;
use keyspace::codec::{Malformed, Put, Reader};
use keyspace::{Access, Db, DbIndex, Mirroring, Scratch, StripeSet};

pub(crate) use self::stream::Stream;
use crate::Node;

pub(crate) const KEY: &[u8] = b"upstream";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upstream {
    pub host: String,
    pub port: u16,
    /// Tells this `REPLICAOF` from another with the same address.
    pub(crate) nonce: u64,
    /// None until a full copy has been made.
    pub place: Option<StreamPlace>,
    pub(crate) copy: CopyState,
    /// Why the stream cannot be followed any further.
    pub(crate) halt: Option<String>,
}

/// What the data is to the source's. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CopyState {
    /// It follows the stream, or no source has answered yet.
    Sound = 0,
    /// A full copy is replacing it.
    Filling = 1,
    /// It is known to lack what only a full copy can bring.
    Outdated = 2,
}

impl CopyState {
    pub fn outdated(self) -> CopyState {
        if self == CopyState::Filling { self } else { CopyState::Outdated }
    }
}

/// A point in a server's stream of commands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamPlace {
    /// Its replication id.
    pub history: String,
    pub offset: u64,
    /// The database that the stream has selected.
    pub db: DbIndex,
}

/// What the link has seen. Only the leader has one.
#[derive(Clone, Debug, Default)]
pub struct LinkStatus {
    pub is_up: bool,
    /// How much of a full copy has arrived, while one is being made.
    pub copied_bytes: Option<u64>,
    /// The end of the source's stream, when it was last asked.
    pub source_offset: Option<u64>,
    pub last_failure: Option<String>,
    pub(crate) last_heard: Option<Moment>,
}

impl Upstream {
    /// Needs the stripe of its key.
    pub(crate) fn read(db: &mut Db<'_>) -> Option<Upstream> {
        let key = db.key(KEY);
        db.within(DbIndex::SYSTEM, |db| {
            db.touch(key);
            Upstream::decode(&mut Reader(db.peek(key)?.value.as_string()?)).ok()
        })
    }

    /// As this node has it. None too while a slow script has the data.
    pub(crate) fn of(node: &Node) -> Option<Upstream> {
        Upstream::of_unless(node, || node.scripts.is_slow(node))
    }

    pub(crate) fn of_unless(node: &Node, gives_up: impl Fn() -> bool) -> Option<Upstream> {
        let (keyspace, mut scratch) = (&node.group.keyspace, Scratch::new(0));
        if keyspace.mirroring() == Mirroring::Off {
            return None;
        }
        let stripe = StripeSet::of(keyspace.seed().hash(KEY));
        Upstream::read(&mut keyspace.lock_unless(stripe, Access::UPKEEP, &mut scratch, gives_up)?)
    }

    /// What a cut-over, or another source, would start from.
    pub(crate) fn standing(&self) -> CopyState {
        if self.halt.is_some() { self.copy.outdated() } else { self.copy }
    }

    /// Stores it, or with none forgets it. Needs all stripes.
    pub(crate) fn write(upstream: Option<&Upstream>, db: &mut Db<'_>) {
        let (key, counted) = (db.key(KEY), *db.counters());
        db.within(DbIndex::SYSTEM, |db| match upstream {
            Some(upstream) => db.put_string(key, &upstream.encode(), None),
            None => _ = db.delete(key),
        });
        *db.counters() = counted;
        Upstream::enforce(db);
    }

    /// Makes the keyspace behave as what it stores says. Needs all stripes.
    pub(crate) fn enforce(db: &mut Db<'_>) {
        let mirroring = match Upstream::read(db) {
            None => Mirroring::Off,
            Some(Upstream { copy: CopyState::Filling, .. }) => Mirroring::Filling,
            Some(_) => Mirroring::Whole,
        };
        db.set_mirroring(mirroring);
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_bytes(self.host.as_bytes());
        out.put_number(self.port.into());
        out.put_number(self.nonce);
        out.push(self.copy as u8);
        out.put_bytes(self.halt.as_deref().unwrap_or_default().as_bytes());
        if let Some(StreamPlace { history, offset, db }) = &self.place {
            out.put_bytes(history.as_bytes());
            out.put_number(*offset);
            out.put_number(db.number().unwrap_or_default() as u64);
        }
        out
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Upstream, Malformed> {
        let (host, port) = (reader.text()?.to_owned(), reader.number()?);
        let (port, nonce) = (port.try_into().or(Err(Malformed))?, reader.number()?);
        let copy = match reader.byte()? {
            0 => CopyState::Sound,
            1 => CopyState::Filling,
            2 => CopyState::Outdated,
            _ => return Err(Malformed),
        };
        let halt = reader.text()?;
        let halt = (!halt.is_empty()).then(|| halt.to_owned());
        let mut place = None;
        if !reader.is_empty() {
            let (history, offset) = (reader.text()?.to_owned(), reader.number()?);
            let db = DbIndex::numbered(reader.number()?.cast_signed()).ok_or(Malformed)?;
            place = Some(StreamPlace { history, offset, db });
        }
        Ok(Upstream { host, port, nonce, place, copy, halt })
    }
}

impl LinkStatus {
    pub(crate) fn silence(&self, node: &Node) -> Option<Duration> {
        self.last_heard.map(|heard| node.host.now().since(heard))
    }
}

pub(crate) const FILLING: Error = Error::new("LOADING Valkey is loading the dataset in memory");

/// Whether a command concerns this group and no key, so that it is never the source's to run.
pub(crate) fn is_own_affair(spec: &Spec) -> bool {
    spec.flags.contains(Flags::ADMIN) && spec.keys.is_empty()
}

/// Whether a client's command may run on a copy of another server's data.
#[cold]
pub(crate) fn admit(spec: &Spec, mirroring: Mirroring) -> Result<(), Error> {
    match mirroring {
        _ if is_own_affair(spec) => Ok(()),
        Mirroring::Filling => Err(FILLING),
        Mirroring::Whole if spec.flags.contains(Flags::WRITE) => Err(Error::READ_ONLY_REPLICA),
        Mirroring::Whole | Mirroring::Off => Ok(()),
    }
}
