//! The real node code, under a clock, a network and disks that a seed controls.
//!
//! - A [`World`] is machines, the links between them and their clients' connections. It steps one
//!   part of one node at a time, checks invariants as it goes, and has a method for each fault.
//! - [`Clients`] keep a world under load, and have their history judged.
//! - [`run`] is one seed: a group, its load, a series of faults, and the checks at the end.
//!
//! docs/simulator.md says what it covers and what it cannot show.

mod chores;
mod clients;
mod coverage;
mod failure;
mod form;
mod invariants;
mod ledger;
mod machine;
mod nemesis;
mod network;
mod process;
mod run;
mod timing;
mod vocabulary;
mod witness;
mod world;

pub use clients::{Clients, is_refusal};
pub use consensus::probe::{Bug, Path};
pub use coverage::{Coverage, Event};
pub use failure::{Failure, Result};
pub use form::Form;
pub use machine::Crash;
pub use nemesis::{Fault, Nemesis};
pub use process::Part;
pub use run::{Report, run};
pub use vocabulary::EffectKind;
pub use world::{Connection, Setup, World};
