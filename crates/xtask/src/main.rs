//! `cargo xtask`: the checks that need real processes.
//!
//! - [`bench`] measures Holdfast beside Valkey and etcd.
//! - [`interop`] runs the [`differential`] test against Valkey, and the [`stock_clients`].
//! - Both start a [`server`] or a [`group`] of them, each a [`process`] that is always stopped.
//! - [`peers`] finds the other servers, and [`workspace`] builds Holdfast.

mod bench;
mod differential;
mod group;
mod interop;
mod peers;
mod process;
mod scheduling;
mod server;
mod stock_clients;
mod workspace;

use std::process::ExitCode;

use clap::Parser;

/// Checks that run real servers
///
/// Valkey and etcd are taken from the folder HOLDFAST_PEERS (default: target/peers), where
/// micromamba installs them if they are missing; failing that, from PATH.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Measure Holdfast beside its peers, and print a Markdown table
    Bench(bench::Options),
    /// Check Holdfast against a real Valkey and stock clients
    Interop(interop::Options),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Bench(options) => bench::run(&options),
        Task::Interop(options) => interop::run(&options),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}
