//! What Linux knows of a TCP connection.

use std::mem::{MaybeUninit, offset_of};
use std::os::fd::RawFd;
use std::time::Duration;

use libc::tcp_info;
use node::recorder::TcpStatistics;

/// None for a Unix socket, and before Linux 5.4.
#[allow(unsafe_code)]
pub fn of(socket: RawFd) -> Option<TcpStatistics> {
    let (mut info, mut length) = (MaybeUninit::<tcp_info>::zeroed(), size_of::<tcp_info>() as _);
    // SAFETY: the kernel writes at most `length` bytes, which `info` has. It is all integers, and so
    // is valid however many are written.
    let (status, info) = unsafe {
        let (level, place) = (libc::IPPROTO_TCP, info.as_mut_ptr().cast());
        (libc::getsockopt(socket, level, libc::TCP_INFO, place, &mut length), info.assume_init())
    };
    (status == 0 && length as usize > offset_of!(tcp_info, tcpi_snd_wnd)).then(|| TcpStatistics {
        busy: Duration::from_micros(info.tcpi_busy_time),
        receiver_limited: Duration::from_micros(info.tcpi_rwnd_limited),
        segments: info.tcpi_data_segs_out,
        lost_segments: info.tcpi_total_retrans.saturating_sub(info.tcpi_dsack_dups),
        timeout: Duration::from_micros(info.tcpi_rto.into()),
        is_window_closed: info.tcpi_snd_wnd == 0,
        has_unacknowledged: info.tcpi_unacked > 0 || info.tcpi_notsent_bytes > 0,
    })
}
