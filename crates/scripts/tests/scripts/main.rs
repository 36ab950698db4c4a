//! Scripts and functions, run as the node runs them.

mod fixture;
mod limits;
mod transcripts;
