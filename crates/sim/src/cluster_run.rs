//! One seed of a cluster, whose nodes come and go while faults strike the moves that follow.

use std::time::Duration;

use fastrand::Rng;

use crate::nemesis::Nemesis;
use crate::run::{conclude, setup};
use crate::{
    Bug, Clients, ClusterSetup, Event, Failure, Fault, MoveStep, Party, Path, Report, Result,
    Setup, World,
};

/// Time enough for the planner to notice a change, and to prepare a group for a move.
const AMBUSH_PATIENCE: Duration = Duration::from_secs(3);

pub fn run_cluster(seed: u64, bug: Option<Bug>, is_traced: bool) -> Result<Report> {
    let mut rng = Rng::with_seed(seed.rotate_left(32));
    let cluster = ClusterSetup { rebuild_seconds: 1, zones: [0, 0, 2, 3][rng.usize(..4)] };
    let is_converted = seed % 8 == 7;
    let setup = setup(seed, bug, is_traced, &mut rng);
    let mut world = World::new(Setup { cluster: (!is_converted).then_some(cluster), ..setup });
    let (mut clients, mut nemesis) = (Clients::of_cluster(seed), Nemesis::new(&mut world));

    world.add_machine(false);
    clients.run_for(&mut world, Duration::from_millis(rng.u64(20..200)))?;
    for _ in 1..[3, 3, 3, 4][rng.usize(..4)] {
        world.add_machine(false);
    }
    if is_converted {
        clients.run_until(&mut world, "the group to form", |_, world| world.is_settled())?;
        world.convert(cluster);
    }
    for round in 0..rng.u32(2..=3) {
        if round > 0 {
            nemesis.reshape(&mut world);
        }
        for _ in 0..rng.u32(2..=3) {
            if rng.u8(..4) > 0 {
                ambush(&mut world, &mut clients, &mut nemesis, &mut rng)?;
            } else {
                nemesis.strike(&mut world);
            }
            let most_millis = if rng.bool() { 30 } else { 500 };
            clients.run_for(&mut world, Duration::from_millis(rng.u64(1..most_millis)))?;
        }
    }

    world.note(format_args!("the faults are over"));
    world.end_faults();
    clients.run_until(&mut world, "the cluster to rest", |_, world| world.unrest().is_none())?;
    let report = conclude(world, clients)?;
    let count = |event| report.coverage.count(event);
    let damage = [Fault::BitFlip, Fault::SegmentRot].map(|fault| count(Event::Fault(fault)));
    match count(Event::Path(Path::ReplicaDamaged)) {
        1.. if damage == [0, 0] => Err(Failure::ReplicaDamaged),
        _ => Ok(report),
    }
}

/// Strikes one party to the next move, at one of its steps. If none comes, it strikes anyone.
fn ambush(
    world: &mut World,
    clients: &mut Clients,
    nemesis: &mut Nemesis,
    rng: &mut Rng,
) -> Result {
    world.lie_in_wait(rng.choice(MoveStep::ALL).zip(rng.choice(Party::ALL)));
    let end = world.now() + AMBUSH_PATIENCE;
    clients.run_until(world, "a move", |_, world| {
        world.quarry().is_some() || world.now() >= end || world.unrest().is_none()
    })?;
    let quarry = world.quarry();
    world.lie_in_wait(None);
    match quarry {
        Some(machine) => nemesis.strike_at(machine, world),
        None => nemesis.strike(world),
    }
    Ok(())
}
