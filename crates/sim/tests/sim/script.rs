//! Short words for scripted scenarios.

use std::time::Duration;

use holdfast_sim::{Connection, Event, Path, Result, Setup, World};

pub const FOREVER: Duration = Duration::MAX;

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Plays a scenario under several schedules.
pub fn each_seed(scenario: impl Fn(Setup) -> Result) {
    for seed in 0..8 {
        scenario(Setup::new(seed)).unwrap_or_else(|failure| panic!("seed {seed}: {failure}"));
    }
}

/// A group of three, with its leader and its followers.
pub fn trio(setup: Setup) -> Result<(World, usize, [usize; 2])> {
    let world = World::with_group(setup, 3)?;
    let leader = world.leader().expect("the group has converged");
    Ok((world, leader, [(leader + 1) % 3, (leader + 2) % 3]))
}

pub trait Script {
    /// The reply on a new connection, as text.
    fn ask(&mut self, machine: usize, request: &str) -> Result<String>;
    /// Sends a request on a new connection.
    fn begin(&mut self, machine: usize, request: &str) -> Connection;
    /// The next reply as text, or `closed`.
    fn outcome(&mut self, connection: Connection) -> Result<String>;
    /// Sets `key:N` to 100 bytes for each N, one commit after another.
    fn fill(&mut self, machine: usize, numbers: std::ops::Range<u32>) -> Result;
    fn await_leader_other_than(&mut self, old: usize) -> Result<usize>;
    fn reached(&mut self, path: Path) -> u64;
}

impl Script for World {
    fn ask(&mut self, machine: usize, request: &str) -> Result<String> {
        let connection = self.begin(machine, request);
        let outcome = self.outcome(connection);
        self.close(connection);
        outcome
    }

    fn begin(&mut self, machine: usize, request: &str) -> Connection {
        let connection = self.connect(machine);
        self.send(connection, request);
        connection
    }

    fn outcome(&mut self, connection: Connection) -> Result<String> {
        Ok(match self.await_reply(connection)? {
            None => "closed".to_owned(),
            Some(reply) => match (reply.text(), reply.integer()) {
                (Some(text), _) => text.to_owned(),
                (_, Some(number)) => number.to_string(),
                _ => reply.to_string(),
            },
        })
    }

    fn fill(&mut self, machine: usize, numbers: std::ops::Range<u32>) -> Result {
        for number in numbers {
            assert_eq!(self.ask(machine, &format!("SET key:{number} {number:0100}"))?, "OK");
        }
        Ok(())
    }

    fn await_leader_other_than(&mut self, old: usize) -> Result<usize> {
        self.run_until("a new leader", |world| world.leader().is_some_and(|new| new != old))?;
        Ok(self.leader().expect("it has just been seen"))
    }

    fn reached(&mut self, path: Path) -> u64 {
        self.coverage().count(Event::Path(path))
    }
}
