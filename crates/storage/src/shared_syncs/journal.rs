//! The journal's file: a header, and batches of copies of writes. It never changes its size.
//!
//! A batch counts only if it has the header's salt, so a new header empties the journal. The header
//! fits a sector, and so is never torn.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};

use bytes::{Buf, BufMut};
use crc32fast::Hasher;

use super::{failed_sync, is_log, split_log_name};
use crate::disk::AlignedBuffer;
use crate::{Access, BLOCK_BYTES, Disk, Error, FIRST_VERSION, FORMAT_VERSION, File, Result};

pub(super) const NAME: &str = "syncs";
const NEXT_NAME: &str = "syncs.tmp";
/// An empty file, by which a lost journal is told from one that was never made.
const WITNESS_NAME: &str = "syncs.needed";
const SET_ASIDE_PREFIX: &str = "damaged-";

const MAGIC: &[u8; 8] = b"HOLDFSTJ";
const HEADER_BYTES: usize = 32;
const BATCH_HEADER_BYTES: usize = 16;
const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_WRITE_BYTES: usize = 1 << 20;

pub(super) fn is_own(name: &str) -> bool {
    [NAME, WITNESS_NAME].contains(&name)
}

/// The zeros that pad a write are left out.
pub(super) fn encode_record(name: &str, offset: u64, bytes: &[u8], out: &mut Vec<u8>) {
    const ZEROS: [u8; 64] = [0; 64];
    let padding = bytes.rchunks_exact(ZEROS.len()).take_while(|&it| it == ZEROS).count();
    let stored = &bytes[..bytes.len() - padding * ZEROS.len()];
    out.put_u64_le(offset);
    [bytes.len(), name.len(), stored.len()].into_iter().for_each(|it| out.put_u32_le(it as u32));
    out.put_slice(name.as_bytes());
    out.put_slice(stored);
}

pub(super) struct Write {
    offset: u64,
    bytes: usize,
    /// All but the zeros that it ends in.
    stored: Vec<u8>,
}

impl Write {
    fn decode(rest: &mut &[u8]) -> Option<(String, Write)> {
        let offset = rest.try_get_u64_le().ok()?;
        let mut length = || rest.try_get_u32_le().ok().map(|it| it as usize);
        let (bytes, name_bytes, stored_bytes) = (length()?, length()?, length()?);
        let name = str::from_utf8(rest.split_off(..name_bytes)?).ok()?;
        let stored = rest.split_off(..stored_bytes)?.to_vec();
        let is_sound = is_log(name)
            && (stored_bytes..=MAX_WRITE_BYTES).contains(&bytes)
            && offset.checked_add(bytes as u64).is_some();
        is_sound.then(|| (name.to_owned(), Write { offset, bytes, stored }))
    }

    /// Lays it over `buffer`, which was read from `offset`.
    fn patch(&self, buffer: &mut [u8], offset: u64) {
        let start = self.offset.max(offset);
        let end = (self.offset + self.bytes as u64).min(offset + buffer.len() as u64);
        if start < end {
            let part = &mut buffer[(start - offset) as usize..(end - offset) as usize];
            let stored = self.stored.get((start - self.offset) as usize..).unwrap_or_default();
            let (copied, zeros) = part.split_at_mut(stored.len().min(part.len()));
            copied.copy_from_slice(&stored[..copied.len()]);
            zeros.fill(0);
        }
    }
}

/// What a journal held at a start.
#[derive(Default)]
pub(super) struct Found {
    /// Its salt, unless there is no journal.
    pub salt: Option<u64>,
    /// By the names of their files, in order.
    writes: BTreeMap<String, Vec<Write>>,
}

