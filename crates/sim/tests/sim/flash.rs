//! Flash segments that are sent, damaged, repaired, and short of space.

use holdfast_sim::{Crash, Event, Part, Path, Result, Setup, World};

use crate::script::{FOREVER, Script, each_seed, millis, trio};

const KEYS: u32 = 60;

fn tiered(setup: Setup) -> Setup {
    Setup { flash_sizes: vec![256 << 10], ..setup }
}

/// Leaves every key cold on every machine, in a segment that its checkpoint refers to.
fn fill_and_save(world: &mut World, leader: usize) -> Result {
    world.fill(leader, 0..KEYS)?;
    world.run_for(millis(300))?;
    for machine in world.machines() {
        assert_eq!(world.ask(machine, "SAVE")?, "OK");
    }
    world.run_for(millis(300))
}

fn assert_own_copy(world: &mut World, machine: usize, numbers: std::ops::Range<u32>) -> Result {
    let connection = world.begin(machine, "READONLY");
    assert_eq!(world.outcome(connection)?, "OK");
    for number in numbers {
        world.send(connection, &format!("GET key:{number}"));
        assert_eq!(world.outcome(connection)?, format!("{number:0100}"));
    }
    Ok(())
}

fn assert_repaired_in_place(world: &mut World) -> Result {
    world.converge()?;
    assert!(world.reached(Path::Repaired) > 0);
    assert_eq!(world.coverage().count(Event::StopOnDamage), 0);
    Ok(())
}

#[test]
fn a_damaged_leader_hands_over_and_is_repaired_while_its_client_waits() {
    each_seed(|setup| {
        let (mut world, leader, _) = trio(tiered(setup))?;
        fill_and_save(&mut world, leader)?;
        assert!(world.rot_segments(leader, 1.0));
        assert_eq!(world.ask(leader, "GET key:7")?, format!("{:0100}", 7));
        assert_ne!(world.leader(), Some(leader));
        assert_repaired_in_place(&mut world)?;
        world.crash(leader, Crash::PowerLoss, millis(1));
        world.converge()?;
        assert_own_copy(&mut world, leader, 0..KEYS)
    });
}

#[test]
fn a_follower_that_meets_damage_in_a_record_shows_nothing_until_it_is_repaired() {
    each_seed(|setup| {
        let (mut world, leader, [follower, _]) = trio(tiered(setup))?;
        fill_and_save(&mut world, leader)?;
        assert!(world.rot_segments(follower, 1.0));
        assert_eq!(world.ask(leader, "APPEND key:0 x")?, "101");
        let connection = world.begin(follower, "READONLY");
        world.send(connection, "STRLEN key:0");
        assert_eq!([world.outcome(connection)?, world.outcome(connection)?], ["OK", "101"]);
        assert_repaired_in_place(&mut world)?;
        assert_own_copy(&mut world, follower, 1..KEYS)
    });
}

#[test]
fn two_damaged_members_are_repaired_from_the_third() {
    each_seed(|setup| {
        let (mut world, leader, [follower, _]) = trio(tiered(setup))?;
        fill_and_save(&mut world, leader)?;
        assert!(world.rot_segments(leader, 1.0) && world.rot_segments(follower, 1.0));
        assert_repaired_in_place(&mut world)?;
        [leader, follower].into_iter().try_for_each(|it| assert_own_copy(&mut world, it, 0..KEYS))
    });
}

#[test]
fn with_no_sound_copy_the_key_is_named_and_writes_go_on() {
    for voters in [1, 3] {
        each_seed(|setup| {
            let mut world = World::with_group(tiered(setup), voters)?;
            fill_and_save(&mut world, 0)?;
            assert!(world.machines().all(|machine| world.rot_segments(machine, 1.0)));
            let error = world.ask(0, "GET key:7")?;
            assert!(error.contains("key:7") && error.contains("is damaged at offset"), "{error}");
            world.fill(0, 0..KEYS)?;
            assert_eq!(world.ask(0, "SAVE")?, "OK");
            world.converge()?;
            assert_own_copy(&mut world, 0, 0..KEYS)
        });
    }
}

#[test]
fn joiners_with_and_without_flash_get_the_segments() {
    each_seed(|setup| {
        let mut world = World::with_group(tiered(setup), 1)?;
        fill_and_save(&mut world, 0)?;
        for size in [256 << 10, 0] {
            let received = world.reached(Path::SegmentsReceived);
            world.fill(0, 0..KEYS)?;
            assert_eq!(world.ask(0, "SAVE")?, "OK");
            world.set_flash_sizes(&[size]);
            let joiner = world.add_machine(true);
            world.converge()?;
            assert!(world.reached(Path::SegmentsReceived) > received);
            world.run_for(millis(1000))?;
            let has_segments =
                world.disk(joiner).files().iter().any(|it| it.0.starts_with("flash-"));
            assert_eq!(has_segments, size > 0);
            world.crash(joiner, Crash::PowerLoss, millis(1));
            world.converge()?;
            assert_own_copy(&mut world, joiner, 0..KEYS)?;
        }
        Ok(())
    });
}

#[test]
fn damage_beside_the_live_values_does_not_keep_a_joiner_out() {
    each_seed(|setup| {
        let mut world = World::with_group(tiered(setup), 1)?;
        fill_and_save(&mut world, 0)?;
        let segments = world.disk(0).files().into_iter().filter(|it| it.0.starts_with("flash-"));
        segments.for_each(|(name, _)| world.disk(0).flip_bit(&name, 10, 0));
        let joiner = world.add_machine(false);
        world.converge()?;
        assert!(world.reached(Path::SegmentDamaged) > 0);
        assert_own_copy(&mut world, joiner, 0..KEYS)
    });
}

#[test]
fn a_spill_that_finds_no_space_loses_nothing() {
    each_seed(|setup| {
        let mut world = World::with_group(tiered(setup), 1)?;
        world.stall(0, Some(Part::Flash), millis(3000));
        world.fill(0, 0..500)?;
        world.limit_disk(0, Some(0));
        world.run_for(millis(3300))?;
        assert!(world.ask(0, "INFO flash")?.contains("flash_full:1"));
        assert!(world.ask(0, "SET refused 1")?.starts_with("(error) MISCONF"));
        assert_own_copy(&mut world, 0, 0..500)?;
        world.limit_disk(0, None);
        world.run_for(millis(300))?;
        assert!(world.ask(0, "INFO flash")?.contains("flash_full:0"));
        assert_eq!(world.ask(0, "SAVE")?, "OK");
        world.crash(0, Crash::PowerLoss, millis(1));
        world.converge()?;
        assert_own_copy(&mut world, 0, 0..500)
    });
}

#[test]
fn a_segment_that_cannot_be_synced_stops_the_node() {
    each_seed(|setup| {
        let mut world =
            World::with_group(Setup { checkpoint_log_bytes: 1 << 30, ..tiered(setup) }, 1)?;
        world.stall(0, Some(Part::Flash), millis(4000));
        world.fill(0, 0..500)?;
        world.run_for(millis(4000).saturating_sub(world.now()))?;
        world.fail_next_sync(0, Crash::PowerLoss, FOREVER);
        world.run_until("a stop", |world| world.node(0).is_none())?;
        assert_eq!(world.coverage().count(Event::StopOnFailedSync), 1);
        world.restart(0);
        world.converge()?;
        assert_own_copy(&mut world, 0, 0..500)
    });
}
