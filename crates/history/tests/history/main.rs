//! The checker, against known anomalies, simulated clients and an exhaustive search.

mod anomalies;
mod clients;
mod exhaustive;
mod random;
mod store;
