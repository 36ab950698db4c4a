//! Chooses faults. They overlap, but never destroy more than the group can lose.

use std::time::Duration;

use consensus::Lane;
use wire::Frame;

use crate::{Connection, Crash, Event, Part, World};

const MAX_MACHINES: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    PowerLoss,
    PowerLossEverywhere,
    CrashWithinStep,
    CrashWithinRecovery,
    CleanStop,
    Pause,
    SlowThread,
    SlowDisk,
    SlowMachine,
    ClockDrift,
    WallClockJump,
    Isolation,
    Partition,
    OneWayPartition,
    PartialPartition,
    LaneReset,
    LaneDelay,
    FailedSync,
    FullDisk,
    BitFlip,
    SegmentRot,
    Wipe,
    Join,
    JoinAsLearner,
    Remove,
    Replace,
    Transfer,
}

impl Fault {
    pub const ALL: [Fault; 28] = {
        use Fault::*;
        [
            Kill,
            PowerLoss,
            PowerLossEverywhere,
            CrashWithinStep,
            CrashWithinRecovery,
            CleanStop,
            Pause,
            SlowThread,
            SlowDisk,
            SlowMachine,
            ClockDrift,
            WallClockJump,
            Isolation,
            Partition,
            OneWayPartition,
            PartialPartition,
            LaneReset,
            LaneDelay,
            FailedSync,
            FullDisk,
            BitFlip,
            SegmentRot,
            Wipe,
            Join,
            JoinAsLearner,
            Remove,
            Replace,
            Transfer,
        ]
    };
}

pub struct Nemesis {
    /// A few kinds for each seed, which meet each other more often than all kinds would.
    kinds: Vec<Fault>,
    /// The machine that an operator has asked to remove, until that is refused or done.
    removal: Option<(usize, Connection)>,
    /// Full disks, and when they get space again.
    full_disks: Vec<(usize, Duration)>,
}

impl Nemesis {
    pub fn new(world: &mut World) -> Nemesis {
        let count = world.rng.usize(2..12);
        let mut kinds = Vec::from_iter((0..count).filter_map(|_| world.rng.choice(Fault::ALL)));
        // Most bugs need a leader that is replaced while it still runs.
        let deposing = [Fault::Isolation, Fault::OneWayPartition, Fault::Pause, Fault::Transfer];
        kinds.extend((0..count.div_ceil(3)).filter_map(|_| world.rng.choice(deposing)));
        // A bit flips only in a settled group, which few moments of a seed have.
        if world.rng.u8(..4) == 0 {
            kinds.extend(vec![Fault::BitFlip; count]);
        }
        if world.has_flash() && world.rng.bool() {
            kinds.extend(vec![Fault::SegmentRot; count]);
        }
        Nemesis { kinds, removal: None, full_disks: Vec::new() }
    }

    pub fn strike(&mut self, world: &mut World) {
        let now = world.now();
        for (machine, _) in self.full_disks.extract_if(.., |(_, until)| *until <= now) {
            world.limit_disk(machine, None);
        }
        for attempt in 0.. {
            let kinds = if attempt < 8 { &self.kinds[..] } else { &Fault::ALL };
            let fault = kinds[world.rng.usize(..kinds.len())];
            let anyone = world.rng.usize(world.machines());
            let target = world.leader().filter(|_| world.rng.u8(..3) > 0).unwrap_or(anyone);
            let most_millis = if world.rng.u8(..4) == 0 { 150 } else { 1200 };
            let span = Duration::from_millis(world.rng.u64(1..most_millis));
            if self.inject(fault, target, span, world) {
                world.note(format_args!("FAULT {fault:?}, machine {target}, {span:?}"));
                return world.coverage.add(Event::Fault(fault), 1);
            }
        }
    }

