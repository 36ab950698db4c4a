//! What every object of an archive is wrapped in: `magic | version | name | body | checksum`.

use anyhow::{Context, Result, ensure};
use keyspace::codec::{Put, Reader};

const MAGIC: &[u8; 8] = b"HOLDFSTA";
const VERSION: u32 = 1;

pub fn seal(name: &str, body: &[u8]) -> Vec<u8> {
    let mut object = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
    object.put_bytes(name.as_bytes());
    object.extend_from_slice(body);
    object.extend(crc32fast::hash(&object).to_le_bytes());
    object
}

/// Gives the body.
pub fn open<'a>(name: &str, object: &'a [u8]) -> Result<&'a [u8]> {
    let (&version, rest) = object
        .split_last_chunk()
        .filter(|(covered, checksum)| crc32fast::hash(covered) == u32::from_le_bytes(**checksum))
        .and_then(|(covered, _)| covered.strip_prefix(MAGIC)?.split_first_chunk())
        .context("it is damaged: its checksum is wrong")?;
    let (version, mut reader) = (u32::from_le_bytes(version), Reader(rest));
    ensure!(
        version <= VERSION,
        "it has format version {version}, and this build reads up to {VERSION}; run a newer Holdfast"
    );
    ensure!(reader.text() == Ok(name), "it was stored under another name");
    Ok(reader.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_flipped_bit_or_cut_or_other_name_is_refused() {
        let object = seal("name", b"body");
        assert_eq!(open("name", &object).unwrap(), b"body");
        assert!(open("other", &object).is_err());
        for bit in 0..object.len() * 8 {
            let mut flipped = object.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(open("name", &flipped).is_err() && open("name", &object[..bit / 8]).is_err());
        }
    }

    #[test]
    fn a_newer_format_is_told_from_damage() {
        let mut object = [&MAGIC[..], &(VERSION + 1).to_le_bytes()].concat();
        object.extend(crc32fast::hash(&object).to_le_bytes());
        assert!(open("name", &object).unwrap_err().to_string().contains("newer Holdfast"));
    }
}
