//! What can be done to machines and links. A span of `Duration::MAX` lasts until it is undone.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use consensus::{ClusterId, Lane, Stored};
use flash::Flash;
use storage::simulated::SimDisk;
use storage::{Disk, Options, Section, SharedSyncs};

use super::World;
use crate::network::Route;
use crate::witness::within_section;
use crate::{Crash, Part};

impl World {
    pub fn crash(&mut self, machine: usize, crash: Crash, downtime: Duration) {
        self.note(format_args!("machine {machine} is down: {crash:?}"));
        self.count_moves_hit(machine);
        self.machines[machine].crash(crash);
        let downtime = if self.machines[machine].is_dead { Duration::MAX } else { downtime };
        self.machines[machine].due = self.now.saturating_add(downtime);
        self.drop_sockets(machine);
    }

    /// It never starts again.
    pub fn switch_off(&mut self, machine: usize) {
        self.machines[machine].is_dead = true;
        self.crash(machine, Crash::PowerLoss, Duration::MAX);
    }

    /// Crashes the machine within the I/O call that follows `steps` more.
    pub fn crash_after(&mut self, machine: usize, steps: u64, crash: Crash, downtime: Duration) {
        let machine = &mut self.machines[machine];
        machine.disk.fail_from_step(machine.disk.steps() + steps);
        machine.fuse = (crash, downtime);
    }

    /// Stops the node as a signal would. Then the power goes, which must not matter.
    pub fn stop(&mut self, machine: usize, downtime: Duration) {
        let machine = &mut self.machines[machine];
        machine.process.iter().for_each(|process| process.host.wants_stop.store(true, Relaxed));
        machine.fuse = (Crash::PowerLoss, downtime);
        machine.wake(None, self.now, &mut self.rng);
    }

    /// Holds up one thread, or without one named, all of them. The clocks run on.
    pub fn stall(&mut self, machine: usize, part: Option<Part>, span: Duration) {
        let machine = &mut self.machines[machine];
        let threads = machine.process.iter_mut().flat_map(|process| &mut process.threads);
        for thread in threads.filter(|thread| part.is_none_or(|part| part == thread.part)) {
            thread.stalled_until = self.now + span;
        }
        machine.wake(None, self.now, &mut self.rng);
    }

    /// Holds the machine to a tenth of the time.
    pub fn throttle(&mut self, machine: usize, span: Duration) {
        self.machines[machine].handicap.throttled_until = self.now.saturating_add(span);
    }

    /// Adds `extra` to every sync of the machine's log.
    pub fn slow_syncs(&mut self, machine: usize, extra: Duration, span: Duration) {
        let handicap = &mut self.machines[machine].handicap;
        (handicap.sync_delay, handicap.slow_syncs_until) = (extra, self.now.saturating_add(span));
    }

    /// Adds `extra` to each direction of every link of the machine.
    pub fn slow_links(&mut self, machine: usize, extra: Duration, span: Duration) {
        let until = self.now.saturating_add(span);
        for (from, to) in self.machines().flat_map(|other| [(machine, other), (other, machine)]) {
            for lane in Lane::ALL {
                self.network.slow(Route { from, to, lane }, extra, until);
            }
        }
    }

    /// Loses what goes from one machine to another on `lanes`, and what is on its way.
    pub fn cut(&mut self, from: usize, to: usize, lanes: &[Lane], span: Duration) {
        let until = self.now.saturating_add(span);
        lanes.iter().for_each(|&lane| self.network.cut(Route { from, to, lane }, until));
    }

    /// Keeps back what goes from one machine to another on `lanes`, to deliver it late.
    pub fn delay(&mut self, from: usize, to: usize, lanes: &[Lane], span: Duration) {
        lanes.iter().for_each(|&lane| self.network.hold(Route { from, to, lane }, self.now + span));
    }

    /// Cuts every link between `side` and the rest.
    pub fn partition(&mut self, side: &[usize], span: Duration) {
        for other in self.machines().filter(|other| !side.contains(other)) {
            for &machine in side {
                self.cut(machine, other, &Lane::ALL, span);
                self.cut(other, machine, &Lane::ALL, span);
            }
        }
    }

    pub fn mend_network(&mut self) {
        self.network.mend();
    }

    pub fn set_clock_rate(&mut self, machine: usize, percent: u32) {
        self.machines[machine].clock.set_rate(percent, self.now);
    }

    pub fn jump_wall_clock(&mut self, machine: usize, millis: i64) {
        self.machines[machine].clock.wall_offset_millis += millis;
    }

