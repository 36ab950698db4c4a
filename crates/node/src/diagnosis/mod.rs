//! What operators can see of commands: counts, times, the slow and the large, and a live feed.
//!
//! All of it is of one node. A command is counted and timed where it runs, which for one on data is
//! mostly the leader.

mod census;
mod cluster;
mod command_log;
mod counts;
mod flash;
mod latency;
mod metrics;
mod monitors;
mod pace;
mod redaction;

use std::time::Duration;

use commands::{Flags, Spec};
use consensus::{Moment, NodeId};
use parking_lot::Mutex;
use wire::Request;

pub(crate) use self::census::Database;
pub(crate) use self::command_log::{CommandLog, Excess};
pub(crate) use self::counts::{Counts, Tally, Totals};
pub(crate) use self::latency::Spikes;
use self::monitors::Monitors;
use self::pace::Pace;
use crate::control::CommandTable;
use crate::{Node, Settings};

/// Whose command it is.
#[derive(Clone, Copy)]
pub(crate) enum Caller {
    Client(u64),
    /// A client of another member.
    Member(NodeId),
}

/// A command that has run.
pub(crate) struct Finished<'a> {
    pub spec: &'a Spec,
    pub tally: &'a Tally,
    pub request: Request<'a>,
    pub caller: Caller,
    /// None if it was not timed.
    pub began: Option<Moment>,
    pub reply: &'a [u8],
    pub has_failed: bool,
}

pub(crate) struct Diagnosis {
    pub counts: Counts,
    /// By [`Excess`].
    pub logs: [Mutex<CommandLog>; 3],
    pub spikes: Mutex<Spikes>,
    pub monitors: Monitors,
    pub pace: Mutex<Pace>,
}

impl Diagnosis {
    pub fn new(table: &CommandTable, runners: usize) -> Diagnosis {
        Diagnosis {
            counts: Counts::new(table, runners),
            logs: Default::default(),
            spikes: Mutex::default(),
            monitors: Monitors::default(),
            pace: Mutex::default(),
        }
    }

    /// Counts a command, and logs it if it went beyond a threshold.
    #[inline(never)]
    pub fn handle_finished(&self, node: &Node, settings: &Settings, command: &Finished<'_>) {
        let time = command.began.map(|began| node.host.now().since(began));
        self.handle_measured(node, settings, command, time, command.reply.len());
    }

    /// Likewise for a command that ran in slices, which took `time` and wrote `reply_bytes` in all.
    pub fn handle_measured(
        &self,
        node: &Node,
        settings: &Settings,
        command: &Finished<'_>,
        time: Option<Duration>,
        reply_bytes: usize,
    ) {
        let &Finished { spec, tally, request, reply, .. } = command;
        tally.add_call();
        time.into_iter().for_each(|time| tally.add_time(time));
        if command.has_failed {
            tally.add_failure();
            self.counts.add_error(reply.strip_prefix(b"-").unwrap_or(reply));
        }
        let least_spike = Duration::from_millis(settings.latency_monitor_millis.into());
        if let Some(time) = time.filter(|&time| !least_spike.is_zero() && time >= least_spike) {
            let event = if spec.flags.contains(Flags::FAST) { "fast-command" } else { "command" };
            self.spikes.lock().add(event, node.host.wall_clock().as_secs(), time);
        }
        let amounts = [
            time.map(|time| time.as_micros() as u64),
            Some(request.iter().map(|word| word.len() as u64).sum()),
            Some(reply_bytes as u64),
        ];
        for (excess, amount) in Excess::ALL.into_iter().zip(amounts) {
            let (threshold, most) = excess.limits(settings);
            if let Some(amount) = amount.filter(|&amount| (0..=amount as i64).contains(&threshold))
                && !spec.flags.contains(Flags::SKIP_SLOWLOG)
            {
                let entry = command_log::entry(node, request, command.caller, amount);
                self.logs[excess as usize].lock().add(entry, most);
            }
        }
    }
}
