//! One seed, from an empty machine to the verdict.

use std::time::Duration;

use fastrand::Rng;

use crate::nemesis::Nemesis;
use crate::{Bug, Clients, Coverage, Event, Failure, Path, Result, Setup, World};

const LEAST_ACKNOWLEDGED: u64 = 1000;
const LEAST_FAULTS: u64 = 3;
/// How many more commands must be served once the faults are over.
const LEAST_AFTERWARDS: u64 = 50;

/// A seed that passed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub coverage: Coverage,
    pub trace_hash: u64,
}

pub fn run(seed: u64, bug: Option<Bug>, is_traced: bool) -> Result<Report> {
    let mut rng = Rng::with_seed(seed.rotate_left(32));
    let mut world = World::new(setup(seed, bug, is_traced, &mut rng));
    let (mut clients, mut nemesis) = (Clients::new(seed), Nemesis::new(&mut world));

    // The group grows under load, and in some seeds under faults.
    world.add_machine(false);
    clients.run_for(&mut world, Duration::from_millis(rng.u64(20..200)))?;
    for _ in 1..[1, 2, 3, 3, 3, 3, 3, 4, 5, 5][rng.usize(..10)] {
        world.add_machine(false);
    }
    if rng.u8(..4) > 0 {
        clients.run_until(&mut world, "the group to form", |_, world| world.is_settled())?;
    }
    for _ in 0..rng.u32(5..=12) {
        nemesis.strike(&mut world);
        // Many faults come while the group is still dealing with the last one.
        if rng.bool() {
            let (end, before) = (world.now() + Duration::from_millis(800), upheavals(&mut world));
            let is_due =
                |_: &Clients, world: &mut World| world.now() >= end || upheavals(world) > before;
            clients.run_until(&mut world, "an upheaval", is_due)?;
        } else {
            let most_millis = if rng.u8(..3) == 0 { 30 } else { 800 };
            clients.run_for(&mut world, Duration::from_millis(rng.u64(1..most_millis)))?;
        }
    }

    world.note(format_args!("the faults are over"));
    world.end_faults();
    clients.run_until(&mut world, "the group to settle", |_, world| world.is_settled())?;
    conclude(world, clients)
}

pub(crate) fn setup(seed: u64, bug: Option<Bug>, is_traced: bool, rng: &mut Rng) -> Setup {
    Setup {
        segment_bytes: 16 << rng.u32(10..13),
        checkpoint_log_bytes: 64 << rng.u32(10..14),
        leader_wait_millis: rng.u32(100..2000),
        // The smallest is often full, and a member without flash loads what others send it.
        flash_sizes: match seed % 6 {
            0 => vec![0, 48 << 10, 256 << 10, 256 << 10, 1 << 20],
            _ => Vec::new(),
        },
        is_uneven: true,
        bug,
        is_traced,
        ..Setup::new(seed)
    }
}

/// Once the faults are over and the nodes have settled.
pub(crate) fn conclude(mut world: World, mut clients: Clients) -> Result<Report> {
    clients.think_time /= 8;
    let goal = LEAST_ACKNOWLEDGED.max(clients.acknowledged() + LEAST_AFTERWARDS);
    clients.run_until(&mut world, "service", |clients, _| clients.acknowledged() >= goal)?;
    clients.finish(&mut world)?;
    let coverage = world.coverage().clone();
    match coverage.faults() {
        faults @ ..LEAST_FAULTS => Err(Failure::TooFewFaults(faults)),
        _ => Ok(Report { coverage, trace_hash: world.trace_hash() }),
    }
}

fn upheavals(world: &mut World) -> u64 {
    let paths = [Path::DownloadBegun, Path::LeadershipHandedOver, Path::Reloaded].map(Event::Path);
    let coverage = world.coverage();
    [Event::Election, Event::MembershipChange]
        .into_iter()
        .chain(paths)
        .map(|it| coverage.count(it))
        .sum()
}
