//! The differential test: the same generated commands go to Holdfast and to Valkey.
//!
//! A [`grammar`] of [`pattern`]s yields a [`script`]. The [`rig`] has a [`cast`] of connections play
//! it, among them [`waiter`]s and [`listener`]s. Each is a [`pair`] of [`link`]s, whose replies are
//! put to their [`comparison`]. Then the rig checks the servers' [`contents`]. A script that shows a
//! difference goes to the [`shrink`]er.

mod cast;
mod comparison;
mod contents;
mod grammar;
mod link;
mod listener;
mod pair;
mod pattern;
mod rig;
mod script;
mod shrink;
mod waiter;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use self::grammar::Grammar;
use self::rig::{Mismatch, Rig, Stage};
use self::script::Step;
use crate::server::Launch;
use crate::workspace;

/// A run is a series of scripts that each start from empty servers, which keeps shrinking quick.
const SCRIPT_COMMANDS: usize = 1000;
/// The last script is always followed by a restart.
const SCRIPTS_PER_RESTART: usize = 5;
const SHRINK_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, clap::Args)]
#[group(id = "differential")]
#[command(next_help_heading = "The differential test")]
pub struct Options {
    /// Command families, named as in crates/xtask/grammar [default: all]
    #[arg(long = "family", value_name = "NAME", value_delimiter = ',')]
    families: Vec<String>,
    /// How many commands to generate
    #[arg(long, value_name = "N", default_value_t = 30_000)]
    commands: usize,
    /// The same seed gives the same commands
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Stop once this many different commands have shown a mismatch
    #[arg(long, value_name = "N", default_value_t = 5)]
    mismatches: usize,
}

impl Options {
    /// For a slower run.
    pub fn shortened(&self, divisor: usize) -> Options {
        Options { commands: self.commands.div_ceil(divisor), ..self.clone() }
    }
}

pub fn run(options: &Options, holdfast: &Launch, valkey: &Launch, nodes: usize) -> Result<()> {
    let grammar = Grammar::read(&workspace::root().join(grammar::FOLDER), &options.families)?;
    let mut rig = Rig::start(holdfast, valkey, nodes, &grammar.comparisons)?;
    let mut rng = fastrand::Rng::with_seed(options.seed);
    let mut reported = BTreeSet::new();
    let scripts = options.commands.div_ceil(SCRIPT_COMMANDS);
    for index in 1..=scripts {
        let commands = SCRIPT_COMMANDS.min(options.commands - (index - 1) * SCRIPT_COMMANDS);
        let script = script::generate(&grammar, commands, &mut rng);
        let restart = index % SCRIPTS_PER_RESTART == 0 || index == scripts;
        let last_stage = if restart { Stage::Restart } else { Stage::Contents };
        if let Some(mismatch) = rig.play(&script, last_stage)?
            && reported.insert(mismatch.kind())
        {
            println!("\n# script {index} of seed {}, shrunk", options.seed);
            println!("{}\n", shrunk(&mut rig, script, mismatch).transcript);
            if reported.len() >= options.mismatches {
                break;
            }
        }
    }
    if !reported.is_empty() {
        let kinds: Vec<_> = reported.iter().map(|(_, command)| command.as_str()).collect();
        bail!("Holdfast and Valkey differ on {}", kinds.join(", "));
    }
    Ok(())
}

fn shrunk(rig: &mut Rig, script: Vec<Step>, mut mismatch: Mismatch) -> Mismatch {
    let deadline = Instant::now() + SHRINK_TIME;
    shrink::shrink(script, |candidate| {
        if Instant::now() > deadline {
            return false;
        }
        match rig.play(candidate, mismatch.stage) {
            Ok(Some(smaller)) if smaller.kind() == mismatch.kind() => {
                mismatch = smaller;
                true
            }
            // Trouble with a candidate must not lose the mismatch in hand.
            _ => false,
        }
    });
    mismatch
}
