//! Room on disk for a subcommand that works on more data than memory.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use flash::{Flash, Options};
use node::Size;
use node::dataset::Overflow;
use storage::OsDisk;
use tempfile::TempDir;

use crate::machine::random_id;

#[derive(clap::Args)]
pub struct MemoryFlag {
    /// Keep about this much in memory, and the other values in temporary files beside the result.
    #[arg(long, value_name = "SIZE", default_value = "1gb")]
    maxmemory: Size,
}

impl MemoryFlag {
    /// The files are in a new folder within `parent`, which lasts as long as the first result.
    pub fn overflow(&self, parent: &Path) -> Result<(TempDir, Overflow)> {
        let folder = tempfile::Builder::new().prefix(".holdfast-overflow-").tempdir_in(parent);
        let folder = folder.with_context(|| format!("cannot make a folder in {parent:?}"))?;
        let Size(memory_bytes) = self.maxmemory;
        // Only the disk limits it.
        let options =
            Options { memory_bytes, is_durable: false, ..Options::new(1 << 60, random_id()) };
        let flash = Flash::open(Arc::new(OsDisk::open(folder.path())?), options)?;
        Ok((folder, Overflow { flash, memory_bytes: memory_bytes as usize }))
    }
}
