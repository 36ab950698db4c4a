//! Machines, their network and their clients' connections, moved on one event at a time.

mod cluster;
mod connections;
mod faults;
mod group;
mod lifecycle;
mod moves;

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::time::Duration;

use ::cluster::GroupId;
use consensus::{Lane, probe};
use fastrand::Rng;
use history::Token;
use node::{Durability, Node, PeerMessage};
use rustc_hash::FxHasher;
use storage::simulated::SimDisk;

pub use self::connections::Connection;
use self::connections::Socket;
use self::moves::Moves;
pub use self::moves::Party;
use crate::invariants::Invariants;
use crate::machine::Machine;
use crate::member::Member;
use crate::network::{Network, Packet, Route, Traffic};
use crate::process::Stage;
use crate::{Bug, Coverage, Event, Failure, Part, Result};

/// What is fixed for a world's life.
#[derive(Clone, Debug)]
pub struct Setup {
    pub seed: u64,
    pub durability: Durability,
    pub segment_bytes: u64,
    pub checkpoint_log_bytes: u64,
    pub leader_wait_millis: u32,
    /// What `flash-size` is chosen from at each start. With flash, every value spills at once.
    pub flash_sizes: Vec<u64>,
    /// Whether some machines are far slower than others.
    pub is_uneven: bool,
    /// None for a plain group.
    pub cluster: Option<ClusterSetup>,
    pub bug: Option<Bug>,
    /// Whether to print what happens.
    pub is_traced: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct ClusterSetup {
    pub rebuild_seconds: u32,
    /// Machines take so many zones in turn. With 0 they have none.
    pub zones: usize,
}

impl Setup {
    pub fn new(seed: u64) -> Setup {
        Setup {
            seed,
            durability: Durability::Sync,
            segment_bytes: 32 << 10,
            checkpoint_log_bytes: 128 << 10,
            leader_wait_millis: 1000,
            flash_sizes: Vec::new(),
            is_uneven: false,
            cluster: None,
            bug: None,
            is_traced: false,
        }
    }
}

/// Machines are known by their numbers, from 0 in the order of [`World::add_machine`]. A thread
/// runs one world at a time.
pub struct World {
    setup: Setup,
    now: Duration,
    pub(crate) rng: Rng,
    machines: Vec<Machine>,
    network: Network,
    sockets: Vec<Socket>,
    /// Whether a connection has received something, or closed, since this was last cleared.
    pub(crate) has_output: bool,
    invariants: BTreeMap<GroupId, Invariants>,
    /// The last value that a client has sent.
    pub(crate) newest_token: Token,
    moves: Moves,
    pub(crate) coverage: Coverage,
    trace: FxHasher,
}

impl World {
    /// How long anything that should happen is waited for.
    pub const PATIENCE: Duration = Duration::from_secs(30);

    pub fn new(setup: Setup) -> World {
        probe::plant(setup.bug);
        probe::take_reached();
        World {
            rng: Rng::with_seed(setup.seed),
            setup,
            now: Duration::ZERO,
            machines: Vec::new(),
            network: Network::default(),
            sockets: Vec::new(),
            has_output: false,
            invariants: BTreeMap::new(),
            newest_token: Token(0),
            moves: Moves::default(),
            coverage: Coverage::default(),
            trace: FxHasher::default(),
        }
    }

    /// The true time, which no machine's clock shows.
    pub fn now(&self) -> Duration {
        self.now
    }

    pub fn machines(&self) -> std::ops::Range<usize> {
        0..self.machines.len()
    }

    /// None while the machine is down.
    pub fn node(&self, machine: usize) -> Option<&Node> {
        self.machines[machine].node()
    }

    pub fn disk(&self, machine: usize) -> &SimDisk {
        &self.machines[machine].disk
    }

    pub fn traffic(&self, machine: usize) -> Traffic {
        self.machines[machine].traffic
    }

    /// How many have been sent, either way.
    pub fn messages_between(&self, one: usize, other: usize) -> u64 {
        let routes = |(from, to)| Lane::ALL.map(|lane| Route { from, to, lane });
        let routes = [(one, other), (other, one)].into_iter().flat_map(routes);
        routes.map(|route| self.network.messages_on(route)).sum()
    }

