//! The connections of one script, and how each of its commands reaches both servers.

use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use wire::Frame;

use super::comparison::{Comparison, Comparisons};
use super::link::{self, Link};
use super::listener;
use super::pair::{Pair, Stop, Transcript};
use super::script::{CONNECTIONS, Command, Cue, Step};
use super::waiter::Waiter;

pub const PAUSE: Duration = Duration::from_millis(5);

pub struct Cast<'a> {
    /// Holdfast's nodes, the leader first.
    ours: &'a [SocketAddr],
    theirs: SocketAddr,
    comparisons: &'a Comparisons,
    transcript: &'a mut Transcript,
    players: Vec<Pair>,
    listeners: Vec<Pair>,
    /// They look after the connections of the same number, and take no part in the script.
    ushers: Vec<Pair>,
    waiters: Vec<(usize, Command, [Waiter; 2])>,
}

impl<'a> Cast<'a> {
    pub fn open(
        ours: &'a [SocketAddr],
        theirs: SocketAddr,
        comparisons: &'a Comparisons,
        transcript: &'a mut Transcript,
    ) -> Result<Cast<'a>> {
        let open =
            || (0..CONNECTIONS).map(|number| pair(ours, theirs, number)).collect::<Result<_>>();
        let (players, listeners, ushers) = (open()?, open()?, open()?);
        let waiters = Vec::new();
        Ok(Cast { ours, theirs, comparisons, transcript, players, listeners, ushers, waiters })
    }

    pub fn play(mut self, script: &[Step]) -> Result<(), Stop> {
        for run in script.chunk_by(|a, b| a.connection == b.connection) {
            let number = run[0].connection;
            let description = &self.players[number].description;
            self.transcript.note(format_args!("connection {number}, opened {description}"));
            let commands: Vec<_> = run.iter().flat_map(|step| &step.commands).collect();
            for stretch in commands.chunk_by(|a, b| a.cue().or(b.cue()).is_none()) {
                match stretch[0].cue() {
                    None => self.send(number, stretch)?,
                    Some(cue) => self.follow(cue, number, &stretch[0].without_cue())?,
                }
            }
        }
        // This reads the last messages, and leaves no subscription to the next script.
        (0..CONNECTIONS).try_for_each(|number| self.listen(number, &Command::of(&[b"RESET"])))
    }

    fn follow(&mut self, cue: Cue, number: usize, command: &Command) -> Result<(), Stop> {
        match cue {
            Cue::Pause => {
                self.transcript.note(format_args!("{PAUSE:?} pass"));
                thread::sleep(PAUSE);
                Ok(())
            }
            Cue::Other => {
                let other = (number + 1) % CONNECTIONS;
                self.transcript.note(format_args!("one command on connection {other}"));
                self.send(other, &[command])
            }
            Cue::Waiter => self.wait((number + 1 + self.waiters.len()) % CONNECTIONS, command),
            Cue::Release => self.release(),
            Cue::Listener => self.listen(number, command),
            Cue::Exchange => self.exchange_dumps(number, command),
        }
    }

    fn send(&mut self, number: usize, commands: &[&Command]) -> Result<(), Stop> {
        let comparisons = self.comparisons;
        for pipeline in commands.split_inclusive(|c| link::ends_pipeline(comparisons.of(c))) {
            self.players[number].exchange(pipeline, comparisons, self.transcript)?;
        }
        Ok(())
    }

    fn wait(&mut self, number: usize, command: &Command) -> Result<(), Stop> {
        let Pair { ours, theirs, description } = pair(self.ours, self.theirs, number)?;
        self.transcript.note(format_args!("one command on a new connection, {description}"));
        let usher = &mut self.ushers[number];
        let (ours, our_state) = Waiter::start(ours, command, &mut usher.ours)?;
        let (theirs, their_state) = Waiter::start(theirs, command, &mut usher.theirs)?;
        self.waiters.push((number, command.clone(), [ours, theirs]));
        self.transcript.judge(command, &Comparison::Exact, &our_state, &their_state)
    }

    fn release(&mut self) -> Result<(), Stop> {
        self.transcript.note(format_args!("the waiters' replies, after CLIENT UNBLOCK"));
        for (number, command, [ours, theirs]) in std::mem::take(&mut self.waiters) {
            let usher = &mut self.ushers[number];
            let ours = ours.release(&command, &mut usher.ours);
            let theirs = theirs.release(&command, &mut usher.theirs);
            self.transcript.judge(&command, &Comparison::Exact, &ours, &theirs)?;
        }
        Ok(())
    }

    fn listen(&mut self, number: usize, command: &Command) -> Result<(), Stop> {
        self.settle()?;
        let pair = &mut self.listeners[number];
        self.transcript.note(format_args!("listener {number}, opened {}", pair.description));
        let theirs = listener::converse(&mut pair.theirs, command, 0);
        let messages = theirs.iter().filter(|frame| listener::is_message(frame)).count();
        let ours = listener::converse(&mut pair.ours, command, messages);
        // Without arguments, subscriptions end in no defined order.
        let ends_all = command.name(2).ends_with("UNSUBSCRIBE");
        let comparison = if ends_all { Comparison::Shape } else { Comparison::Exact };
        self.transcript.judge(command, &comparison, &Frame::Array(ours), &Frame::Array(theirs))?;
        Ok(self.settle()?)
    }

    /// Lets the follower and the leader learn of each other's subscribers, which a forwarded read
    /// cannot overtake, and the follower of every message, which its own read waits for.
    fn settle(&mut self) -> Result<()> {
        if self.ours.len() > 1 {
            let usher = &mut self.ushers[CONNECTIONS - 1].ours;
            for mode in ["READWRITE", "READONLY"] {
                usher.call(&[mode])?;
                usher.call(&["DBSIZE"])?;
            }
        }
        Ok(())
    }

    /// Each server restores, under the second of `keys`, what the other dumps of the first.
    fn exchange_dumps(&mut self, number: usize, keys: &Command) -> Result<(), Stop> {
        let (from, to) = (&keys.0[0][..], &keys.0[1][..]);
        let Pair { ours, theirs, .. } = &mut self.players[number];
        let ask = |link: &mut Link, command: &Command| {
            link.send(&[command]);
            link.receive(command, &Comparison::Exact)
        };
        let dump = Command::of(&[b"DUMP", from]);
        let dumps = [ask(ours, &dump), ask(theirs, &dump)];
        self.transcript.judge(&dump, &Comparison::Shape, &dumps[0], &dumps[1])?;
        let [for_theirs, for_ours] = dumps.map(|payload| {
            Command::of(&[b"RESTORE", to, b"0", payload.bytes().unwrap_or_default(), b"REPLACE"])
        });
        self.transcript.note(format_args!("Holdfast gets Valkey's payload, and Valkey this one"));
        let replies = [ask(ours, &for_ours), ask(theirs, &for_theirs)];
        self.transcript.judge(&for_theirs, &Comparison::Exact, &replies[0], &replies[1])
    }
}

/// Odd connections speak RESP3, and the second half goes through a follower if there is one.
fn pair(ours: &[SocketAddr], theirs: SocketAddr, number: usize) -> Result<Pair> {
    Pair::open(ours, number * 2 / CONNECTIONS, theirs, number % 2 == 1)
}
