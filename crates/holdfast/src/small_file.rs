//! Files that settings name, such as users and certificates.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

const MAX_BYTES: u64 = 64 << 20;

pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut contents = Vec::new();
    match File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut contents)? as u64 {
        ..=MAX_BYTES => Ok(contents),
        _ => Err(io::Error::other("it is larger than 64 MiB")),
    }
}

/// The new file is private to its owner. A link is followed, and stays.
pub fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let draft = path.with_added_extension(format!("{:x}.tmp", crate::machine::random_id()));
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    let written = file.write_all(contents).and_then(|()| file.sync_all());
    written
        .and_then(|()| fs::rename(&draft, &path))
        .inspect_err(|_| _ = fs::remove_file(&draft))?;
    path.parent().map_or(Ok(()), |directory| File::open(directory)?.sync_all())
}
