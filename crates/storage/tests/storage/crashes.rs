//! Whatever step a crash interrupts, recovery finds all that was acknowledged and nothing partial.

use holdfast_storage::simulated::{SimDisk, SyncKind};

use crate::workload::{Stop, Workload};

const SEEDS: u64 = 6;
const ACTIONS: usize = 40;

/// Runs until `steps` more I/O calls have been made. Says whether that cut the run short.
fn run_for(
    workload: &mut Workload,
    disk: &SimDisk,
    actions: usize,
    steps: u64,
) -> Result<bool, Stop> {
    disk.fail_from_step(disk.steps() + steps);
    match workload.run(disk, actions) {
        Ok(()) => Ok(false),
        Err(Stop::Failed(error)) if disk.has_blown() && !error.is_damage() => Ok(true),
        Err(stop) => Err(stop),
    }
}

/// Restarts, carries on, and loses power again: a restart must leave nothing for later to trip on.
fn carries_on(mut workload: Workload, disk: &SimDisk) -> Result<(), Stop> {
    workload.run(disk, 3)?;
    disk.power_loss();
    workload.start(disk).map(drop)
}

/// Gives the number of steps tried, or the first one that a crash was not survived at.
fn crash_at_every_step(seed: u64, skipped: &[SyncKind]) -> Result<u64, (u64, Stop)> {
    for step in 0.. {
        let (disk, mut workload) = (SimDisk::new(seed), Workload::new(seed));
        disk.skip_syncs(skipped);
        if !run_for(&mut workload, &disk, ACTIONS, step).map_err(|stop| (step, stop))? {
            return Ok(step);
        }
        // The first copy is only killed; the others lose power, each in its own way.
        for outcome in 0..3 {
            let disk = disk.fork(step << 16 | seed << 8 | outcome);
            if outcome > 0 {
                disk.power_loss();
            }
            carries_on(workload.clone(), &disk).map_err(|stop| (step, stop))?;
        }
    }
    unreachable!("the workload ends")
}

#[test]
fn a_crash_at_any_step_loses_nothing() {
    for seed in 0..SEEDS {
        let steps =
            crash_at_every_step(seed, &[]).unwrap_or_else(|at| panic!("seed {seed}: {at:?}"));
        assert!(steps > 200, "seed {seed} made only {steps} steps");
    }
}

#[test]
fn without_any_one_kind_of_sync_a_crash_loses_data() {
    for kind in [SyncKind::Log, SyncKind::Checkpoint, SyncKind::Manifest, SyncKind::Directory] {
        match crash_at_every_step(0, &[kind]) {
            Err((_, Stop::WrongState)) => {}
            Err((_, Stop::Failed(error))) if error.is_damage() => {}
            other => panic!("without {kind:?} syncs: {other:?}"),
        }
    }
}

#[test]
fn a_power_loss_at_any_step_of_a_restart_loses_nothing() {
    for first_step in 0..200 {
        let seed = first_step % 3;
        let (disk, mut workload) = (SimDisk::new(first_step), Workload::new(seed));
        assert!(run_for(&mut workload, &disk, ACTIONS, first_step).unwrap());
        // After a kill, recovery reads what a power loss can still take away.
        if first_step % 4 == 0 {
            disk.power_loss()
        } else {
            disk.kill()
        }
        for second_step in 0.. {
            let (disk, mut workload) =
                (disk.fork(first_step << 16 | second_step), workload.clone());
            let outcome = run_for(&mut workload, &disk, 0, second_step).and_then(|cut_short| {
                disk.power_loss();
                carries_on(workload, &disk).map(|()| cut_short)
            });
            if !outcome.unwrap_or_else(|stop| panic!("steps {first_step}, {second_step}: {stop:?}"))
            {
                break;
            }
        }
    }
}

#[test]
fn many_crashes_in_a_row_lose_nothing() {
    for seed in 0..50 {
        let (disk, mut workload) = (SimDisk::new(seed), Workload::new(seed));
        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..40 {
            run_for(&mut workload, &disk, ACTIONS, rng.u64(..150))
                .unwrap_or_else(|stop| panic!("seed {seed}: {stop:?}"));
            if rng.bool() { disk.power_loss() } else { disk.kill() }
        }
        carries_on(workload, &disk).unwrap();
    }
}

#[test]
fn a_seed_replays_exactly() {
    let run = || {
        let (disk, mut workload) = (SimDisk::new(9), Workload::new(9));
        for steps in 100..120 {
            run_for(&mut workload, &disk, ACTIONS, steps).unwrap();
            disk.power_loss();
        }
        (disk.steps(), disk.files(), workload.acknowledged)
    };
    assert_eq!(run(), run());
}