    /// The node should stop at its next sync. `crash` and `downtime` follow that.
    pub fn fail_next_sync(&mut self, machine: usize, crash: Crash, downtime: Duration) {
        let machine = &mut self.machines[machine];
        machine.disk.fail_next_sync();
        (machine.has_failing_sync, machine.fuse) = (true, (crash, downtime));
    }

    /// Leaves the disk so many more bytes, or lifts the limit.
    pub fn limit_disk(&mut self, machine: usize, free_bytes: Option<u64>) {
        let machine = &mut self.machines[machine];
        machine.disk.set_capacity(free_bytes.map(|free| machine.disk.used_bytes() + free));
        machine.has_capacity = free_bytes.is_some();
    }

    /// Flips a bit of live data, and says whether it found one. The log's last batch is spared,
    /// since damage there cannot be told from a torn write.
    pub fn flip_bit(&mut self, machine: usize) -> bool {
        let disk = self.machines[machine].disk.clone();
        for _ in 0..16 {
            let Some((name, bytes)) = self.rng.choice(disk.files()) else { break };
            // Most of a short batch's block is padding.
            let block = self.rng.u64(..=bytes) & !(storage::BLOCK_BYTES as u64 - 1);
            let (offset, bit) = (block + self.rng.u64(..160), self.rng.u8(..8));
            let trial = disk.fork(0);
            trial.flip_bit(&name, offset, bit);
            if is_damaged(&trial) {
                self.note(format_args!("machine {machine} has a bit flipped in {name}"));
                disk.flip_bit(&name, offset, bit);
                self.machines[machine].has_flipped_bit = true;
                return true;
            }
        }
        false
    }

    /// Damages most records in some of the machine's flash segments, and says whether it has any.
    pub fn rot_segments(&mut self, machine: usize, share: f32) -> bool {
        let machine = &mut self.machines[machine];
        let mut files = machine.disk.files();
        files.retain(|(name, bytes)| {
            within_section(name).starts_with("flash-") && *bytes > 0 && self.rng.f32() < share
        });
        for (name, bytes) in &files {
            (0..*bytes).step_by(23).for_each(|offset| machine.disk.flip_bit(name, offset, 0));
        }
        machine.has_flipped_bit |= !files.is_empty();
        !files.is_empty()
    }

    pub fn wipe(&mut self, machine: usize, downtime: Duration) {
        let fresh = SimDisk::new(self.rng.u64(..));
        self.replace_disk(machine, fresh, downtime);
        let machine = &mut self.machines[machine];
        (machine.identity, machine.has_flipped_bit) = (None, false);
    }

    /// Gives the machine another disk, such as an old copy of its own. That counts as damage.
    pub fn replace_disk(&mut self, machine: usize, disk: SimDisk, downtime: Duration) {
        self.crash(machine, Crash::Kill, downtime);
        let machine = &mut self.machines[machine];
        (machine.disk, machine.has_flipped_bit, machine.knows_damage) = (disk, true, false);
    }

    /// Makes a machine that is down the only member of a new group.
    pub fn secede(&mut self, machine: usize) -> consensus::Result {
        let stored = Stored::read(self.disk(machine).shared())?.expect("the survivor has data");
        let options =
            Options { segment_bytes: self.setup.segment_bytes, ..Options::new(self.rng.u64(..)) };
        stored.secede(ClusterId(self.rng.u64(..)), options)
    }

    /// Whether some machine has damage that is still to be found or healed.
    pub(crate) fn has_damage(&mut self) -> bool {
        for machine in self.machines.iter_mut().filter(|machine| machine.has_flipped_bit) {
            // A checkpoint may have replaced the damaged file, but a transfer may still read it.
            machine.has_flipped_bit = machine.knows_damage
                || machine.process.is_some()
                || is_damaged(&machine.disk.fork(0));
        }
        self.machines.iter().any(|machine| machine.has_flipped_bit)
    }

    /// Undoes every fault that would not end by itself.
    pub fn end_faults(&mut self) {
        self.mend_network();
        for machine in self.machines() {
            self.limit_disk(machine, None);
            self.machines[machine].handicap = Default::default();
            self.disk(machine).fail_from_step(u64::MAX);
            self.restart(machine);
        }
    }
}

fn is_damaged(disk: &SimDisk) -> bool {
    let check = |part: Arc<dyn Disk>| {
        let segments = storage::check(part.clone())?.attachments;
        Flash::check(part, &segments)
    };
    let Ok(whole) = SharedSyncs::over(disk.shared(), false, 0) else { return false };
    let names = Section::names(disk).unwrap_or_default();
    let sections = names.iter().map(|name| Arc::new(Section::new(whole.clone(), name)) as _);
    sections.chain([whole.clone()]).any(|part| check(part).is_err_and(|error| error.is_damage()))
}
