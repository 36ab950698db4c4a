//! An RDB file within a connection, as the answer to `SYNC` or `PSYNC`.

use std::io::{self, BufRead, ErrorKind, Read};

const MARK_BYTES: usize = 40;
const MAX_LINE_BYTES: u64 = 64 << 10;

/// The next line that is not empty. A server that is busy sends empty ones to show that it lives.
pub fn read_line(link: &mut impl BufRead) -> io::Result<String> {
    loop {
        let mut line = Vec::new();
        link.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection was closed"));
        }
        if !line.trim_ascii().is_empty() {
            return Ok(line.trim_ascii().escape_ascii().to_string());
        }
    }
}

/// It ends where the file does, and leaves in the link what comes after.
pub struct Payload<'a, L> {
    link: &'a mut L,
    end: End,
}

enum End {
    After {
        bytes: u64,
    },
    /// The sender pauses after the mark, so only the latest bytes can be it, and they are held back.
    Mark {
        mark: Vec<u8>,
        held: Vec<u8>,
    },
}

impl<'a, L: BufRead> Payload<'a, L> {
    /// Waits for `$LENGTH` or `$EOF:MARK`.
    pub fn begin(link: &'a mut L) -> io::Result<Self> {
        let line = read_line(link)?;
        let end = match (line.strip_prefix("$EOF:"), line.strip_prefix('$').map(str::parse)) {
            (Some(mark), _) if mark.len() == MARK_BYTES => {
                End::Mark { mark: mark.into(), held: Vec::new() }
            }
            (_, Some(Ok(bytes))) => End::After { bytes },
            _ => return Err(io::Error::other(format!("no RDB file came, but: {line}"))),
        };
        Ok(Payload { link, end })
    }
}

impl<L: BufRead> Read for Payload<'_, L> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.end {
            End::After { bytes } => {
                let count = self.link.take(*bytes).read(buffer)?;
                *bytes -= count as u64;
                Ok(count)
            }
            End::Mark { mark, held } => {
                while held.len() <= MARK_BYTES && held != mark {
                    let arrived = self.link.fill_buf()?;
                    if arrived.is_empty() {
                        return Err(ErrorKind::UnexpectedEof.into());
                    }
                    held.extend_from_slice(arrived);
                    let count = arrived.len();
                    self.link.consume(count);
                }
                let count = buffer.len().min(held.len() - MARK_BYTES);
                buffer[..count].copy_from_slice(&held[..count]);
                held.drain(..count);
                Ok(count)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use super::*;

    fn read(link: &mut impl BufRead) -> io::Result<Vec<u8>> {
        let mut file = Vec::new();
        Payload::begin(link)?.read_to_end(&mut file).map(|_| file)
    }

    #[test]
    fn a_marked_file_ends_at_its_mark_however_it_is_cut_into_reads() {
        let (mark, file) = ("m".repeat(MARK_BYTES), "0123456789".repeat(20));
        let sent = format!("\n\n$EOF:{mark}\r\n{file}{mark}");
        for piece_bytes in 1..sent.len() {
            let link = |bytes| BufReader::with_capacity(piece_bytes, &sent.as_bytes()[..bytes]);
            assert_eq!(read(&mut link(sent.len())).unwrap(), file.as_bytes());
            assert!(read(&mut link(piece_bytes)).is_err());
        }
    }

    #[test]
    fn a_counted_file_leaves_what_follows_it() {
        let mut link = &b"$3\r\nabc*1\r\n"[..];
        assert_eq!(read(&mut link).unwrap(), b"abc");
        assert_eq!(link, b"*1\r\n");
    }
}
