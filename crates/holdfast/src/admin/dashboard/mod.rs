//! The dashboard: one page, made here. `maud` escapes all that is put into it.

mod charts;
mod tables;

use indicatif::{HumanBytes, HumanCount, HumanDuration};
use maud::{DOCTYPE, Markup, html};
use node::recorder::{Findings, KEPT_SECONDS, Overview, Point, spell_millis};

use self::charts::{Chart, Unit};

pub const STYLE: &str = include_str!("style.css");
pub const SCRIPT: &str = include_str!("refresh.js");
/// The page may load its own style and script, and fetch itself.
pub const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
/// In seconds. The first is the usual one.
pub const PERIODS: [u64; 3] = [60, 300, KEPT_SECONDS];

pub fn page(overview: &Overview, seconds: u64) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Holdfast " (overview.address) }
                link rel="stylesheet" href="dashboard.css";
                script type="module" src="dashboard.js" {}
            }
            body {
                header {
                    h1 { "Holdfast " span { (overview.address) } }
                    p #trouble role="alert" hidden {}
                    nav aria-label="Period" {
                        @for period in PERIODS {
                            a href={ "?last=" (period) }
                                aria-current=[(period == seconds).then_some("page")] {
                                (period / 60) " min"
                            }
                        }
                    }
                }
                main {
                    (headline(overview))
                    (causes(&overview.findings))
                    div .charts { (charts(overview, seconds)) }
                    div .tables { (tables::all(overview)) }
                }
            }
        }
    };
    page.into_string()
}

fn headline(overview: &Overview) -> Markup {
    let (last, time) =
        (overview.history.last(), |ms: Option<f64>| ms.map_or("-".into(), spell_millis));
    let of = |used: Option<u64>, limit: u64| {
        html! { span { (HumanBytes(used.unwrap_or(0))) } @if limit > 0 { " " small { "of " (HumanBytes(limit)) } } }
    };
    html! {
        dl .headline {
            div {
                dt { (overview.role) ", durability " (overview.durability) }
                @match overview.readiness {
                    Ok(()) => dd .good { "ready " small { "up " (HumanDuration(overview.uptime)) } },
                    Err(why) => dd .bad { (why) },
                }
            }
            div { dt { "requests a second" } dd { (HumanCount(overview.top.requests_per_second as u64)) } }
            div {
                dt { "median and p99" }
                dd { span { (time(overview.findings.p50_ms)) " /" } " " span { (time(overview.findings.p99_ms)) } }
            }
            div {
                dt { "keys and clients" }
                dd { (HumanCount(overview.keys as u64)) " / " (HumanCount(overview.clients as u64)) }
            }
            div {
                dt { "data in memory" }
                dd { (of(last.map(|it| it.used_bytes), overview.max_memory_bytes)) }
            }
            @if overview.flash_size_bytes > 0 {
                div {
                    dt { "data on flash" }
                    dd { (of(last.map(|it| it.flash_bytes), overview.flash_size_bytes)) }
                }
            }
        }
    }
}

fn causes(findings: &Findings) -> Markup {
    html! {
        section #causes {
            h2 { "Why was it slow?" }
            @if findings.causes.is_empty() {
                p .good { "Nothing was slow in the last " (findings.seconds) " s." }
            } @else {
                ol {
                    @for cause in &findings.causes {
                        li {
                            p { (cause.explanation) " " small { (cause.seconds_ago) " s ago" } }
                            p .note { (cause.advice) }
                        }
                    }
                }
            }
        }
    }
}

fn charts(overview: &Overview, seconds: u64) -> Markup {
    let over_time = |title, unit| Chart::new(title, (Unit::SecondsAgo, seconds as f64), unit);
    let series = |figure: &dyn Fn(&Point) -> Option<f64>| {
        Vec::from_iter(overview.history.iter().map(|it| (-(it.seconds_ago as f64), figure(it))))
    };
    let mut memory =
        over_time("Data", Unit::Bytes).line("memory", series(&|it| Some(it.used_bytes as f64)));
    if overview.flash_size_bytes > 0 {
        memory = memory.line("flash", series(&|it| Some(it.flash_bytes as f64)));
    }
    let curve =
        overview.miss_ratios.iter().map(|&(limit, ratio)| (limit as f64, Some(ratio * 100.0)));
    let widest = overview.miss_ratios.last().map_or(0.0, |&(limit, _)| limit as f64);
    html! {
        (over_time("Requests a second", Unit::Count)
            .line("", series(&|it| Some(it.requests_per_second))))
        (over_time("Latency in the server", Unit::Millis)
            .line("median", series(&|it| it.percentiles_ms[0]))
            .line("p99", series(&|it| it.percentiles_ms[1]))
            .line("p99.9", series(&|it| it.percentiles_ms[2])))
        (over_time("Milliseconds of delay a second", Unit::Count)
            .line("", series(&|it| Some(it.delay_ms))))
        (over_time("Network a second", Unit::Bytes)
            .line("", series(&|it| Some(it.network_bytes_per_second))))
        (memory)
        (Chart::new("Predicted misses, by maxmemory", (Unit::Bytes, widest), Unit::Percent)
            .line("", curve.collect())
            .or_else("This needs a maxmemory, and more reads on this node."))
    }
}
