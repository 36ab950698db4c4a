//! `holdfast why`: the causes of recent delay.

use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use node::recorder::{Findings, KEPT_SECONDS, compare, spell_millis};

use super::{TIMEOUT, ask, print, print_json};
use crate::dialer::Remote;

const USUAL_SECONDS: u64 = 60;
const SLOWEST_SHOWN: usize = 3;

#[derive(clap::Args)]
pub struct Options {
    /// The length of the period [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=KEPT_SECONDS))]
    last: Option<u64>,
    /// Name what changed since an earlier period: the one just before, or one that ended so long ago.
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..KEPT_SECONDS))]
    compare: Option<Option<u64>>,
    /// Print JSON.
    #[arg(long)]
    json: bool,
}

pub fn run(node: &Remote, options: &Options) -> Result<()> {
    let mut client = node.connect(TIMEOUT)?;
    let mut period = |seconds: u64, ago: u64| -> Result<Findings> {
        ask(&mut client, &["HOLDFAST", "WHY", &seconds.to_string(), &ago.to_string()])
            .with_context(|| format!("cannot ask {node}"))
    };
    let mut seconds = options.last.unwrap_or(USUAL_SECONDS);
    let findings = period(seconds, 0)?;
    let Some(ago) = options.compare else {
        return if options.json { print_json(&findings) } else { Ok(print(&report(&findings))?) };
    };
    if options.last.is_none() {
        let most = ago.map(|ago| ago.min(KEPT_SECONDS - ago));
        seconds = seconds.min(most.unwrap_or(findings.recorded_seconds.div_ceil(2)));
    }
    let ago = ago.unwrap_or(seconds);
    ensure!(ago >= seconds, "the periods overlap: --compare must be at least --last");
    let comparison = compare(period(seconds, ago)?, period(seconds, 0)?);
    if options.json {
        return print_json(&comparison);
    }
    let (before, after) = (summary(&comparison.before), summary(&comparison.after));
    let mut text = format!("Until {ago} s ago: {before}\nSince {seconds} s ago: {after}\n\n");
    for (number, change) in (1..).zip(&comparison.changes) {
        writeln!(text, "{number}. {}", change.explanation)?;
    }
    if comparison.changes.is_empty() {
        text.push_str("Nothing of note has changed.\n");
    }
    Ok(print(&text)?)
}

fn summary(findings: &Findings) -> String {
    let Findings { requests, seconds, .. } = findings;
    let times = findings.p50_ms.zip(findings.p99_ms).map(|(p50, p99)| {
        format!("; half took up to {}, and 99% up to {}", spell_millis(p50), spell_millis(p99))
    });
    format!("{requests} requests in {seconds} s{}.", times.unwrap_or_default())
}

fn report(findings: &Findings) -> String {
    let mut text = summary(findings) + "\n\n";
    if findings.causes.is_empty() {
        return text + "Nothing was slow.\n";
    }
    for (number, cause) in (1..).zip(&findings.causes) {
        let (explanation, ago, advice) = (&cause.explanation, cause.seconds_ago, &cause.advice);
        let _ = writeln!(text, "{number}. {explanation} Last seen {ago} s ago.\n   {advice}\n");
    }
    if !findings.slowest.is_empty() {
        text.push_str("The slowest requests:\n");
    }
    for slow in findings.slowest.iter().take(SLOWEST_SHOWN) {
        let (total, command) = (spell_millis(slow.total_ms), slow.sender.command.as_deref());
        let (command, who) = (command.unwrap_or("a request"), slow.sender.who());
        let _ = writeln!(text, "{total:>9}  {command} of {who}: {}", slow.spell_stages());
    }
    text
}
