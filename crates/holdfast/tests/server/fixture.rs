//! Servers that are always stopped, and short ways to talk to them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::net::TcpListener;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use client::{Client, Frame};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub const NO_AUTH: &str = "-NOAUTH Authentication required.";
const PATIENCE: Duration = Duration::from_secs(30);

#[track_caller]
pub fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_done() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Below the range that outgoing connections draw from, so that it stays free across a restart.
pub fn free_port() -> u16 {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let next =
        || std::process::id().wrapping_mul(997) % 12_000 + TRIED.fetch_add(1, Ordering::Relaxed);
    // A listener of our own would live on in a child that another test is just forking.
    std::iter::repeat_with(|| 20_000 + (next() % 12_000) as u16)
        .find(|&port| std::net::TcpStream::connect(("127.0.0.1", port)).is_err())
        .expect("the search is endless")
}

/// Holds a port, as another program would.
pub fn occupy(port: u16) -> TcpListener {
    TcpListener::bind(("127.0.0.1", port)).unwrap()
}

/// The binary, with none of the caller's settings.
pub fn holdfast() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_holdfast"));
    command.env_clear().stdin(Stdio::null());
    command
}

/// Runs a subcommand. Gives its output, or the one line with which it failed.
pub fn run(words: &[&str]) -> Result<String, String> {
    let output = holdfast().args(words).output().unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    if output.status.success() {
        return Ok(String::from_utf8(output.stdout).unwrap());
    }
    assert_eq!((output.status.code(), errors.lines().count()), (Some(1), 1), "{errors}");
    Err(errors)
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "no {part:?} in {:?}", text.as_ref());
}

pub struct Server {
    pub port: u16,
    pub peer_port: u16,
    /// Separated by spaces. They come last, and so override the usual ones.
    pub flags: String,
    pub home: TempDir,
    child: Option<Child>,
}

impl Server {
    /// A server that has not been started.
    pub fn new(flags: &str) -> Server {
        let home = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        Server {
            port: free_port(),
            peer_port: free_port(),
            flags: flags.to_owned(),
            home,
            child: None,
        }
    }

    pub fn running(flags: &str) -> Server {
        let mut server = Server::new(flags);
        server.start();
        server
    }

