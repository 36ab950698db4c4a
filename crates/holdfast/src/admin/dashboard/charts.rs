//! Line charts, drawn by `plotters` as SVG. The style sheet gives them their colours.

use std::ops::Range;

use maud::{Markup, PreEscaped, Render, html};
use node::recorder::spell_millis;
use plotters::prelude::*;

const SIZE: (u32, u32) = (420, 190);
/// A chart's lines in turn. The style sheet knows them, and the grid, by these.
const LINES: [RGBColor; 3] = [RGBColor(0, 0, 1), RGBColor(0, 0, 2), RGBColor(0, 0, 3)];

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    SecondsAgo,
    Count,
    Bytes,
    Percent,
    /// On a scale of logarithms.
    Millis,
}

/// A line is broken where it has no value.
type Line = Vec<(f64, Option<f64>)>;

/// It takes no text but the program's own, since its SVG goes into the page as it is.
pub struct Chart {
    title: &'static str,
    x: Axis,
    unit: Unit,
    lines: Vec<(&'static str, Line)>,
    if_empty: &'static str,
}

/// Values are divided by a round number, so that the marks on the axis are round too.
#[derive(Clone)]
struct Axis {
    unit: Unit,
    range: Range<f64>,
    divisor: f64,
    suffix: &'static str,
}

impl Axis {
    fn new(unit: Unit, least: f64, most: f64) -> Axis {
        let (base, suffixes): (f64, &[_]) = match unit {
            Unit::Count => (1000.0, &["", "k", "M"]),
            Unit::Bytes => (1024.0, &[" B", " KiB", " MiB", " GiB", " TiB"]),
            Unit::Percent => (1.0, &["%"]),
            Unit::SecondsAgo | Unit::Millis => (1.0, &[" s"]),
        };
        let step = (1..suffixes.len()).take_while(|&it| most >= 2.0 * base.powi(it as i32)).count();
        let divisor = base.powi(step as i32);
        let range = match unit {
            Unit::SecondsAgo => -most..0.0,
            Unit::Millis => least.log10().floor()..most.log10().floor() + 1.0,
            _ => 0.0..(most * 1.05).max(5.0) / divisor,
        };
        Axis { unit, range, divisor, suffix: suffixes[step] }
    }

    fn place(&self, value: f64) -> f64 {
        if self.unit == Unit::Millis { value.log10() } else { value / self.divisor }
    }

    fn label(&self, place: f64) -> String {
        match self.unit {
            Unit::Millis => spell_millis(10f64.powf(place)).replace(".0", ""),
            Unit::SecondsAgo if place == 0.0 => "now".into(),
            _ if place == 0.0 => "0".into(),
            _ => format!("{}{}", (place * 100.0).round() / 100.0, self.suffix),
        }
    }

    fn marks(&self) -> usize {
        if self.unit == Unit::Millis { (self.range.end - self.range.start) as usize + 1 } else { 5 }
    }
}

impl Chart {
    pub fn new(title: &'static str, (across, width): (Unit, f64), unit: Unit) -> Chart {
        let (x, if_empty) = (Axis::new(across, 0.0, width), "Nothing yet.");
        Chart { title, x, unit, lines: Vec::new(), if_empty }
    }

    pub fn line(mut self, name: &'static str, line: Line) -> Chart {
        self.lines.push((name, line));
        self
    }

    pub fn or_else(self, if_empty: &'static str) -> Chart {
        Chart { if_empty, ..self }
    }

    /// None if there is nothing to draw.
    fn draw(&self) -> Option<String> {
        let values =
            || self.lines.iter().flat_map(|(_, line)| line).filter_map(|(_, value)| *value);
        let (least, most) = (values().reduce(f64::min)?, values().reduce(f64::max)?);
        let (x, y, mut svg) = (&self.x, Axis::new(self.unit, least, most), String::new());
        {
            let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
            let mut builder = ChartBuilder::on(&area);
            builder.margin_top(8).margin_right(24).x_label_area_size(24).y_label_area_size(72);
            let mut chart = builder.build_cartesian_2d(x.range.clone(), y.range.clone()).ok()?;
            (chart.configure_mesh().disable_x_mesh().max_light_lines(0))
                .bold_line_style(BLACK)
                .label_style(("sans-serif", 16))
                .x_labels(x.marks())
                .y_labels(y.marks())
                .x_label_formatter(&|place| x.label(*place))
                .y_label_formatter(&|place| y.label(*place))
                .draw()
                .ok()?;
            // The first goes on top.
            for ((_, line), colour) in self.lines.iter().zip(LINES).rev() {
                for run in line.split(|(_, value)| value.is_none()).filter(|run| !run.is_empty()) {
                    // With its first point twice, a run of one is a dot.
                    let points = run[..1].iter().chain(run);
                    let points = points.filter_map(|&(at, it)| Some((x.place(at), y.place(it?))));
                    chart.draw_series(LineSeries::new(points, colour.stroke_width(2))).ok()?;
                }
            }
            area.present().ok()?;
        }
        Some(svg)
    }
}

impl Render for Chart {
    fn render(&self) -> Markup {
        html! {
            figure {
                figcaption {
                    h2 { (self.title) }
                    @for (number, (name, _)) in self.lines.iter().enumerate() {
                        @if !name.is_empty() { span class={ "key colour" (number) } { (name) } }
                    }
                }
                @match self.draw() {
                    Some(svg) => div .chart role="img" aria-label=(self.title) { (PreEscaped(svg)) },
                    None => p .note { (self.if_empty) },
                }
            }
        }
    }
}
