//! The size of this process in memory.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

/// It stays open, since it is read a hundred times a second, and also when no descriptor is left.
static SIZES: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/self/statm").ok());

/// Zero on a system without `/proc`.
pub struct Resident {
    pub bytes: u64,
    /// Without the program's code, which the system shares, and drops when it needs the room.
    pub own_bytes: u64,
}

impl Resident {
    pub fn now() -> Resident {
        let mut line = [0; 128];
        let length = SIZES.as_ref().and_then(|file| file.read_at(&mut line, 0).ok()).unwrap_or(0);
        let [bytes, mapped_bytes] = [1, 2].map(|field| {
            let pages =
                str::from_utf8(&line[..length]).ok().and_then(|it| it.split(' ').nth(field));
            pages.and_then(|pages| pages.parse::<u64>().ok()).unwrap_or(0)
                * rustix::param::page_size() as u64
        });
        Resident { bytes, own_bytes: bytes.saturating_sub(mapped_bytes) }
    }
}
