//! The ways to make a node slow. Each returns when its trouble is over.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::{Context, Result, ensure};

use super::{CULPRIT, Scene};
use crate::faults::{network, with_clients};
use crate::process::Process;
use crate::server::{Server, demand};
use crate::workspace;

const LENGTH: Duration = Duration::from_millis(1500);

fn run(program: &str, words: &str) -> Result<()> {
    workspace::run(Command::new(program).args(words.split(' ')))
}

fn repeat(mut work: impl FnMut() -> Result<()>) -> Result<()> {
    let started = Instant::now();
    while started.elapsed() < LENGTH {
        work()?;
    }
    Ok(())
}

/// This thread, and all that it starts, get a loopback that nobody else uses.
pub fn enter_own_network() -> Result<()> {
    network::enter_new()?;
    run("ip", "link set lo up")
}

pub fn scripts(scene: &Scene, count: usize, millis: u64) -> Result<()> {
    const SPIN: &str = "local end_at = os.clock() + ARGV[1] / 1000 \
        while os.clock() < end_at do end return redis.call('GET', KEYS[1])";
    let mut client = scene.connect(CULPRIT)?;
    (0..count).try_for_each(|_| {
        demand(&mut client, &["EVAL", SPIN, "1", "some", &millis.to_string()])?;
        thread::sleep(Duration::from_millis(50));
        Ok(())
    })
}

/// Each connection sends as fast as it can, and reads all its replies as they come.
pub fn flood(scene: &Scene, connections: usize, request: &str) -> Result<()> {
    let mut requests = Vec::new();
    (0..2000).for_each(|_| wire::encode_request(&mut requests, Vec::from_iter(request.split(' '))));
    let flood = |_, goes_on: &dyn Fn() -> bool| {
        let mut client = scene.connect(CULPRIT)?;
        let (mut replies, stream) = (client.stream().try_clone()?, client.stream());
        // What is in the socket at the end has yet to run.
        rustix::net::sockopt::set_socket_send_buffer_size(&*stream, 128 << 10)?;
        let reader = thread::spawn(move || io::copy(&mut replies, &mut io::sink()));
        while goes_on() {
            stream.write_all(&requests)?;
        }
        stream.shutdown(Shutdown::Write)?;
        Ok(reader.join().expect("it does not panic")?)
    };
    with_clients(connections, flood, |_| {
        thread::sleep(LENGTH);
        Ok(())
    })
    .map(drop)
}

/// `strace` holds up each sync of the threads that write the log.
pub fn slow_syncs(nodes: &[Server], millis: u64) -> Result<()> {
    let mut strace = Command::new("strace");
    strace.args(["-e", "trace=fdatasync", "-e"]);
    strace.arg(format!("inject=fdatasync:delay_exit={}", millis * 1000));
    for node in nodes {
        let id = node.connect()?.info("server")?.remove("process_id").context("it has no id")?;
        for task in fs::read_dir(format!("/proc/{id}/task"))? {
            let task = task?;
            if fs::read_to_string(task.path().join("comm")).is_ok_and(|name| name == "log\n") {
                strace.arg("-p").arg(task.file_name());
            }
        }
    }
    let mut tracer = Process::start(&mut strace, &[], nodes[0].folder().join("strace"))?;
    thread::sleep(LENGTH);
    tracer.ensure_running()
}

pub fn cold_reads(scene: &Scene, depth: usize) -> Result<()> {
    const KEYS: usize = 8000;
    let (mut loader, mut value) = (scene.connect("loader")?, [0; 4000]);
    for number in 0..KEYS {
        fastrand::fill(&mut value);
        loader.queue(&[b"SET", format!("cold:{number}").as_bytes(), &value]);
        if number % 20 == 19 {
            (0..20).try_for_each(|_| loader.receive().map(drop))?;
        }
    }
    // Writing four times the memory at once has had to wait for room.
    scene.end_preparations();
    let mut client = scene.connect(CULPRIT)?;
    repeat(|| {
        (0..depth)
            .for_each(|_| client.queue(&["GET", &format!("cold:{}", fastrand::usize(..KEYS))]));
        Ok((0..depth).try_for_each(|_| client.receive().map(drop))?)
    })
}

