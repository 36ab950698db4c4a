//! The bytes around a checkpoint's blocks.

use bytes::{Buf, BufMut};

use super::CheckpointId;
use crate::directory::Handle;
use crate::{Attachment, FIRST_VERSION, Result};

const MAGIC: &[u8; 8] = b"HOLDFSTC";
pub const HEADER_BYTES: usize = 32;
const ROW_BYTES: usize = 14;
/// From this version on, a list of attachments stands before the summary.
pub const ATTACHMENTS_VERSION: u32 = 2;
const ATTACHMENT_BYTES: usize = 16;
const FOOTER_BYTES: usize = 24;

#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub lane: u16,
    /// Not stored: blocks lie end to end, which leaves no byte outside a checksum.
    pub offset: u64,
    pub bytes: u64,
    pub checksum: u32,
}

#[derive(Debug)]
pub struct Trailer {
    pub blocks: Vec<Block>,
    pub attachments: Vec<Attachment>,
    pub summary: Vec<u8>,
}

pub fn encode_header(id: CheckpointId, version: u32) -> Vec<u8> {
    let mut out = MAGIC.to_vec();
    out.put_u32_le(version);
    out.put_u64_le(id.index);
    out.put_u64_le(id.term);
    out.put_u32_le(crc32fast::hash(&out));
    out
}

/// Gives the version.
pub fn verify_header(file: &Handle, id: CheckpointId) -> Result<u32> {
    let mut header = [0; HEADER_BYTES];
    file.read_at(&mut header, 0)?;
    let mut fields = checked(&header)
        .and_then(|body| body.strip_prefix(MAGIC))
        .ok_or_else(|| file.damaged(0, "the header fails its checksum"))?;
    let version = fields.get_u32_le();
    file.accept_version(version)?;
    if (fields.get_u64_le(), fields.get_u64_le()) != (id.index, id.term) {
        return Err(file.damaged(0, "the file holds a checkpoint of another log position"));
    }
    Ok(version)
}

/// The table of blocks, any attachments, the summary and the footer, to be written at `offset`.
pub fn encode_trailer(
    blocks: &[Block],
    attachments: &[Attachment],
    summary: &[u8],
    offset: u64,
) -> Vec<u8> {
    let mut out = Vec::with_capacity(blocks.len() * ROW_BYTES + summary.len() + FOOTER_BYTES);
    for block in blocks {
        out.put_u16_le(block.lane);
        out.put_u64_le(block.bytes);
        out.put_u32_le(block.checksum);
    }
    if !attachments.is_empty() {
        out.put_u64_le(attachments.len() as u64);
        attachments.iter().flat_map(|it| [it.id, it.bytes]).for_each(|it| out.put_u64_le(it));
    }
    out.put_slice(summary);
    let (footer_start, checksum) = (out.len(), crc32fast::hash(&out));
    out.put_u64_le(offset);
    out.put_u64_le(blocks.len() as u64);
    out.put_u32_le(checksum);
    out.put_u32_le(crc32fast::hash(&out[footer_start..]));
    out
}

/// Reads the trailer of a file whose header has been verified.
pub fn read_trailer(file: &Handle, file_bytes: u64, version: u32) -> Result<Trailer> {
    let footer_offset = file_bytes.saturating_sub(FOOTER_BYTES as u64);
    let mut footer = [0; FOOTER_BYTES];
    file.read_at(&mut footer, footer_offset)?;
    let mut fields = checked(&footer).ok_or_else(|| {
        file.damaged(footer_offset, "the footer fails its checksum, or the file is cut short")
    })?;
    let (table_offset, count) = (fields.get_u64_le(), fields.get_u64_le());
    let malformed = || file.damaged(footer_offset, "the footer does not describe this file");

    let mut bytes =
        vec![0; footer_offset.checked_sub(table_offset).ok_or_else(malformed)? as usize];
    file.read_at(&mut bytes, table_offset)?;
    if crc32fast::hash(&bytes) != fields.get_u32_le() {
        return Err(file.damaged(table_offset, "the table of blocks fails its checksum"));
    }
    let table_bytes = (count as usize).saturating_mul(ROW_BYTES);
    let (table, mut rest) = bytes.split_at_checked(table_bytes).ok_or_else(malformed)?;
    let listed = if version > FIRST_VERSION { rest.try_get_u64_le() } else { Ok(0) };
    let list_bytes = (listed.map_err(|_| malformed())? as usize).saturating_mul(ATTACHMENT_BYTES);
    let (list, summary) = rest.split_at_checked(list_bytes).ok_or_else(malformed)?;
    let attachment = |mut row: &[u8]| Attachment { id: row.get_u64_le(), bytes: row.get_u64_le() };
    let attachments = list.chunks_exact(ATTACHMENT_BYTES).map(attachment).collect();
    let mut offset = HEADER_BYTES as u64;
    let mut blocks = Vec::with_capacity(count as usize);
    for mut row in table.chunks_exact(ROW_BYTES) {
        let (lane, bytes, checksum) = (row.get_u16_le(), row.get_u64_le(), row.get_u32_le());
        blocks.push(Block { lane, offset, bytes, checksum });
        offset = offset.saturating_add(bytes);
    }
    if offset != table_offset {
        return Err(malformed());
    }
    Ok(Trailer { blocks, attachments, summary: summary.to_vec() })
}

/// Gives what stands before a trailing checksum, if that matches.
fn checked(bytes: &[u8]) -> Option<&[u8]> {
    let (body, checksum) = bytes.split_last_chunk()?;
    (crc32fast::hash(body) == u32::from_le_bytes(*checksum)).then_some(body)
}
