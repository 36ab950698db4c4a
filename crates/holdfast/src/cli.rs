//! The command line.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::{config, offline, operator, serve};

const EXAMPLES: &str = "\
Examples:
  holdfast                                                  serve on 127.0.0.1:6379
  holdfast --port 6380 --dir two --join 127.0.0.1:6379      join that node's group
  holdfast status                                           show the group";

/// A durable, replicated server for Redis clients. With no subcommand, it serves.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, args_override_self = true, after_help = EXAMPLES)]
struct Cli {
    /// A file of settings, in the style of redis.conf. Variables override it, and flags override both.
    file: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Verify every checksum of a stopped node's data, and change nothing.
    Check(Directory),
    /// Show the members of a group, their roles and their lag.
    Status {
        #[command(flatten)]
        node: Address,
        /// Print JSON.
        #[arg(long)]
        json: bool,
    },
    /// Change the members of a group.
    #[command(subcommand)]
    Member(MemberCommand),
    /// Hand leadership to another voter.
    Transfer {
        #[command(flatten)]
        node: Address,
        /// Its id or address. By default, the voter that is furthest along.
        member: Option<String>,
    },
    /// Make a stopped member the only one of a new group, after a majority is gone for good.
    Rebuild {
        #[command(flatten)]
        directory: Directory,
        /// Go ahead, although writes that this member never received are lost.
        #[arg(long)]
        accept_data_loss: bool,
    },
}

#[derive(Subcommand)]
enum MemberCommand {
    /// Remove a member, running or not.
    Remove {
        #[command(flatten)]
        node: Address,
        /// Its id or address, as `holdfast status` shows them.
        member: String,
    },
}

#[derive(Args)]
struct Directory {
    /// The data directory.
    #[arg(long, env = "HOLDFAST_DIR", default_value = "./holdfast-data")]
    dir: PathBuf,
}

#[derive(Args)]
struct Address {
    /// The host of any member.
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// Its client port.
    #[arg(long, env = "HOLDFAST_PORT", default_value_t = 6379)]
    port: u16,
}

impl Address {
    fn joined(&self) -> String {
        crate::machine::address(&self.host, self.port)
    }
}

pub fn run() -> Result<()> {
    let matches = Cli::command().args(config::flags()).get_matches();
    let cli = Cli::from_arg_matches(&matches)?;
    match cli.command {
        None => serve::run(config::settings(cli.file.as_deref(), &matches)?),
        Some(Command::Check(directory)) => offline::check(&directory.dir),
        Some(Command::Rebuild { directory, accept_data_loss }) => {
            offline::rebuild(&directory.dir, accept_data_loss)
        }
        Some(Command::Status { node, json }) => operator::status(&node.joined(), json),
        Some(Command::Transfer { node, member }) => {
            operator::transfer(&node.joined(), member.as_deref())
        }
        Some(Command::Member(MemberCommand::Remove { node, member })) => {
            operator::remove(&node.joined(), &member)
        }
    }
}
