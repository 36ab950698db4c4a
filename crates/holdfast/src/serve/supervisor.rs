//! What a service manager is told: by a pid file, and by systemd's notifications.

use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::{env, fs};

use node::Settings;
use tracing::warn;

/// It stands for a node that serves.
pub(super) struct Announcement {
    pidfile: Option<PathBuf>,
}

impl Announcement {
    /// Neither failure is a reason not to serve: a stock file names a folder that only root can write.
    pub fn make(settings: &Settings) -> Announcement {
        let pidfile = settings.pidfile.clone().filter(|path| {
            let written = fs::write(path, format!("{}\n", std::process::id()));
            written.inspect_err(|error| warn!("pidfile: cannot write {path:?}: {error}")).is_ok()
        });
        if let Some(socket) = env::var_os("NOTIFY_SOCKET")
            && let Err(error) =
                UnixDatagram::unbound().and_then(|own| own.send_to(b"READY=1", &socket))
        {
            warn!("cannot notify the service manager at {socket:?}: {error}");
        }
        Announcement { pidfile }
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        if let Some(path) = &self.pidfile {
            let _ = fs::remove_file(path);
        }
    }
}