    pub(crate) fn is_cluster(&self) -> bool {
        self.setup.cluster.is_some()
    }

    pub(crate) fn has_flash(&self) -> bool {
        !self.setup.flash_sizes.is_empty()
    }

    /// For the machines that start from now on.
    pub fn set_flash_sizes(&mut self, sizes: &[u64]) {
        self.setup.flash_sizes = sizes.to_vec();
    }

    pub fn address(&self, machine: usize) -> String {
        self.machines[machine].client_address()
    }

    /// The bytes of log that a running node holds in memory.
    pub fn cached_log_bytes(&self, machine: usize) -> Option<usize> {
        Some(self.machines[machine].process.as_ref()?.entries.as_ref()?.cached_bytes())
    }

    pub fn coverage(&mut self) -> &Coverage {
        for (path, count) in probe::take_reached() {
            self.coverage.add(Event::Path(path), count);
        }
        &self.coverage
    }

    /// A hash of every step, message and reply so far.
    pub fn trace_hash(&self) -> u64 {
        self.trace.finish()
    }

    pub fn run_for(&mut self, span: Duration) -> Result {
        let end = self.now + span;
        while self.step_before(end)? {}
        Ok(())
    }

    /// Asks `is_done` after every event.
    pub fn run_until(&mut self, what: &str, mut is_done: impl FnMut(&mut World) -> bool) -> Result {
        let end = self.now + World::PATIENCE;
        while !is_done(self) {
            if !self.step_before(end)? {
                return Err(self.stuck(what));
            }
        }
        Ok(())
    }

    /// Carries out the next event. If there is none before `end`, goes there and gives false.
    pub(crate) fn step_before(&mut self, end: Duration) -> Result<bool> {
        let arrival = self.network.next_arrival();
        let next = self.machines.iter().map(|machine| (machine.due, machine.number)).min();
        let (due, machine) = next.unwrap_or((Duration::MAX, 0));
        self.now = self.now.max(due.min(arrival).min(end));
        if due.min(arrival) >= end {
            return Ok(false);
        }
        if arrival <= due {
            self.deliver();
        } else if self.machines[machine].process.is_some() {
            self.step_machine(machine)?;
        } else {
            self.boot(machine)?;
        }
        Ok(true)
    }

    pub(crate) fn note(&self, what: fmt::Arguments<'_>) {
        if self.setup.is_traced {
            println!("{:10.6} {what}", self.now.as_secs_f64());
        }
    }

    pub(crate) fn stuck(&self, what: &str) -> Failure {
        let mut text = what.to_owned();
        for machine in &self.machines {
            let number = machine.number;
            if machine.process.is_none() {
                text += &format!("\n  {number} is down");
            }
            for node in machine.nodes() {
                let node::View { role, term, committed, membership, .. } = node.view();
                let machines = |votes| {
                    let members = membership.members.iter().filter(|member| member.votes == votes);
                    Vec::from_iter(members.map(|member| self.machine_of(member.id)))
                };
                text += &format!(
                    "\n  {number} in {}: {role:?} in term {term}, committed {committed}, at {:?}, voters {:?}, learners {:?}",
                    node.group_id(),
                    node.exact_index(),
                    machines(true),
                    machines(false),
                );
            }
        }
        if let Some(unrest) = self.is_cluster().then(|| self.unrest()).flatten() {
            text += &format!("\n  {unrest}\n  {:x?}", self.map());
        }
        Failure::Stuck(text)
    }

    fn deliver(&mut self) {
        let Some(packet) = self.network.poll_arrival() else { return };
        let machine = &mut self.machines[packet.route.to];
        let is_meant = machine
            .identity
            .as_ref()
            .is_some_and(|it| (it.cluster, it.node) == (packet.cluster, packet.receiver));
        if let Some(node) = machine.node().filter(|_| is_meant) {
            let message = PeerMessage::decode(&packet.frame).expect("it was encoded by a node");
            machine.show_time(self.now);
            node.deliver(packet.sender, message);
            machine.traffic.add(packet.frame.len());
            machine.wake(None, self.now, &mut self.rng);
            // It may be a relay.
            if !machine.is_frozen(self.now) {
                self.transmit(packet.route.to);
            }
        }
    }

