//! `holdfast sizing`: how many reads would miss with more memory, or with less.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;
use serde_json::json;

use crate::dialer::Remote;

const TIMEOUT: Duration = Duration::from_secs(2);

struct Point {
    scale: f64,
    limit_bytes: u64,
    miss_ratio: f64,
}

impl Point {
    fn parse(line: &str) -> Option<Point> {
        let parts = BTreeMap::from_iter(line.split(',').filter_map(|part| part.split_once('=')));
        Some(Point {
            scale: parts.get("scale")?.parse().ok()?,
            limit_bytes: parts.get("maxmemory")?.parse().ok()?,
            miss_ratio: parts.get("miss_ratio")?.parse().ok()?,
        })
    }
}

pub fn run(node: &Remote, as_json: bool) -> Result<()> {
    let fields = node.ask(TIMEOUT, |mut client| client.info("sizing"))?;
    let number = |name: &str| {
        let number = fields.get(name).and_then(|text| text.parse::<f64>().ok());
        number.with_context(|| format!("{node} keeps no miss-ratio curve; is it a Holdfast node?"))
    };
    ensure!(
        number("sizing_enabled")? == 1.0,
        "{node} samples reads only while it has a maxmemory. Set one; a generous one evicts nothing"
    );
    let (reads, actual) = (number("sizing_reads")? as u64, number("sizing_actual_miss_ratio").ok());
    let miss = fields.get("sizing_miss").map_or("", String::as_str);
    let thinning = number("sizing_one_key_in")? as u64;
    let lines = (0..).map_while(|number| fields.get(&format!("size{number}")));
    let points = Vec::from_iter(lines.filter_map(|line| Point::parse(line)));
    ensure!(
        !points.is_empty(),
        "{node} has run too few reads to tell. In a group, the leader runs them: see holdfast status"
    );
    if as_json {
        let curve = points.iter().map(|point| {
            json!({ "scale": point.scale, "maxmemory": point.limit_bytes, "miss_ratio": point.miss_ratio })
        });
        let sizing = json!({
            "reads": reads,
            "one_key_in": thinning,
            "miss": miss,
            "actual_miss_ratio": actual,
            "curve": Vec::from_iter(curve),
        });
        println!("{sizing:#}");
        return Ok(());
    }
    println!("{:>12}  {:>6}  {:>6}", "maxmemory", "scale", "misses");
    for Point { scale, limit_bytes, miss_ratio } in points {
        let (limit, percent) = (HumanBytes(limit_bytes).to_string(), miss_ratio * 100.0);
        println!("{limit:>12}  {scale:>5}x  {percent:>5.1}%");
    }
    println!("\nFrom one key in {thinning}, over about {reads} reads.");
    match actual {
        Some(actual) => println!("Of those, {:.1}% really missed.", actual * 100.0),
        None => println!("A miss is a read that goes to flash."),
    }
    Ok(())
}
