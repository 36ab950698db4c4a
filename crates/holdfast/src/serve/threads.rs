//! A thread for each part that waits only for its bell.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread::{Builder, Thread};
use std::time::{Duration, Instant};

use anyhow::Result;
use consensus::{Bell, Mailbox};
use node::{
    Crew, Feeder, FlashWriter, Mover, Node, Opened, ScriptRunner, Sequencer, Shipper, Steward,
};
use parking_lot::Mutex;

use super::Event;
use crate::purger::{IDLE_AFTER, Purger};

/// How often a write that found no space is tried again.
const FULL_DISK_PERIOD: Duration = Duration::from_millis(100);
/// Sequencers that are due within this time of each other are stepped together.
const SHARED_WAKE: Duration = Duration::from_millis(3);

/// The threads of one member.
#[derive(Clone)]
pub(super) struct Threads {
    node: Arc<Node>,
    events: Sender<Event>,
    running: Arc<Mutex<Vec<Thread>>>,
}

/// Takes sequencers to the one thread that steps them all. None of them ever waits, and so a
/// process's groups wake together and send their heartbeats in the same packets.
#[derive(Clone)]
pub(super) struct Sequencers(Arc<Mailbox<(Sequencer, Threads)>>);

impl Threads {
    pub fn new(node: Arc<Node>, events: Sender<Event>) -> Threads {
        Threads { node, events, running: Arc::default() }
    }

    /// Those that a member has even without a log.
    pub fn start_helpers(&self) -> io::Result<()> {
        if let Some(writer) = FlashWriter::new(self.node.clone()) {
            self.run(named("flash"), writer, FlashWriter::bell, |it| Ok(it.step()?))?;
        }
        self.run(named("shipper"), Shipper::new(self.node.clone()), Shipper::bell, |it| {
            Ok(it.step())
        })?;
        let thread = named("scripts").stack_size(ScriptRunner::STACK_BYTES);
        self.run(thread, ScriptRunner::new(self.node.clone()), ScriptRunner::bell, |it| {
            Ok(it.step())
        })
    }

    pub fn start_crew(&self, crew: Crew, sequencers: &Sequencers) -> io::Result<()> {
        let Crew { sequencer, applier, checkpointer, writer, courier } = crew;
        self.run(
            named("log"),
            writer,
            |it| it.bell(),
            |writer| {
                Ok(match writer.step()? {
                    true => Duration::ZERO,
                    false if writer.is_stalled() => FULL_DISK_PERIOD,
                    false => Duration::MAX,
                })
            },
        )?;
        self.run(
            named("applier"),
            applier,
            |it| it.bell(),
            |applier| Ok(if applier.step()? { Duration::ZERO } else { Duration::MAX }),
        )?;
        self.run(named("checkpointer"), checkpointer, |it| it.bell(), |it| Ok(it.step()?))?;
        self.run(named("courier"), courier, |it| it.bell(), |it| Ok(it.step()?))?;
        if let Some(mover) = Mover::new(self.node.clone()) {
            self.run(named("mover"), mover, Mover::bell, |it| Ok(it.step()?))?;
        }
        sequencers.0.send((sequencer, self.clone()));
        Ok(())
    }

    pub fn start_feeders(&self) -> io::Result<()> {
        let mut pair = ["feed", "feed-rear"].into_iter().zip(Feeder::pair(&self.node));
        pair.try_for_each(|(name, it)| self.run(named(name), it, Feeder::bell, |it| Ok(it.step())))
    }

    /// It starts the threads of the members that it opens.
    pub fn start_steward(&self, steward: Steward, sequencers: Sequencers) -> io::Result<()> {
        let events = self.events.clone();
        self.run(named("steward"), steward, Steward::bell, move |steward| {
            let wait = steward.step()?;
            while let Some(Opened { node, crew, .. }) = steward.poll_opened() {
                let threads = Threads::new(node, events.clone());
                threads.start_helpers()?;
                threads.start_crew(crew, &sequencers)?;
            }
            Ok(wait)
        })
    }