/// The last node stands still for less than an election takes, again and again.
pub fn pauses(scene: &Scene, is_awaited: bool) -> Result<()> {
    let wait = |_, goes_on: &dyn Fn() -> bool| {
        let mut client = scene.connect("careful")?;
        while goes_on() {
            demand(&mut client, &["INCR", "careful"])?;
            demand(&mut client, &["WAIT", "2", "1000"])?;
        }
        Ok(())
    };
    let follower = &scene.nodes.last().expect("a group has nodes").process;
    let pause = || {
        follower.pause()?;
        thread::sleep(Duration::from_millis(120));
        follower.resume()?;
        thread::sleep(Duration::from_millis(80));
        Ok(())
    };
    with_clients(is_awaited.into(), wait, |_| repeat(pause)).map(drop)
}

/// It asks for 20 MB, and reads so many bytes every 10 ms.
pub fn slow_reader(scene: &Scene, bytes: usize) -> Result<()> {
    let (mut client, mut buffer) = (scene.connect(CULPRIT)?, vec![0; bytes]);
    demand(&mut client, &["SET", "big", &"x".repeat(100_000)])?;
    (0..200).for_each(|_| client.queue(&["GET", "big"]));
    client.flush()?;
    repeat(|| {
        thread::sleep(Duration::from_millis(10));
        Ok(client.stream().read_exact(&mut buffer)?)
    })
}

/// Of the packets to one client.
pub fn lossy_path(scene: &Scene) -> Result<()> {
    let mut client = scene.connect(CULPRIT)?;
    let port = client.stream().local_addr()?.port();
    run("nft", "add table ip loss")?;
    run("nft", "add chain ip loss input { type filter hook input priority 0 ; }")?;
    run("nft", &format!("add rule ip loss input tcp dport {port} numgen random mod 10 0 drop"))?;
    repeat(|| demand(&mut client, &["GET", "some"]).map(drop))
}

pub fn long_transaction(scene: &Scene) -> Result<()> {
    let mut client = scene.connect(CULPRIT)?;
    demand(&mut client, &["MSET", "a", &"ab".repeat(1000), "b", &"ba".repeat(1000)])?;
    demand(&mut client, &["MULTI"])?;
    (0..20).try_for_each(|_| demand(&mut client, &["LCS", "a", "b", "LEN"]).map(drop))?;
    demand(&mut client, &["EXEC"]).map(drop)
}

pub fn stall(scene: &Scene) -> Result<()> {
    scene.nodes[0].process.pause()?;
    thread::sleep(Duration::from_millis(600));
    scene.nodes[0].process.resume()
}

/// Things that take long, or look big, and hold up nobody.
pub fn ordinary_work(scene: &Scene) -> Result<()> {
    let (mut client, mut blocked) = (scene.connect("app")?, scene.connect("worker")?);
    demand(&mut client, &["SET", "page", &"x".repeat(100_000)])?;
    blocked.queue(&["BLPOP", "jobs", "1"]);
    blocked.flush()?;
    repeat(|| {
        (0..50).for_each(|number| client.queue(&["HSET", "hash", &number.to_string(), "value"]));
        (0..50).try_for_each(|_| client.receive().map(drop))?;
        demand(&mut client, &["EVAL", "return redis.call('INCR', KEYS[1])", "1", "count"])?;
        demand(&mut client, &["GET", "page"])?;
        thread::sleep(Duration::from_millis(10));
        Ok(())
    })?;
    ensure!(blocked.receive()?.text().is_none(), "nothing was pushed");
    Ok(())
}
