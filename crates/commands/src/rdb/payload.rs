//! What `DUMP` and `FUNCTION DUMP` give: `content | version (2 bytes) | CRC-64 of all before (8)`.

use keyspace::{Frozen, Value, Walk};

use super::write::Writer;
use super::{
    CHECKSUM, Decoded, Dialect, Input, Invalid, Output, REDIS_8_8_VERSION, Result, SHARED_VERSION,
    VALKEY_9_VERSION, ensure, form, opcode, read_value, type_of, write_value,
};
use crate::slicing::{Pace, Pieces};

/// How much of a string is added to the checksum at a time.
const PIECE_BYTES: usize = 64 << 10;

/// It states the older version where it can, so that more servers take it.
fn version_of(form: u8) -> u16 {
    if form == form::HASH_WITH_DEADLINES { VALKEY_9_VERSION } else { SHARED_VERSION }
}

pub fn dump(value: Value<'_>) -> Vec<u8> {
    let form = type_of(value, Dialect::Valkey);
    let mut content = vec![form];
    write_value(form, value, &mut content);
    sealed(content, version_of(form))
}

/// Replies with what [`dump`] gives, a piece at a time.
pub(crate) async fn reply_with_dump(view: &Frozen, pace: &mut Pace) {
    let (value, form) = (view.value(), type_of(view.value(), Dialect::Valkey));
    let (mut writer, mut body) = (Writer::new(form, value), Pieces::default());
    let string = value.as_string().unwrap_or_default();
    pace.walk(view, Walk::over(value), |element, pace| {
        body.add(pace, |piece| writer.element(element, piece))
    })
    .await;
    body.add(pace, |piece| writer.end(value, piece));
    let (mut head, version) = (vec![form], version_of(form).to_le_bytes());
    writer.head(value, &mut head);

    let mut digest = CHECKSUM.digest();
    let bytes = head.len() + string.len() + body.bytes() + version.len() + size_of::<u64>();
    pace.out().begin_bulk(bytes);
    for piece in [&*head].into_iter().chain(string.chunks(PIECE_BYTES)) {
        digest.update(piece);
        pace.raw(piece).await;
    }
    body.write(pace, |piece| digest.update(piece)).await;
    digest.update(&version);
    pace.out().raw(&[&version[..], &digest.finalize().to_le_bytes()].concat());
    pace.out().end_bulk();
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
