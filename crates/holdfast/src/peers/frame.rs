//! Frames on a link: a length, a checksum, and that many bytes.

use std::io::{self, ErrorKind, Read};

use bytes::Bytes;

const HEADER_BYTES: usize = 8;

/// Appends a frame of what `fill` appends.
pub(super) fn put(out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend([0; HEADER_BYTES]);
    fill(out);
    let (header, payload) = out[start..].split_at_mut(HEADER_BYTES);
    let length = u32::try_from(payload.len()).expect("buffer limits keep a message under 4 GiB");
    header[..4].copy_from_slice(&length.to_le_bytes());
    header[4..].copy_from_slice(&crc32fast::hash(payload).to_le_bytes());
}

pub(super) fn read(from: &mut impl Read, most_bytes: u32) -> io::Result<Bytes> {
    let (mut length, mut checksum) = ([0; 4], [0; 4]);
    from.read_exact(&mut length)?;
    from.read_exact(&mut checksum)?;
    let length = u32::from_le_bytes(length);
    if length > most_bytes {
        return Err(io::Error::new(
            ErrorKind::InvalidData,
            "it does not speak Holdfast's peer protocol, or only one end has tls-cluster",
        ));
    }
    // Beyond an ordinary message's size, memory follows what arrives and not what was declared.
    let mut payload = Vec::with_capacity(length.min(2 << 20) as usize);
    if from.take(length.into()).read_to_end(&mut payload)? < length as usize {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    if crc32fast::hash(&payload) != u32::from_le_bytes(checksum) {
        return Err(io::Error::new(ErrorKind::InvalidData, "a message failed its checksum"));
    }
    Ok(payload.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_read_back_unless_it_is_cut_changed_or_too_long() {
        let mut frame = Vec::new();
        put(&mut frame, |out| out.extend(b"payload"));
        assert_eq!(read(&mut &frame[..], 7).unwrap(), "payload");
        assert!(read(&mut &frame[..], 6).is_err());
        for bit in 0..frame.len() * 8 {
            assert!(read(&mut &frame[..bit / 8], u32::MAX).is_err());
            let mut changed = frame.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert!(read(&mut &changed[..], u32::MAX).is_err());
        }
    }
}
