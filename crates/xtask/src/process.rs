//! A child process that is always stopped, and what the kernel knows of its costs.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::scheduling;
use crate::server::PATIENCE;

const LOG_TAIL_LINES: usize = 20;

pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `command` with its output appended to the file `log`. On Linux the process ends with
    /// the calling thread.
    pub fn start(command: &mut Command, cores: &[usize], log: PathBuf) -> Result<Process> {
        let output = File::options().create(true).append(true).open(&log)?;
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        Process::spawn(command, cores, log)
    }

    /// Like [`Process::start`], but only stderr is logged: [`Process::child`] has the other pipes.
    pub fn start_piped(command: &mut Command, log: PathBuf) -> Result<Process> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(&log)?);
        Process::spawn(command, &[], log)
    }

    fn spawn(command: &mut Command, cores: &[usize], log: PathBuf) -> Result<Process> {
        scheduling::confine(command, cores);
        let child = command.spawn();
        let child = child.with_context(|| format!("cannot start {:?}", command.get_program()))?;
        Ok(Process { child, log })
    }

    #[cfg(target_os = "linux")]
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn child(&mut self) -> &mut Child {
        &mut self.child
    }

    /// SIGKILL, and waits until the process is gone.
    pub fn kill(&mut self) {
        // Both fail only if it is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// SIGTERM, after which it must end well.
    pub fn stop(&mut self) -> Result<()> {
        kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        let ended = || Ok(self.child.try_wait()?);
        let status = wait_for("the process to end", PATIENCE, Duration::from_millis(10), ended)?;
        ensure!(status.success(), "the process failed ({status}){}", self.log_tail());
        Ok(())
    }

    pub fn pause(&self) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), Signal::STOP)?)
    }

    pub fn resume(&self) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), Signal::CONT)?)
    }

    /// Fails, quoting the log, if the process has ended.
    pub fn ensure_running(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            None => Ok(()),
            Some(status) => bail!("the process ended ({status}){}", self.log_tail()),
        }
    }

    /// The end of the log, to append to an error.
    pub fn log_tail(&self) -> String {
        let log = fs::read(&self.log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let skipped = log.lines().count().saturating_sub(LOG_TAIL_LINES);
        log.lines().skip(skipped).flat_map(|line| ["\n  | ", line]).collect()
    }

    /// User and system time, of all threads.
    pub fn cpu_time(&self) -> Result<Duration> {
        let stat = proc_file(self.child.id(), "stat")?;
        let ticks = cpu_ticks(&stat).with_context(|| format!("no CPU times in {stat:?}"))?;
        Ok(Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()))
    }

    /// A counter of `/proc/PID/io`.
    pub fn io(&self, name: &str) -> Result<u64> {
        let counters = proc_file(self.child.id(), "io")?;
        let value = counters.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        Ok(value.with_context(|| format!("the kernel does not count {name}"))?.parse()?)
    }

    pub fn peak_resident_bytes(&self) -> Result<u64> {
        size_bytes(&proc_file(self.child.id(), "status")?, "VmHWM:").context("the process ended")
    }

    /// Resident memory, with the pages that forked children do not share.
    pub fn resident_bytes(&self) -> Result<u64> {
        let id = self.child.id();
        let own = size_bytes(&proc_file(id, "status")?, "VmRSS:").context("the process ended")?;
        let children = proc_file(id, &format!("task/{id}/children"))?;
        // A child may end between the two reads, and then holds nothing.
        let copied = children.split_whitespace().filter_map(|child| {
            size_bytes(&proc_file(child.parse().ok()?, "smaps_rollup").ok()?, "Private_Dirty:")
        });
        Ok(own + copied.sum::<u64>())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Calls `attempt` every `interval` until it gives a value or an error.
pub fn wait_for<T>(
    what: &str,
    patience: Duration,
    interval: Duration,
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let start = Instant::now();
    while start.elapsed() < patience {
        if let Some(value) = attempt().with_context(|| format!("while waiting for {what}"))? {
            return Ok(value);
        }
        thread::sleep(interval);
    }
    Err(anyhow!("waited {patience:?} for {what}"))
}

fn proc_file(id: u32, name: &str) -> Result<String> {
    let path = format!("/proc/{id}/{name}");
    fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))
}

fn cpu_ticks(stat: &str) -> Option<u64> {
    // The second field is the program's name, which may hold spaces and brackets.
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace().skip(11);
    Some(fields.next()?.parse::<u64>().ok()? + fields.next()?.parse::<u64>().ok()?)
}

fn size_bytes(listing: &str, field: &str) -> Option<u64> {
    let size = listing.lines().find_map(|line| line.strip_prefix(field))?;
    Some(size.trim().strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_time_is_user_plus_system_whatever_the_program_is_called() {
        let stat = "7 (a) b (c) S 1 7 7 0 -1 4194304 900 0 3 0 120 34 5000 6000 20 0 4 0";
        assert_eq!(cpu_ticks(stat), Some(154));
    }

    #[test]
    fn a_dropped_process_is_gone() {
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("log");
        let process = Process::start(Command::new("sleep").arg("60"), &[], log).unwrap();
        let id = Pid::from_child(&process.child);
        assert!(rustix::process::test_kill_process(id).is_ok());
        drop(process);
        assert!(rustix::process::test_kill_process(id).is_err());
    }
}
