//! Tests of the real binary, over loopback sockets and real files.

mod connections;
mod durability;
mod failover;
mod fixture;
mod healing;
mod membership;
mod refusals;
mod settings;
mod sockets;