impl Found {
    pub fn read(disk: &dyn Disk) -> Result<Found> {
        let path = disk.path_of(NAME);
        let failed = |cause| Error::io("read", &path, cause);
        let damaged = |offset: usize, problem| Error::Damaged {
            path: path.clone(),
            offset: offset as u64,
            problem,
        };
        let names = disk.list().map_err(failed)?;
        let has = |name: &str| names.iter().any(|it| it == name);
        match (has(NAME), has(WITNESS_NAME)) {
            (false, false) => return Ok(Found::default()),
            (false, true) => return Err(Error::Missing { path }),
            (true, _) => {}
        }
        let file = disk.open(NAME, Access::Read).map_err(failed)?;
        let mut bytes = vec![0; file.size_bytes().map_err(failed)?.min(MAX_FILE_BYTES) as usize];
        // What a failed sync left in the cache is not what a later start would find.
        file.drop_cache().and_then(|()| file.read_at(&mut bytes, 0)).map_err(failed)?;
        let (version, salt, file_bytes) =
            decode_header(&bytes).ok_or_else(|| damaged(0, "its header fails its checksum"))?;
        if version > FORMAT_VERSION {
            return Err(Error::NewerFormat { path, version });
        }
        if file_bytes != bytes.len() as u64 {
            return Err(damaged(bytes.len(), "the file is not of the size that it records"));
        }
        let (mut found, mut offset) = (Found { salt: Some(salt), ..Found::default() }, BLOCK_BYTES);
        while let Some(mut records) = decode_batch(&bytes, offset, salt) {
            let end = (offset + BATCH_HEADER_BYTES + records.len()).next_multiple_of(BLOCK_BYTES);
            while !records.is_empty() {
                let decoded = Write::decode(&mut records);
                let (name, write) =
                    decoded.ok_or_else(|| damaged(offset, "a batch is malformed"))?;
                found.writes.entry(name).or_default().push(write);
            }
            offset = end;
        }
        // A batch is only begun once the one before it is synced.
        let mut later = bytes.chunks(BLOCK_BYTES).skip(offset / BLOCK_BYTES + 1);
        match later.any(|block| block.starts_with(&salt.to_le_bytes())) {
            true => Err(damaged(offset, "a batch that was synced fails its checksum")),
            false => Ok(found),
        }
    }

    pub fn patch(&self, name: &str, buffer: &mut [u8], offset: u64) {
        self.writes.get(name).into_iter().flatten().for_each(|write| write.patch(buffer, offset));
    }

    /// A file that is missing or cut short is left for its own log to complain of.
    pub fn replay(&self, disk: &dyn Disk) -> io::Result<()> {
        for (name, writes) in &self.writes {
            let file = match disk.open(name, Access::Write) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                other => other?,
            };
            let file_bytes = file.size_bytes()?;
            for write in writes.iter().filter(|it| it.offset + it.bytes as u64 <= file_bytes) {
                let mut bytes = write.stored.clone();
                bytes.resize(write.bytes, 0);
                file.write_at(&bytes, write.offset)?;
            }
            file.sync().map_err(|cause| failed_sync(disk.path_of(name), cause))?;
        }
        Ok(())
    }
}

/// Sets a damaged journal aside, and first every log's files, since any of them may have needed it.
pub(super) fn set_aside(disk: &dyn Disk) -> io::Result<()> {
    let names = disk.list()?;
    for name in &names {
        if let Some((section, rest)) = split_log_name(name) {
            disk.rename(name, &format!("{section}{SET_ASIDE_PREFIX}{rest}"))?;
        }
    }
    for name in names.iter().filter(|name| is_own(name)) {
        sync_dir(disk)?;
        disk.rename(name, &format!("{SET_ASIDE_PREFIX}{name}"))?;
    }
    sync_dir(disk)
}

fn sync_dir(disk: &dyn Disk) -> io::Result<()> {
    disk.sync_dir().map_err(|cause| failed_sync(disk.path().to_owned(), cause))
}

/// The writing end. None of its methods syncs, unless it says so.
pub(super) struct Journal {
    pub file: Box<dyn File>,
    file_bytes: u64,
    salt: u64,
    /// Where the next batch goes. None while that is unknown, until it has been emptied.
    end: Option<u64>,
    buffer: AlignedBuffer,
}

