//! What `DUMP` and `FUNCTION DUMP` give: `content | version (2 bytes) | CRC-64 of all before (8)`.

use keyspace::Value;

use super::{
    CHECKSUM, Decoded, Dialect, Input, Invalid, Output, REDIS_8_8_VERSION, Result, SHARED_VERSION,
    VALKEY_9_VERSION, ensure, form, opcode, read_value, type_of, write_value,
};

/// It states the older version where it can, so that more servers take it.
pub fn dump(value: Value<'_>) -> Vec<u8> {
    let form = type_of(value, Dialect::Valkey);
    let version = if form == form::HASH_WITH_DEADLINES { VALKEY_9_VERSION } else { SHARED_VERSION };
    let mut content = vec![form];
    write_value(form, value, &mut content);
    sealed(content, version)
}

/// See [`Input::new`] for `limit_bytes`.
pub fn undump(payload: &[u8], limit_bytes: usize) -> Result<Decoded<'_>> {
    let mut input = verified(payload, limit_bytes).ok_or(Invalid::VersionOrChecksum)?;
    let decoded = read_value(input.byte()?, &mut input)?;
    ensure(input.rest().is_empty())?;
    Ok(decoded)
}

pub fn dump_libraries(libraries: &[Vec<u8>]) -> Vec<u8> {
    let mut content = Vec::new();
    for code in libraries {
        content.push(opcode::LIBRARY);
        content.put_string(code);
    }
    sealed(content, SHARED_VERSION)
}

/// Gives the code of each library.
pub fn undump_libraries(payload: &[u8], limit_bytes: usize) -> Result<Vec<Vec<u8>>> {
    let mut input = verified(payload, limit_bytes).ok_or(Invalid::VersionOrChecksum)?;
    let mut libraries = Vec::new();
    while let Ok(opcode) = input.byte() {
        if opcode != opcode::LIBRARY {
            return Err(Invalid::UnknownType(opcode));
        }
        libraries.push(input.string()?.into_owned());
    }
    Ok(libraries)
}

fn sealed(mut content: Vec<u8>, version: u16) -> Vec<u8> {
    content.extend(version.to_le_bytes());
    content.extend(CHECKSUM.checksum(&content).to_le_bytes());
    content
}

fn verified(payload: &[u8], limit_bytes: usize) -> Option<Input<'_>> {
    let (covered, &checksum) = payload.split_last_chunk()?;
    let (content, &version) = covered.split_last_chunk()?;
    let version = u16::from_le_bytes(version);
    let is_known = matches!(version, 0..=REDIS_8_8_VERSION | VALKEY_9_VERSION);
    (is_known && CHECKSUM.checksum(covered) == u64::from_le_bytes(checksum))
        .then(|| Input::new(content, limit_bytes).written_in(Dialect::of_version(version)))
}
