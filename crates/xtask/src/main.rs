//! `cargo xtask`: the checks that need real processes.
//!
//! - [`bench`] measures Holdfast beside Valkey and etcd.
//! - [`interop`] runs the [`differential`] test against Valkey, that against [`memcached`], and
//!   the [`stock_clients`] and [`tools`].
//! - [`moving`] has its suites that move data in and out, and [`scaling`] that of a [`cluster`].
//! - [`faults`] has the runs that kill, pause, partition and overload a group.
//! - All start a [`server`] or a [`group`] of them, each a [`process`] that is always stopped.
//! - [`peers`] finds the other servers, and [`workspace`] builds Holdfast.

mod bench;
mod cgroup;
mod cluster;
mod dashboard;
mod differential;
mod faults;
mod group;
mod http;
mod interop;
mod memcached;
mod moving;
mod peers;
mod process;
mod scaling;
mod scheduling;
mod security;
mod server;
mod stock_clients;
mod tools;
mod workspace;

use std::process::ExitCode;

use clap::Parser;

/// Checks that run real servers
///
/// The other servers are taken from the folder HOLDFAST_PEERS (default: target/peers), where
/// micromamba installs them if they are missing; failing that, from PATH.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Measure Holdfast beside its peers, and print a Markdown table
    Bench(bench::Options),
    /// Kill, pause and partition nodes in network namespaces, and judge what clients saw
    ///
    /// With --row it inflicts named faults instead, also on etcd. Needs root, `ip` and `nft`.
    #[cfg(target_os = "linux")]
    Chaos(faults::chaos::Options),
    /// Kill the leader of three nodes under load, and time how long writes stop
    Failover(faults::failover::Options),
    /// Plant causes of delay, and count how often `holdfast why` ranks the true one first
    ///
    /// Needs root, `ip`, `nft` and `strace`.
    #[cfg(target_os = "linux")]
    Incidents(faults::incidents::Options),
    /// Keep three nodes at full load, and fail on any election
    Soak(faults::soak::Options),
    /// Check Holdfast against a real Valkey and stock clients
    Interop(interop::Options),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Bench(options) => bench::run(&options),
        #[cfg(target_os = "linux")]
        Task::Chaos(options) => faults::chaos::run(&options),
        Task::Failover(options) => faults::failover::run(&options),
        #[cfg(target_os = "linux")]
        Task::Incidents(options) => faults::incidents::run(&options),
        Task::Soak(options) => faults::soak::run(&options),
        Task::Interop(options) => interop::run(&options),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}
