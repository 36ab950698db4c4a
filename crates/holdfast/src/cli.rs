//! The command line.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use commands::rdb::Dialect;
use keyspace::UnixMillis;

use crate::backup::{self, Store};
use crate::dialer::{DialFlags, Remote};
use crate::inside::{top, why};
use crate::overflow::MemoryFlag;
use crate::placement::Cluster;
use crate::{changes, config, export, import, offline, operator, serve, sizing};

const EXAMPLES: &str = "\
Examples:
  holdfast                                                  serve on 127.0.0.1:6379
  holdfast /etc/redis/redis.conf                            serve with the settings of a Redis
  holdfast config check /etc/redis/redis.conf               see first what they would do
  holdfast --durability off --memcached-port 11211          be a cache for both kinds of client
  holdfast --port 6380 --dir two --join 127.0.0.1:6379      join that node's group
  holdfast status                                           show the group
  holdfast why                                              see what made requests slow
  holdfast import dump.rdb --dir data                       make a directory from an RDB file
  holdfast backup s3://bucket/holdfast --follow             back up, and keep archiving the log";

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
    /// Print committed changes, one a line, as they happen.
    Changes {
        #[command(flatten)]
        node: Address,
        #[command(flatten)]
        options: changes::Options,
    },
    /// Verify every checksum of a stopped node's data, and change nothing.
    Check(Directory),
    /// Work with a file of settings.
    #[command(subcommand)]
    Config(ConfigCommand),
    /// Print a script that completes this program's words in a shell.
    #[command(
        after_help = "Example:\n  holdfast completions bash > /etc/bash_completion.d/holdfast"
    )]
    Completions { shell: clap_complete::Shell },
    /// Show the members of a group, their roles and their lag.
    Status {
        #[command(flatten)]
        node: Address,
        /// Print JSON.
        #[arg(long)]
        json: bool,
    },
    /// Rank the causes of a node's recent delays, and say what to do.
    Why {
        #[command(flatten)]
        options: why::Options,
        #[command(flatten)]
        node: Address,
    },
    /// Show a node's hot keys and big keys, live.
    Top {
        #[command(flatten)]
        options: top::Options,
        #[command(flatten)]
        node: Address,
    },
    /// Predict how many reads would miss with more memory, or with less.
    Sizing {
        #[command(flatten)]
        node: Address,
        /// Print JSON.
        #[arg(long)]
        json: bool,
    },
    /// Change the members of a group.
    #[command(subcommand)]
    Member(MemberCommand),
    /// Watch a cluster, and take nodes out of it.
    #[command(subcommand)]
    Cluster(ClusterCommand),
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
    /// Make a new data directory from an RDB file of Redis or Valkey.
    Import {
        file: PathBuf,
        #[command(flatten)]
        directory: Directory,
    },
    /// Write the data as an RDB file, from a running node or a stopped one.
    Export {
        file: PathBuf,
        /// Read this stopped node's directory, instead of asking a running node. For a cluster, give
        /// it once for each node that is left.
        #[arg(long)]
        dir: Vec<PathBuf>,
        /// Who will load the file. It matters only if fields of hashes have deadlines.
        #[arg(long = "for", value_name = "SERVER", default_value = "valkey")]
        reader: Reader,
        #[command(flatten)]
        memory: MemoryFlag,
        #[command(flatten)]
        node: Address,
    },
    /// Back up a running node.
    Backup {
        #[command(flatten)]
        archive: Archive,
        /// Keep archiving the log until stopped, so that any moment can be restored.
        #[arg(long)]
        follow: bool,
        /// How often the log is stored.
        #[arg(long, value_name = "SECONDS", default_value_t = 1, requires = "follow", value_parser = 1..=3600)]
        every: i64,
        #[command(flatten)]
        node: Address,
    },
    /// Make a new data directory from a backup.
    Restore {
        #[command(flatten)]
        archive: Archive,
        #[command(flatten)]
        directory: Directory,
        /// The moment, as 2026-03-01T14:30:00.250Z or in Unix seconds. By default, the latest.
        #[arg(long, value_name = "TIME", value_parser = backup::parse_time)]
        at: Option<UnixMillis>,
        #[command(flatten)]
        memory: MemoryFlag,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum Reader {
    Valkey,
    Redis,
}

#[derive(Args)]
struct Archive {
    /// A folder, or s3://BUCKET/PREFIX with the usual AWS_* variables.
    location: String,
    /// Take credentials from the role of this instance, container or pod.
    #[arg(long)]
    use_role: bool,
}

impl Archive {
    fn open(&self) -> Result<Store> {
        Store::open(&self.location, self.use_role)
    }
}

#[derive(Subcommand)]
enum ConfigCommand {
    /// Read the file as a start would, and list what has no effect.
    Check { file: PathBuf },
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

#[derive(Subcommand)]
enum ClusterCommand {
    /// Show the nodes, the groups, what is under way, and the rules that do not hold.
    Status(Entrance),
    /// Show what the cluster is going to do, and change nothing.
    Plan {
        /// As if this node were drained. It may be given several times.
        #[arg(long, value_name = "NODE")]
        drain: Vec<String>,
        #[command(flatten)]
        entrance: Entrance,
    },
    /// Move everything off a node, running or not, and then remove it.
    Drain {
        /// Its id or address, as `holdfast cluster status` shows them.
        node: String,
        /// Return only once it has left.
        #[arg(long)]
        wait: bool,
        /// End its drain instead.
        #[arg(long, conflicts_with = "wait")]
        cancel: bool,
        #[command(flatten)]
        entrance: Entrance,
    },
    /// Succeed only if every group would keep its majority without a node.
    SafeToStop {
        /// Its id or address.
        node: String,
        #[command(flatten)]
        entrance: Entrance,
    },
}

#[derive(Args)]
struct Entrance {
    #[command(flatten)]
    address: Address,
    /// Print JSON.
    #[arg(long)]
    json: bool,
}

impl Entrance {
    fn enter(self) -> Result<Cluster> {
        Cluster::through(self.address.resolve()?, self.json)
    }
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
    #[command(flatten)]
    flags: DialFlags,
}

impl Address {
    fn resolve(self) -> Result<Remote> {
        Ok(Remote {
            address: crate::machine::address(&self.host, self.port),
            dialer: self.flags.dialer()?,
        })
    }
}

pub fn run() -> Result<()> {
    let command = || Cli::command().args(config::flags());
    let matches = command().get_matches();
    let cli = Cli::from_arg_matches(&matches)?;
    match cli.command {
        None => serve::run(config::settings(cli.file.as_deref(), &matches)?),
        Some(Command::Changes { node, options }) => changes::run(node.resolve()?, &options),
        Some(Command::Check(directory)) => offline::check(&directory.dir),
        Some(Command::Config(ConfigCommand::Check { file })) => config::check(&file),
        Some(Command::Completions { shell }) => {
            // The library panics if it cannot write, as when a pipe closes early.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command(), "holdfast", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
        Some(Command::Rebuild { directory, accept_data_loss }) => {
            offline::rebuild(&directory.dir, accept_data_loss)
        }
        Some(Command::Import { file, directory }) => import::run(&file, &directory.dir),
        Some(Command::Export { file, dir, reader, memory, node }) => {
            let dialect = match reader {
                Reader::Valkey => Dialect::Valkey,
                Reader::Redis => Dialect::Redis,
            };
            match dir.is_empty() {
                false => export::from_directories(&dir, &file, dialect, &memory),
                true => export::from_node(&node.resolve()?, &file, dialect, &memory),
            }
        }
        Some(Command::Backup { archive, follow, every, node }) => {
            let (store, period) = (archive.open()?, Duration::from_secs(every.unsigned_abs()));
            backup::run(&node.resolve()?, &store, follow.then_some(period))
        }
        Some(Command::Restore { archive, directory, at, memory }) => {
            backup::restore(&archive.open()?, &directory.dir, at, &memory)
        }
        Some(Command::Status { node, json }) => operator::status(&node.resolve()?, json),
        Some(Command::Why { options, node }) => why::run(&node.resolve()?, &options),
        Some(Command::Top { options, node }) => top::run(&node.resolve()?, &options),
        Some(Command::Sizing { node, json }) => sizing::run(&node.resolve()?, json),
        Some(Command::Cluster(command)) => match command {
            ClusterCommand::Status(entrance) => entrance.enter()?.status(),
            ClusterCommand::Plan { drain, entrance } => entrance.enter()?.plan(&drain),
            ClusterCommand::Drain { node, wait, cancel, entrance } => {
                entrance.enter()?.drain(&node, cancel, wait)
            }
            ClusterCommand::SafeToStop { node, entrance } => entrance.enter()?.safe_to_stop(&node),
        },
        Some(Command::Transfer { node, member }) => {
            operator::transfer(&node.resolve()?, member.as_deref())
        }
        Some(Command::Member(MemberCommand::Remove { node, member })) => {
            operator::remove(&node.resolve()?, &member)
        }
    }
}
