//! `MONITOR`, `SLOWLOG`, `COMMANDLOG` and `LATENCY`.

use std::collections::BTreeSet;
use std::fmt::Write;

use commands::{Args, Error, Flags as F, Result};
use wire::{Reply, parse_i64};

use super::{Context, ControlCommand as C, help};
use crate::diagnosis::Excess;

const HELP: &[F] = &[F::LOADING, F::STALE];
const LOG: &[F] = &[F::ADMIN, F::LOADING, F::STALE];
const ADMIN: &[F] = &[F::ADMIN, F::NOSCRIPT, F::LOADING, F::STALE];
const WHERE_IT_RAN: &str = "A command is logged on the node that ran it, and a script as a whole. \
    Of small FAST commands and SETs in a pipeline, one in 64 is timed.";

pub(super) const COMMANDS: &[C] = &[
    C::new("monitor", 1, monitor, "Streams the requests that this node receives.")
        .flags(ADMIN)
        .difference(
            "It shows a request when it is taken up, so also a queued one that is later discarded. \
            What a script calls shows on the leader, where it runs.",
        ),
    C::container("slowlog", "Commands about this node's log of slow commands."),
    C::new("slowlog|get", -2, slowlog_get, "Gives the latest entries.")
        .flags(LOG)
        .difference(WHERE_IT_RAN),
    C::new("slowlog|help", 2, help, "Lists the subcommands.").flags(HELP),
    C::new("slowlog|len", 2, |c, _, o| len(Excess::Slow, c, o), "Counts the entries.").flags(LOG),
    C::new("slowlog|reset", 2, |c, _, o| reset(Excess::Slow, c, o), "Empties the log.").flags(LOG),
    C::container("commandlog", "Commands about this node's logs of slow and large commands."),
    C::new("commandlog|get", 4, commandlog_get, "Gives a log's latest entries.")
        .flags(LOG)
        .difference(WHERE_IT_RAN),
    C::new("commandlog|help", 2, help, "Lists the subcommands.").flags(HELP),
    C::new("commandlog|len", 3, |c, a, o| len(excess(a)?, c, o), "Counts a log's entries.")
        .flags(LOG),
    C::new("commandlog|reset", 3, |c, a, o| reset(excess(a)?, c, o), "Empties a log.").flags(LOG),
    C::container("latency", "Commands about this node's delays."),
    C::new("latency|doctor", 2, doctor, "Describes the spikes in words.").flags(ADMIN),
    C::new("latency|help", 2, help, "Lists the subcommands.").flags(HELP),
    C::new("latency|histogram", -2, histogram, "Gives the distribution of commands' times.")
        .flags(ADMIN)
        .difference("It counts the calls that were timed, in buckets of powers of two."),
    C::new("latency|history", 3, history, "Gives an event's spikes.").flags(ADMIN),
    C::new("latency|latest", 2, latest, "Gives each event's last and worst spike.")
        .flags(ADMIN)
        .difference("The only events are command and fast-command."),
    C::new("latency|reset", -2, reset_spikes, "Forgets the spikes of some events, or of all.")
        .flags(ADMIN),
];

/// MONITOR
fn monitor(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    if context.session.is_in_exec {
        return Err(Error::new("ERR MONITOR isn't allowed for DENY BLOCKING client"));
    }
    context.session.set_monitor(context.node, true);
    out.ok();
    Ok(())
}

fn excess(args: &mut Args) -> Result<Excess> {
    let names = [
        ("slow", Excess::Slow),
        ("large-request", Excess::LargeRequest),
        ("large-reply", Excess::LargeReply),
    ];
    args.choice(&names).ok_or(Error::new(
        "ERR type should be one of the following: slow, large-request, large-reply",
    ))
}

/// -1 stands for all.
fn count(word: &[u8]) -> Result<usize> {
    let count = parse_i64(word).filter(|&count| count >= -1);
    let count = count.ok_or(Error::new("ERR count should be greater than or equal to -1"))?;
    Ok(count.try_into().unwrap_or(usize::MAX))
}

/// SLOWLOG GET [count]
fn slowlog_get(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    if args.len() > 1 {
        return Err(args.bad_subcommand());
    }
    get(args.next().map_or(Ok(10), count)?, Excess::Slow, context, out)
}