    /// False if this fault cannot be had just now.
    fn inject(&mut self, fault: Fault, target: usize, span: Duration, world: &mut World) -> bool {
        use Fault::*;
        let mut rng = world.rng.fork();
        let others = Vec::from_iter(world.machines().filter(|&machine| machine != target));
        let crash = if rng.bool() { Crash::Kill } else { Crash::PowerLoss };
        let lane = [Lane::ALL[rng.usize(..Lane::ALL.len())]];
        let is_up = world.node(target).is_some();
        match (fault, rng.choice(&others)) {
            (Kill, _) if is_up => world.crash(target, Crash::Kill, span),
            (PowerLoss, _) => world.crash(target, Crash::PowerLoss, span),
            (PowerLossEverywhere, _) => {
                for machine in world.machines() {
                    world.crash(machine, Crash::PowerLoss, span.mul_f32(rng.f32()));
                }
            }
            (CrashWithinStep, _) => world.crash_after(target, rng.u64(..40), crash, span),
            (CrashWithinRecovery, _) => {
                world.crash(target, crash, span / 4);
                world.crash_after(target, rng.u64(..50), Crash::PowerLoss, span / 4);
            }
            (CleanStop, _) if is_up => world.stop(target, span),
            (Pause, _) if is_up => world.stall(target, None, span),
            (SlowThread, _) if is_up => {
                use Part::*;
                let parts = [Sequencer, Applier, Checkpointer, Courier, Flash, Device, Worker(0)];
                world.stall(target, rng.choice(parts), span);
            }
            (SlowDisk, _) if is_up => {
                world.stall(target, Some(Part::Writer), span * rng.u32(1..=4))
            }
            (SlowMachine, _) => {
                let (extra, span) = (Duration::from_millis(rng.u64(20..100)), span * 3);
                match rng.u8(..3) {
                    0 => world.throttle(target, span),
                    1 => world.slow_syncs(target, extra, span),
                    _ => world.slow_links(target, extra, span),
                }
            }
            // No clock runs more than a fifth faster than another.
            (ClockDrift, _) => {
                world.set_clock_rate(target, 90);
                others.iter().for_each(|&other| world.set_clock_rate(other, rng.u32(100..=108)));
            }
            (WallClockJump, _) => world.jump_wall_clock(target, rng.i64(-100_000..100_000)),
            (Isolation, Some(_)) => world.partition(&[target], span),
            (Partition, Some(&other)) if others.len() > 1 => {
                world.partition(&[target, other], span)
            }
            (OneWayPartition, Some(_)) => {
                let is_deaf = rng.bool();
                for other in others {
                    let (from, to) = if is_deaf { (other, target) } else { (target, other) };
                    world.cut(from, to, &Lane::ALL, span);
                }
            }
            (PartialPartition, Some(&other)) => {
                world.cut(target, other, &Lane::ALL, span);
                world.cut(other, target, &Lane::ALL, span);
            }
            (LaneReset | LaneDelay, Some(_)) => {
                for other in others {
                    let (from, to) = if rng.bool() { (other, target) } else { (target, other) };
                    match fault {
                        LaneReset => world.cut(from, to, &lane, span / 2),
                        _ => world.delay(from, to, &lane, span),
                    }
                }
            }
            (FailedSync, _) => world.fail_next_sync(target, crash, span),
            (FullDisk, _) => {
                world.limit_disk(target, Some(rng.u64(..64 << 10)));
                self.full_disks.push((target, world.now() + span));
            }
            (BitFlip, _) if self.can_lose(target, world) => {
                let is_flipped = world.flip_bit(target);
                if is_flipped && rng.u8(..4) > 0 {
                    world.crash(target, crash, span);
                }
                return is_flipped;
            }
            (SegmentRot, _) if self.can_lose(target, world) => {
                return world.rot_segments(target, rng.f32().max(0.3));
            }
            (Wipe, _) if self.can_lose(target, world) => world.wipe(target, span),
            (Join | JoinAsLearner, _)
                if others.len() + 1 < MAX_MACHINES && !self.is_removing(world) =>
            {
                world.add_machine(fault == JoinAsLearner);
            }
            (Remove | Replace, Some(&other))
                if self.is_whole(world) && !world.is_removed(other) =>
            {
                if fault == Replace && others.len() + 1 < MAX_MACHINES {
                    world.crash(other, crash, 2 * span);
                    world.add_machine(false);
                }
                let request = format!("HOLDFAST REMOVE {}", world.address(other));
                self.removal = operate(&request, world).map(|connection| (other, connection));
            }
            (Transfer, Some(&other)) => {
                let named =
                    if rng.bool() { format!(" {}", world.address(other)) } else { String::new() };
                return operate(&format!("HOLDFAST TRANSFER{named}"), world).is_some();
            }
            _ => return false,
        }
        true
    }

    fn is_removing(&mut self, world: &mut World) -> bool {
        let is_over = |&mut (machine, connection): &mut (usize, Connection)| {
            world.is_removed(machine) || matches!(world.receive(connection), Some(Frame::Error(_)))
        };
        self.removal.take_if(is_over);
        self.removal.is_some()
    }

    /// Whether every member has its data, though it may be down, and nobody is joining or leaving.
    fn is_whole(&mut self, world: &mut World) -> bool {
        world.has_all_joined() && !self.is_removing(world) && !world.has_damage()
    }

    /// Whether the group could do without the machine's data for good.
    fn can_lose(&mut self, machine: usize, world: &mut World) -> bool {
        let voters = world.node(machine).map_or(0, |node| node.view().membership.voters().count());
        voters >= 3 && !world.is_removed(machine) && world.is_settled() && self.is_whole(world)
    }
}

/// Sends an operator's request to the leader, if there is one.
fn operate(request: &str, world: &mut World) -> Option<Connection> {
    let connection = world.connect(world.leader()?);
    world.send(connection, request);
    Some(connection)
}
