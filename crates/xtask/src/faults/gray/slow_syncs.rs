//! Delays the syncs of a running process, whatever it is written in.
//!
//! A seccomp filter has the kernel ask us before each sync. Every node is asked about, before the
//! fault and during it, so the cost of asking is on both sides of a comparison.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};
use rustix::event::{PollFd, PollFlags, poll};

pub struct SlowSyncs {
    slow_process: Arc<OnceLock<u32>>,
}

impl SlowSyncs {
    /// For good, on this thread and on the processes that it starts from now on.
    pub fn install(extra: Duration) -> Result<SlowSyncs> {
        let slow_process = Arc::new(OnceLock::new());
        // Started first, so that it is not under the filter, which it must outlast.
        let ((sender, receiver), slow) = (std::sync::mpsc::channel(), slow_process.clone());
        thread::spawn(move || receiver.recv().map(|listener| supervise(listener, &slow, extra)));
        sender.send(Arc::new(filter_syncs().context("cannot install a seccomp filter")?))?;
        Ok(SlowSyncs { slow_process })
    }

    pub fn slow_down(self, process: u32) -> SlowSyncs {
        self.slow_process.get_or_init(|| process);
        self
    }
}

fn filter_syncs() -> io::Result<OwnedFd> {
    let step = |code: u32, k: u32, jt: u8| sock_filter { code: code as u16, jt, jf: 0, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, std::mem::offset_of!(libc::seccomp_data, nr) as u32, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_fsync as u32, 2),
        step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_fdatasync as u32, 1),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_USER_NOTIF, 0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true)?;
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: the kernel only reads `program` and its steps, which outlive the call.
    match unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, so nothing else owns it.
        listener => Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) }),
    }
}

/// Until nothing is left under the filter.
fn supervise(listener: Arc<OwnedFd>, slow_process: &OnceLock<u32>, extra: Duration) {
    loop {
        let mut waiting = [PollFd::new(&listener, PollFlags::IN)];
        if poll(&mut waiting, None).is_ok() && !waiting[0].revents().contains(PollFlags::IN) {
            return;
        }
        let Some(call) = receive(&listener) else { continue };
        let owns_thread = |id| Path::new(&format!("/proc/{id}/task/{}", call.pid)).exists();
        if slow_process.get().is_some_and(owns_thread) {
            let listener = listener.clone();
            thread::spawn(move || {
                thread::sleep(extra);
                allow(&listener, call.id);
            });
        } else {
            allow(&listener, call.id);
        }
    }
}

/// None if the caller was interrupted meanwhile.
fn receive(listener: &OwnedFd) -> Option<libc::seccomp_notif> {
    // SAFETY: the structure is all integers, and is the one that this request fills.
    unsafe {
        let mut call: libc::seccomp_notif = std::mem::zeroed();
        let request = libc::SECCOMP_IOCTL_NOTIF_RECV;
        (libc::ioctl(listener.as_raw_fd(), request, &raw mut call) == 0).then_some(call)
    }
}

/// It fails only if the caller waits no longer.
fn allow(listener: &OwnedFd, id: u64) {
    let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
    let answer = libc::seccomp_notif_resp { id, val: 0, error: 0, flags };
    // SAFETY: the structure is the one that this request reads.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer) };
}