impl Journal {
    /// Makes a durable one, with all its blocks, so that it never needs more room.
    pub fn create(disk: &dyn Disk, file_bytes: u64, salt: u64) -> io::Result<Journal> {
        let create = || {
            let file = disk.create(NEXT_NAME, Access::WriteBlocks)?;
            let mut buffer = AlignedBuffer::default();
            let bytes = buffer.take(file_bytes as usize);
            encode_header(salt, file_bytes, bytes);
            file.write_at(bytes, 0)?;
            file.sync()?;
            disk.rename(NEXT_NAME, NAME)?;
            Journal::open(disk, salt)
        };
        // If it is there and stays, the creation fails.
        let _ = disk.remove(NEXT_NAME);
        let journal = create().inspect_err(|_| _ = disk.remove(NEXT_NAME))?;
        Ok(Journal { end: Some(BLOCK_BYTES as u64), ..journal })
    }

    /// Makes sure that its name and its witness are durable.
    pub fn open(disk: &dyn Disk, salt: u64) -> io::Result<Journal> {
        sync_dir(disk)?;
        match disk.create(WITNESS_NAME, Access::Write) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => sync_dir(disk)?,
        }
        let file = disk.open(NAME, Access::WriteBlocks)?;
        Ok(Journal {
            file_bytes: file.size_bytes()?,
            file,
            salt,
            end: None,
            buffer: AlignedBuffer::default(),
        })
    }

    /// False if it has no room, or has to be emptied for another reason.
    pub fn append(&mut self, records: &[u8]) -> bool {
        let batch_bytes = (BATCH_HEADER_BYTES + records.len()).next_multiple_of(BLOCK_BYTES);
        let Some(offset) =
            self.end.take().filter(|end| end + batch_bytes as u64 <= self.file_bytes)
        else {
            return false;
        };
        let bytes = self.buffer.take(batch_bytes);
        let mut rest = &mut *bytes;
        rest.put_u64_le(self.salt);
        rest.put_u32_le(records.len() as u32);
        rest.put_u32_le(batch_checksum(self.salt, offset, records));
        rest.put_slice(records);
        rest.fill(0);
        self.end = self.file.write_at(bytes, offset).ok().map(|()| offset + batch_bytes as u64);
        self.end.is_some()
    }

    /// `chance` keeps the next salt from following from the last.
    pub fn empty(&mut self, chance: u64) -> io::Result<()> {
        (self.end, self.salt) = (None, fastrand::Rng::with_seed(self.salt ^ chance).u64(1..));
        let block = self.buffer.take(BLOCK_BYTES);
        block.fill(0);
        encode_header(self.salt, self.file_bytes, block);
        self.file.write_at(block, 0)?;
        self.end = Some(BLOCK_BYTES as u64);
        Ok(())
    }
}

fn encode_header(salt: u64, file_bytes: u64, out: &mut [u8]) {
    let (body, mut checksum) = out[..HEADER_BYTES].split_at_mut(HEADER_BYTES - size_of::<u32>());
    let mut rest = &mut *body;
    rest.put_slice(MAGIC);
    rest.put_u32_le(FIRST_VERSION);
    rest.put_u64_le(salt);
    rest.put_u64_le(file_bytes);
    checksum.put_u32_le(crc32fast::hash(body));
}

/// Gives the version, the salt and the file's size.
fn decode_header(bytes: &[u8]) -> Option<(u32, u64, u64)> {
    let (body, checksum) = bytes.get(..HEADER_BYTES)?.split_last_chunk()?;
    let mut rest = body.strip_prefix(MAGIC)?;
    (crc32fast::hash(body) == u32::from_le_bytes(*checksum))
        .then(|| (rest.get_u32_le(), rest.get_u64_le(), rest.get_u64_le()))
}

/// The records of the batch at `offset`, if there is an intact one.
fn decode_batch(bytes: &[u8], offset: usize, salt: u64) -> Option<&[u8]> {
    let mut rest = bytes.get(offset..)?.strip_prefix(&salt.to_le_bytes())?;
    let (length, checksum) = (rest.try_get_u32_le().ok()?, rest.try_get_u32_le().ok()?);
    rest.get(..length as usize)
        .filter(|records| checksum == batch_checksum(salt, offset as u64, records))
}

fn batch_checksum(salt: u64, offset: u64, records: &[u8]) -> u32 {
    let mut hasher = Hasher::new();
    hasher.update([salt, offset, records.len() as u64].map(u64::to_le_bytes).as_flattened());
    hasher.update(records);
    hasher.finalize()
}
