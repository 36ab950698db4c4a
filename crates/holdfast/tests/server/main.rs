//! Tests of the real binary, over loopback sockets and real files.

mod backups;
mod blocking;
mod compatibility;
mod connections;
mod diagnosis;
mod durability;
mod failover;
mod fixture;
mod forbidden_keys;
mod healing;
mod logins;
mod membership;
mod memcached;
mod memory;
mod moving;
mod notifications;
mod old_formats;
mod operations;
mod pubsub;
mod refusals;
mod scripts;
mod settings;
mod sockets;
mod tracking;
mod transactions;
mod users;
