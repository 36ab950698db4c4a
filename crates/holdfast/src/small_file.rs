//! Files that settings name, such as users and certificates.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const MAX_BYTES: u64 = 64 << 20;

pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut contents = Vec::new();
    match File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut contents)? as u64 {
        ..=MAX_BYTES => Ok(contents),
        _ => Err(io::Error::other("it is larger than 64 MiB")),
    }
}