    pub fn dir(&self) -> PathBuf {
        self.home.path().join("data")
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn command(&self) -> Command {
        let mut command = holdfast();
        command.current_dir(&self.home).args(["--dir", "data", "--admin-port", "0"]);
        command.args([
            "--port",
            &self.port.to_string(),
            "--peer-port",
            &self.peer_port.to_string(),
        ]);
        command.args(["--threads", "2"]).args(self.flags.split_whitespace());
        command
    }

    pub fn spawn(&mut self, mut command: Command) {
        command.stderr(File::create(self.home.path().join("log")).unwrap());
        if let Some(mut killed) = self.child.replace(command.spawn().unwrap()) {
            killed.wait().unwrap();
        }
    }

    pub fn start(&mut self) {
        self.spawn(self.command());
        self.wait_until_ready();
    }

    pub fn wait_until_ready(&mut self) {
        wait_until("the server answers PING", || {
            assert_eq!(self.child.as_mut().unwrap().try_wait().unwrap(), None, "it ended");
            let reply =
                Client::connect(self.address(), PATIENCE).and_then(|mut c| c.call(&["PING"]));
            reply.is_ok_and(|reply| ["PONG", NO_AUTH].contains(&&*show(&reply)))
        });
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.child.as_ref().unwrap()), signal).unwrap();
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        wait_until("the server ends", || {
            self.child.as_mut().unwrap().try_wait().unwrap().is_some()
        });
        self.child.take().unwrap().wait().unwrap()
    }

    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.wait_for_exit();
    }

    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.wait_for_exit().success());
    }

    /// Kills it, and starts it without waiting for the old process to be gone.
    pub fn crash_and_start(&mut self) {
        self.signal(Signal::KILL);
        self.start();
    }

    /// A start that must fail with one line, which it gives, and change no file.
    #[track_caller]
    pub fn refusal(&mut self) -> String {
        let before = self.files();
        self.spawn(self.command());
        let (status, log) = (self.wait_for_exit(), self.log());
        assert_eq!((status.code(), log.lines().count()), (Some(1), 1), "{log}");
        assert_eq!(self.files(), before);
        log
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap_or_default()
    }

    /// The checksum of each file in the data directory.
    pub fn files(&self) -> BTreeMap<String, u32> {
        let entries = fs::read_dir(self.dir()).into_iter().flatten().map(Result::unwrap);
        let checksum = |path| crc32fast::hash(&fs::read(path).unwrap());
        entries
            .map(|entry| (entry.file_name().into_string().unwrap(), checksum(entry.path())))
            .collect()
    }

    /// The first data file whose name starts with `prefix`.
    pub fn file(&self, prefix: &str) -> Option<PathBuf> {
        let names = fs::read_dir(self.dir()).unwrap().map(|entry| entry.unwrap().file_name());
        let first = names.filter(|name| name.to_str().unwrap().starts_with(prefix)).min()?;
        Some(self.dir().join(first))
    }

    pub fn connect(&self) -> Client {
        Client::connect(self.address(), PATIENCE).unwrap()
    }

    /// `credentials` are the arguments of AUTH.
    #[track_caller]
    pub fn log_in(&self, credentials: &str) -> Client {
        let mut client = self.connect();
        assert_eq!(client.ask(&format!("AUTH {credentials}")), "OK");
        client
    }

    /// Asks on a connection of its own.
    pub fn ask(&self, request: &str) -> String {
        self.connect().ask(request)
    }

    pub fn info(&self, section: &str, field: &str) -> String {
        self.connect().info(section).unwrap().remove(field).expect("INFO has the field")
    }

    pub fn number(&self, section: &str, field: &str) -> u64 {
        self.info(section, field).parse().unwrap()
    }

    /// Runs a subcommand that asks this server.
    pub fn operate(&self, words: &str) -> Result<String, String> {
        run(&Vec::from_iter(words.split(' ').chain(["--port", &self.port.to_string()])))
    }

    /// Runs a subcommand on this server's directory.
    pub fn offline(&self, words: &str) -> Result<String, String> {
        run(&Vec::from_iter(words.split(' ').chain(["--dir", self.dir().to_str().unwrap()])))
    }

    pub fn write_keys(&self, numbers: Range<u32>) {
        let mut client = self.connect();
        numbers.clone().for_each(|n| client.queue(&["SET", &format!("key:{n}"), &value(n)]));
        numbers.for_each(|_| assert_eq!(client.next(), "OK"));
    }

    /// After READONLY, so that a follower shows its own copy.
    #[track_caller]
    pub fn assert_keys(&self, numbers: Range<u32>) {
        let mut client = self.connect();
        assert_eq!(client.ask("READONLY"), "OK");
        numbers.clone().for_each(|n| client.queue(&["GET", &format!("key:{n}")]));
        for number in numbers {
            assert_eq!(client.next(), value(number));
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
        if std::thread::panicking() {
            eprintln!("log of {}:\n{}", self.address(), self.log());
        }
    }
}

fn value(number: u32) -> String {
    format!("{number:0100}")
}

/// Bytes in which any shift or repeat shows.
pub fn big_value(bytes: u32) -> Vec<u8> {
    (0..bytes / 4).flat_map(u32::to_le_bytes).collect()
}

pub fn flip_bit(path: &Path, offset: u64) {
    let (file, mut byte) = (File::options().read(true).write(true).open(path).unwrap(), [0]);
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[byte[0] ^ 1], offset).unwrap();
}

/// Three voters. The founder comes first, and the others were told to join it.
pub fn group(flags: &str) -> Vec<Server> {
    let mut nodes = vec![Server::running(flags)];
    for _ in 0..2 {
        nodes.push(Server::running(&format!("{flags} --join {}", nodes[0].address())));
    }
    settle(&mut nodes, 3);
    nodes
}

