//! The commands, run as the node runs them but with no sockets and no disk.

mod cold;
mod dump;
mod events;
mod fixture;
mod hostile;
mod rdb_files;
mod slices;
mod transcripts;
