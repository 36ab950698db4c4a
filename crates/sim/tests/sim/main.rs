//! Whole nodes and groups, in simulated time.

mod cluster;
mod crashes;
mod durability;
mod eviction;
mod failover;
mod flash;
mod members;
mod once;
mod partitions;
mod script;
mod seeds;
mod slowness;
mod trial;
mod unnoticed;
