//! One Holdfast, Valkey, Kvrocks or memcached server, on free loopback ports and a folder of its own.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use client::{Client, Frame};
use tempfile::TempDir;

use crate::process::{Process, wait_for};
use crate::workspace;

/// How long a server may take to start, or to answer.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Short, because restarts are timed.
const READY_POLL: Duration = Duration::from_millis(2);

const DUMP: &str = "dump.rdb";

#[derive(Clone, Copy)]
enum Product {
    Holdfast,
    Valkey,
    Kvrocks,
    Memcached,
}

/// How to start a server.
#[derive(Clone)]
pub struct Launch {
    product: Product,
    program: PathBuf,
    flags: Vec<String>,
    cores: Vec<usize>,
    spare_port: Option<&'static str>,
    /// The list of members of a control group.
    cgroup: Option<PathBuf>,
}

impl Launch {
    pub fn holdfast(program: &Path) -> Launch {
        Launch::new(Product::Holdfast, program).flag("admin-port", 0)
    }

    /// Valkey without persistence.
    pub fn valkey(program: &Path) -> Launch {
        Launch::new(Product::Valkey, program).flag("save", "")
    }

    /// Kvrocks without a log, and with caches that suit this much memory.
    pub fn kvrocks(program: &Path, memory_mib: u64) -> Launch {
        Launch::new(Product::Kvrocks, program)
            .flag("rocksdb.write_options.disable_wal", "yes")
            .flag("rocksdb.block_cache_size", memory_mib / 3)
            .flag("rocksdb.write_buffer_size", memory_mib / 16)
            .flag("rocksdb.max_write_buffer_number", 2)
    }

    /// memcached with one worker, and room for all that is sent. It runs as root only if told to.
    pub fn memcached(program: &Path) -> Launch {
        let launch = Launch::new(Product::Memcached, program).flag("user", "root");
        launch.flag("threads", 1).flag("memory-limit", 1024)
    }

    /// Gives `setting` a free port.
    pub fn with_port(self, setting: &'static str) -> Launch {
        Launch { spare_port: Some(setting), ..self }
    }

    fn new(product: Product, program: &Path) -> Launch {
        Launch {
            product,
            program: program.to_owned(),
            flags: Vec::new(),
            cores: Vec::new(),
            spare_port: None,
            cgroup: None,
        }
    }

    pub fn flag(mut self, name: &str, value: impl ToString) -> Launch {
        self.flags.extend([format!("--{name}"), value.to_string()]);
        self
    }

    pub fn pinned(self, cores: &[usize]) -> Launch {
        Launch { cores: cores.to_vec(), ..self }
    }

    /// In the control group with this list of members.
    pub fn within(self, members: PathBuf) -> Launch {
        Launch { cgroup: Some(members), ..self }
    }

    /// Returns once the server answers PING with PONG.
    pub fn start(&self) -> Result<Server> {
        self.start_at(Ipv4Addr::LOCALHOST.into())
    }

    pub fn start_at(&self, host: IpAddr) -> Result<Server> {
        self.start_in(host, |_| Ok(())).map(|(server, _)| server)
    }

    /// Starts on a directory that holds only this RDB file. Also gives the time from start to PONG.
    pub fn start_on(&self, dump: &Path) -> Result<(Server, Duration)> {
        self.start_after(|data| Ok(fs::hard_link(dump, data.join(DUMP))?))
    }

