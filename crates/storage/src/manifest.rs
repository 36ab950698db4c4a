//! The one file that says which other files are live. Replacing it is what commits a change.

use bytes::{Buf, BufMut, TryGetError};

use crate::directory::Directory;
use crate::name::{FileNumber, Name};
use crate::{Access, BLOCK_BYTES, CheckpointId, Error, FIRST_VERSION, HardState, Result};

const MAGIC: &[u8; 8] = b"HOLDFSTM";
/// Room for a million segments. A larger file is not read into memory.
const MAX_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug, Default)]
pub(crate) struct Manifest {
    pub identity: Vec<u8>,
    /// As of this manifest's writing. A batch beyond the last segment's `end` has a newer one.
    pub hard_state: HardState,
    pub checkpoint: Option<CheckpointId>,
    /// Oldest first. All but the last are sealed. Empty only during a directory's creation.
    pub segments: Vec<Segment>,
}

/// A run of batches in a log file. A restart begins a new one further on in the same file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment {
    pub file: FileNumber,
    /// The file's size, set before its first batch, so that truncation always shows.
    pub file_bytes: u64,
    pub stamp: Stamp,
    pub start: u64,
    /// The offset up to which batches are known to be synced.
    pub end: u64,
}

/// What tells a segment's batches from the older bytes around them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    /// Counts the segments that the directory has had.
    pub generation: u64,
    /// Unknown to clients, so that no stored value can pose as a batch.
    pub salt: u64,
}

impl Manifest {
    /// Gives `None` for a directory with none of our data.
    pub fn load(directory: &Directory) -> Result<Option<Manifest>> {
        // Creation commits a manifest before it makes any other file.
        let is_scrap =
            |name: &Name| matches!(name, Name::NextManifest | Name::IncomingAttachment(_));
        if directory.our_names()?.iter().all(is_scrap) {
            return Ok(None);
        }
        let file = directory.open(Name::Manifest, Access::Read)?;
        let size_bytes = file.size_bytes()?;
        if size_bytes > MAX_BYTES {
            return Err(file.damaged(MAX_BYTES, "the file is too long for a manifest"));
        }
        let mut bytes = vec![0; size_bytes as usize];
        file.read_at(&mut bytes, 0)?;
        let (version, fields) = bytes
            .split_last_chunk()
            .filter(|(body, checksum)| crc32fast::hash(body) == u32::from_le_bytes(**checksum))
            .and_then(|(body, _)| body.strip_prefix(MAGIC)?.split_first_chunk())
            .ok_or_else(|| file.damaged(0, "the manifest fails its checksum"))?;
        file.accept_version(u32::from_le_bytes(*version))?;
        match Manifest::decode(fields) {
            Ok(manifest) if manifest.is_sound() => Ok(Some(manifest)),
            _ => Err(file.damaged(0, "the manifest is malformed")),
        }
    }

    /// Atomically and durably replaces the stored manifest. After `Full`, the old one stands.
    pub fn store(&self, directory: &Directory) -> Result<()> {
        let bytes = self.encode();
        if bytes.len() as u64 > MAX_BYTES {
            return Err(Error::Full { path: directory.path_of(Name::Manifest) });
        }
        directory.remove(Name::NextManifest)?;
        let file = directory.create(Name::NextManifest, Access::Write)?;
        file.write_at(&bytes, 0)?;
        file.sync()?;
        directory.rename(Name::NextManifest, &Name::Manifest.to_string())?;
        directory.sync()
    }

    pub fn refers_to(&self, name: Name) -> bool {
        match name {
            Name::Manifest => true,
            Name::NextManifest | Name::IncomingAttachment(_) => false,
            // The checkpoint says which of these are live.
            Name::Attachment(_) => true,
            Name::Log(file) => self.segments.iter().any(|segment| segment.file == file),
            Name::Checkpoint(id) => self.checkpoint == Some(id),
        }
    }

    pub fn log_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.end - segment.start).sum()
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = MAGIC.to_vec();
        out.put_u32_le(FIRST_VERSION);
        let mut put = |numbers: &[u64]| numbers.iter().for_each(|&number| out.put_u64_le(number));
        put(&[self.hard_state.term, self.hard_state.vote, self.hard_state.commit]);
        match self.checkpoint {
            Some(id) => put(&[1, id.index, id.term, id.nonce]),
            None => put(&[0]),
        }
        put(&[self.segments.len() as u64]);
        for &Segment { file, file_bytes, stamp, start, end } in &self.segments {
            put(&[file.0, file_bytes, stamp.generation, stamp.salt, start, end]);
        }
        out.put_slice(&self.identity);
        out.put_u32_le(crc32fast::hash(&out));
        out
    }

    fn decode(mut bytes: &[u8]) -> Result<Manifest, TryGetError> {
        let mut next = || bytes.try_get_u64_le();
        let hard_state = HardState { term: next()?, vote: next()?, commit: next()? };
        let checkpoint = match next()? {
            0 => None,
            _ => Some(CheckpointId { index: next()?, term: next()?, nonce: next()? }),
        };
        let mut segments = Vec::new();
        for _ in 0..next()? {
            segments.push(Segment {
                file: FileNumber(next()?),
                file_bytes: next()?,
                stamp: Stamp { generation: next()?, salt: next()? },
                start: next()?,
                end: next()?,
            });
        }
        Ok(Manifest { identity: bytes.to_vec(), hard_state, checkpoint, segments })
    }

    fn is_sound(&self) -> bool {
        let fits = |segment: &Segment| {
            let offsets = [segment.start, segment.end, segment.file_bytes];
            offsets.is_sorted() && offsets.iter().all(|at| at.is_multiple_of(BLOCK_BYTES as u64))
        };
        self.segments.iter().all(fits)
            && self.segments.is_sorted_by(|a, b| a.stamp.generation < b.stamp.generation)
    }
}
