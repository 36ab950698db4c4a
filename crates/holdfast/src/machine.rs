//! The real clocks, randomness and process, as a node's [`Host`].

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use consensus::{ClusterId, Identity, Membership, Moment, NodeId};
use keyspace::{HashSeed, UnixMillis};
use node::{Host, PeerMessage, ProcessStats, Settings};
use rustix::time::{ClockId, clock_gettime};

use crate::peers::Links;
use crate::resident::Resident;
use crate::serve::Event;
use crate::tls::Certificates;

/// A lease must run out while the machine sleeps, and Linux's monotonic clock stands still then.
#[cfg(target_os = "linux")]
const CLOCK: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const CLOCK: ClockId = ClockId::Monotonic;

pub struct Machine {
    pub links: Arc<Links>,
    pub certificates: Arc<Certificates>,
    pub events: Sender<Event>,
    pub io_backend: &'static str,
    pub disk: Option<Arc<dyn storage::Disk>>,
}

impl Host for Machine {
    fn wall_clock(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    fn now(&self) -> Moment {
        let time = clock_gettime(CLOCK);
        Moment(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
    }

    fn give_way(&self, time: Duration) {
        std::thread::sleep(time);
    }

    fn send(&self, to: NodeId, message: PeerMessage) {
        self.links.send(to, message);
    }

    fn membership_changed(&self, membership: &Membership) {
        self.links
            .record(membership.members.iter().map(|member| (member.id, &member.peer_address)));
    }

    fn settings_changed(&self, settings: &Settings) {
        crate::logging::adjust(settings);
        crate::purger::fit_pages_to(settings.maxmemory.0);
    }

    fn request_stop(&self) {
        // With no receiver, the node is stopping already.
        let _ = self.events.send(Event::Stop("SHUTDOWN"));
    }

    fn fill_unguessably(&self, bytes: &mut [u8]) {
        getrandom::fill(bytes).expect("the system has a source of randomness");
    }

    fn read_file(&self, path: &Path) -> io::Result<Vec<u8>> {
        crate::small_file::read(path)
    }

    fn replace_file(&self, path: &Path, contents: &[u8]) -> io::Result<()> {
        // A link is followed, and stays.
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        replace_file(&path, |file| Ok(file.write_all(contents)?))
            .map_err(|error| io::Error::other(error.root_cause().to_string()))
    }

    fn load_certificates(&self, settings: &Settings) -> Result<(), String> {
        self.certificates.load(settings).map_err(|error| format!("{error:#}"))
    }

    fn thread_cpu_time(&self) -> Option<Duration> {
        clock_gettime(ClockId::ThreadCPUTime).try_into().ok()
    }

    #[cfg(target_os = "linux")]
    fn tcp_statistics(
        &self,
        connection: &node::Endpoints,
    ) -> Option<node::recorder::TcpStatistics> {
        crate::sockets::statistics::of(connection.descriptor)
    }

    fn resident_bytes(&self) -> u64 {
        Resident::now().own_bytes
    }

    fn shared_syncs(&self) -> Option<storage::SyncCounts> {
        self.disk.as_ref()?.shared_syncs()
    }

    fn release_memory(&self) {
        mimalloc::collect(true);
    }

    fn process_stats(&self) -> ProcessStats {
        // Without /proc these stay zero. Fields are counted from after the command's name.
        let stat = std::fs::read_to_string("/proc/self/stat").unwrap_or_default();
        let fields = Vec::from_iter(stat.rsplit(") ").next().unwrap_or_default().split(' '));
        let field = |number: usize| {
            fields.get(number - 3).and_then(|text| text.parse::<u64>().ok()).unwrap_or(0)
        };
        let time = |ticks: u64| {
            Duration::from_micros(ticks * 1_000_000 / rustix::param::clock_ticks_per_second())
        };
        ProcessStats {
            process_id: std::process::id(),
            io_backend: self.io_backend,
            resident_bytes: Resident::now().bytes,
            user_cpu: time(field(14)),
            system_cpu: time(field(15)),
            bytes_from_peers: self.links.received_bytes.load(Relaxed),
        }
    }
}

/// Unguessable bytes.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

/// An unguessable number that is not zero.
pub fn random_id() -> u64 {
    u64::from_le_bytes(random_bytes()).max(1)
}

/// The identity of a node that founds its group.
pub fn founder() -> Identity {
    let (cluster, node) = (ClusterId(random_id()), NodeId(random_id()));
    Identity { cluster, node, seed: HashSeed::new(random_bytes()), starts: 0, contacts: Vec::new() }
}

pub fn unix_now() -> UnixMillis {
    UnixMillis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64)
}

/// Puts what `write` writes at `path`, whole and durably or not at all, for its owner alone.
pub fn replace_file(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let replace = || {
        ensure!(!path.exists() || path.is_file(), "it is not a regular file");
        let path = std::path::absolute(path)?;
        let folder = path.parent().context("it names no file")?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        write(file.as_file_mut())?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        Ok(File::open(folder)?.sync_all()?)
    };
    replace().with_context(|| format!("{path:?} was not written"))
}

/// `HOST:PORT`, with brackets around an IPv6 address.
pub fn address(host: &str, port: u16) -> String {
    match host.trim_matches(['[', ']']) {
        host if host.contains(':') => format!("[{host}]:{port}"),
        host => format!("{host}:{port}"),
    }
}

/// Starts a named thread.
pub fn spawn(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> std::io::Result<std::thread::JoinHandle<()>> {
    std::thread::Builder::new().name(name.to_owned()).spawn(work)
}
