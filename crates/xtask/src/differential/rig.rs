//! Holdfast and Valkey side by side, playing scripts.

use std::fmt::Write;
use std::net::SocketAddr;
use std::time::Duration;
use std::{mem, thread};

use anyhow::{Result, anyhow};
use wire::Frame;

use super::comparison::Comparisons;
use super::contents;
use super::link::{self, Link};
use super::script::{CONNECTIONS, Command, Step};
use crate::group::Group;
use crate::server::{Launch, Server, demand};

const PAUSE: Duration = Duration::from_millis(5);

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
    /// What was sent, with Valkey's replies, and last the reply of Holdfast's that differs.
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
    transcript: String,
}

/// The same connection to each side.
struct Pair {
    ours: Link,
    theirs: Link,
    description: String,
}

/// Why a script did not get through its checks.
enum Stop {
    Mismatch(Mismatch),
    Failure(anyhow::Error),
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Stop {
        Stop::Failure(error)
    }
}

impl<'a> Rig<'a> {
    pub fn start(
        launch: &'a Launch,
        valkey: &Launch,
        nodes: usize,
        comparisons: &'a Comparisons,
    ) -> Result<Rig<'a>> {
        let (holdfast, valkey) = (Group::start(launch, nodes)?, valkey.start()?);
        let (stage, transcript) = (Stage::Replies, String::new());
        Ok(Rig { launch, holdfast, valkey, comparisons, stage, transcript })
    }

    /// Plays `script` on emptied servers, and makes the checks up to `last_stage`.
    pub fn play(&mut self, script: &[Step], last_stage: Stage) -> Result<Option<Mismatch>> {
        match self.check(script, last_stage) {
            Ok(()) => Ok(None),
            Err(Stop::Failure(error)) => Err(anyhow!("{error:#}{}", self.holdfast.log_tails())),
            Err(Stop::Mismatch(mut mismatch)) => {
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
        self.transcript = "# both servers start with FLUSHALL\n".to_owned();
        self.check_replies(script)?;
        if last_stage >= Stage::Contents {
            self.stage = Stage::Contents;
            self.check_contents()?;
        }
        if last_stage >= Stage::Restart {
            self.stage = Stage::Restart;
            self.transcript += "# kill -9 and restart\n";
            self.holdfast.restart()?;
            self.check_contents()?;
        }
        Ok(())
    }

    fn check_replies(&mut self, script: &[Step]) -> Result<(), Stop> {
        let addresses = self.addresses()?;
        for address in [addresses[0], self.valkey.address] {
            Link::open(address, &[&["FLUSHALL"]])?;
        }
        // Odd connections speak RESP3, and the second half goes through a follower if there is one.
        let open = |index| self.pair(&addresses, index * 2 / CONNECTIONS, index % 2 == 1);
        let mut pairs = (0..CONNECTIONS).map(open).collect::<Result<Vec<_>>>()?;
        let comparisons = self.comparisons;
        for run in script.chunk_by(|a, b| a.connection == b.connection) {
            let (index, pair) = (run[0].connection, &mut pairs[run[0].connection]);
            let _ = writeln!(self.transcript, "# connection {index}, opened {}", pair.description);
            let commands: Vec<_> = run.iter().flat_map(|step| &step.commands).collect();
            for (pauses, stretch) in commands.split(|command| command.is_pause()).enumerate() {
                if pauses > 0 {
                    let _ = writeln!(self.transcript, "# {PAUSE:?} pass");
                    thread::sleep(PAUSE);
                }
                for pipeline in stretch.split_inclusive(|c| link::ends_pipeline(comparisons.of(c)))
                {
                    self.exchange(pair, pipeline)?;
                }
            }
        }
        Ok(())
    }

    fn check_contents(&mut self) -> Result<(), Stop> {
        let addresses = self.addresses()?;
        let script_end = self.transcript.len();
        for node in 0..addresses.len() {
            let mut pair = self.pair(&addresses, node, false)?;
            let _ = writeln!(self.transcript, "# a new connection, {}", pair.description);
            let mut kept = self.transcript.len();
            let header_end = kept;
            contents::walk(|words| {
                // Of the questions that were answered alike, only the last SELECT is worth showing.
                let selects = words[0] == b"SELECT";
                self.transcript.truncate(if selects { header_end } else { kept });
                let reply = self.exchange(&mut pair, &[&Command::of(words)]);
                if selects {
                    kept = self.transcript.len();
                }
                reply
            })?;
            self.transcript.truncate(script_end);
        }
        Ok(())
    }

    /// Sends a pipeline to both sides, compares each reply, and gives Valkey's last.
    fn exchange(&mut self, pair: &mut Pair, pipeline: &[&Command]) -> Result<Frame, Stop> {
        pair.ours.send(pipeline);
        pair.theirs.send(pipeline);
        let mut theirs = Frame::Null;
        for (index, command) in pipeline.iter().enumerate() {
            let comparison = self.comparisons.of(command);
            let ours = pair.ours.receive(command, comparison);
            theirs = pair.theirs.receive(command, comparison);
            let _ = writeln!(self.transcript, "> {command}\n{theirs}");
            if !comparison.agree(&ours, &theirs) {
                let _ = write!(self.transcript, "# that is Valkey's reply; Holdfast's is\n{ours}");
                // A crash loses the replies to earlier commands too, so its cause may be here.
                for later in &pipeline[index + 1..] {
                    let _ = write!(self.transcript, "\n# also in the pipeline: {later}");
                }
                let transcript = mem::take(&mut self.transcript);
                let command = command.name(1);
                return Err(Stop::Mismatch(Mismatch { stage: self.stage, command, transcript }));
            }
        }
        Ok(theirs)
    }

    /// Holdfast's nodes, the leader first.
    fn addresses(&mut self) -> Result<Vec<SocketAddr>> {
        let mut addresses: Vec<_> = self.holdfast.nodes.iter().map(|node| node.address).collect();
        addresses.swap(0, self.holdfast.leader()?);
        Ok(addresses)
    }

    fn pair(&self, addresses: &[SocketAddr], node: usize, resp3: bool) -> Result<Pair> {
        let node = node % addresses.len();
        let mut greeting: Vec<&[&str]> = Vec::new();
        let mut description = format!("in RESP{}", if resp3 { 3 } else { 2 });
        if resp3 {
            greeting.push(&["HELLO", "3"]);
        }
        let theirs = Link::open(self.valkey.address, &greeting)?;
        if node > 0 {
            greeting.push(&["READONLY"]);
            description += " to a follower, with READONLY";
        }
        Ok(Pair { ours: Link::open(addresses[node], &greeting)?, theirs, description })
    }
}

fn answers(server: &Server) -> bool {
    server.connect().and_then(|mut client| demand(&mut client, &["PING"])).is_ok()
}
