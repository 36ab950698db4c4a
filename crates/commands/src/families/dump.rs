//! Carrying a value from one server to another.

use keyspace::{Db, Frozen, UnixMillis};
use wire::Reply;

use crate::deadline::Timescale;
use crate::rdb::{self, Invalid};
use crate::{Args, Categories, Command, Error, Flags as F, KeySpec, KeyUse as K, Result};

pub(super) const COMMANDS: &[Command] = &[
    <Command>::new("dump", 2, dump, "Gives a key's value in the form that RESTORE takes.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])])
        .difference("The bytes differ, because only the plainest form of each type is written."),
    <Command>::new("restore", -4, restore, "Stores a value that DUMP gave.")
        .generic_event("restore")
        .flags(&[F::WRITE, F::DENYOOM])
        .category(Categories::DANGEROUS)
        .keys(&[KeySpec::at(1, &[K::OW, K::UPDATE])])
        .difference(
            "IDLETIME and FREQ are checked and have no effect, because neither is kept. A payload \
            that expands by more than 1 GiB is refused, and so are the types of modules. The \
            payloads of Redis 7.4 and 8 are taken, which Valkey refuses.",
        ),
];

const MAX_EXPANSION_BYTES: usize = 1 << 30;

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Error {
        Error::new(match invalid {
            Invalid::VersionOrChecksum => "ERR DUMP payload version or checksum are wrong",
            Invalid::TooBig => "ERR the DUMP payload expands to more than a value may hold",
            _ => "ERR Bad data format",
        })
    }
}

/// DUMP key
fn dump(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let litter = db.litter();
    let Some(view) = db.get(args.key()?).map(|entry| Frozen::new(entry.value, litter)) else {
        out.null();
        return Ok(());
    };
    args.reply_from([view], out, |mut pace, views| async move {
        rdb::reply_with_dump(&views[0], &mut pace).await;
        Ok(())
    })
}

/// RESTORE key ttl payload [REPLACE] [ABSTTL] [IDLETIME seconds | FREQ frequency]
fn restore(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, ttl, payload) = (args.key()?, args.bytes()?, args.bytes()?);
    let (mut replaces, mut scale, mut idle, mut frequency) = (false, Timescale::MILLIS, None, None);
    while args.has_more() {
        match () {
            _ if args.keyword("REPLACE") => replaces = true,
            _ if args.keyword("ABSTTL") => scale = Timescale::UNIX_MILLIS,
            _ if frequency.is_none() && args.keyword("IDLETIME") => {
                let bad = Error::new("ERR Invalid IDLETIME value, must be >= 0");
                idle = Some(u64::try_from(args.integer()?).or(Err(bad))?);
            }
            _ if idle.is_none() && args.keyword("FREQ") => {
                let bad = Error::new("ERR Invalid FREQ value, must be >= 0 and <= 255");
                frequency = Some(u8::try_from(args.integer()?).or(Err(bad))?);
            }
            _ => return Err(Error::SYNTAX),
        }
    }
    if !replaces && db.contains(key) {
        return Err(Error::new("BUSYKEY Target key name already exists."));
    }
    let deadline: Option<UnixMillis> = match wire::parse_i64(ttl).ok_or(Error::NOT_AN_INTEGER)? {
        ..0 => return Err(Error::new("ERR Invalid TTL value, must be >= 0")),
        0 => None,
        _ => Some(scale.deadline(ttl, 1, db.now(), args)?),
    };
    let value = rdb::undump(payload, MAX_EXPANSION_BYTES)?;
    db.delete(key);
    if deadline.is_none_or(|deadline| deadline > db.horizon()) {
        value.store(db, key);
        if deadline.is_some() {
            db.set_deadline(key, deadline);
        }
    }
    out.ok();
    Ok(())
}
