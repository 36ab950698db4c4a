//! Trials that offer a server more than it can do.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::load::{self, CLIENTS, Extent};
use super::open_loop::{self, Crowd, Outcome};
use super::plan::Figure;
use super::subject::{PIPELINE, Subject};
use super::trial::Sample;
use super::workload::Workload;
use crate::server::demand;

pub const TARGET_MILLIS: u64 = 10;
const TARGET: Duration = Duration::from_millis(TARGET_MILLIS);
/// How long half the capacity is offered after the overload.
const AFTERMATH: Duration = Duration::from_millis(1500);
/// A server is normal again from the first such span in which 99% of requests meet the target.
const NORMAL_SPAN: Duration = Duration::from_millis(100);

/// Peak goodput is the best at any of these shares of the capacity, with the same client.
const SWEPT_SHARES: [f64; 4] = [0.5, 0.8, 1.0, 1.25];

/// Twice the capacity, and then half of it. Valkey has no target to set.
pub fn overload(subject: &mut Subject, workload: Workload, duration: Duration) -> Result<Sample> {
    let capacity = capacity(subject, workload, duration)?;
    let mut operator = subject.leader()?.connect()?;
    let mut set_target =
        |millis: u64| operator.call(&["CONFIG", "SET", "latency-target", &millis.to_string()]);
    set_target(TARGET_MILLIS)?;
    let mut peak = 0.0f64;
    for share in SWEPT_SHARES {
        let phases = &[(duration, share * capacity)];
        let crowd = Crowd { user: None, connections: CLIENTS, phases };
        let outcomes = open_loop::run(subject.address()?, workload, &[crowd])?.concat();
        peak = peak.max(in_time(&outcomes) as f64 / duration.as_secs_f64());
        subject.settle()?;
    }
    let phases = &[(duration, 2.0 * capacity), (AFTERMATH, capacity / 2.0)];
    let crowd = Crowd { user: None, connections: CLIENTS, phases };
    let outcomes = open_loop::run(subject.address()?, workload, &[crowd])?.concat();
    set_target(0)?;
    subject.settle()?;

    let (during, after) = outcomes.split_at(outcomes.partition_point(|it| it.due < duration));
    let mut delays = Vec::from_iter(during.iter().filter_map(|outcome| outcome.delay));
    ensure!(!delays.is_empty(), "no request was answered");
    delays.sort_unstable();
    let goodput = in_time(during) as f64 / duration.as_secs_f64();
    let span = (NORMAL_SPAN.as_secs_f64() * capacity / 2.0) as usize;
    let normal =
        after.chunks_exact(span.max(1)).find(|span| in_time(span) * 100 >= span.len() * 99);
    let recovery = normal.map_or(AFTERMATH, |span| span[span.len() - 1].due - duration);
    Ok(vec![
        (Figure::PerSecond, capacity),
        (Figure::Percent, 100.0 * goodput / peak.max(goodput)),
        (Figure::Multiple, goodput / capacity),
        (Figure::ProbeP99Millis, delays[delays.len() * 99 / 100].as_secs_f64() * 1e3),
        (Figure::Seconds, recovery.as_secs_f64()),
    ])
}

/// Two users each offer the whole capacity. The figure is the smaller share of the replies.
pub fn tenants(subject: &mut Subject, workload: Workload, duration: Duration) -> Result<Sample> {
    let phases = &[(duration, capacity(subject, workload, duration / 2)?)];
    let (users, mut operator) = ([("few", 2), ("many", 200)], subject.leader()?.connect()?);
    for (user, _) in users {
        demand(&mut operator, &["ACL", "SETUSER", user, "on", "nopass", "~*", "&*", "+@all"])?;
    }
    let crowds = users.map(|(user, connections)| Crowd { user: Some(user), connections, phases });
    let outcomes = open_loop::run(subject.address()?, workload, &crowds)?;
    subject.settle()?;
    let answered = |crowd: usize| outcomes[crowd].iter().filter(|it| it.delay.is_some()).count();
    let (few, many) = (answered(0) as f64, answered(1) as f64);
    Ok(vec![
        (Figure::PerSecond, (few + many) / duration.as_secs_f64()),
        (Figure::Percent, 100.0 * few.min(many) / (few + many)),
    ])
}

/// The most requests that it answers in a second: pipelined, and with no regard to their delay.
fn capacity(subject: &mut Subject, workload: Workload, duration: Duration) -> Result<f64> {
    let end = Instant::now() + duration;
    let extent = Extent::While(&|| Instant::now() < end);
    let answered = load::run(subject.address()?, workload, PIPELINE, extent)?;
    Ok(answered.requests as f64 / answered.elapsed.as_secs_f64())
}

fn in_time(outcomes: &[Outcome]) -> usize {
    outcomes.iter().filter(|outcome| outcome.delay.is_some_and(|delay| delay <= TARGET)).count()
}
