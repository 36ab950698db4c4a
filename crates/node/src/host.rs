//! What a node needs of the machine that it runs on.

use std::io;
use std::path::Path;
use std::time::Duration;

use consensus::{Membership, Moment, NodeId};

use crate::recorder::TcpStatistics;
use crate::{Endpoints, PeerMessage, Settings};

/// For `INFO`.
#[derive(Clone, Debug, Default)]
pub struct ProcessStats {
    pub process_id: u32,
    pub io_backend: &'static str,
    pub resident_bytes: u64,
    pub user_cpu: Duration,
    pub system_cpu: Duration,
    pub bytes_from_peers: u64,
}

pub trait Host: Send + Sync {
    /// Time since the Unix epoch. It may jump either way.
    fn wall_clock(&self) -> Duration;

    fn now(&self) -> Moment;

    /// Lets other threads have the core for a moment, amid background work that cannot end its step.
    fn give_way(&self, _time: Duration) {}

    /// Never waits. The message may be lost, but is not doubled or overtaken within its lane.
    fn send(&self, to: NodeId, message: PeerMessage);

    /// Called with each new membership, which says where its members are reached.
    fn membership_changed(&self, membership: &Membership);

    /// Called after each `CONFIG SET`.
    fn settings_changed(&self, _settings: &Settings) {}

    /// A client asked for a clean stop.
    fn request_stop(&self);

    fn process_stats(&self) -> ProcessStats;

    /// The processor time that the calling thread has had.
    fn thread_cpu_time(&self) -> Option<Duration> {
        None
    }

    /// Of an open connection, on the thread that serves it.
    fn tcp_statistics(&self, _connection: &Endpoints) -> Option<TcpStatistics> {
        None
    }

    /// The size of the process in memory without its code, cheaply. Where that is unknown,
    /// `maxmemory` bounds only data.
    fn resident_bytes(&self) -> u64 {
        0
    }

    /// None unless the process's logs share their syncs.
    fn shared_syncs(&self) -> Option<storage::SyncCounts> {
        None
    }

    /// Gives the system back what the calling thread has freed.
    fn release_memory(&self) {}

    /// With chance that is fit for secrets.
    fn fill_unguessably(&self, bytes: &mut [u8]);

    /// For a small file that a setting names.
    fn read_file(&self, _path: &Path) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Likewise. After a crash it holds all of the old contents or all of the new.
    fn replace_file(&self, _path: &Path, _contents: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Reads the files for TLS anew. After an error, the earlier ones stay in use.
    fn load_certificates(&self, _settings: &Settings) -> Result<(), String> {
        Ok(())
    }

    /// Shows the simulator the effects of records that are about to be applied.
    #[cfg(feature = "simulation")]
    fn observe_replay(&self, _records: &[&[u8]]) {}

    /// Shows it slots that have just been ceded or adopted.
    #[cfg(feature = "simulation")]
    fn observe_handover(&self, _handover: &crate::Handover) {}
}
