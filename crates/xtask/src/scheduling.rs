//! Pins threads and children to cores, and ties a child's life to ours. Only Linux can do either.

pub use platform::{confine, pin_this_thread, usable_cores};

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
mod platform {
    use std::io;
    use std::os::unix::process::CommandExt;
    use std::process::Command;

    use rustix::process::{Signal, set_parent_process_death_signal};
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

    pub fn usable_cores() -> io::Result<Vec<usize>> {
        let usable = sched_getaffinity(None)?;
        Ok((0..CpuSet::MAX_CPU).filter(|&core| usable.is_set(core)).collect())
    }

    /// Threads and children that start later inherit the core.
    pub fn pin_this_thread(core: usize) -> io::Result<()> {
        Ok(sched_setaffinity(None, &set_of(&[core]))?)
    }

    /// The child will run on `cores` (on ours, if that is empty), and be killed when the thread
    /// that spawns it ends, even by a signal or an abort that runs no destructor.
    pub fn confine(command: &mut Command, cores: &[usize]) {
        let cores = (!cores.is_empty()).then(|| set_of(cores));
        let in_child = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            Ok(cores.as_ref().map_or(Ok(()), |cores| sched_setaffinity(None, cores))?)
        };
        // SAFETY: between fork and exec the closure makes two system calls. It takes no lock and
        // allocates nothing.
        unsafe { command.pre_exec(in_child) };
    }

    fn set_of(cores: &[usize]) -> CpuSet {
        let mut set = CpuSet::new();
        cores.iter().for_each(|&core| set.set(core));
        set
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use std::io;
    use std::process::Command;

    pub fn usable_cores() -> io::Result<Vec<usize>> {
        Err(unsupported())
    }

    pub fn pin_this_thread(_core: usize) -> io::Result<()> {
        Err(unsupported())
    }

    pub fn confine(_command: &mut Command, _cores: &[usize]) {}

    fn unsupported() -> io::Error {
        io::Error::new(io::ErrorKind::Unsupported, "pinning to cores needs Linux")
    }
}
