//! Causes as sentences.

use super::{Culprit, Finding, Kind, SlowRequest};

/// With three digits or so, and its unit.
pub fn spell_millis(millis: f64) -> String {
    match millis {
        ..0.9995 => format!("{:.0} µs", millis * 1000.0),
        ..9.95 => format!("{millis:.1} ms"),
        ..999.5 => format!("{millis:.0} ms"),
        _ => format!("{:.1} s", millis / 1000.0),
    }
}

impl Culprit {
    /// As in `client "mailer" (10.0.0.7:50312, user app)`.
    pub fn who(&self) -> String {
        let user = self.user.as_ref().filter(|user| *user != "default");
        let details = self.address.iter().cloned().chain(user.map(|user| format!("user {user}")));
        let details = Vec::from_iter(details).join(", ");
        match &self.client {
            Some(name) => format!("client \"{name}\" ({details})"),
            None => format!("an unnamed client ({details})"),
        }
    }
}

impl SlowRequest {
    /// Those that took a hundredth of its time or more, as in `queue 3.1 ms, commit 40 ms`.
    pub fn spell_stages(&self) -> String {
        let stages = self.stages_ms.iter().filter(|(_, time)| **time >= self.total_ms / 100.0);
        let spelt = stages.map(|(stage, time)| format!("{} {}", stage.name(), spell_millis(*time)));
        Vec::from_iter(spelt).join(", ")
    }
}

/// Completes "Requests waited for ...".
pub(super) fn subject(kind: Kind, culprit: &Culprit) -> String {
    let (who, command) = (culprit.who(), culprit.command.as_deref());
    let example = command.map(|name| format!(", such as {name}")).unwrap_or_default();
    let member = culprit.member.as_deref().unwrap_or_default();
    match (kind, culprit.job.as_deref()) {
        (Kind::LongScript, _) => format!("a script of {who}"),
        (Kind::LongCommand, _) => format!("a long {} of {who}", command.unwrap_or("command")),
        (Kind::PipelineFlood, _) => format!("a deep pipeline of {who}{example}"),
        (Kind::Overload, _) => "their turn among many small requests".into(),
        (Kind::BackgroundJob, job) => job.unwrap_or("background work").into(),
        (Kind::Stall, _) => "a processor, while the server's thread was not running".into(),
        (Kind::FlashMisses, _) => format!("reads from flash for {who}{example}"),
        (Kind::SlowFsync, None) => "this node's disk to sync the log".into(),
        (Kind::SlowFsync, Some(job)) => format!("this node's disk to sync the log, beside {job}"),
        (Kind::SlowFollower, _) => format!("the follower {member}"),
        (Kind::SlowLeader, _) => format!("the leader {member}"),
        (Kind::NoLeader, _) => "the group to have a leader".into(),
        (Kind::TenantCap, _) => format!("the cap on the user of {who}"),
        (Kind::ClientPause, _) => "the end of a CLIENT PAUSE".into(),
        (Kind::MemoryPressure, _) => "room in memory".into(),
        (Kind::SlowReader, _) => format!("{who} to read its replies"),
        (Kind::LossyPath, _) => format!("lost packets to be sent again to {who}"),
        (Kind::NarrowPath, _) => format!("the network to carry replies to {who}"),
        (Kind::Lock, _) => "a lock whose holder is not known".into(),
    }
}

pub(super) fn explanation(finding: &Finding) -> String {
    let Finding { kind, ref culprit, delay_ms, worst_ms, waits, .. } = *finding;
    let (subject, all, worst) =
        (subject(kind, culprit), spell_millis(delay_ms), spell_millis(worst_ms));
    match waits {
        0 => format!("No request here waited for {subject}, but it fell {worst} behind."),
        1 => format!("Requests waited {all} for {subject}."),
        _ => {
            format!("Requests waited {all} in all for {subject}: {waits} times, at worst {worst}.")
        }
    }
}

pub(super) fn advice(kind: Kind, culprit: &Culprit) -> String {
    let member = culprit.member.as_deref().unwrap_or_default();
    match kind {
        Kind::LongScript => "A script holds every lock. Split it into shorter ones; SLOWLOG GET shows which it is.",
        Kind::LongCommand => "Ask for less at a time, or shorten the transaction. SLOWLOG GET has its arguments, and holdfast top the big keys.",
        Kind::PipelineFlood => "Have it send less at a time, or give it a user of its own with a cap in the setting tenants.",
        Kind::Overload => "The worker is saturated. Raise threads, add nodes, or set latency-target to refuse the excess.",
        Kind::BackgroundJob => "It passes by itself. If it recurs, give the node more cores or a faster disk.",
        Kind::Stall => "Look for other busy processes, a CPU quota, swapping, or a paused machine.",
        Kind::FlashMisses => "The values in use do not fit in memory. holdfast sizing shows what a higher maxmemory would save.",
        Kind::SlowFsync => "Give the data directory a faster disk, or one of its own. In a group, holdfast transfer moves the leader.",
        Kind::SlowFollower => "Check that member's disk, processor and network; holdfast status shows its lag. Commits wait for it whenever they need its vote.",
        Kind::SlowLeader => return format!("Run holdfast why at {member}. If that finds nothing, check the network between the two."),
        Kind::NoLeader => "An election is brief. If it recurs, see which members holdfast status can reach.",
        Kind::TenantCap => "Raise the cap in the setting tenants, if this was not meant.",
        Kind::ClientPause => "CLIENT UNPAUSE ends a pause early.",
        Kind::MemoryPressure => "Writes outran eviction or spilling. Raise maxmemory, or write less.",
        Kind::SlowReader => "The server is not at fault: the client's receive window was full. Have it read sooner, or ask for less at a time.",
        Kind::LossyPath => "Neither server nor client is at fault: check the network between them for loss.",
        Kind::NarrowPath => "The client keeps up and little is lost. Ask for less, or give the path more bandwidth.",
        Kind::Lock => "Its thread may have had no processor. Look for other busy processes, or lower threads.",
    }
    .to_owned()
}
