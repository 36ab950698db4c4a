//! The causes of delay in a period, worst first.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ledger::{Cost, KEPT_SECONDS, Second, Slow, second_of};
use super::tally::Tally;
use super::{Cause, Kind, Party, Stage, millis, words};
use crate::Node;

const MOST_CAUSES: usize = 10;
const MOST_SLOW_REQUESTS: usize = 10;
/// Shorter waits are a finding only if they fill this many hundredths of a second.
const SUSTAINED_HUNDREDTHS: u32 = 30;
/// Reads from flash are short. They are a finding if they take this long in a second and a fourth
/// of all the time that requests spend here, or else ten times as long.
const FLASH_TIME: Duration = Duration::from_millis(20);

#[derive(Debug, Serialize, Deserialize)]
pub struct Findings {
    /// The period's length, and how long ago it ended.
    pub seconds: u64,
    pub seconds_ago: u64,
    /// How far back the recorder's memory goes.
    pub recorded_seconds: u64,
    pub requests: u64,
    /// Requests that arrive together are timed as one batch.
    pub batches: u64,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    /// Summed over all batches.
    pub stages_ms: BTreeMap<Stage, f64>,
    pub causes: Vec<Finding>,
    pub slowest: Vec<SlowRequest>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    /// Summed over all who waited.
    pub delay_ms: f64,
    pub worst_ms: f64,
    pub waits: u64,
    /// Where the worst wait was.
    pub stage: Stage,
    /// When it was last seen.
    pub seconds_ago: u64,
    #[serde(flatten)]
    pub culprit: Culprit,
    pub explanation: String,
    pub advice: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Culprit {
    /// Its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SlowRequest {
    pub seconds_ago: u64,
    pub total_ms: f64,
    /// How many arrived together. The command is the last one's.
    pub requests: u64,
    #[serde(flatten)]
    pub sender: Culprit,
    pub stages_ms: BTreeMap<Stage, f64>,
    pub behind: String,
}

impl Culprit {
    fn of_party(party: Option<&Party>, command: Option<&str>) -> Culprit {
        let text =
            |field: fn(&Party) -> &String| party.map(field).filter(|it| !it.is_empty()).cloned();
        Culprit {
            client: text(|it| &it.name),
            user: text(|it| &it.user),
            address: text(|it| &it.address),
            command: command.map(|name| name.replace('|', " ").to_uppercase()),
            ..Culprit::default()
        }
    }

    fn of(cause: &Cause) -> Culprit {
        Culprit {
            member: cause.member.as_deref().map(str::to_owned),
            job: cause.job.map(str::to_owned),
            ..Culprit::of_party(cause.party.as_deref(), cause.command)
        }
    }
}

impl Kind {
    /// One wait of this length is a finding. A machine's ordinary hiccups stay below it.
    fn notable(self) -> Duration {
        Duration::from_millis(match self {
            Kind::LongScript | Kind::LongCommand => 30,
            Kind::PipelineFlood | Kind::FlashMisses | Kind::BackgroundJob => 50,
            Kind::LossyPath => 150,
            Kind::SlowReader | Kind::NarrowPath | Kind::Stall => 250,
            _ => 100,
        })
    }

