//! The commands, run as the node runs them but with no sockets and no disk.

mod fixture;
mod hostile;
mod transcripts;
