//! Delays packets between hosts by carrying them through this process. `tc netem` would do the
//! same, but many kernels are built without it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::trio::SIZE;
use crate::faults::network::Network;

/// How soon a carrier notices that its line is gone.
const POLL_PERIOD: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// When it is dropped its devices go, and with them their routes.
pub struct DelayLine {
    _devices: Vec<Arc<File>>,
}

impl DelayLine {
    /// Adds `delay` to each direction between `host` and every other, open connections included.
    pub fn around(host: usize, network: &Network, delay: Duration) -> Result<DelayLine> {
        let mut devices = Vec::new();
        for other in (0..SIZE).filter(|&other| other != host) {
            let ends = [(host, other), (other, host)];
            let open = |(at, to)| network.on(at, || open_device(&format!("delay{to}")));
            let (near, far) = (open(ends[0])?, open(ends[1])?);
            carry(&near, &far, delay);
            carry(&far, &near, delay);
            devices.extend([near, far]);
            for (at, to) in ends {
                network.route(at, to, &format!("delay{to}"))?;
            }
        }
        Ok(DelayLine { _devices: devices })
    }
}

/// A TUN device in this thread's namespace.
#[allow(unsafe_code)]
fn open_device(name: &str) -> Result<Arc<File>> {
    let device = File::options().read(true).write(true).open("/dev/net/tun");
    let device = device.context("cannot open /dev/net/tun")?;
    // SAFETY: zeros are a valid request.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte as _);
    request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as i16;
    // SAFETY: the structure is the one that this request reads and fills.
    match unsafe { libc::ioctl(device.as_raw_fd(), libc::TUNSETIFF, &raw mut request) } {
        0 => Ok(Arc::new(device)),
        _ => Err(io::Error::last_os_error()).context("cannot make a TUN device"),
    }
}

fn carry(from: &Arc<File>, to: &Arc<File>, delay: Duration) {
    let (from, to, (sender, packets)) = (Arc::downgrade(from), Arc::downgrade(to), mpsc::channel());
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Some(length) = read(&from, &mut buffer) {
            if length > 0
                && sender.send((Instant::now() + delay, buffer[..length].to_vec())).is_err()
            {
                break;
            }
        }
    });
    thread::spawn(move || {
        for (due, packet) in packets {
            thread::sleep(Instant::saturating_duration_since(&due, Instant::now()));
            // A device that is not up yet loses the packet, as a network may.
            let _ = to.upgrade().map(|to| (&*to).write(&packet));
        }
    });
}

/// The length of the next packet, or 0 if none came for a while. None once the device is gone.
fn read(device: &Weak<File>, buffer: &mut [u8]) -> Option<usize> {
    let device = device.upgrade()?;
    match poll(&mut [PollFd::new(&device, PollFlags::IN)], Some(&POLL_PERIOD)) {
        Ok(1) => (&*device).read(buffer).ok(),
        _ => Some(0),
    }
}