    fn is_sustained_in(self, second: &Second) -> bool {
        let costs = second.costs.iter().filter(|cost| cost.cause.kind == self);
        let hundredths = costs.clone().fold(0, |all, cost| all | cost.hundredths).count_ones();
        match self {
            Kind::FlashMisses => {
                let all = Duration::from_nanos(second.tally.stage_nanos.iter().sum());
                costs.map(|cost| cost.delay).sum::<Duration>()
                    >= (all / 4).clamp(FLASH_TIME, 10 * FLASH_TIME)
            }
            // A client that takes big replies as fast as it can is often the limit for a moment.
            Kind::SlowReader | Kind::NarrowPath => false,
            // Any shared machine has some.
            Kind::Stall => hundredths >= 2 * SUSTAINED_HUNDREDTHS,
            _ => hundredths >= SUSTAINED_HUNDREDTHS,
        }
    }
}

/// Of the seconds, in ascending order: each cause that is worth telling, and its last second.
fn rank<'a>(seconds: impl Iterator<Item = &'a Second>) -> Vec<(Cost, u64)> {
    /// A follower that nobody waited for is a finding once it is this far behind.
    const NOTABLE_LAG: Duration = Duration::from_millis(250);
    /// Further causes are left out, which keeps the search short.
    const MOST_KNOWN: usize = 256;
    let mut all = Vec::<(Cost, u64, bool)>::new();
    for second in seconds {
        for cost in &second.costs {
            let kind = cost.cause.kind;
            let notable = if cost.delay.is_zero() { NOTABLE_LAG } else { kind.notable() };
            let at = all.iter().position(|(known, ..)| known.cause.is_like(&cost.cause));
            // The worst wait is an estimate, and the sum is not.
            let sum = cost.delay + at.map_or(Duration::ZERO, |at| all[at].0.delay);
            let worst = if cost.delay.is_zero() { cost.worst } else { cost.worst.min(sum) };
            let is_told = worst >= notable || kind.is_sustained_in(second);
            let cost = &Cost { worst, ..cost.clone() };
            match at {
                Some(at) => {
                    let (known, last, was_told) = &mut all[at];
                    known.add(cost);
                    *last = if is_told { second.number } else { *last };
                    *was_told |= is_told;
                }
                None => all.push((cost.clone(), second.number, is_told)),
            }
            if all.len() > MOST_KNOWN {
                all.sort_by_key(|(cost, _, is_told)| std::cmp::Reverse((*is_told, cost.delay)));
                all.truncate(MOST_KNOWN / 2);
            }
        }
    }
    all.retain(|(.., is_told)| *is_told);
    all.sort_by_key(|(cost, ..)| std::cmp::Reverse((cost.delay, cost.worst)));
    all.into_iter().take(MOST_CAUSES).map(|(cost, last, _)| (cost, last)).collect()
}

fn by_stage(times: impl IntoIterator<Item = Duration>) -> BTreeMap<Stage, f64> {
    Stage::ALL.into_iter().zip(times.into_iter().map(millis)).collect()
}

impl Node {
    /// Of the `seconds` that ended `seconds_ago`, the present one included.
    pub fn findings(&self, seconds: u64, seconds_ago: u64) -> Findings {
        let present = second_of(self.host.now());
        let last = present.saturating_sub(seconds_ago);
        let period = (last + 1).saturating_sub(seconds)..=last;
        let recorded_seconds = (present - second_of(self.started) + 1).min(KEPT_SECONDS);
        let (mut tally, mut requests) = (Tally::default(), 0);
        // Workers write to the ledger, and must not wait for the ranking.
        let ledger = self.recorder.ledger.lock();
        ledger.within(period.clone()).for_each(|second| {
            tally.add(&second.tally);
            requests += second.requests;
        });
        let costly = ledger.within(period.clone()).filter(|second| !second.costs.is_empty());
        let costly = Vec::from_iter(costly.cloned());
        let slow = ledger.slow.iter().filter(|slow| period.contains(&second_of(slow.ended)));
        let mut slow = Vec::from_iter(slow);
        slow.sort_by_key(|slow| std::cmp::Reverse(slow.time));
        let slowest = slow.into_iter().take(MOST_SLOW_REQUESTS).map(|slow| describe(slow, present));
        let slowest = slowest.collect();
        drop(ledger);
        let causes = rank(costly.iter()).into_iter().map(|(cost, last)| {
            let (kind, culprit) = (cost.cause.kind, Culprit::of(&cost.cause));
            let mut finding = Finding {
                kind,
                delay_ms: millis(cost.delay),
                worst_ms: millis(cost.worst),
                waits: (cost.waits.round() as u64).max((!cost.delay.is_zero()).into()),
                stage: cost.stage,
                seconds_ago: present.saturating_sub(last),
                advice: words::advice(kind, &culprit),
                culprit,
                explanation: String::new(),
            };
            finding.explanation = words::explanation(&finding);
            finding
        });
        Findings {
            seconds: seconds.min(recorded_seconds.saturating_sub(seconds_ago)),
            seconds_ago,
            recorded_seconds,
            requests,
            batches: tally.count(),
            p50_ms: tally.percentile(0.5).map(millis),
            p99_ms: tally.percentile(0.99).map(millis),
            stages_ms: by_stage(tally.stage_nanos.map(Duration::from_nanos)),
            causes: causes.collect(),
            slowest,
        }
    }
}

fn describe(slow: &Slow, present: u64) -> SlowRequest {
    SlowRequest {
        seconds_ago: present.saturating_sub(second_of(slow.ended)),
        total_ms: millis(slow.time),
        requests: slow.requests,
        sender: Culprit::of_party(Some(&slow.party), slow.command),
        stages_ms: by_stage(slow.stages),
        behind: words::subject(slow.cause.kind, &Culprit::of(&slow.cause)),
    }
}
