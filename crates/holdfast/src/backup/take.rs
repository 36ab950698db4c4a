//! Stores what a node sends for `HOLDFAST BACKUP`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use client::{Client, Frame};
use keyspace::UnixMillis;
use keyspace::codec::Put;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::catalog::{Base, Catalog, Run, hexadecimal};
use super::{Store, announce};
use crate::machine::random_id;

/// An object is stored once it has this much.
const OBJECT_BYTES: usize = 8 << 20;
pub(super) const RETRY_PERIOD: Duration = Duration::from_secs(1);
const STOP_PATIENCE: Duration = Duration::from_secs(3);
/// An `idle` that comes this soon after a signal may have been sent before it.
const STALE_IDLE: Duration = Duration::from_millis(100);

enum Message {
    Base(Base),
    Block(Vec<u8>),
    EndOfBase,
    Resume,
    Entry { index: u64, records: Vec<u8> },
    Idle,
}

/// Takes one base of a plain group.
pub(super) fn take(mut client: Client, store: &Store) -> Result<(UnixMillis, usize)> {
    store.create()?;
    take_base(&mut client, store, None, |_| Ok(())).map(|(base, bytes)| (base.time, bytes))
}

/// `shard` is the number of a cluster's group. Shows `inspect` each block, and counts their bytes.
pub(super) fn take_base(
    client: &mut Client,
    store: &Store,
    shard: Option<u32>,
    inspect: impl FnMut(&[u8]) -> Result<()>,
) -> Result<(Base, usize)> {
    client.queue(&request_for(shard));
    let Message::Base(base) = receive_news(client)? else { bail!("the node sent no base") };
    let base = Base { is_shard: shard.is_some(), ..base };
    Ok((base, store_base(client, store, base, inspect)?))
}

fn request_for(shard: Option<u32>) -> Vec<String> {
    let choice = shard.into_iter().flat_map(|number| ["OF".to_owned(), number.to_string()]);
    ["HOLDFAST", "BACKUP"].map(str::to_owned).into_iter().chain(choice).collect()
}

/// What it gives is set by a signal to stop.
pub(super) fn watch_signals() -> Result<Arc<AtomicBool>> {
    let is_stopping = Arc::new(AtomicBool::new(false));
    for signal in [SIGTERM, SIGINT] {
        // A second signal does not wait.
        signal_hook::flag::register_conditional_shutdown(signal, 1, is_stopping.clone())?;
        signal_hook::flag::register(signal, is_stopping.clone())?;
    }
    Ok(is_stopping)
}

/// Archives the log until a signal comes, with a base first wherever the archive has a gap. Once it
/// has begun, it outlasts failures of the node and of the store.
pub(super) fn follow(
    connect: impl Fn() -> Result<Client>,
    store: &Store,
    period: Duration,
) -> Result<()> {
    store.create()?;
    let mut position = Catalog::of(&store.names()?).resumption();
    let begin = |position| {
        let archiver = Archiver::begin(connect()?, store, None, position)?;
        println!("archiving the log after entry {}", archiver.run.after);
        Ok(archiver)
    };
    let mut archiver = begin(position)?;
    let is_stopping = watch_signals()?;
    loop {
        let Err(mut failure) = archiver.run(period, &is_stopping) else { return Ok(()) };
        position = Some(archiver.position());
        drop(archiver);
        archiver = loop {
            if is_stopping.load(Relaxed) {
                return Err(failure);
            }
            eprintln!("warning: {failure:#}; trying again");
            std::thread::sleep(RETRY_PERIOD);
            match begin(position) {
                Ok(archiver) => break archiver,
                Err(error) => failure = error,
            }
        };
    }
}

pub(super) struct Archiver<'a> {
    client: Client,
    store: &'a Store,
    /// What has arrived and is not stored yet.
    run: Run,
    body: Vec<u8>,
}

