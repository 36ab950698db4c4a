//! `holdfast changes`: prints the change feed.

mod line;
mod link;

use std::io::{self, BufWriter, ErrorKind, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use client::Frame;
use node::Cursor;

use self::link::Link;
use crate::dialer::Remote;

const BLOCK_MILLIS: &str = "1000";
/// A node that takes longer over a read that blocks is given up for another.
const BLOCKED_PATIENCE: Duration = Duration::from_secs(15);
/// Any other read may have to wait for a checkpoint, or look through much of the log.
const PATIENCE: Duration = Duration::from_secs(600);
/// Each acknowledgement is a write. One with nothing printed only frees the log.
const ACK_PERIOD: Duration = Duration::from_secs(1);
const QUIET_ACK_PERIOD: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Options {
    /// Begin after this cursor, at the oldest change that is kept (start), with all the data as it
    /// is (snapshot), or now.
    #[arg(long, value_name = "CURSOR|start|snapshot|now", default_value = "now")]
    from: String,
    /// Stop at the newest change, instead of waiting for more.
    #[arg(long)]
    no_follow: bool,
    /// Print only the changes of keys that match. It may be repeated.
    #[arg(long = "match", value_name = "PATTERN")]
    patterns: Vec<String>,
    /// Print only changes of this kind, such as hash or expired. It may be repeated.
    #[arg(long = "kind", value_name = "KIND")]
    kinds: Vec<String>,
    /// Go on where this subscription is, and keep it up to date. A new one begins as --from says.
    #[arg(long, value_name = "NAME")]
    subscription: Option<String>,
    /// Print each change as a JSON object.
    #[arg(long)]
    json: bool,
}

pub fn run(node: Remote, options: &Options) -> Result<()> {
    let outcome = follow(&mut Link::open(node, !options.no_follow)?, options);
    match outcome.as_ref().map_err(|error| error.downcast_ref::<io::Error>()) {
        // Whoever read the output has had enough.
        Err(Some(error)) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        _ => outcome,
    }
}

fn follow(link: &mut Link, options: &Options) -> Result<()> {
    let mut cursor = options.from.clone();
    if let Some(name) = &options.subscription {
        let stored = link.call(&["CHANGES", "CREATE", name, &cursor], PATIENCE)?;
        cursor = stored.text().context("the node gave no cursor")?.to_owned();
    }
    let mut out = BufWriter::new(io::stdout().lock());
    let (mut acknowledged, mut has_printed, mut has_more) = (Instant::now(), false, true);
    let mut is_within_snapshot = false;
    while has_more || !options.no_follow {
        let page = match read(link, &cursor, options) {
            // Its first line tells whoever reads the output to begin again too.
            Err(error) if is_within_snapshot && error.to_string().starts_with("TRIMMED") => {
                eprintln!("warning: the snapshot was lost; beginning another");
                read(link, "snapshot", options)?
            }
            other => other?,
        };
        let Some([next, Frame::Array(changes), Frame::Boolean(more)]) = page.items() else {
            bail!("the node's reply is no page of changes");
        };
        let print = if options.json { line::write_json } else { line::write_text };
        changes.iter().try_for_each(|change| print(change, &mut out))?;
        out.flush()?;
        is_within_snapshot |= cursor.eq_ignore_ascii_case("snapshot");
        is_within_snapshot &= !changes.last().is_some_and(line::is_last);
        cursor = next.text().context("the node gave no cursor")?.to_owned();
        (has_more, has_printed) = (*more, has_printed || !changes.is_empty());
        let period = if has_printed { ACK_PERIOD } else { QUIET_ACK_PERIOD };
        let is_due = acknowledged.elapsed() >= period || (options.no_follow && !has_more);
        if let Some(name) = options.subscription.as_ref().filter(|_| is_due) {
            link.call(&["CHANGES", "ACK", name, &cursor], BLOCKED_PATIENCE)?;
            (acknowledged, has_printed) = (Instant::now(), false);
        }
    }
    Ok(())
}

fn read(link: &mut Link, cursor: &str, options: &Options) -> Result<Frame> {
    let mut words = vec!["CHANGES", "READ", cursor];
    words.extend(options.patterns.iter().flat_map(|pattern| ["MATCH", pattern]));
    words.extend(options.kinds.iter().flat_map(|kind| ["KIND", kind]));
    // A read that blocks needs no word from every group, so one that is down holds up no other.
    // But a word has to become a cursor at once: after a failure, `now` would be a later moment.
    let blocks = !options.no_follow && Cursor::parse(cursor.as_bytes()).is_ok();
    if blocks {
        words.extend(["BLOCK", BLOCK_MILLIS]);
    } else if cursor.eq_ignore_ascii_case("now") {
        return link.call(&words, BLOCKED_PATIENCE);
    }
    link.call(&words, if blocks { BLOCKED_PATIENCE } else { PATIENCE })
}
