//! Limits on the memory or the processor time of child processes.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// A control group below this process's own. When it is dropped, what is left in it is let out.
pub struct ControlGroup(PathBuf);

impl ControlGroup {
    /// The page cache counts.
    pub fn with_memory(limit_bytes: u64) -> Result<ControlGroup> {
        let limit = limit_bytes.to_string();
        ControlGroup::new("memory", [("memory.limit_in_bytes", &limit), ("memory.max", &limit)])
    }

    /// That share of one core, in each of the kernel's usual periods of 100 ms.
    #[cfg(target_os = "linux")]
    pub fn with_cpu(percent: u64) -> Result<ControlGroup> {
        let quota_micros = (percent * 1000).to_string();
        ControlGroup::new("cpu", [("cpu.cfs_quota_us", &quota_micros), ("cpu.max", &quota_micros)])
    }

    /// The limit is a file and its content, for each version of control groups.
    fn new(controller: &str, [first, second]: [(&str, &str); 2]) -> Result<ControlGroup> {
        let own = fs::read_to_string("/proc/self/cgroup").context("this needs Linux's cgroups")?;
        let path = |wanted: &str| {
            let mut lines = own.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
            Some(lines.find(|(names, _)| names.split(',').any(|name| name == wanted))?.1)
        };
        let (parent, (file, limit)) = match (path(controller), path("")) {
            (Some(path), _) => (format!("/sys/fs/cgroup/{controller}{path}"), first),
            (None, path) => (format!("/sys/fs/cgroup{}", path.unwrap_or("")), second),
        };
        let folder = Path::new(&parent).join(format!("holdfast-xtask-{}", std::process::id()));
        let failure = || format!("cannot limit {controller} in {}", folder.display());
        fs::create_dir(&folder).with_context(failure)?;
        let group = ControlGroup(folder.clone());
        fs::write(folder.join(file), limit).with_context(failure)?;
        Ok(group)
    }

    /// A process joins by writing its id to this file.
    pub fn members(&self) -> PathBuf {
        self.0.join("cgroup.procs")
    }

    #[cfg(target_os = "linux")]
    pub fn holding(self, process: u32) -> Result<ControlGroup> {
        fs::write(self.members(), process.to_string())?;
        Ok(self)
    }
}

impl Drop for ControlGroup {
    fn drop(&mut self) {
        for process in fs::read_to_string(self.members()).unwrap_or_default().lines() {
            // One that stays is reported below.
            let _ = fs::write(self.0.with_file_name("cgroup.procs"), process);
        }
        if let Err(error) = fs::remove_dir(&self.0) {
            eprintln!("cannot remove {}: {error}", self.0.display());
        }
    }
}
