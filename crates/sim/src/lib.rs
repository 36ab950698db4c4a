//! The real node code, under a clock, a network and disks that a seed controls.
//!
//! - A [`World`] is machines, the links between them and their clients' connections. It steps one
//!   part of one node at a time, checks invariants as it goes, and has a method for each fault.
//! - [`Clients`] keep a world under load, and have their history judged.
//! - [`run`] is one seed: a group, its load, a series of faults, and the checks at the end.
//! - [`run_cluster`] is one seed of a cluster whose nodes come and go, and [`Scale`] measures a big one.
//!
//! docs/simulator.md says what it covers and what it cannot show.

mod chores;
mod clients;
mod cluster_run;
mod coverage;
mod failure;
mod form;
mod invariants;
mod ledger;
mod machine;
mod member;
mod nemesis;
mod network;
mod process;
mod run;
mod scale;
mod timing;
mod vocabulary;
mod witness;
mod world;

pub use clients::{Clients, is_refusal};
pub use cluster_run::run_cluster;
pub use consensus::probe::{Bug, Path};
pub use coverage::{Coverage, Event};
pub use failure::{Failure, Result};
pub use form::Form;
pub use machine::Crash;
pub use nemesis::{Fault, Nemesis};
pub use network::Traffic;
pub use node::MoveStep;
pub use process::Part;
pub use run::{Report, run};
pub use scale::Scale;
pub use vocabulary::EffectKind;
pub use world::{ClusterSetup, Connection, Party, Setup, World};
