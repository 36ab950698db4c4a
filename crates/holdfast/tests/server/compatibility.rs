//! docs/compatibility.md, against the command table.

use std::fmt::Write;
use std::{env, fs};

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/compatibility.md");
/// The page is generated from this heading on.
const GENERATED: &str = "## Commands\n";
const MISSING: &str = "## Missing commands\n";

fn spelled(name: &str) -> String {
    format!("`{}`", name.replace('|', " ").to_uppercase())
}

#[test]
fn the_compatibility_page_lists_every_command_and_difference() {
    let page = fs::read_to_string(PATH).unwrap();
    let mut current = [page.split(GENERATED).next().unwrap(), GENERATED].concat();
    let mut specs = node::command_specs();
    specs.sort_by_key(|spec| (spec.group, spec.name));
    for group in specs.chunk_by(|a, b| a.group == b.group) {
        let head = "| command | what it does | how it differs, and why |\n|---|---|---|";
        writeln!(current, "\n### {}\n\n{head}", group[0].group).unwrap();
        for spec in group {
            let cells = [&spelled(spec.name), spec.summary, spec.difference];
            writeln!(current, "| {} |", cells.map(|it| it.replace('|', "\\|")).join(" | "))
                .unwrap();
        }
    }
    if env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(PATH, current).unwrap();
    }
    assert!(page == current, "docs/compatibility.md is stale; run this test with UPDATE_DOCS=1");
}

#[test]
fn no_command_that_exists_is_listed_as_missing() {
    let page = fs::read_to_string(PATH).unwrap();
    let (missing, _) = page.split_once(MISSING).unwrap().1.split_once(GENERATED).unwrap();
    for name in node::command_specs().iter().map(|spec| spelled(spec.name)) {
        assert!(!missing.contains(&name), "take {name} out of the page's missing commands");
    }
}
