//! What can go wrong, each in one line that names the file and the next step.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use crate::FORMAT_VERSION;

pub type Result<T, E = Error> = std::result::Result<T, E>;

const REPAIR: &str = "restore the directory from a backup, or rejoin the group with an empty one";

// Paths are printed with `{:?}`, whose escapes keep any name on one line.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{path:?} is locked by another process; stop that process or use another directory")]
    Locked { path: PathBuf },
    #[error("{path:?} is not writable: {cause}; fix its permissions or use another directory")]
    Unwritable { path: PathBuf, cause: io::Error },
    /// The call may be repeated once there is space.
    #[error("no space left to write {path:?}; free some space on its file system")]
    Full { path: PathBuf },
    #[error("cannot {action} {path:?}: {cause}; check the path, its permissions and the device")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("cannot sync {path:?}: {cause}; check the device, then restart")]
    Sync { path: PathBuf, cause: io::Error },
    #[error("{path:?} takes no more writes after an earlier failure; check the device and restart")]
    Poisoned { path: PathBuf },
    #[error(
        "{path:?} has format version {version}, and this build reads up to {FORMAT_VERSION}; \
         run a newer Holdfast"
    )]
    NewerFormat { path: PathBuf, version: u32 },
    #[error("{path:?} is damaged at offset {offset}: {problem}; {REPAIR}")]
    Damaged { path: PathBuf, offset: u64, problem: &'static str },
    #[error("{path:?} is missing from a directory that holds Holdfast data; {REPAIR}")]
    Missing { path: PathBuf },
    /// The location is in a part of the log that a checkpoint has replaced.
    #[error("the entry has been trimmed from the log; read the checkpoint instead")]
    Trimmed,
}

impl Error {
    /// Whether stored data is wrong or gone, so that only another copy can help.
    pub fn is_damage(&self) -> bool {
        matches!(self, Error::Damaged { .. } | Error::Missing { .. })
    }

    pub fn is_full(&self) -> bool {
        matches!(self, Error::Full { .. })
    }

    pub(crate) fn io(action: &'static str, path: &Path, cause: io::Error) -> Error {
        // A disk that is built on another may know better what is wrong.
        let cause = match cause.downcast() {
            Ok(error) => return error,
            Err(cause) => cause,
        };
        let path = path.to_owned();
        match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Error::Full { path },
            _ => Error::Io { action, path, cause },
        }
    }
}

/// The log's last batch was incomplete or damaged, and recovery left it out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    pub path: PathBuf,
    pub offset: u64,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:?} ends in an incomplete batch at offset {}, which is dropped; \
             this is expected after a crash, and otherwise means damage",
            self.path, self.offset
        )
    }
}
