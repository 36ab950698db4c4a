//! Scripts and functions, run as the node runs them.

mod cluster;
mod fixture;
mod limits;
mod transcripts;
