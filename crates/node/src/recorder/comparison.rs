//! What changed between two periods, ranked by the delay that each change accounts for.

use serde::Serialize;

use super::words::subject;
use super::{Culprit, Finding, Findings, Kind, Stage, spell_millis};

/// A figure has changed if it has grown or shrunk by this factor.
const FACTOR: f64 = 1.5;
/// A stage's mean has also to move by this much, over this many batches in each period.
const LEAST_SHIFT_MS: f64 = 0.1;
const LEAST_BATCHES: u64 = 20;

#[derive(Debug, Serialize)]
pub struct Comparison {
    /// Those of the later period.
    pub causes: Vec<Finding>,
    pub changes: Vec<Change>,
    pub before: Findings,
    pub after: Findings,
}

/// Of a cause, of a stage, or else of the rate of requests.
#[derive(Debug, Default, Serialize)]
pub struct Change {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Kind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    #[serde(flatten)]
    pub culprit: Culprit,
    /// What it added to the later period. Negative if it saved time.
    pub delay_ms: f64,
    pub explanation: String,
}

fn differ(a: f64, b: f64) -> bool {
    a.max(b) > FACTOR * a.min(b)
}

/// Causes come first, since they say why a stage has shifted.
pub fn compare(before: Findings, after: Findings) -> Comparison {
    let mut changes = Vec::new();
    for mut some in [causes(&before, &after), stages(&before, &after)] {
        some.sort_by(|a, b| b.delay_ms.abs().total_cmp(&a.delay_ms.abs()));
        changes.append(&mut some);
    }
    let [old, new] = [&before, &after].map(|it| it.requests as f64 / it.seconds.max(1) as f64);
    if differ(old, new) && before.requests.max(after.requests) >= LEAST_BATCHES {
        let explanation = format!("Requests went from {old:.0} to {new:.0} a second.");
        changes.push(Change { explanation, ..Change::default() });
    }
    Comparison { causes: after.causes.clone(), changes, before, after }
}

fn causes(before: &Findings, after: &Findings) -> Vec<Change> {
    let is_like = |a: &Finding, b: &Finding| {
        let (x, y) = (&a.culprit, &b.culprit);
        (a.kind, &x.client, &x.user, &x.member) == (b.kind, &y.client, &y.user, &y.member)
    };
    let delay_in = |period: &Findings, cause| {
        let alike = period.causes.iter().filter(|it| is_like(it, cause));
        alike.map(|it| it.delay_ms).reduce(|a, b| a + b)
    };
    let all = Vec::from_iter(after.causes.iter().chain(&before.causes));
    let distinct = (0..all.len()).filter(|&at| !all[..at].iter().any(|it| is_like(it, all[at])));
    let changes = distinct.filter_map(|at| {
        let (cause @ Finding { kind, culprit, .. }, spell) = (all[at], spell_millis);
        let (old, new, what) =
            (delay_in(before, cause), delay_in(after, cause), subject(*kind, culprit));
        let explanation = match (old, new) {
            (None, _) => format!("New: {}", cause.explanation),
            (Some(old), None) => format!("Gone: requests had waited {} for {what}.", spell(old)),
            (Some(old), Some(new)) if differ(old, new) => {
                format!("The wait for {what} went from {} to {}.", spell(old), spell(new))
            }
            _ => return None,
        };
        let delay_ms = new.unwrap_or(0.0) - old.unwrap_or(0.0);
        Some(Change {
            kind: Some(*kind),
            stage: None,
            culprit: culprit.clone(),
            delay_ms,
            explanation,
        })
    });
    changes.collect()
}

fn stages(before: &Findings, after: &Findings) -> Vec<Change> {
    let changes = Stage::ALL.into_iter().filter_map(|stage| {
        let mean = |it: &Findings| {
            it.stages_ms
                .get(&stage)
                .filter(|_| it.batches >= LEAST_BATCHES)
                .map(|sum| sum / it.batches as f64)
        };
        let (old, new) = (mean(before)?, mean(after)?);
        (differ(old, new) && (new - old).abs() >= LEAST_SHIFT_MS).then(|| Change {
            stage: Some(stage),
            delay_ms: ((new - old) * after.batches as f64).round(),
            explanation: format!(
                "The {} stage went from {} to {} on average.",
                stage.name(),
                spell_millis(old),
                spell_millis(new)
            ),
            ..Change::default()
        })
    });
    changes.collect()
}