/// COMMANDLOG GET count type
fn commandlog_get(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    get(count(args.bytes()?)?, excess(args)?, context, out)
}

fn get(count: usize, excess: Excess, context: &Context, out: &mut Reply) -> Result {
    let log = context.node.diagnosis.logs[excess as usize].lock();
    out.array(count.min(log.entries.len()));
    for (id, entry) in log.entries.iter().take(count) {
        out.array(6);
        [*id, entry.unix_seconds, entry.amount].iter().for_each(|&it| out.integer(it as i64));
        out.bulks(&entry.words);
        out.bulk(&entry.address);
        out.bulk(&entry.client_name);
    }
    Ok(())
}

/// SLOWLOG LEN, and COMMANDLOG LEN type
fn len(excess: Excess, context: &Context, out: &mut Reply) -> Result {
    out.count(context.node.diagnosis.logs[excess as usize].lock().entries.len());
    Ok(())
}

/// SLOWLOG RESET, and COMMANDLOG RESET type
fn reset(excess: Excess, context: &Context, out: &mut Reply) -> Result {
    context.node.diagnosis.logs[excess as usize].lock().entries.clear();
    out.ok();
    Ok(())
}

fn integers(numbers: &[u64], out: &mut Reply) {
    numbers.iter().for_each(|&number| out.integer(number as i64));
}

/// LATENCY LATEST
fn latest(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    let spikes = context.node.diagnosis.spikes.lock();
    out.array(spikes.0.len());
    for (event, series) in &spikes.0 {
        let (second, millis) = series.samples.back().copied().unwrap_or_default();
        out.array(6);
        out.bulk(event);
        integers(&[second, millis, series.worst_millis, series.total_millis, series.count], out);
    }
    Ok(())
}

/// LATENCY HISTORY event
fn history(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let spikes = context.node.diagnosis.spikes.lock();
    let series = spikes.0.get(&*String::from_utf8_lossy(args.bytes()?));
    out.array(series.map_or(0, |series| series.samples.len()));
    for &(second, millis) in series.iter().flat_map(|series| &series.samples) {
        out.array(2);
        integers(&[second, millis], out);
    }
    Ok(())
}

/// LATENCY RESET [event ...]
fn reset_spikes(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let is_named = |event: &str| !args.has_more() || args.clone().any(|it| it == event.as_bytes());
    let mut spikes = context.node.diagnosis.spikes.lock();
    out.count(spikes.0.extract_if(.., |event, _| is_named(event)).count());
    Ok(())
}

/// LATENCY DOCTOR
fn doctor(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    let threshold = context.node.settings().latency_monitor_millis;
    let mut report = String::new();
    for (event, series) in &context.node.diagnosis.spikes.lock().0 {
        let (count, worst) = (series.count, series.worst_millis);
        let mean = series.total_millis / count;
        let _ =
            writeln!(report, "{event}: {count} latency spikes, mean {mean} ms, worst {worst} ms.");
    }
    report.push_str(match (report.is_empty(), threshold) {
        (false, _) => "SLOWLOG GET names the commands. The wait for a commit is not included.\n",
        (true, 0) => "Latency monitoring is disabled. CONFIG SET latency-monitor-threshold <milliseconds> turns it on.\n",
        (true, _) => "No command has reached latency-monitor-threshold.\n",
    });
    out.text(report);
    Ok(())
}

/// LATENCY HISTOGRAM [command ...]
fn histogram(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let (table, counts) = (&context.node.commands, &context.node.diagnosis.counts);
    let numbers: BTreeSet<usize> = match args.has_more() {
        false => (0..table.iter().len()).collect(),
        true => (args.filter_map(|name| table.named(name)))
            .flat_map(|number| table.subcommands(number).iter().copied().chain([number]))
            .collect(),
    };
    let all = numbers.into_iter().map(|it| (table.command(it).spec.name, counts.totals(it)));
    let timed = Vec::from_iter(all.filter(|(_, totals)| totals.timed > 0));
    out.map(timed.len());
    for (name, totals) in timed {
        out.bulk(name);
        out.map(2);
        out.bulk("calls");
        out.integer(totals.timed as i64);
        out.bulk("histogram_usec");
        out.map(totals.histogram.len());
        totals.histogram.iter().for_each(|&(micros, calls)| integers(&[micros, calls], out));
    }
    Ok(())
}
