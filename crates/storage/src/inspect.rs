//! Verifies a whole directory, and deals with a damaged one.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::directory::Directory;
use crate::manifest::Manifest;
use crate::name::Name;
use crate::{
    Attachment, CheckpointId, CheckpointReader, Disk, HardState, Result, Warning, recover,
};

const SET_ASIDE_PREFIX: &str = "damaged-";

/// What [`check`] found in a sound directory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// `None` if the directory has no Holdfast data.
    pub identity: Option<Vec<u8>>,
    pub hard_state: HardState,
    pub checkpoint: Option<CheckpointId>,
    pub checkpoint_bytes: u64,
    /// What the checkpoint refers to, which is not verified here.
    pub attachments: Vec<Attachment>,
    /// The indexes of the log's entries.
    pub entries: Option<RangeInclusive<u64>>,
    pub log_bytes: u64,
    pub warnings: Vec<Warning>,
}

/// Verifies every live byte of the directory, and changes nothing.
pub fn check(disk: Arc<dyn Disk>) -> Result<Report> {
    let Some(found) = recover(disk.clone())? else { return Ok(Report::default()) };
    let (mut checkpoint_bytes, mut attachments) = (0, Vec::new());
    if let Some(id) = found.checkpoint {
        let checkpoint = CheckpointReader::open(disk, id)?;
        checkpoint.verify()?;
        (checkpoint_bytes, attachments) = (checkpoint.bytes(), checkpoint.attachments().to_vec());
    }
    let ends = found.entries.first().zip(found.entries.last());
    Ok(Report {
        hard_state: found.hard_state,
        checkpoint: found.checkpoint,
        checkpoint_bytes,
        attachments,
        entries: ends.map(|(first, last)| first.index..=last.index),
        log_bytes: found.log_bytes(),
        identity: Some(found.identity),
        warnings: found.warnings,
    })
}

/// Reads the identity alone, which damage to the log or the checkpoint leaves readable.
pub fn read_identity(disk: Arc<dyn Disk>) -> Result<Option<Vec<u8>>> {
    Ok(Manifest::load(&Directory(disk))?.map(|manifest| manifest.identity))
}

/// Makes a damaged directory fresh by giving each of our files a prefix, such as `damaged-1-`,
/// which it returns. Nothing is deleted. After a crash the directory is fresh or still damaged.
pub fn set_aside(disk: Arc<dyn Disk>) -> Result<String> {
    let directory = Directory(disk);
    let round = |name: &String| -> Option<u32> {
        name.strip_prefix(SET_ASIDE_PREFIX)?.split_once('-')?.0.parse().ok()
    };
    let last_round = directory.all_names()?.iter().filter_map(round).max().unwrap_or(0);
    let prefix = format!("{SET_ASIDE_PREFIX}{}-", u64::from(last_round) + 1);
    // The manifest goes last, so that the identity can be read until the directory is fresh.
    let (manifest, others): (Vec<_>, Vec<_>) =
        directory.our_names()?.into_iter().partition(|&name| name == Name::Manifest);
    for names in [others, manifest] {
        for name in names {
            directory.rename(name, &format!("{prefix}{name}"))?;
        }
        directory.sync()?;
    }
    Ok(prefix)
}

/// A few lines, without the warnings.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.identity.is_none() {
            return write!(f, "no Holdfast data");
        }
        match self.checkpoint {
            Some(CheckpointId { index, term, .. }) => writeln!(
                f,
                "checkpoint: index {index}, term {term}, {} bytes",
                self.checkpoint_bytes
            )?,
            None => writeln!(f, "checkpoint: none")?,
        }
        match &self.entries {
            Some(entries) => write!(f, "log: entries {} to {}", entries.start(), entries.end())?,
            None => write!(f, "log: no entries")?,
        }
        write!(f, ", term {}, {} bytes", self.hard_state.term, self.log_bytes)
    }
}
