//! Finds or installs the servers that Holdfast is compared with.

use std::env;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::workspace;

pub struct Peer {
    folder: &'static str,
    conda_package: &'static str,
    program: &'static str,
}

pub const VALKEY: Peer =
    Peer { folder: "valkey", conda_package: "valkey-server=9.1", program: "valkey-server" };
pub const REDIS: Peer =
    Peer { folder: "redis", conda_package: "redis-server=8.8", program: "redis-server" };
pub const KVROCKS: Peer =
    Peer { folder: "kvrocks", conda_package: "kvrocks=2.14", program: "kvrocks" };
pub const SEAWEEDFS: Peer =
    Peer { folder: "seaweedfs", conda_package: "seaweedfs=4.18", program: "weed" };
pub const ETCD: Peer = Peer { folder: "etcd", conda_package: "etcd", program: "etcd" };

impl Peer {
    /// The copy under `HOLDFAST_PEERS`, installed now if need be; failing that, one on `PATH`.
    pub fn program(&self) -> Result<PathBuf> {
        let peers = env::var_os("HOLDFAST_PEERS").filter(|folder| !folder.is_empty());
        let peers = peers.map_or_else(|| workspace::target().join("peers"), PathBuf::from);
        let prefix = path::absolute(peers.join(self.folder))?;
        let installed = prefix.join("bin").join(self.program);
        if installed.is_file() {
            return Ok(installed);
        }
        let Err(failure) = self.install(&prefix) else { return Ok(installed) };
        let Some(found) = on_path(self.program) else {
            return Err(failure.context(format!(
                "{} is neither in {} nor on PATH: install it, or install micromamba to fetch it",
                self.program,
                prefix.join("bin").display()
            )));
        };
        eprintln!("using {} ({failure:#})", found.display());
        Ok(found)
    }

    fn install(&self, prefix: &Path) -> Result<()> {
        let mut create = Command::new(on_path("micromamba").context("micromamba is not on PATH")?);
        eprintln!("installing {} in {}", self.conda_package, prefix.display());
        create.args(["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"]);
        workspace::run(create.arg(prefix).arg(self.conda_package))
    }
}

/// A program from the system's packages, which are not this tool's to change.
pub fn from_debian(program: &str) -> Result<PathBuf> {
    on_path(program)
        .with_context(|| format!("{program} is not on PATH; on Debian, install that package"))
}

/// The first line of `program --version`.
pub fn version(program: &Path) -> Result<String> {
    let output = Command::new(program).arg("--version").output();
    let output = output.with_context(|| format!("cannot run {}", program.display()))?;
    Ok(String::from_utf8_lossy(&output.stdout).lines().next().unwrap_or_default().to_owned())
}

fn on_path(program: &str) -> Option<PathBuf> {
    let folders = env::var_os("PATH")?;
    env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file())
}