    /// Steps `part` until it fails or its member retires. Each step gives the time to wait for its bell.
    fn run<P: Send + 'static>(
        &self,
        thread: Builder,
        mut part: P,
        bell: fn(&P) -> &Bell,
        mut step: impl FnMut(&mut P) -> Result<Duration> + Send + 'static,
    ) -> io::Result<()> {
        let member = self.clone();
        let work = move || {
            let thread = std::thread::current();
            bell(&part).connect(move || thread.unpark());
            let (mut purger, mut is_purged) = (Purger::new(), false);
            while !member.node.is_retired() {
                match step(&mut part) {
                    Ok(wait) if wait.is_zero() || bell(&part).is_rung() => {}
                    // A step may have taken the wake-up that was to say so.
                    Ok(_) if member.node.is_retired() => {}
                    Ok(Duration::MAX) if is_purged => {
                        std::thread::park();
                        is_purged = false;
                    }
                    Ok(wait) => {
                        std::thread::park_timeout(wait.min(IDLE_AFTER));
                        is_purged = wait > IDLE_AFTER / 2
                            && !bell(&part).is_rung()
                            && purger.purge_if_due();
                    }
                    Err(error) => return member.fail(error),
                }
            }
        };
        self.running.lock().push(thread.spawn(work)?.thread().clone());
        Ok(())
    }

    fn fail(&self, error: anyhow::Error) {
        let outcome = error.downcast().and_then(|error| Ok(self.node.handle_failure(error)?));
        if let Err(error) = outcome {
            let _ = self.events.send(Event::Failed(error));
        }
    }
}

impl Sequencers {
    pub fn start() -> io::Result<Sequencers> {
        let sequencers = Sequencers(Arc::default());
        let own = sequencers.clone();
        named("sequencer").spawn(move || own.run())?;
        Ok(sequencers)
    }

    fn run(&self) {
        let connect = |bell: &Bell| {
            let thread = std::thread::current();
            bell.connect(move || thread.unpark());
        };
        connect(&self.0.bell);
        let mut all = Vec::<(Sequencer, Threads, Instant)>::new();
        let mut purger = Purger::new();
        loop {
            let now = Instant::now();
            if self.0.bell.is_rung() {
                for (sequencer, member) in self.0.take() {
                    connect(sequencer.bell());
                    all.push((sequencer, member, now));
                }
            }
            all.retain_mut(|(sequencer, member, due)| {
                if member.node.is_retired() {
                    member.running.lock().iter().for_each(Thread::unpark);
                    return false;
                }
                if now < *due && !sequencer.bell().is_rung() {
                    return true;
                }
                match sequencer.step() {
                    Ok(wait) => *due = Instant::now() + wait,
                    Err(error) => {
                        member.fail(error.into());
                        // A retired one is let go of in the next round.
                        return member.node.is_retired();
                    }
                }
                if sequencer.is_finished() {
                    let _ = member.events.send(Event::Sealed(member.node.id()));
                }
                true
            });
            let dues = all.iter().map(|(.., due)| *due);
            let first = dues.clone().min().unwrap_or(now + IDLE_AFTER);
            // A short wait is for a batch that is being gathered, and must not be drawn out.
            let slack = if first > now + SHARED_WAKE { SHARED_WAKE } else { Duration::ZERO };
            let shared = dues.filter(|&due| due <= first + slack).max().unwrap_or(first);
            let is_rung = || all.iter().any(|(sequencer, ..)| sequencer.bell().is_rung());
            if !is_rung() {
                let wait = shared.saturating_duration_since(Instant::now());
                std::thread::park_timeout(wait);
                if wait > IDLE_AFTER / 2 && !is_rung() {
                    purger.purge_if_due();
                }
            }
        }
    }
}

fn named(name: &str) -> Builder {
    Builder::new().name(name.to_owned())
}
