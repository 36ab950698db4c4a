//! A limit on the memory of child processes, the page cache included.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// A control group below this process's own. It is removed when dropped, after its processes.
pub struct MemoryGroup(PathBuf);

impl MemoryGroup {
    pub fn new(limit_bytes: u64) -> Result<MemoryGroup> {
        let own = fs::read_to_string("/proc/self/cgroup").context("this needs Linux's cgroups")?;
        let path = |prefix| own.lines().find_map(|line| Some(line.split_once(prefix)?.1));
        let (parent, limit) = match (path(":memory:/"), path("0::/")) {
            (Some(path), _) => (format!("/sys/fs/cgroup/memory/{path}"), "memory.limit_in_bytes"),
            (None, path) => (format!("/sys/fs/cgroup/{}", path.unwrap_or("")), "memory.max"),
        };
        let folder = Path::new(&parent).join(format!("holdfast-bench-{}", std::process::id()));
        let failure = || format!("cannot limit memory in {}", folder.display());
        fs::create_dir(&folder).with_context(failure)?;
        let group = MemoryGroup(folder.clone());
        fs::write(folder.join(limit), limit_bytes.to_string()).with_context(failure)?;
        Ok(group)
    }

    /// A process joins by writing its id to this file.
    pub fn members(&self) -> PathBuf {
        self.0.join("cgroup.procs")
    }
}

impl Drop for MemoryGroup {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir(&self.0) {
            eprintln!("cannot remove {}: {error}", self.0.display());
        }
    }
}
