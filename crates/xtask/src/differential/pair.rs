//! The same connection to each server, and the record of what was said on it.

use std::fmt::{self, Write};
use std::net::SocketAddr;

use anyhow::Result;
use wire::Frame;

use super::comparison::{Comparison, Comparisons};
use super::link::Link;
use super::script::Command;

pub struct Pair {
    pub ours: Link,
    pub theirs: Link,
    pub description: String,
}

/// What was sent, with Valkey's replies, and last the reply of Holdfast's that differs.
#[derive(Default)]
pub struct Transcript(pub String);

/// Why a script did not get through its checks.
pub enum Stop {
    /// With the command's name.
    Mismatch(String),
    Failure(anyhow::Error),
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Stop {
        Stop::Failure(error)
    }
}

impl Pair {
    /// `ours` has the leader first.
    pub fn open(ours: &[SocketAddr], node: usize, theirs: SocketAddr, resp3: bool) -> Result<Pair> {
        let node = node % ours.len();
        let mut greeting: Vec<&[&str]> = Vec::new();
        let mut description = format!("in RESP{}", if resp3 { 3 } else { 2 });
        if resp3 {
            greeting.push(&["HELLO", "3"]);
        }
        let theirs = Link::open(theirs, &greeting)?;
        if node > 0 {
            greeting.push(&["READONLY"]);
            description += " to a follower, with READONLY";
        }
        Ok(Pair { ours: Link::open(ours[node], &greeting)?, theirs, description })
    }

    /// Sends a pipeline to both sides, compares each reply, and gives Valkey's last.
    pub fn exchange(
        &mut self,
        pipeline: &[&Command],
        comparisons: &Comparisons,
        transcript: &mut Transcript,
    ) -> Result<Frame, Stop> {
        self.ours.send(pipeline);
        self.theirs.send(pipeline);
        let mut theirs = Frame::Null;
        for (index, command) in pipeline.iter().enumerate() {
            let comparison = comparisons.of(command);
            let ours = self.ours.receive(command, comparison);
            theirs = self.theirs.receive(command, comparison);
            // A crash loses the replies to earlier commands too, so its cause may come later.
            transcript.judge(command, comparison, &ours, &theirs).inspect_err(|_| {
                for later in &pipeline[index + 1..] {
                    transcript.note(format_args!("also in the pipeline: {later}"));
                }
            })?;
        }
        Ok(theirs)
    }
}

impl Transcript {
    pub fn note(&mut self, comment: fmt::Arguments) {
        let _ = writeln!(self.0, "# {comment}");
    }

    pub fn judge(
        &mut self,
        command: &Command,
        comparison: &Comparison,
        ours: &Frame,
        theirs: &Frame,
    ) -> Result<(), Stop> {
        let _ = writeln!(self.0, "> {command}\n{theirs}");
        if comparison.agree(ours, theirs) {
            return Ok(());
        }
        self.note(format_args!("that is Valkey's reply; Holdfast's is\n{ours}"));
        Err(Stop::Mismatch(command.name(1)))
    }
}