    fn step_machine(&mut self, number: usize) -> Result {
        let machine = &mut self.machines[number];
        let label = label(self.now, number);
        let (member, part, outcome) = machine.step(self.now, &mut self.rng);
        drop(label);
        (self.now, number, part).hash(&mut self.trace);
        if outcome.is_err() || machine.disk.has_blown() {
            return self.handle_stop(number, outcome.err(), Event::CrashWithinStep);
        }
        self.transmit(number);
        match part {
            Part::Worker(worker) => self.serve_sockets(number, worker),
            Part::Sequencer | Part::Applier => self.check_group(number, member, part)?,
            Part::Mover => self.check_move(number, member)?,
            _ => {}
        }
        let machine = &mut self.machines[number];
        let process = machine.process.as_mut().expect("it has just been stepped");
        process.follow_steward(self.now);
        if process.stage == Stage::Stopped {
            self.coverage.add(Event::CleanStop, 1);
            let (crash, downtime) = machine.fuse;
            self.crash(number, crash, downtime);
        } else if machine.node().is_some_and(|root| root.is_stranded()) {
            self.crash(number, crate::Crash::Kill, Duration::ZERO);
        }
        self.machines[number].wake(None, self.now, &mut self.rng);
        Ok(())
    }

    fn check_group(&mut self, number: usize, member: usize, part: Part) -> Result {
        let machine = &mut self.machines[number];
        let process = machine.process.as_mut().expect("it has just been stepped");
        if part == Part::Applier {
            let mut replayed = process.host.replayed.lock();
            replayed.drain(..).for_each(|kind| self.coverage.add(Event::Replayed(kind), 1));
        }
        let Member { node, checked_index, .. } = &mut process.members[member];
        if node.is_retired() {
            return Ok(());
        }
        let group = node.group_id();
        let invariants = self.invariants.entry(group).or_default();
        let elections = invariants.elections();
        if part == Part::Sequencer {
            invariants.check_leader(node, self.newest_token, &mut self.coverage)?;
            invariants.check_lease(number, node)?;
        }
        // A difference lasts, so it is enough to look for one at some of the indexes.
        let period = if node.is_in_cluster() { 16 } else { 4 };
        if let Some(index) = node.exact_index().filter(|index| index % period == 0)
            // Reading everything would find the damage before any client could.
            && !machine.has_flipped_bit
            && std::mem::replace(checked_index, index) != index
            && !invariants.check_state(number, index, node, &mut self.coverage)?
            && !machine.disk.has_blown()
        {
            let error = "its flash cannot be read".to_owned();
            return Err(Failure::Stopped { machine: number, error });
        }
        if invariants.elections() > elections {
            for machine in &self.machines {
                machine.show_time(self.now);
                let mut members = machine.nodes().filter(|it| it.group_id() == group);
                members.try_for_each(|it| invariants.check_lease(machine.number, it))?;
            }
        }
        Ok(())
    }

    fn transmit(&mut self, from: usize) {
        let machine = &self.machines[from];
        let (Some(process), Some(identity)) = (&machine.process, &machine.identity) else { return };
        let mut traffic = machine.traffic;
        for (receiver, message) in process.host.outbox.lock().drain(..) {
            let Some(to) = self.machine_of(receiver) else { continue };
            let mut frame = Vec::with_capacity(message.bytes());
            message.encode(&mut frame);
            frame.hash(&mut self.trace);
            traffic.add(frame.len());
            let packet = Packet {
                route: Route { from, to, lane: message.lane() },
                cluster: identity.cluster,
                sender: identity.node,
                receiver,
                frame: frame.into(),
            };
            let micros = self.rng.u64(20..500) * if self.rng.u8(..128) == 0 { 40 } else { 1 };
            self.network.send(packet, self.now, Duration::from_micros(micros));
        }
        self.machines[from].traffic = traffic;
    }
}

/// Puts the time and the machine on whatever a node logs.
fn label(now: Duration, machine: usize) -> tracing::span::EnteredSpan {
    tracing::info_span!("at", seconds = now.as_secs_f64(), machine).entered()
}
