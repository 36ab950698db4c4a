//! `holdfast top`: hot keys and big keys, live.

use std::fmt::Write;
use std::io::{self, IsTerminal, Write as _};
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::HumanBytes;
use node::recorder::Keys;

use super::{TIMEOUT, ask, print, print_json};
use crate::dialer::Remote;

const PERIOD: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[2J";
/// Besides the keys.
const OTHER_LINES: usize = 7;

#[derive(clap::Args)]
pub struct Options {
    /// Print once and end, as when the output is not a terminal.
    #[arg(long)]
    once: bool,
    /// Print JSON, once.
    #[arg(long)]
    json: bool,
}

pub fn run(node: &Remote, options: &Options) -> Result<()> {
    let mut client = node.connect(TIMEOUT)?;
    loop {
        let keys: Keys =
            ask(&mut client, &["HOLDFAST", "TOP"]).with_context(|| format!("cannot ask {node}"))?;
        if options.json {
            return print_json(&keys);
        }
        if options.once || !io::stdout().is_terminal() {
            return Ok(print(&screen(node, &keys, usize::MAX))?);
        }
        let size = rustix::termios::tcgetwinsize(io::stdout()).ok();
        let known = |count: Option<u16>| count.filter(|&it| it > 0).map_or(usize::MAX, usize::from);
        let (lines, columns) = (known(size.map(|it| it.ws_row)), known(size.map(|it| it.ws_col)));
        let screen = screen(node, &keys, lines.saturating_sub(OTHER_LINES) / 2);
        let cut = screen.lines().flat_map(|line| line.chars().take(columns).chain(['\n']));
        io::stdout().write_all(CLEAR_SCREEN)?;
        print(&String::from_iter(cut))?;
        std::thread::sleep(PERIOD);
    }
}

/// With at most `rows` keys of each kind.
fn screen(node: &Remote, keys: &Keys, rows: usize) -> String {
    let mut text = format!("{node}: {:.0} requests a second\n", keys.requests_per_second);
    let _ = writeln!(text, "\n{:>10}  {:>6}  {:12}  DB  HOT KEY", "PER SECOND", "SHARE", "COMMAND");
    for hot in keys.hot_keys.iter().take(rows) {
        let (rate, percent, command) = (hot.per_second, hot.share * 100.0, &hot.command);
        let _ = writeln!(
            text,
            "{rate:>10.1}  {percent:>5.1}%  {command:12}  {:>2}  {}",
            hot.db, hot.key
        );
    }
    let _ = writeln!(text, "\n{:>18}  {:12}  DB  BIG KEY", "IN MEMORY", "TYPE");
    for big in keys.big_keys.iter().take(rows) {
        let size = HumanBytes(big.bytes as u64).to_string();
        let _ = writeln!(text, "{size:>18}  {:12}  {:>2}  {}", big.r#type, big.db, big.key);
    }
    text
}
