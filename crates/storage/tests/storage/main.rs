//! Storage as its callers see it, under crashes, damage and failing disks.

mod checkpoints;
mod crashes;
mod damage;
mod failures;
mod log;
mod os;
mod shared_syncs;
mod workload;
