//! Writes of every type, in several databases, while something else goes on.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use client::{Client, Frame};

use crate::server::{Server, demand};

/// `#` becomes one of a few numbers, `?` one of many, and `_` text of any length. A `;` parts
/// commands that go together.
const TEMPLATES: &str = "\
    SET string# _\n SET brief? _ PX 3\n SET lasting# ? EX 9000\n APPEND string# _\n INCR number#
    SET renewed? _ PX 30; PERSIST renewed?\n INCRBYFLOAT float# 0.25\n SETRANGE string# ? _
    GETEX lasting# EX 8000\n MSET string# _ string# _\n GETDEL string#\n SETBIT bits# ? 1
    PFADD estimate# ? ? ?\n RPUSH list# _ ? ? ?\n LPOP list#\n LMOVE list# list# LEFT RIGHT
    RPUSH queue ? ?; BLPOP queue 0\n LREM list# 1 ?\n SORT list# ALPHA STORE sorted\n EXPIRE list# 9000
    SADD set# _ ? ?\n SADD integers# ? ?\n SPOP set# 2\n SUNIONSTORE union set# integers#
    ZADD scores# ? _ 0.1 ? -inf ?\n ZINCRBY scores# 1.5 ?\n ZPOPMAX scores#\n GEOADD places 1.? 2.? ?
    HSET hash# ? _ # ?\n HDEL hash# #\n HINCRBYFLOAT hash# sum 0.5\n HSET plain# ? _
    HEXPIRE hash# 9000 FIELDS 2 # ?\n HPERSIST hash# FIELDS 1 #\n HSETEX hash# EX 9000 FIELDS 1 ? _
    HSETEX hash# PX 3 FIELDS 1 brief _\n HGETEX hash# EX 7000 FIELDS 1 #\n HGETDEL hash# FIELDS 1 ?
    XADD stream# * a _ ? ?\n XADD stream# MAXLEN ~ 120 * a ?\n XADD numbered ?-1 a _\n XDEL numbered ?-1
    XGROUP CREATE stream# group# 0 MKSTREAM\n XREADGROUP GROUP group# reader# COUNT 2 STREAMS stream# >
    XGROUP CREATECONSUMER stream0 group0 heir; XAUTOCLAIM stream0 group0 heir 0 0 COUNT 1
    XGROUP DELCONSUMER stream# group# reader#
    RENAME string# renamed\n COPY hash# copied REPLACE\n MOVE set# 9\n UNLINK scores# renamed
    MULTI; INCR number#; SELECT 1; LPUSH list# _; EXEC\n SELECT 0\n SELECT 1\n SELECT 15\n PUBLISH news _
    FCALL add 1 integers#\n EVAL redis.call('LPUSH',KEYS[1],redis.call('TIME')[2]) 1 list#";

const LIBRARY: &str = "#!lua name=library\n\
    redis.register_function('add', function(keys) return redis.call('SADD', keys[1], 7) end)";

/// The beginnings of the errors that chance alone causes.
const EXPECTED_ERRORS: [&str; 6] =
    ["BUSYGROUP", "NOGROUP", "ERR no such key", "ERR The ID", "ERR The XGROUP", "ERR source and"];

pub struct Writer {
    client: Client,
    random: fastrand::Rng,
}

impl Writer {
    pub fn new(server: &Server) -> Result<Writer> {
        let mut client = server.connect()?;
        demand(&mut client, &["FUNCTION", "LOAD", "REPLACE", LIBRARY])?;
        Ok(Writer { client, random: fastrand::Rng::with_seed(1) })
    }

    /// Sends so many templates.
    pub fn write(&mut self, count: usize) -> Result<()> {
        let (templates, mut sent) = (Vec::from_iter(TEMPLATES.lines()), Vec::new());
        for _ in 0..count {
            let template = templates[self.random.usize(..templates.len())];
            for command in template.split(';') {
                let words = Vec::from_iter(command.split_whitespace().map(|word| self.fill(word)));
                self.client.queue(&words);
                sent.push(command);
            }
        }
        for command in sent {
            if let Frame::Error(error) = self.client.receive()?
                && !EXPECTED_ERRORS.iter().any(|expected| error.starts_with(expected))
            {
                bail!("{command}: {error}");
            }
        }
        Ok(())
    }

    /// Writes until `work` is done.
    pub fn during<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let is_done = AtomicBool::new(false);
        thread::scope(|scope| {
            let writing = scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    self.write(20)?;
                    thread::sleep(Duration::from_millis(10));
                }
                anyhow::Ok(())
            });
            let result = work();
            is_done.store(true, Relaxed);
            writing.join().expect("the writer does not panic").and(result)
        })
    }

    /// Returns once every key and field with a brief life is gone.
    pub fn finish(mut self) -> Result<()> {
        demand(
            &mut self.client,
            &["FUNCTION", "LOAD", &LIBRARY.replace("library", "late").replace("add", "more")],
        )?;
        thread::sleep(Duration::from_millis(40));
        Ok(())
    }

    fn fill(&mut self, word: &str) -> String {
        let random = &mut self.random;
        let fill = |letter| match letter {
            '#' => random.u8(..3).to_string(),
            '?' => random.u16(1..400).to_string(),
            '_' if random.u8(..50) == 0 => "long".repeat(2100),
            '_' => (0..random.usize(..80)).map(|_| random.alphanumeric()).collect(),
            other => other.to_string(),
        };
        word.chars().map(fill).collect()
    }
}
