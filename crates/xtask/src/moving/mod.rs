//! The suites that move data in and out: against real Valkey, Redis and SeaweedFS servers.
//!
//! Each has [`writes`] of every type run beside it, and ends by comparing [`contents`].

mod backups;
mod contents;
mod live;
mod seaweed;
mod writes;

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

pub use self::backups::run as run_backups;
pub use self::live::run as run_live;

const POLL: Duration = Duration::from_millis(20);

/// Runs a tool that must succeed, and quotes it if it does not.
fn succeed(command: &mut Command) -> Result<()> {
    let name = format!("{:?} {:?}", command.get_program(), Vec::from_iter(command.get_args()));
    let output = command.stdin(Stdio::null()).output().with_context(|| name.clone())?;
    ensure!(output.status.success(), "{name}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
