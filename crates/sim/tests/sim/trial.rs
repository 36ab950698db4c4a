//! A group under judged load, with writes that are timed beside it.

use std::time::Duration;

use holdfast_sim::{Clients, Result, Setup, World};

use crate::script::{Script, millis};

const RESOLUTION: Duration = Duration::from_micros(250);

pub struct Trial {
    pub world: World,
    clients: Clients,
}

impl Trial {
    /// Returns once the links have been steady for a while.
    pub fn start(seed: u64, voters: usize) -> Result<Trial> {
        let setup = Setup { checkpoint_log_bytes: 8 << 20, ..Setup::new(seed) };
        let mut world = World::with_group(Setup { segment_bytes: 1 << 20, ..setup }, voters)?;
        world.run_for(millis(1600))?;
        Ok(Trial { world, clients: Clients::new(seed) })
    }

    pub fn run_for(&mut self, span: Duration) -> Result {
        self.clients.run_for(&mut self.world, span)
    }

    pub fn leader(&self) -> usize {
        self.world.leader().expect("the group has a leader")
    }

    /// The highest that any node is in.
    pub fn term(&self) -> u64 {
        let nodes = self.world.machines().filter_map(|machine| self.world.node(machine));
        nodes.map(|node| node.view().term).max().expect("some node runs")
    }

    /// Writes through each of the machines at once, and gives the time until all have succeeded.
    pub fn write_through(&mut self, machines: &[usize]) -> Result<Duration> {
        let started = self.world.now();
        let begin = |&machine: &usize| self.world.begin(machine, "SET timed value");
        for connection in Vec::from_iter(machines.iter().map(begin)) {
            let reply = loop {
                assert!(self.world.is_open(connection), "a write's connection was closed");
                assert!(self.world.now() < started + World::PATIENCE, "a write got no reply");
                match self.world.receive(connection) {
                    Some(reply) => break reply,
                    None => self.run_for(RESOLUTION)?,
                }
            };
            assert_eq!(reply.text(), Some("OK"));
            self.world.close(connection);
        }
        Ok(self.world.now() - started)
    }

    /// The median, since the tail shows only the hiccups that simulated disks and links have anyway.
    pub fn usual_write(&mut self, machines: &[usize], writes: usize) -> Result<Duration> {
        let mut times =
            (0..writes).map(|_| self.write_through(machines)).collect::<Result<Vec<_>>>()?;
        times.sort();
        Ok(times[writes / 2])
    }

    /// Ends the faults, and has the history judged.
    pub fn finish(mut self) -> Result {
        self.world.end_faults();
        self.clients.finish(&mut self.world)
    }
}
