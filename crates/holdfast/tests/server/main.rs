//! Tests of the real binary, over loopback sockets and real files.

mod blocking;
mod connections;
mod durability;
mod failover;
mod fixture;
mod healing;
mod membership;
mod memory;
mod pubsub;
mod refusals;
mod scripts;
mod settings;
mod sockets;
mod transactions;
