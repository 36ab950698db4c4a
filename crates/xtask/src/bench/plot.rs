//! The delays beside big commands, as an SVG image with a logarithmic axis.

use std::fmt::Write;

/// A command, and the milliseconds with Holdfast and with Valkey.
pub type Pair = (&'static str, [f64; 2]);

const SYSTEMS: [(&str, &str); 2] = [("Holdfast", "#1f6feb"), ("Valkey", "#bc4c00")];
const WIDTH: f64 = 720.0;
const LEFT: f64 = 130.0;
const TOP: f64 = 60.0;
const ROW_HEIGHT: f64 = 34.0;
const DECADE_WIDTH: f64 = 100.0;
/// The axis runs from a tenth of a millisecond to ten seconds.
const DECADES: std::ops::RangeInclusive<i32> = -1..=4;

fn x_of(millis: f64) -> f64 {
    let (least, most) = (f64::from(*DECADES.start()), f64::from(*DECADES.end()));
    LEFT + (millis.log10().clamp(least, most) - least) * DECADE_WIDTH
}

pub fn svg(pairs: &[Pair]) -> Result<String, std::fmt::Error> {
    let (mut out, bottom) = (String::new(), TOP + ROW_HEIGHT * pairs.len() as f64);
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {}" font-family="sans-serif" font-size="13">"#,
        bottom + 30.0
    )?;
    writeln!(out, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
    let title = "GET p99 beside a loop of each big command, on one core";
    writeln!(out, r#"<text x="{LEFT}" y="22" font-weight="bold">{title}</text>"#)?;
    for (x, (name, colour)) in [LEFT, LEFT + 100.0].into_iter().zip(SYSTEMS) {
        writeln!(out, r#"<text x="{x}" y="44" fill="{colour}">● {name}</text>"#)?;
    }
    for millis in DECADES.map(|decade| 10f64.powi(decade)) {
        let (x, y) = (x_of(millis), bottom + 18.0);
        writeln!(out, r#"<path d="M{x:.0} {TOP}V{bottom}" stroke="gainsboro"/>"#)?;
        writeln!(out, r#"<text x="{x:.0}" y="{y}" text-anchor="middle">{millis} ms</text>"#)?;
    }
    for (row, (command, delays)) in pairs.iter().enumerate() {
        let (y, [ours, peer]) = (TOP + ROW_HEIGHT * (row as f64 + 0.6), delays.map(x_of));
        writeln!(out, r#"<text x="10" y="{:.0}">{command}</text>"#, y + 4.0)?;
        writeln!(out, r#"<path d="M{ours:.0} {y:.0}H{peer:.0}" stroke="silver"/>"#)?;
        for (&millis, (_, colour)) in delays.iter().zip(SYSTEMS) {
            let (x, digits) = (x_of(millis), usize::from(millis < 10.0));
            writeln!(out, r#"<circle cx="{x:.0}" cy="{y:.0}" r="5" fill="{colour}"/>"#)?;
            writeln!(
                out,
                r#"<text x="{x:.0}" y="{:.0}" text-anchor="middle" font-size="11" fill="{colour}">{millis:.digits$}</text>"#,
                y - 8.0
            )?;
        }
    }
    Ok(out + "</svg>\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_times_the_delay_is_one_decade_to_the_right() {
        let image = svg(&[("KEYS", [1.0, 10.0])]).unwrap();
        assert!(image.contains(r#"cx="230""#) && image.contains(r#"cx="330""#), "{image}");
    }
}
