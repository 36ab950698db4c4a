//! The checkout: its folders, and the tools that are run in it.

use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

pub fn root() -> &'static Path {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    package.ancestors().nth(2).expect("this package is two folders below the root")
}

pub fn target() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// A folder that is removed when dropped. The system's temporary folder will not do: it is often
/// in memory, where an fsync is free.
pub fn scratch() -> Result<TempDir> {
    let parent = target().join("scratch");
    fs::create_dir_all(&parent)
        .and_then(|()| TempDir::new_in(&parent))
        .with_context(|| format!("cannot make a folder in {}", parent.display()))
}

/// Runs a tool to its end. Its output goes to stderr, as stdout is for results.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command.stdin(Stdio::null()).stdout(io::stderr()).status();
    let status = status.with_context(|| format!("cannot run {:?}", command.get_program()))?;
    ensure!(status.success(), "{command:?} failed: {status}");
    Ok(())
}

/// Builds the Go module in the checkout's folder `module`, and gives the program's path.
pub fn build_go(module: &str) -> Result<PathBuf> {
    let program = target().join("go").join(module);
    let mut build = Command::new("go");
    build.args(["build", "-buildvcs=false", "-o"]).arg(&program);
    run(build.current_dir(root().join(module)))?;
    Ok(program)
}

/// Which Holdfast to run.
#[derive(clap::Args)]
pub struct Build {
    /// Run this program instead of building Holdfast in release mode
    #[arg(long, value_name = "PATH")]
    holdfast: Option<PathBuf>,
}

impl Build {
    pub fn program(&self) -> Result<PathBuf> {
        if let Some(program) = &self.holdfast {
            ensure!(program.is_file(), "--holdfast: {} is not a file", program.display());
            return Ok(path::absolute(program)?);
        }
        let mut build = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        // `cargo run` describes this package in variables that build scripts watch. Passing them
        // on would rebuild dependencies after every plain `cargo build`.
        for (name, _) in env::vars_os() {
            let text = name.to_string_lossy();
            if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
                build.env_remove(&name);
            }
        }
        run(build.args(["build", "--release", "--package", "holdfast"]).current_dir(root()))?;
        Ok(target().join("release/holdfast"))
    }
}
