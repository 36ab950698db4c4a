//! Holdfast and Valkey side by side, playing scripts.

use std::net::SocketAddr;
use std::{mem, thread};

use anyhow::{Result, anyhow};

use super::cast::{Cast, PAUSE};
use super::comparison::Comparisons;
use super::contents;
use super::link::Link;
use super::pair::{Pair, Stop, Transcript};
use super::script::{Command, Step};
use crate::group::Group;
use crate::server::{Launch, Server, demand};

/// The checks of a script, in the order in which they are made.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Replies,
    /// On the leader, and on each follower.
    Contents,
    /// The contents again, after every node was killed and restarted.
    Restart,
}

pub struct Mismatch {
    pub stage: Stage,
    command: String,
    pub transcript: String,
}

impl Mismatch {
    /// Mismatches of one kind are taken to have one cause.
    pub fn kind(&self) -> (Stage, String) {
        (self.stage, self.command.clone())
    }
}

pub struct Rig<'a> {
    launch: &'a Launch,
    holdfast: Group,
    valkey: Server,
    comparisons: &'a Comparisons,
    stage: Stage,
    transcript: Transcript,
}

impl<'a> Rig<'a> {
    pub fn start(
        launch: &'a Launch,
        valkey: &Launch,
        nodes: usize,
        comparisons: &'a Comparisons,
    ) -> Result<Rig<'a>> {
        let (holdfast, valkey) = (Group::start(launch, nodes)?, valkey.start()?);
        let (stage, transcript) = (Stage::Replies, Transcript::default());
        Ok(Rig { launch, holdfast, valkey, comparisons, stage, transcript })
    }

    /// Plays `script` on emptied servers, and makes the checks up to `last_stage`.
    pub fn play(&mut self, script: &[Step], last_stage: Stage) -> Result<Option<Mismatch>> {
        match self.check(script, last_stage) {
            Ok(()) => Ok(None),
            Err(Stop::Failure(error)) => Err(anyhow!("{error:#}{}", self.holdfast.log_tails())),
            Err(Stop::Mismatch(command)) => {
                let transcript = mem::take(&mut self.transcript.0);
                let mut mismatch = Mismatch { stage: self.stage, command, transcript };
                if !self.holdfast.nodes.iter().all(answers) {
                    mismatch.transcript += &self.holdfast.log_tails();
                    self.holdfast = Group::start(self.launch, self.holdfast.nodes.len())?;
                }
                Ok(Some(mismatch))
            }
        }
    }

    fn check(&mut self, script: &[Step], last_stage: Stage) -> Result<(), Stop> {
        self.stage = Stage::Replies;
        self.transcript = Transcript("# both servers start empty\n".to_owned());
        self.check_replies(script)?;
        if last_stage >= Stage::Contents {
            self.stage = Stage::Contents;
            self.check_contents()?;
        }
        if last_stage >= Stage::Restart {
            self.stage = Stage::Restart;
            self.transcript.note(format_args!("kill -9 and restart"));
            self.holdfast.restart()?;
            self.check_contents()?;
        }
        Ok(())
    }

    fn check_replies(&mut self, script: &[Step]) -> Result<(), Stop> {
        let addresses = self.addresses()?;
        for address in [addresses[0], self.valkey.address] {
            Link::open(address, &[&["FLUSHALL"], &["SCRIPT", "FLUSH"], &["FUNCTION", "FLUSH"]])?;
        }
        Cast::open(&addresses, self.valkey.address, self.comparisons, &mut self.transcript)?
            .play(script)
    }

    fn check_contents(&mut self) -> Result<(), Stop> {
        // This makes every idle time positive.
        thread::sleep(PAUSE);
        let addresses = self.addresses()?;
        let transcript = &mut self.transcript;
        let script_end = transcript.0.len();
        for node in 0..addresses.len() {
            let mut pair = Pair::open(&addresses, node, self.valkey.address, false)?;
            transcript.note(format_args!("a new connection, {}", pair.description));
            let mut kept = transcript.0.len();
            let header_end = kept;
            contents::walk(|words| {
                // Of the questions that were answered alike, only the last SELECT is worth showing.
                let selects = words[0] == b"SELECT";
                transcript.0.truncate(if selects { header_end } else { kept });
                let reply = pair.exchange(&[&Command::of(words)], self.comparisons, transcript);
                if selects {
                    kept = transcript.0.len();
                }
                reply
            })?;
            transcript.0.truncate(script_end);
        }
        Ok(())
    }

    /// Holdfast's nodes, the leader first.
    fn addresses(&mut self) -> Result<Vec<SocketAddr>> {
        let mut addresses: Vec<_> = self.holdfast.nodes.iter().map(|node| node.address).collect();
        addresses.swap(0, self.holdfast.leader()?);
        Ok(addresses)
    }
}

fn answers(server: &Server) -> bool {
    server.connect().and_then(|mut client| demand(&mut client, &["PING"])).is_ok()
}
