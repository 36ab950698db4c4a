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
use super::{Store, show_time};
use crate::machine::random_id;

/// An object is stored once it has this much.
const OBJECT_BYTES: usize = 8 << 20;
const RETRY_PERIOD: Duration = Duration::from_secs(1);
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

/// Takes one base.
pub fn take(mut client: Client, store: &Store) -> Result<()> {
    store.create()?;
    client.queue(&["HOLDFAST", "BACKUP"]);
    let Message::Base(base) = receive_news(&mut client)? else { bail!("the node sent no base") };
    store_base(&mut client, store, base)
}

/// Archives the log until a signal comes, with a base first wherever the archive has a gap. Once it
/// has begun, it outlasts failures of the node and of the store.
pub fn follow(connect: impl Fn() -> Result<Client>, store: &Store, period: Duration) -> Result<()> {
    store.create()?;
    let mut position = Catalog::of(&store.names()?).resumption();
    let mut archiver = Archiver::begin(connect()?, store, position)?;
    let is_stopping = Arc::new(AtomicBool::new(false));
    for signal in [SIGTERM, SIGINT] {
        // A second signal does not wait.
        signal_hook::flag::register_conditional_shutdown(signal, 1, is_stopping.clone())?;
        signal_hook::flag::register(signal, is_stopping.clone())?;
    }
    loop {
        let Err(mut failure) = archiver.run(period, &is_stopping) else { return Ok(()) };
        position = Some((archiver.run.group, archiver.run.after));
        drop(archiver);
        archiver = loop {
            if is_stopping.load(Relaxed) {
                return Err(failure);
            }
            eprintln!("warning: {failure:#}; trying again");
            std::thread::sleep(RETRY_PERIOD);
            match connect().and_then(|client| Archiver::begin(client, store, position)) {
                Ok(archiver) => break archiver,
                Err(error) => failure = error,
            }
        };
    }
}

struct Archiver<'a> {
    client: Client,
    store: &'a Store,
    /// What has arrived and is not stored yet.
    run: Run,
    body: Vec<u8>,
}

impl<'a> Archiver<'a> {
    fn begin(mut client: Client, store: &'a Store, position: Option<(u64, u64)>) -> Result<Self> {
        let mut request = ["HOLDFAST", "BACKUP", "FOLLOW"].map(str::to_owned).to_vec();
        request.extend(
            position.iter().flat_map(|(group, at)| [format!("{group:016x}"), at.to_string()]),
        );
        client.queue(&request);
        let (group, after) = match (receive_news(&mut client)?, position) {
            (Message::Resume, Some(position)) => position,
            (Message::Base(base), _) => {
                store_base(&mut client, store, base)?;
                (base.group, base.index)
            }
            _ => bail!("the node sent no base"),
        };
        println!("archiving the log after entry {after}");
        Ok(Archiver { client, store, run: Run { group, after, through: after }, body: Vec::new() })
    }

    /// When it is stopped, it goes on until the node has had nothing to send, or for a moment.
    fn run(&mut self, period: Duration, is_stopping: &AtomicBool) -> Result<()> {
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

fn store_base(client: &mut Client, store: &Store, base: Base) -> Result<()> {
    let (mut part, mut parts, mut bytes, mut is_whole) = (Vec::new(), 0, 0, false);
    while !is_whole {
        match receive_news(client)? {
            Message::Block(block) => part.put_bytes(&block),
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
    let (time, location) = (show_time(base.time), store.location());
    println!("backed up the state of {time} to {location:?}: {bytes} bytes, verified");
    Ok(())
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
