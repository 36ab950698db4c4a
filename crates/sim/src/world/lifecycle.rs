//! Starting, joining, stopping and healing, as the server and its supervisor do them.

use std::time::Duration;

use consensus::{ClusterId, Error, Identity, NodeId};
use keyspace::HashSeed;

use super::World;
use crate::machine::{Machine, share_syncs};
use crate::{Crash, Event, Failure, Result};

const RETRY_PERIOD: Duration = Duration::from_millis(50);

impl World {
    /// The first machine founds a group, and the others join it.
    pub fn add_machine(&mut self, is_learner: bool) -> usize {
        let number = self.machines.len();
        self.machines.push(Machine::new(number, is_learner, &self.setup, self.now, &mut self.rng));
        number
    }

    /// Starts a machine that is down.
    pub fn restart(&mut self, machine: usize) {
        if self.node(machine).is_none() && !self.machines[machine].is_dead {
            self.machines[machine].due = self.now;
        }
    }

    pub(super) fn boot(&mut self, number: usize) -> Result {
        self.note(format_args!("machine {number} starts"));
        let _label = super::label(self.now, number);
        match self.try_boot(number) {
            Ok(true) => self.machines[number].wake(None, self.now, &mut self.rng),
            Ok(false) => self.machines[number].due = self.now + RETRY_PERIOD,
            Err(error) => self.handle_stop(number, Some(error), Event::CrashWithinRecovery)?,
        }
        Ok(())
    }

    fn try_boot(&mut self, number: usize) -> consensus::Result<bool> {
        let newcomer = self.newcomer(number);
        let machine = &mut self.machines[number];
        if machine.knows_damage {
            if newcomer.as_ref().is_none_or(|identity| identity.contacts.is_empty()) {
                return Ok(false);
            }
            storage::set_aside(share_syncs(machine.disk.shared(), &self.setup, &mut self.rng)?)?;
            (machine.knows_damage, machine.has_flipped_bit) = (false, false);
            self.coverage.add(Event::Healed, 1);
        }
        machine.boot(newcomer, &self.setup, self.now, &mut self.rng)
    }

    /// Who the machine would be if its directory were fresh. None while it has nobody to ask.
    fn newcomer(&mut self, number: usize) -> Option<Identity> {
        let node = NodeId(self.rng.u64(1..));
        let is_first = number == 0 && self.machines[1..].iter().all(|it| it.identity.is_none());
        if is_first {
            let (cluster, seed) = (ClusterId(self.rng.u64(..)), self.rng.u128(..).to_le_bytes());
            let contacts = Vec::new();
            return Some(Identity {
                cluster,
                node,
                seed: HashSeed::new(seed),
                starts: 0,
                contacts,
            });
        }
        let own_id = self.machines[number].identity.as_ref().map(|identity| identity.node);
        let is_fit = |other: &&Machine| {
            let leader = other.node().filter(|node| node.is_loaded()).and_then(|n| n.view().leader);
            // A joiner has one contact, which must outlast the joining.
            let is_staying = !other.has_flipped_bit && !self.is_removed(other.number);
            leader.is_some() && leader != own_id && is_staying
        };
        let fit = Vec::from_iter(self.machines.iter().filter(is_fit));
        let contact = self.rng.choice(fit)?;
        let known = contact.identity.clone()?;
        let mut contacts = vec![(known.node, contact.peer_address())];
        // In a cluster, a contact may die for good.
        let members = contact.node().filter(|_| self.is_cluster()).map(|it| it.view().membership);
        let others = members.iter().flat_map(|it| &it.members).filter(|it| it.votes);
        contacts.extend(others.map(|member| (member.id, member.peer_address.clone())));
        Some(Identity { node, starts: 0, contacts, ..known })
    }

    /// Ends a process whose fuse has blown or that has failed. Only a fault may make one fail.
    pub(super) fn handle_stop(
        &mut self,
        number: usize,
        error: Option<Error>,
        blown: Event,
    ) -> Result {
        let machine = &mut self.machines[number];
        let (mut crash, mut downtime) = (Crash::Kill, RETRY_PERIOD);
        match &error {
            _ if machine.disk.has_blown() => {
                self.coverage.add(blown, 1);
                (crash, downtime) = machine.fuse;
            }
            Some(Error::Storage(storage::Error::Sync { .. } | storage::Error::Poisoned { .. }))
                if machine.has_failing_sync =>
            {
                machine.has_failing_sync = false;
                self.coverage.add(Event::StopOnFailedSync, 1);
                (crash, downtime) = machine.fuse;
            }
            Some(Error::Storage(error))
                if error.is_full() && machine.has_capacity && machine.process.is_none() => {}
            Some(error) if needs_healing(error) && machine.has_flipped_bit => {
                machine.knows_damage = true;
                self.coverage.add(Event::StopOnDamage, 1);
            }
            Some(error) => {
                return Err(Failure::Stopped { machine: number, error: error.to_string() });
            }
            None => unreachable!("a process stops for an error or for the fuse"),
        }
        error.iter().for_each(|error| self.note(format_args!("machine {number} fails: {error}")));
        self.crash(number, crash, downtime);
        Ok(())
    }
}

fn needs_healing(error: &Error) -> bool {
    match error {
        Error::Storage(error) => error.is_damage(),
        Error::Forgetful => true,
        Error::Unreadable(_) | Error::InCluster | Error::UnfitForCluster(_) => false,
    }
}
