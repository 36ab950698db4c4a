//! Chooses faults. They overlap, but never destroy more than the group can lose.

use std::time::Duration;

use cluster::REPLICAS;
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
    Drain,
    Death,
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
    /// What has a cluster move slots or replicas. The last two happen only to one.
    pub const RESHAPING: [Fault; 4] = [Fault::Join, Fault::Wipe, Fault::Drain, Fault::Death];
}

pub struct Nemesis {
    /// A few kinds for each seed, which meet each other more often than all kinds would.
    kinds: Vec<Fault>,
    /// The machine that an operator has asked to remove, until that is refused or done.
    removal: Option<(usize, Connection)>,
    /// Full disks, and when they get space again.
    full_disks: Vec<(usize, Duration)>,
    /// The machines that an operator has asked a cluster to drain.
    drained: Vec<usize>,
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
        Nemesis { kinds, removal: None, full_disks: Vec::new(), drained: Vec::new() }
    }

    pub fn strike(&mut self, world: &mut World) {
        self.strike_with(&self.kinds.clone(), None, world);
    }

    /// With a crash, as often as with any other fault.
    pub(crate) fn strike_at(&mut self, machine: usize, world: &mut World) {
        let crashes = vec![Fault::Kill, Fault::PowerLoss];
        let kinds = match world.rng.u8(..8) {
            0..4 => crashes,
            4 => vec![Fault::Death, Fault::Wipe],
            _ => self.kinds.clone(),
        };
        self.strike_with(&kinds, Some(machine), world);
    }

    /// Changes which nodes a cluster has.
    pub(crate) fn reshape(&mut self, world: &mut World) {
        let kinds = [&Fault::RESHAPING[..], &[Fault::Drain; 2]].concat();
        self.strike_with(&kinds, None, world);
    }

    fn strike_with(&mut self, kinds: &[Fault], target: Option<usize>, world: &mut World) {
        let now = world.now();
        for (machine, _) in self.full_disks.extract_if(.., |(_, until)| *until <= now) {
            world.limit_disk(machine, None);
        }
        for attempt in 0.. {
            let kinds = if attempt < 8 { kinds } else { &Fault::ALL };
            let fault = kinds[world.rng.usize(..kinds.len())];
            let anyone = world.rng.usize(world.machines());
            // In a cluster, every node leads something.
            let least = if world.is_cluster() { 2 } else { 1 };
            let leader = world.leader().filter(|_| world.rng.u8(..3) >= least);
            let target = target.or(leader).unwrap_or(anyone);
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
                let mut parts =
                    vec![Sequencer, Applier, Checkpointer, Courier, Flash, Device, Worker(0)];
                parts.extend([Steward, Mover].into_iter().filter(|_| world.is_cluster()));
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
            (JoinAsLearner | Remove | Replace, _) if world.is_cluster() => return false,
            (Drain, _) => return self.drain(target, world),
            (Death, _) if others.len() + 1 < MAX_MACHINES && self.can_lose(target, world) => {
                world.switch_off(target);
                if rng.bool() || self.lasting(world).len() < REPLICAS {
                    world.add_machine(false);
                }
            }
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

    /// A dead machine can be drained too, which is how a cluster forgets it.
    fn drain(&mut self, machine: usize, world: &mut World) -> bool {
        let others = self.lasting(world).into_iter().filter(|&other| other != machine).count();
        let request = format!("HOLDFAST DRAIN {}", world.address(machine));
        let is_asked = others >= REPLICAS && operate(&request, world).is_some();
        self.drained.extend(is_asked.then_some(machine));
        is_asked
    }

    fn lasting(&self, world: &World) -> Vec<usize> {
        world.staying().into_iter().filter(|machine| !self.drained.contains(machine)).collect()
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
        if world.is_cluster() {
            return world.node(machine).is_some()
                && !self.drained.contains(&machine)
                && world.can_spare_a_machine();
        }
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
