//! The results, as Markdown.

use super::plan::{Figure, Row, Target};

pub const HEADER: &str = "| measure | Holdfast | peer | ratio | target | met |\n\
                          |---|--:|--:|--:|---|---|";

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    f64::midpoint(figures[(figures.len() - 1) / 2], figures[figures.len() / 2])
}

pub fn line(row: &Row, ours: f64, peer: f64) -> String {
    comparison(row.name, row.ours.figure, ours, (peer, &row.peer.setup.system.label()), row.target)
}

pub fn comparison(
    name: &str,
    figure: Figure,
    ours: f64,
    (peer, label): (f64, &str),
    target: Target,
) -> String {
    let ratio = ours / peer;
    let show = |value| cell(figure, value);
    let verdict = |met| if met { "yes" } else { "**no**" };
    let (target, met) = match target {
        Target::RatioAtLeast(bound) => (format!("≥ {bound}x"), verdict(ratio >= bound)),
        Target::RatioAtMost(bound) => (format!("≤ {bound}x"), verdict(ratio <= bound)),
        Target::OursAtMost(bound) => (format!("ours ≤ {}", show(bound)), verdict(ours <= bound)),
        Target::OursAtLeast(bound) => (format!("ours ≥ {}", show(bound)), verdict(ours >= bound)),
        Target::RatioOrOursAtMost(times, bound) => (
            format!("≤ {times}x, or ours ≤ {}", show(bound)),
            verdict(ratio <= times || ours <= bound),
        ),
        Target::Within(bound) => (format!("within {bound}"), verdict((ours - peer).abs() <= bound)),
        Target::None => ("none".to_owned(), "-"),
    };
    let (ours, peer) = (show(ours), show(peer));
    format!("| {name} | {ours} | {peer} ({label}) | {ratio:.2}x | {target} | {met} |")
}

pub fn sample(figures: &[(Figure, f64)]) -> String {
    let named = |&(figure, value): &(Figure, f64)| format!("{figure:?} {}", cell(figure, value));
    figures.iter().map(named).collect::<Vec<_>>().join(", ")
}

fn cell(figure: Figure, value: f64) -> String {
    match figure {
        Figure::PerSecond | Figure::PerCpuSecond if value < 1e5 => format!("{:.1}k", value / 1e3),
        Figure::PerSecond | Figure::PerCpuSecond => format!("{:.0}k", value / 1e3),
        Figure::CpuNanosEach => format!("{value:.0} ns"),
        Figure::ProbeP99Millis | Figure::ProbeWorstMillis => format!("{value:.2} ms"),
        Figure::QuietP99Millis => format!("{value:.2} ms"),
        Figure::Millis => format!("{value:.0} ms"),
        Figure::BytesPerItem => format!("{value:.1} B"),
        Figure::Seconds => format!("{value:.2} s"),
        Figure::PeakOverBefore | Figure::Multiple => format!("{value:.2}x"),
        Figure::Percent => format!("{value:.1}%"),
        Figure::Mebibytes => format!("{value:.0} MiB"),
    }
}

#[cfg(test)]
mod tests {
    use super::super::rows;
    use super::*;

    #[test]
    fn the_median_of_an_even_count_lies_between_the_middle_two() {
        assert_eq!(median(vec![9.0, 1.0, 2.0]), 2.0);
        assert_eq!(median(vec![9.0, 1.0, 2.0, 4.0]), 3.0);
    }

    #[test]
    fn a_target_is_met_only_on_its_own_side() {
        let mut row = rows::sections().remove(0).rows.remove(0);
        let mut met = |target| {
            row.target = target;
            line(&row, 3.0, 2.0).ends_with("| yes |")
        };
        assert!(met(Target::RatioAtLeast(1.5)) && !met(Target::RatioAtLeast(1.6)));
        assert!(met(Target::RatioAtMost(1.5)) && !met(Target::RatioAtMost(1.4)));
        assert!(met(Target::OursAtMost(3.0)) && !met(Target::OursAtMost(2.0)));
    }
}
