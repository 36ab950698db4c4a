//! The Holdfast binary: everything that touches the real world.
//!
//! - `cli` and `config` turn flags, variables and a file into settings.
//! - `serve` starts a node, gives each of its parts a thread, and stops it.
//! - `sockets` drives clients' connections, `peers` the links between nodes, `admin` HTTP.
//! - `tls` reads certificates for all of them, and `dialer` reaches other nodes' client ports.
//! - `operator` has the subcommands that ask a running group, `placement` those that ask a cluster,
//!   and `offline` those that read a directory.
//! - `inside` has `why` and `top`, which show what a node's flight recorder has found.
//! - `import`, `export` and `backup` move whole data sets; `staging` fills a new directory with one.
//! - `changes` prints the change feed.
//! - `upstream` is the link to a Redis or Valkey server that the group follows.

mod admin;
mod backup;
mod changes;
mod cli;
mod config;
mod dialer;
mod export;
mod import;
mod inside;
mod logging;
mod machine;
mod offline;
mod operator;
mod overflow;
mod payload;
mod peers;
mod placement;
mod purger;
mod reachability;
mod resident;
mod salvage;
mod serve;
mod sizing;
mod small_file;
mod sockets;
mod staging;
mod tls;
mod upstream;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// What a shell shows for a process that SIGPIPE has ended.
const CLOSED_OUTPUT: u8 = 141;

fn main() -> ExitCode {
    // A broken invariant stops the node, in whatever profile it was built: no thread may carry on
    // beside a half-made change.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        // Printing panics once its reader has had enough, as `head` does.
        if panic.payload_as_str().is_some_and(is_closed_output) {
            std::process::exit(CLOSED_OUTPUT.into());
        }
        report(panic);
        std::process::abort();
    }));
    purger::configure_allocator();
    match cli::run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("holdfast: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn is_closed_output(panic: &str) -> bool {
    let closed = std::io::Error::from(rustix::io::Errno::PIPE).to_string();
    panic.starts_with("failed printing to std") && panic.ends_with(&closed)
}
