//! The bytes of a batch: a header, entries, and zeros up to a block boundary.
//!
//! Each entry has its own checksum, so that it can be read alone, and the header has a checksum
//! of those checksums, so that data is hashed once and yet the batch stands or falls whole.

use bytes::{Buf, BufMut};
use crc32fast::Hasher;

use super::{Entry, EntryMeta, HardState, Location};
use crate::manifest::Stamp;
use crate::{BLOCK_BYTES, FIRST_VERSION};

const MAGIC: &[u8; 8] = b"HOLDFSTB";
pub const HEADER_BYTES: usize = 76;
pub const ENTRY_HEADER_BYTES: usize = 25;

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub version: u32,
    /// All of the segment below this offset was synced before this batch was written.
    pub synced_offset: u64,
    pub hard_state: HardState,
    pub body_bytes: u64,
    pub body_checksum: u32,
}

impl Header {
    /// Gives `None` unless `bytes` is an intact header of the segment with this stamp.
    pub fn decode(bytes: &[u8], stamp: Stamp) -> Option<Header> {
        let (body, checksum) = bytes.split_last_chunk()?;
        let mut rest = body.strip_prefix(MAGIC)?;
        let version = rest.get_u32_le();
        let mut next = || rest.get_u64_le();
        let found = Stamp { generation: next(), salt: next() };
        (found == stamp && crc32fast::hash(body) == u32::from_le_bytes(*checksum)).then(|| Header {
            version,
            synced_offset: rest.get_u64_le(),
            hard_state: HardState {
                term: rest.get_u64_le(),
                vote: rest.get_u64_le(),
                commit: rest.get_u64_le(),
            },
            body_bytes: rest.get_u64_le(),
            body_checksum: rest.get_u32_le(),
        })
    }

    /// Whether `bytes` were meant as a header of this segment, intact or not. Either half of the
    /// stamp is evidence enough, so one damaged spot cannot pass for the log's clean end.
    pub fn was_begun(bytes: &[u8], stamp: Stamp) -> bool {
        let mut rest = &bytes[MAGIC.len() + size_of::<u32>()..];
        let (generation, salt) = (rest.get_u64_le(), rest.get_u64_le());
        salt == stamp.salt || (bytes.starts_with(MAGIC) && generation == stamp.generation)
    }

    fn encode(&self, stamp: Stamp, out: &mut [u8]) {
        let (body, mut checksum) = out.split_at_mut(HEADER_BYTES - size_of::<u32>());
        let HardState { term, vote, commit } = self.hard_state;
        let mut rest = &mut *body;
        rest.put_slice(MAGIC);
        rest.put_u32_le(self.version);
        for number in [stamp.generation, stamp.salt, self.synced_offset, term, vote, commit] {
            rest.put_u64_le(number);
        }
        rest.put_u64_le(self.body_bytes);
        rest.put_u32_le(self.body_checksum);
        checksum.put_u32_le(crc32fast::hash(body));
    }
}

/// The size of the batch that holds `entries`, padding included.
pub fn size_bytes(entries: &[Entry]) -> usize {
    let body: usize = entries.iter().map(|entry| ENTRY_HEADER_BYTES + entry.data.len()).sum();
    (HEADER_BYTES + body).next_multiple_of(BLOCK_BYTES)
}

/// Fills `out`, of [`size_bytes`], with the batch that is to be written at `batch_offset`.
pub fn encode(
    entries: &[Entry],
    hard_state: HardState,
    stamp: Stamp,
    batch_offset: u64,
    out: &mut [u8],
) -> Vec<Location> {
    let mut locations = Vec::with_capacity(entries.len());
    let mut checksums = Hasher::new();
    let mut at = HEADER_BYTES;
    for entry in entries {
        let (offset, data_bytes) = (batch_offset + at as u64, entry.data.len() as u32);
        let record = &mut out[at..][..ENTRY_HEADER_BYTES + entry.data.len()];
        at += record.len();
        let (mut slot, covered) = record.split_at_mut(size_of::<u32>());
        let mut rest = &mut *covered;
        rest.put_u32_le(data_bytes);
        rest.put_u64_le(entry.index);
        rest.put_u64_le(entry.term);
        rest.put_u8(entry.kind);
        rest.put_slice(&entry.data);
        let checksum = entry_checksum(covered, stamp, offset);
        slot.put_u32_le(checksum);
        checksums.update(&checksum.to_le_bytes());
        locations.push(Location { generation: stamp.generation, offset, data_bytes });
    }
    out[at..].fill(0);
    let header = Header {
        version: FIRST_VERSION,
        synced_offset: batch_offset,
        hard_state,
        body_bytes: (at - HEADER_BYTES) as u64,
        body_checksum: checksums.finalize(),
    };
    header.encode(stamp, &mut out[..HEADER_BYTES]);
    locations
}

/// The length of data that an entry's header claims, before any checksum vouches for it.
pub fn claimed_data_bytes(entry_header: &[u8]) -> usize {
    (&entry_header[size_of::<u32>()..]).get_u32_le() as usize
}

/// Verifies the entry that is all of `record`, and gives it with its checksum.
pub fn decode_entry(mut record: &[u8], stamp: Stamp, offset: u64) -> Option<(EntryMeta, u32)> {
    let checksum = record.get_u32_le();
    if checksum != entry_checksum(record, stamp, offset) {
        return None;
    }
    let bytes = record.get_u32_le();
    let (index, term, kind) = (record.get_u64_le(), record.get_u64_le(), record.get_u8());
    let location = Location { generation: stamp.generation, offset, data_bytes: bytes };
    Some((EntryMeta { index, term, kind, bytes, location }, checksum))
}

/// Covers the entry's place too, so that a stale or misdirected copy fails.
fn entry_checksum(covered: &[u8], stamp: Stamp, offset: u64) -> u32 {
    let mut hasher = Hasher::new();
    hasher.update([stamp.generation, stamp.salt, offset].map(u64::to_le_bytes).as_flattened());
    hasher.update(covered);
    hasher.finalize()
}
