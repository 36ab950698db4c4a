//! What `DUMP` gives: `type | body | version (2 bytes) | CRC-64 of all before (8)`.

use crc::{CRC_64_REDIS, Crc, Table};
use keyspace::Value;

use super::{Decoded, Input, Invalid, Result, ensure, form, read_value, type_of, write_value};

/// The last version that Redis and Valkey share. Those from there to Valkey 9's are Redis's own.
const SHARED_VERSION: u16 = 11;
const VALKEY_9_VERSION: u16 = 80;

static CHECKSUM: Crc<u64, Table<16>> = Crc::<u64, Table<16>>::new(&CRC_64_REDIS);

/// It states the older version where it can, so that more servers take it.
pub fn dump(value: Value<'_>) -> Vec<u8> {
    let form = type_of(value);
    let version = if form == form::HASH_WITH_DEADLINES { VALKEY_9_VERSION } else { SHARED_VERSION };
    let mut payload = vec![form];
    write_value(value, &mut payload);
    payload.extend(version.to_le_bytes());
    payload.extend(CHECKSUM.checksum(&payload).to_le_bytes());
    payload
}

/// See [`Input::new`] for `limit_bytes`.
pub fn undump(payload: &[u8], limit_bytes: usize) -> Result<Decoded> {
    let mut input = Input::new(verified(payload).ok_or(Invalid::VersionOrChecksum)?, limit_bytes);
    let decoded = read_value(input.byte()?, &mut input)?;
    ensure(input.rest().is_empty())?;
    Ok(decoded)
}

fn verified(payload: &[u8]) -> Option<&[u8]> {
    let (covered, &checksum) = payload.split_last_chunk()?;
    let (content, &version) = covered.split_last_chunk()?;
    let is_known = matches!(u16::from_le_bytes(version), 0..=SHARED_VERSION | VALKEY_9_VERSION);
    (is_known && CHECKSUM.checksum(covered) == u64::from_le_bytes(checksum)).then_some(content)
}
