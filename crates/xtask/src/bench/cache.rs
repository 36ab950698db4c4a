//! Misses at equal `maxmemory`, and how well they are predicted at half and at twice as much.
//!
//! All servers get the same reads, batch by batch, and each is given the values that it missed.

use anyhow::{Context, Result, ensure};
use client::{Client, Frame};

use super::plan::{Figure, Target};
use super::study::{Terms, report};
use super::workload::{scatter, zipf};
use crate::peers;
use crate::server::{Launch, Server, demand};

const LIMIT_BYTES: u64 = 128 << 20;
/// Each key has its own size of value.
const VALUE_BYTES: std::ops::Range<u64> = 500..3500;
const BATCH: u64 = 200;
/// These are in reads for each key that fits. The warm-up is not counted.
const WARM_UP: u64 = 4;
const PHASE: u64 = 16;
const COUNTED: u64 = 2 * PHASE;

/// The key of a read, given its number and how many keys fit.
type Trace = fn(u64, u64, &mut fastrand::Rng) -> u64;

const TRACES: [(&str, Trace); 4] = [
    ("Zipf 0.99", |_, fit, rng| zipf(10 * fit, rng)),
    // A quarter of the reads are scans, each as long as the cache, of keys never read again.
    ("Zipf with scans", |read, fit, rng| match read / fit % 4 {
        1 => 5 * fit + read,
        _ => zipf(5 * fit, rng),
    }),
    ("a shifting Zipf", |read, fit, rng| shifted(read / (PHASE * fit), fit, rng)),
    ("a Zipf that shifts four times as often", |read, fit, rng| {
        shifted(4 * read / (PHASE * fit), fit, rng)
    }),
];

/// In each phase, other keys are the popular ones.
fn shifted(phase: u64, fit: u64, rng: &mut fastrand::Rng) -> u64 {
    (zipf(10 * fit, rng) + phase * 2 * fit) % (10 * fit)
}

struct Cache {
    client: Client,
    misses: u64,
    _server: Server,
}

pub fn run(terms: &Terms) -> Result<()> {
    let limit_bytes = LIMIT_BYTES / terms.scale_down;
    let fit = limit_bytes / u64::midpoint(VALUE_BYTES.start, VALUE_BYTES.end) / BATCH * BATCH;
    ensure!(fit > 0, "--scale-down leaves no room for data");
    let holdfast = Launch::holdfast(terms.holdfast).flag("durability", "off").flag("threads", 1);
    let valkey = Launch::valkey(&peers::VALKEY.program()?);
    for (name, trace) in TRACES {
        let start = |launch: &Launch, policy, bytes| {
            Cache::start(launch.clone().pinned(&terms.cores[..1]), policy, bytes)
        };
        let mut caches = [
            start(&holdfast, "allkeys-lru", limit_bytes)?,
            start(&holdfast, "allkeys-lru", limit_bytes / 2)?,
            start(&holdfast, "allkeys-lru", limit_bytes * 2)?,
            start(&valkey, "allkeys-lru", limit_bytes)?,
            start(&valkey, "allkeys-lfu", limit_bytes)?,
        ];
        let mut rng = fastrand::Rng::with_seed(0);
        for first in (0..(WARM_UP + COUNTED) * fit).step_by(BATCH as usize) {
            let keys =
                Vec::from_iter((first..first + BATCH).map(|read| trace(read, fit, &mut rng)));
            for cache in &mut caches {
                if first == WARM_UP * fit {
                    cache.reset_counts()?;
                }
                cache.read(&keys)?;
            }
        }
        let counted = (COUNTED * fit) as f64;
        let [ours, half, twice, lru, lfu] =
            caches.each_ref().map(|cache| 100.0 * cache.misses as f64 / counted);
        let better = if lru < lfu { (lru, "Valkey's LRU") } else { (lfu, "Valkey's LFU") };
        report(
            &format!("misses on {name}"),
            Figure::Percent,
            ours,
            better,
            Target::RatioAtMost(1.0),
        );
        for (scale, real) in [("0.5", half), ("2", twice)] {
            let row = format!("predicted misses on {name}, at {scale}x the memory");
            let predicted = caches[0].predicted_percent(scale)?;
            report(&row, Figure::Percent, predicted, (real, "a real run"), Target::Within(3.0));
        }
    }
    Ok(())
}

impl Cache {
    fn start(launch: Launch, policy: &str, limit_bytes: u64) -> Result<Cache> {
        let server =
            launch.flag("maxmemory", limit_bytes).flag("maxmemory-policy", policy).start()?;
        Ok(Cache { client: server.connect()?, misses: 0, _server: server })
    }

    fn read(&mut self, keys: &[u64]) -> Result<()> {
        const VALUE: &[u8] = &[b'x'; VALUE_BYTES.end as usize];
        let name = |key: u64| format!("key:{key:012}");
        keys.iter().for_each(|&key| self.client.queue(&["GET", &name(key)]));
        let mut missed = Vec::new();
        for &key in keys {
            match self.client.receive()? {
                Frame::Bulk(_) => {}
                reply if reply.is_null() => missed.push(key),
                reply => anyhow::bail!("GET gave {reply}"),
            }
        }
        for &key in &missed {
            let bytes = VALUE_BYTES.start + scatter(key, VALUE_BYTES.end - VALUE_BYTES.start);
            self.client.queue(&[b"SET", name(key).as_bytes(), &VALUE[..bytes as usize]]);
        }
        for _ in &missed {
            let reply = self.client.receive()?;
            ensure!(reply.text() == Some("OK"), "SET gave {reply}");
        }
        self.misses += missed.len() as u64;
        Ok(())
    }

    fn reset_counts(&mut self) -> Result<()> {
        self.misses = 0;
        demand(&mut self.client, &["CONFIG", "RESETSTAT"]).map(drop)
    }

    fn predicted_percent(&mut self, scale: &str) -> Result<f64> {
        let (fields, prefix) = (self.client.info("sizing")?, format!("scale={scale},"));
        let line = fields.values().find(|line| line.starts_with(&prefix));
        let ratio = line.and_then(|line| line.rsplit_once("miss_ratio=")?.1.parse::<f64>().ok());
        Ok(100.0 * ratio.with_context(|| format!("INFO sizing has no point at {scale}x"))?)
    }
}
