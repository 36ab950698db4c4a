//! The dashboard's tables.

use indicatif::{HumanBytes, HumanCount};
use maud::{Markup, html};
use node::recorder::{GroupRow, Overview, spell_millis};

/// As many as the style sheet has.
const COLOURS: u32 = 6;
const SLOWEST_SHOWN: usize = 5;
const KEYS_SHOWN: usize = 10;

pub fn all(overview: &Overview) -> Markup {
    html! {
        (hot_keys(overview))
        (big_keys(overview))
        (members(overview))
        @if !overview.links.is_empty() { (links(overview)) }
        @if !overview.groups.is_empty() { (slots(overview)) }
        (tenants(overview))
        (slowest(overview))
    }
}

/// A column whose head begins with `#` has numbers.
fn table(heads: &[&str], rows: impl IntoIterator<Item = Markup>) -> Markup {
    let rows = Vec::from_iter(rows);
    html! {
        @if rows.is_empty() {
            p .note { "None." }
        } @else {
            div .scroll {
                table {
                    thead { tr { @for head in heads {
                        th .number[head.starts_with('#')] { (head.trim_start_matches('#')) }
                    } } }
                    tbody { @for row in rows { tr { (row) } } }
                }
            }
        }
    }
}

fn key(name: &str, db: usize) -> Markup {
    html! { td .name { code { (name) } @if db > 0 { small { " in database " (db) } } } }
}

fn hot_keys(overview: &Overview) -> Markup {
    let rows = overview.top.hot_keys.iter().take(KEYS_SHOWN).map(|hot| {
        html! {
            (key(&hot.key, hot.db))
            td { (hot.command) }
            td .number { (HumanCount(hot.per_second.ceil() as u64)) }
            td .number { (format!("{:.1}%", hot.share * 100.0)) }
        }
    });
    html! { section #hot-keys { h2 { "Hot keys" } (table(&["key", "command", "#a second", "#share"], rows)) } }
}

fn big_keys(overview: &Overview) -> Markup {
    let rows = overview.top.big_keys.iter().take(KEYS_SHOWN).map(|big| {
        html! { (key(&big.key, big.db)) td { (big.r#type) } td .number { (HumanBytes(big.bytes as u64)) } }
    });
    html! { section #big-keys { h2 { "Big keys" } (table(&["key", "type", "#in memory"], rows)) } }
}

fn members(overview: &Overview) -> Markup {
    let rows = overview.members.iter().map(|member| {
        html! {
            td { (member.address) @if !member.zone.is_empty() { small { " in " (member.zone) } } }
            td { (member.role) }
            @match member.is_reachable {
                Some(true) => td .good { "yes" },
                Some(false) => td .bad { "no" },
                None => td { "-" },
            }
            td .number { (member.lag_entries.map_or("-".into(), |lag| lag.to_string())) }
        }
    });
    let heads = ["address", "role", "reachable", "#entries behind"];
    html! { section #members { h2 { "Members" } (table(&heads, rows)) } }
}

fn links(overview: &Overview) -> Markup {
    let places = 0..overview.members.len();
    let heads = Vec::from_iter(places.clone().map(|to| format!("#to {}", to + 1)));
    let rows = overview.members.iter().enumerate().map(|(from, member)| {
        html! {
            td { (from + 1) ". " (member.address) }
            @for to in places.clone() {
                @match overview.links.iter().find(|link| (link.from, link.to) == (from, to)) {
                    Some(link) if link.is_up => {
                        td .number.good { (link.round_trip_ms.map_or("up".into(), spell_millis)) }
                    }
                    Some(_) => td .number.bad { "down" },
                    None => td .number { (if from == to { "" } else { "?" }) },
                }
            }
        }
    });
    let heads = Vec::from_iter(["from"].into_iter().chain(heads.iter().map(String::as_str)));
    html! { section #links { h2 { "Links, with their round trips" } (table(&heads, rows)) } }
}

fn slots(overview: &Overview) -> Markup {
    let colour = |group: &GroupRow| format!("colour{}", group.id % COLOURS);
    let rows = overview.groups.iter().map(|group| {
        html! {
            td { span class={ "key " (colour(group)) } { (group.id) } }
            td .number { (group.slots.iter().map(|(first, last)| last + 1 - first).sum::<usize>()) }
            @match &group.leader {
                Some(leader) => td { (leader) },
                None => td .bad { "none" },
            }
            td .name { (group.replicas.join(", ")) }
        }
    });
    html! {
        section #slots .wide {
            h2 { "Slots and moves" }
            svg .slots viewBox="0 0 16384 1" preserveAspectRatio="none" role="img"
                aria-label="The slots, coloured by group" {
                @for group in &overview.groups {
                    @for (first, last) in &group.slots {
                        rect class=(colour(group)) x=(first) width=(last + 1 - first) height="1" {
                            title { (first) "-" (last) ": group " (group.id) }
                        }
                    }
                }
            }
            (table(&["group", "#slots", "leader", "replicas"], rows))
            @for it in &overview.moves {
                p { (it.slots) " slots are moving from group " (it.from) " to group " (it.to) "." }
            }
            @if overview.moves.is_empty() { p .note { "No slots are moving." } }
        }
    }
}

fn tenants(overview: &Overview) -> Markup {
    let rows = overview.tenants.iter().map(|tenant| {
        html! {
            td .name { (tenant.user) }
            td .number { (tenant.weight) }
            td .number { (spell_millis(tenant.cpu.as_secs_f64() * 1000.0)) }
            @for bytes in [tenant.network_bytes, tenant.log_bytes, tenant.flash_bytes] {
                td .number { (HumanBytes(bytes)) }
            }
            td .number { (HumanCount(tenant.refused_requests)) }
        }
    });
    let heads = ["user", "#weight", "#CPU", "#network", "#log", "#flash", "#refused"];
    html! { section #tenants .wide { h2 { "Tenants, since the start" } (table(&heads, rows)) } }
}

fn slowest(overview: &Overview) -> Markup {
    let rows = overview.findings.slowest.iter().take(SLOWEST_SHOWN).map(|slow| {
        html! {
            td .number { (spell_millis(slow.total_ms)) }
            td .name { (slow.sender.command.as_deref().unwrap_or("a request")) " of " (slow.sender.who()) }
            td .name { (slow.spell_stages()) }
            td .name { (slow.behind) }
        }
    });
    let heads = ["#took", "request", "stages", "waited for"];
    html! { section #slowest .wide { h2 { "Slowest requests" } (table(&heads, rows)) } }
}
