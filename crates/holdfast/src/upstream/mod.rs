//! The link to the Redis or Valkey server that `REPLICAOF` names.

mod copy;
mod source;

use std::io::{self, ErrorKind, Read};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use node::{Intake, Interruption, LinkStatus, Node, dataset};
use tracing::{info, warn};

use self::source::{Link, Probe};
use crate::machine::address;

/// How often it looks for a server to follow, and while one is quiet, whether it still should.
const LOOK_PERIOD: Duration = Duration::from_millis(100);
const RETRY_PERIOD: Duration = Duration::from_secs(1);
/// How often the source hears from this node, and is asked how far it has come.
const REPORT_PERIOD: Duration = Duration::from_secs(1);
/// A source that lives sends something every ten seconds.
const SILENCE_PATIENCE: Duration = Duration::from_secs(60);
/// About the most that is applied before waiting for its commit.
const ROUND_BYTES: usize = 1 << 20;

pub fn start(node: Arc<Node>) -> io::Result<()> {
    let thread = thread::Builder::new().name("upstream".to_owned());
    thread.stack_size(dataset::STACK_BYTES).spawn(move || keep_following(&node)).map(drop)
}

fn keep_following(node: &Arc<Node>) {
    loop {
        let Some(mut intake) = Intake::new(node) else {
            thread::sleep(LOOK_PERIOD);
            continue;
        };
        let Err(failure) = follow(node, &mut intake);
        let is_superseded = matches!(failure.downcast_ref(), Some(Interruption::Superseded))
            || intake.poll_settled().is_err();
        let (failure, source) = (format!("{failure:#}"), source_of(&intake));
        intake.report(|status| {
            let before = std::mem::take(status).last_failure;
            status.last_failure = (!is_superseded).then_some(failure);
            match &status.last_failure {
                None => info!("no longer following {source}"),
                Some(failure) if before.as_ref() != Some(failure) => {
                    warn!("cannot follow {source}: {failure}");
                }
                Some(_) => {}
            }
        });
        let failed = Instant::now();
        while failed.elapsed() < RETRY_PERIOD && intake.poll_settled().is_ok() {
            thread::sleep(LOOK_PERIOD);
        }
    }
}

fn source_of(intake: &Intake) -> String {
    address(&intake.upstream().host, intake.upstream().port)
}

fn follow(node: &Node, intake: &mut Intake) -> Result<std::convert::Infallible> {
    let (source, settings) = (source_of(intake), node.settings());
    let mut link = Link::open(&source, &settings)?;
    let answer = link.request_stream(intake.upstream().place.as_ref())?;
    match Vec::from_iter(answer.split(' '))[..] {
        ["+FULLRESYNC", history, offset] => {
            copy::take(node, &mut link, intake, history, offset.parse()?)?;
        }
        ["+CONTINUE", ..] if intake.upstream().place.is_none() => bail!("no full copy came"),
        ["+CONTINUE", history] => intake.resume(Some(history))?,
        ["+CONTINUE"] => intake.resume(None)?,
        _ => bail!("it refuses to be followed: {answer}"),
    }
    info!("following {source} from offset {}", offset_of(intake));
    intake.handle_contact();
    intake.report(|status| {
        (status.is_up, status.copied_bytes, status.last_failure) = (true, None, None);
    });
    relay(&mut link, Probe::open(&source, &settings), intake)
}

fn relay(
    link: &mut Link,
    mut probe: Probe,
    intake: &mut Intake,
) -> Result<std::convert::Infallible> {
    let (mut buffer, mut heard) = (vec![0; ROUND_BYTES], Instant::now());
    let (mut acknowledged, mut next_report) = (None, Instant::now());
    loop {
        // The source's WAIT counts this node, so it hears only of what cannot be lost.
        settle(intake)?;
        let (offset, is_due) = (offset_of(intake), Instant::now() >= next_report);
        if acknowledged.replace(offset) != Some(offset) || is_due {
            link.acknowledge(offset)?;
        }
        if is_due {
            let source_offset = probe.offset();
            intake.report(|status: &mut LinkStatus| status.source_offset = source_offset);
            next_report = Instant::now() + REPORT_PERIOD;
        }
        match link.read(&mut buffer) {
            Ok(0) => bail!("it closed the connection"),
            Ok(count) => {
                heard = Instant::now();
                intake.handle_contact();
                intake.handle_stream(&buffer[..count])?;
            }
            Err(error) if is_timeout(&error) => {
                ensure!(heard.elapsed() < SILENCE_PATIENCE, "it has gone silent");
            }
            Err(error) => return Err(error.into()),
        }
    }
}

fn offset_of(intake: &Intake) -> u64 {
    intake.upstream().place.as_ref().map_or(0, |place| place.offset)
}

/// Waits for the commit of all that was applied.
fn settle(intake: &mut Intake) -> Result<(), Interruption> {
    while !intake.poll_settled()? {
        thread::sleep(Duration::from_micros(500));
    }
    Ok(())
}

fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted)
}
