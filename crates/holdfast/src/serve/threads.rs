//! A thread for each part that waits only for its bell.

use std::io;
use std::sync::mpsc::Sender;
use std::thread::Builder;
use std::time::Duration;

use consensus::Bell;
use node::{Crew, ScriptRunner};

use super::Event;
use crate::purger::{IDLE_AFTER, Purger};

/// How often a write that found no space is tried again.
const FULL_DISK_PERIOD: Duration = Duration::from_millis(100);

pub(super) fn start(crew: Crew, events: &Sender<Event>) -> io::Result<()> {
    let Crew { sequencer, applier, checkpointer, writer, courier } = crew;
    let sealed = events.clone();
    run(
        named("sequencer"),
        sequencer,
        |part| part.bell(),
        events,
        move |sequencer| {
            let wait = sequencer.step()?;
            if sequencer.is_finished() {
                let _ = sealed.send(Event::Sealed);
            }
            Ok(wait)
        },
    )?;
    run(
        named("log"),
        writer,
        |part| part.bell(),
        events,
        |writer| {
            Ok(match writer.step()? {
                true => Duration::ZERO,
                false if writer.is_stalled() => FULL_DISK_PERIOD,
                false => Duration::MAX,
            })
        },
    )?;
    run(
        named("applier"),
        applier,
        |part| part.bell(),
        events,
        |applier| Ok(if applier.step()? { Duration::ZERO } else { Duration::MAX }),
    )?;
    run(
        named("checkpointer"),
        checkpointer,
        |part| part.bell(),
        events,
        |checkpointer| checkpointer.step(),
    )?;
    run(named("courier"), courier, |part| part.bell(), events, |courier| courier.step())
}

pub(super) fn start_flash(
    writer: Option<node::FlashWriter>,
    events: &Sender<Event>,
) -> io::Result<()> {
    let start =
        |writer| run(named("flash"), writer, node::FlashWriter::bell, events, |it| it.step());
    writer.map_or(Ok(()), start)
}

pub(super) fn start_shipper(shipper: node::Shipper, events: &Sender<Event>) -> io::Result<()> {
    run(named("shipper"), shipper, |part| part.bell(), events, |shipper| Ok(shipper.step()))
}

pub(super) fn start_scripts(runner: ScriptRunner, events: &Sender<Event>) -> io::Result<()> {
    let thread = named("scripts").stack_size(ScriptRunner::STACK_BYTES);
    run(thread, runner, |part| part.bell(), events, |runner| Ok(runner.step()))
}

fn named(name: &str) -> Builder {
    Builder::new().name(name.to_owned())
}

/// Steps `part` until it fails. Each step gives the time to wait for its bell.
fn run<P: Send + 'static>(
    thread: Builder,
    mut part: P,
    bell: fn(&P) -> &Bell,
    events: &Sender<Event>,
    mut step: impl FnMut(&mut P) -> consensus::Result<Duration> + Send + 'static,
) -> io::Result<()> {
    let events = events.clone();
    let work = move || {
        let thread = std::thread::current();
        bell(&part).connect(move || thread.unpark());
        let (mut purger, mut is_purged) = (Purger::new(), false);
        let error = loop {
            match step(&mut part) {
                Ok(wait) if wait.is_zero() || bell(&part).is_rung() => {}
                Ok(Duration::MAX) if is_purged => {
                    std::thread::park();
                    is_purged = false;
                }
                Ok(wait) => {
                    std::thread::park_timeout(wait.min(IDLE_AFTER));
                    is_purged =
                        wait > IDLE_AFTER / 2 && !bell(&part).is_rung() && purger.purge_if_due();
                }
                Err(error) => break error,
            }
        };
        let _ = events.send(Event::Failed(error.into()));
    };
    thread.spawn(work).map(drop)
}