impl<'a> Archiver<'a> {
    pub fn begin(
        mut client: Client,
        store: &'a Store,
        shard: Option<u32>,
        position: Option<(u64, u64)>,
    ) -> Result<Self> {
        let mut request = request_for(shard);
        request.push("FOLLOW".to_owned());
        request.extend(
            position.iter().flat_map(|(group, at)| [format!("{group:016x}"), at.to_string()]),
        );
        client.queue(&request);
        let (group, after) = match (receive_news(&mut client)?, position) {
            (Message::Resume, Some(position)) => position,
            (Message::Base(base), _) => {
                let base = Base { is_shard: shard.is_some(), ..base };
                let bytes = store_base(&mut client, store, base, |_| Ok(()))?;
                shard.is_none().then(|| announce(store, (base.time, bytes)));
                (base.group, base.index)
            }
            _ => bail!("the node sent no base"),
        };
        Ok(Archiver { client, store, run: Run { group, after, through: after }, body: Vec::new() })
    }

    /// Its group, and the index up to which the log is stored.
    pub fn position(&self) -> (u64, u64) {
        (self.run.group, self.run.after)
    }

    /// When it is stopped, it goes on until the node has had nothing to send, or for a moment.
    pub fn run(&mut self, period: Duration, is_stopping: &AtomicBool) -> Result<()> {
        let (mut stored_at, mut stopped_at) = (Instant::now(), None);
        loop {
            let is_idle = match receive(&mut self.client) {
                Ok(Message::Entry { index, records }) => {
                    self.run.through = index;
                    self.body.put_number(index);
                    self.body.put_bytes(&records);
                    false
                }
                Ok(Message::Idle) => true,
                Ok(_) => bail!("the node sent something other than its log"),
                // What has arrived may be the last of a node that is gone for good.
                Err(error) => return self.flush().and(Err(error)),
            };
            let is_due = stored_at.elapsed() >= period;
            if is_stopping.load(Relaxed) {
                let since = stopped_at.get_or_insert_with(Instant::now).elapsed();
                if since >= STOP_PATIENCE || (is_idle && since >= STALE_IDLE) {
                    return self.flush();
                }
            }
            if is_due || self.body.len() >= OBJECT_BYTES {
                self.flush()?;
                stored_at = if is_due { Instant::now() } else { stored_at };
            }
        }
    }

    fn flush(&mut self) -> Result<()> {
        if !self.body.is_empty() {
            self.store.put(&self.run.name(), &self.body)?;
            (self.run.after, self.body) = (self.run.through, Vec::new());
        }
        Ok(())
    }
}

fn store_base(
    client: &mut Client,
    store: &Store,
    base: Base,
    mut inspect: impl FnMut(&[u8]) -> Result<()>,
) -> Result<usize> {
    let (mut part, mut parts, mut bytes, mut is_whole) = (Vec::new(), 0, 0, false);
    while !is_whole {
        match receive_news(client)? {
            Message::Block(block) => inspect(&block).map(|()| part.put_bytes(&block))?,
            Message::EndOfBase => is_whole = true,
            _ => bail!("the node broke off its base"),
        }
        if part.len() >= OBJECT_BYTES || (is_whole && !part.is_empty()) {
            store.put(&base.part_name(parts), &part)?;
            (parts, bytes) = (parts + 1, bytes + part.len());
            part.clear();
        }
    }
    part.put_number(parts);
    store.put(&base.name(), &part)?;
    Ok(bytes)
}

fn receive_news(client: &mut Client) -> Result<Message> {
    loop {
        match receive(client)? {
            Message::Idle => {}
            news => return Ok(news),
        }
    }
}

fn receive(client: &mut Client) -> Result<Message> {
    match client.receive().context("the link to the node failed")? {
        Frame::Error(why) => bail!("the node says: {why}"),
        frame => message(frame).context("the node sent something that is no part of a backup"),
    }
}

fn message(frame: Frame) -> Option<Message> {
    let Frame::Array(mut words) = frame else { return None };
    let number = |word: &Frame| word.text()?.parse().ok();
    let (kind, rest) = words.split_first_mut()?;
    Some(match (kind.text()?, rest) {
        ("base", [group, index, time]) => Message::Base(Base {
            time: UnixMillis(number(time)?),
            group: hexadecimal(group.text()?)?,
            index: number(index)?,
            nonce: random_id(),
            is_shard: false,
        }),
        ("block", [Frame::Bulk(block)]) => Message::Block(std::mem::take(block)),
        ("end", []) => Message::EndOfBase,
        ("resume", []) => Message::Resume,
        ("log", [index, Frame::Bulk(records)]) => {
            Message::Entry { index: number(index)?, records: std::mem::take(records) }
        }
        ("idle", []) => Message::Idle,
        _ => return None,
    })
}