/// Waits until all of `nodes` count `voters` and follow one of them, and moves that one to the front.
#[track_caller]
pub fn settle(nodes: &mut [Server], voters: usize) {
    let mut leader = None;
    wait_until("the group has settled", || {
        let views =
            Vec::from_iter(nodes.iter().map(|node| node.connect().info("consensus").unwrap()));
        leader = views.iter().position(|view| view["state"] == "leader");
        let is_sound = |view: &BTreeMap<String, String>| {
            let members =
                Vec::from_iter(view.iter().filter(|(name, _)| name.starts_with("member")));
            let reachable = members.iter().filter(|(_, line)| line.contains("reachable=1"));
            view["voters"] == voters.to_string()
                && members.iter().any(|(_, line)| line.contains(&view["node_id"]))
                && reachable.count() >= nodes.len()
                && leader.is_some_and(|at| view["leader"] == views[at]["leader"])
        };
        views.iter().all(is_sound)
    });
    nodes.swap(0, leader.unwrap());
}

/// Replies as short text: a string as it is, `-` before an error, `nil`, and `[a b]`.
pub trait Talk {
    /// The request is written as at the prompt of `redis-cli`.
    fn ask(&mut self, request: &str) -> String;
    fn next(&mut self) -> String;
    fn send(&mut self, bytes: impl AsRef<[u8]>);
    /// All that arrives until the server closes the connection.
    fn rest(&mut self) -> String;
}

impl Talk for Client {
    fn ask(&mut self, request: &str) -> String {
        self.queue(&wire::split_words(request.as_bytes()).expect("the quotes are balanced"));
        self.next()
    }

    fn next(&mut self) -> String {
        show(&self.receive().unwrap())
    }

    fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.stream().write_all(bytes.as_ref()).unwrap();
    }

    fn rest(&mut self) -> String {
        let mut bytes = Vec::new();
        if let Err(error) = self.stream().read_to_end(&mut bytes) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

pub fn show(frame: &Frame) -> String {
    let list = |items: Vec<String>| format!("[{}]", items.join(" "));
    match frame {
        Frame::Error(text) => format!("-{text}"),
        Frame::Integer(number) => number.to_string(),
        Frame::Map(pairs) => list(pairs.iter().flat_map(|(k, v)| [show(k), show(v)]).collect()),
        _ if frame.is_null() => "nil".to_owned(),
        _ => match frame.items() {
            Some(items) => list(items.iter().map(show).collect()),
            None => frame.text().expect("the reply is text").to_owned(),
        },
    }
}

/// Pipelines `INCR key` until the connection fails or `is_over`. Every reply must be one more than
/// the last. Gives the last reply.
pub fn count_up(mut client: Client, key: &str, is_over: impl Fn() -> bool) -> i64 {
    let mut last = client.ask(&format!("INCRBY {key} 0")).parse().unwrap();
    while !is_over() {
        (0..32).for_each(|_| client.queue(&["INCR", key]));
        for _ in 0..32 {
            let Ok(reply) = client.receive() else { return last };
            last += 1;
            assert_eq!(reply, Frame::Integer(last));
        }
    }
    last
}

/// Waits until the counter at `key` has risen further.
pub fn wait_for_counting(server: &Server, key: &str) {
    let read = || server.ask(&format!("GET {key}")).parse::<i64>().unwrap_or(0);
    let first = read();
    wait_until("the counter rises", || read() > first + 200);
}

/// Runs `test` with the node that its main client uses, and another: on a node that stores nothing,
/// on one that does, and on a follower beside its leader.
pub fn on_each_kind_of_node(test: impl Fn(&Server, &Server)) {
    for flags in ["--durability off", ""] {
        let server = Server::running(flags);
        test(&server, &server);
    }
    let nodes = group("");
    test(&nodes[1], &nodes[0]);
}