    /// Likewise, on a directory that `fill` has filled.
    pub fn start_after(
        &self,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<(Server, Duration)> {
        self.start_in(Ipv4Addr::LOCALHOST.into(), fill)
    }

    /// The program, for a subcommand, with nothing of the caller's environment.
    pub fn tool(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.env_clear();
        command
    }

    fn start_in(
        &self,
        host: IpAddr,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<(Server, Duration)> {
        let folder = workspace::scratch()?;
        let data = folder.path().join("data");
        fs::create_dir(&data)?;
        fill(&data)?;
        let [address, peer, spare] =
            free_addresses()?.map(|free| SocketAddr::new(host, free.port()));
        let mut launch = self.clone().flag("port", address.port());
        launch = match self.product {
            Product::Memcached => launch.flag("listen", host),
            _ => launch.flag("bind", host).flag("dir", data.display()),
        };
        if let Product::Holdfast = self.product {
            launch = launch.flag("peer-port", peer.port());
            if !host.is_loopback() {
                launch = launch.flag("protected-mode", "no");
            }
        }
        if let Some(setting) = self.spare_port {
            launch = launch.flag(setting, spare.port());
        }
        let start = Instant::now();
        let mut server = Server {
            process: launch.spawn(&folder)?,
            launch,
            address,
            peer_port: peer.port(),
            spare,
            folder,
        };
        server.wait_until_ready()?;
        Ok((server, start.elapsed()))
    }

    fn spawn(&self, folder: &TempDir) -> Result<Process> {
        let mut command = Command::new(&self.program);
        if let Some(members) = &self.cgroup {
            // It joins before it starts, so that all its memory counts.
            command = Command::new("sh");
            command.args(["-c", r#"echo $$ > "$0" && exec "$@""#]).arg(members).arg(&self.program);
        }
        // Holdfast reads settings from these, and a run must not depend on the caller's.
        for (name, _) in env::vars_os() {
            if name.to_string_lossy().starts_with("HOLDFAST_") {
                command.env_remove(name);
            }
        }
        Process::start(command.args(&self.flags), &self.cores, folder.path().join("output"))
    }
}

/// A server that is killed, and whose files are removed, when this is dropped.
pub struct Server {
    // Before `folder`, so that it is dropped first.
    pub process: Process,
    pub address: SocketAddr,
    pub peer_port: u16,
    spare: SocketAddr,
    launch: Launch,
    folder: TempDir,
}

impl Server {
    pub fn connect(&self) -> Result<Client> {
        Client::connect(self.address, PATIENCE)
            .with_context(|| format!("cannot reach {}{}", self.address, self.process.log_tail()))
    }

    /// The file that Valkey's `SAVE` writes.
    pub fn dump(&self) -> PathBuf {
        self.folder.path().join("data").join(DUMP)
    }

    /// Where it serves what Holdfast's `setting` turns on.
    pub fn address_of(&self, setting: &str) -> Result<SocketAddr> {
        match self.launch.product {
            Product::Memcached => Ok(self.address),
            _ if self.launch.spare_port == Some(setting) => Ok(self.spare),
            _ => bail!("the server was started without {setting}"),
        }
    }

    /// A numeric field of `INFO consensus`.
    pub fn consensus_number(&self, field: &str) -> Result<u64> {
        let value = self.connect()?.info("consensus")?.remove(field);
        Ok(value.with_context(|| format!("INFO consensus has no {field}"))?.parse()?)
    }

    /// Kills the server and starts it on the same files. Gives the time from start to PONG.
    pub fn restart(&mut self) -> Result<Duration> {
        self.process.kill();
        let start = Instant::now();
        self.respawn()?;
        self.wait_until_ready()?;
        Ok(start.elapsed())
    }

    /// Where its files are.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// It takes effect at the next start.
    pub fn add_flag(&mut self, name: &str, value: impl ToString) {
        self.launch = self.launch.clone().flag(name, value);
    }

    /// Starts a killed server again, and does not wait for it.
    pub fn respawn(&mut self) -> Result<()> {
        self.process = self.launch.spawn(&self.folder)?;
        Ok(())
    }

    pub fn wait_until_ready(&mut self) -> Result<()> {
        let what = format!("{} to answer PING", self.launch.program.display());
        let mut link = None;
        wait_for(&what, PATIENCE, READY_POLL, || {
            self.process.ensure_running()?;
            let client = link.take().or_else(|| Client::connect(self.address, PATIENCE).ok());
            let Some(mut client) = client else { return Ok(None) };
            if let Product::Memcached = self.launch.product {
                return Ok(Some(()));
            }
            let Ok(reply) = client.call(&["PING"]) else { return Ok(None) };
            link = Some(client);
            Ok((reply.text() == Some("PONG")).then_some(()))
        })
    }
}

/// Runs a command that must succeed.
pub fn demand(client: &mut Client, words: &[&str]) -> Result<Frame> {
    match client.call(words).with_context(|| words.join(" "))? {
        Frame::Error(error) => bail!("{}: {error}", words.join(" ")),
        reply => Ok(reply),
    }
}

/// Distinct loopback addresses that nothing listened on a moment ago.
pub fn free_addresses<const N: usize>() -> Result<[SocketAddr; N]> {
    let mut addresses = [SocketAddr::from((Ipv4Addr::LOCALHOST, 0)); N];
    let mut held = Vec::new();
    for address in &mut addresses {
        let listener = TcpListener::bind(*address).context("no loopback port is free")?;
        *address = listener.local_addr()?;
        held.push(listener);
    }
    Ok(addresses)
}
