//! Members that lag, lose their data, never vote, or are the last ones left.

use consensus::{Lane, Role};
use holdfast_sim::{Crash, Event, Part, Path, Setup, World};

use crate::script::{FOREVER, Script, each_seed, millis, trio};

#[test]
fn a_lagging_follower_does_not_grow_the_leaders_memory() {
    each_seed(|setup| {
        let segment_bytes = setup.segment_bytes as usize;
        let (mut world, leader, [slow, _]) = trio(setup)?;
        // It answers heartbeats all along, so the leader does not give it up.
        world.stall(slow, Some(Part::Writer), millis(10_000));
        for _ in 0..300 {
            assert_eq!(world.ask(leader, &format!("SET key {}", "x".repeat(2000)))?, "OK");
            assert!(world.cached_log_bytes(leader).unwrap() <= segment_bytes);
            assert!(world.cached_log_bytes(slow).unwrap() <= 3 * segment_bytes);
        }
        world.converge()
    });
}

#[test]
fn a_follower_that_fetches_a_checkpoint_under_load_needs_only_that_one() {
    each_seed(|setup| {
        let (mut world, leader, [late, _]) = trio(setup)?;
        world.crash(late, Crash::Kill, FOREVER);
        world.run_for(millis(700))?;
        world.fill(leader, 0..100)?;
        assert_eq!(world.ask(leader, "SAVE")?, "OK");
        world.delay(leader, late, &[Lane::Bulk], millis(2000));
        world.restart(late);
        world.run_until("the fetch", |world| world.reached(Path::DownloadBegun) > 0)?;
        for round in 1..=3 {
            world.fill(leader, 100 * round..100 * round + 50)?;
            assert_eq!(world.ask(leader, "SAVE")?, "OK");
        }
        assert_eq!(world.reached(Path::CheckpointInstalled), 0);
        world.converge()?;
        assert_eq!(world.reached(Path::CheckpointInstalled), 1);
        Ok(())
    });
}

#[test]
fn a_joiner_whose_only_contact_is_replaced_asks_for_others() -> holdfast_sim::Result {
    let mut world = World::with_group(Setup::new(0), 1)?;
    let joiner = world.add_machine(false);
    world.partition(&[joiner], FOREVER);
    world.run_for(millis(100))?;
    (0..2).for_each(|_| _ = world.add_machine(false));
    world.partition(&[joiner], FOREVER);
    world.run_until("three vote", |world| {
        world.node(0).is_some_and(|node| node.view().membership.voters().count() == 3)
    })?;
    world.run_for(millis(500))?;
    world.wipe(0, millis(100));
    world.run_for(millis(2000))?;
    world.mend_network();
    world.run_for(millis(2000))?;
    assert!(!world.node(joiner).unwrap().is_loaded());
    world.converge()
}

#[test]
fn a_broken_checkpoint_transfer_goes_on_where_it_stopped() {
    each_seed(|setup| {
        let mut world = World::with_group(setup, 1)?;
        world.fill(0, 0..300)?;
        assert_eq!(world.ask(0, "SAVE")?, "OK");
        let joiner = world.add_machine(false);
        let copied_bytes = |world: &World| {
            let files = world.disk(joiner).files().into_iter();
            files
                .filter(|(name, _)| name.starts_with("checkpoint"))
                .map(|(_, bytes)| bytes)
                .sum::<u64>()
        };
        world.run_until("part of the copy", |world| copied_bytes(world) > 10_000)?;
        world.partition(&[joiner], millis(1000));
        world.run_until("the install", |world| {
            assert!(copied_bytes(world) > 10_000);
            world.reached(Path::CheckpointInstalled) > 0
        })?;
        assert!(world.reached(Path::DownloadResumed) > 0);
        assert_eq!(world.reached(Path::DownloadBegun), 1);
        world.converge()
    });
}

#[test]
fn a_slow_link_or_disk_is_not_flooded_with_repeated_chunks() {
    each_seed(|setup| {
        for (is_link_slow, most_chunks) in [(true, 20), (false, 4)] {
            let mut world = World::with_group(setup.clone(), 1)?;
            world.fill(0, 0..100)?;
            assert_eq!(world.ask(0, "SAVE")?, "OK");
            let joiner = world.add_machine(false);
            match is_link_slow {
                true => world.delay(0, joiner, &[Lane::Bulk], millis(8000)),
                false => world.stall(0, Some(Part::Courier), millis(8000)),
            }
            let has_copy = |world: &World| {
                world.disk(joiner).files().iter().any(|(name, _)| name.starts_with("checkpoint"))
            };
            world.run_until("the first chunk", |world| has_copy(world))?;
            assert!(world.reached(Path::ChunkRead) <= most_chunks);
            world.converge()?;
        }
        Ok(())
    });
}

#[test]
fn a_joiner_gets_no_vote_before_it_holds_its_own_admission() {
    each_seed(|setup| {
        // Its first entries come in one message, and leave it close to the leader's last.
        let mut world = World::with_group(setup, 1)?;
        world.fill(0, 0..40)?;
        let joiner = world.add_machine(false);
        let synced =
            |world: &World| world.node(0).unwrap().view().progress.get(1).map(|it| it.synced);
        world.run_until("its first entries", |world| synced(world) > Some(0))?;
        world.cut(0, joiner, &[Lane::Log], FOREVER);
        world.run_for(millis(300))?;
        assert_eq!(world.node(0).unwrap().view().membership.voters().count(), 1);
        world.mend_network();
        world.converge()
    });
}

#[test]
fn a_wiped_or_damaged_member_heals_under_a_new_id() {
    each_seed(|setup| {
        let (mut world, leader, [follower, _]) = trio(setup)?;
        world.fill(leader, 0..50)?;
        for victim in [leader, follower] {
            let old_id = world.node(victim).unwrap().id();
            if victim == leader {
                world.wipe(victim, millis(1));
            } else {
                assert!(world.flip_bit(victim));
                world.crash(victim, Crash::Kill, millis(1));
            }
            world.converge()?;
            let membership = world.node(victim).unwrap().view().membership;
            assert!(membership.removed.contains(&old_id));
            assert_eq!(membership.voters().count(), 3);
            assert_eq!(world.ask(victim, "DBSIZE")?, "50");
        }
        Ok(())
    });
}

#[test]
fn a_member_restored_from_an_old_copy_notices_and_heals() {
    each_seed(|setup| {
        let (mut world, leader, [victim, _]) = trio(setup)?;
        let old_copy = world.disk(victim).fork(0);
        world.fill(leader, 0..10)?;
        world.converge()?;
        world.replace_disk(victim, old_copy, millis(1));
        world.converge()?;
        assert_eq!(world.coverage().count(Event::Healed), 1);
        Ok(())
    });
}

#[test]
fn a_learner_never_votes_leads_or_counts_towards_a_commit() {
    each_seed(|setup| {
        let (mut world, leader, followers) = trio(setup)?;
        let learners = [world.add_machine(true), world.add_machine(true)];
        world.converge()?;
        // With the learners, the leader's side would be three of five.
        followers.iter().for_each(|&follower| world.crash(follower, Crash::Kill, FOREVER));
        assert_eq!(world.ask(leader, "SET key 1")?, "closed");
        for _ in 0..300 {
            world.run_for(millis(10))?;
            assert_eq!(world.leader(), None);
            assert!(
                learners.iter().all(|&it| world.node(it).unwrap().view().role == Role::Learner)
            );
        }
        world.end_faults();
        world.converge()?;
        assert_eq!(world.node(leader).unwrap().view().membership.voters().count(), 3);
        Ok(())
    });
}

#[test]
fn a_member_elected_with_its_own_removal_in_its_log_steps_down() {
    each_seed(|setup| {
        let (mut world, leader, [removed, other]) = trio(setup)?;
        world.cut(leader, other, &[Lane::Log], FOREVER);
        world.cut(removed, leader, &[Lane::Log], FOREVER);
        assert_eq!(
            world.ask(leader, &format!("HOLDFAST REMOVE {}", world.address(removed)))?,
            "OK"
        );
        world.run_for(millis(100))?;
        world.crash(leader, Crash::Kill, FOREVER);
        world.run_until("its removal", |world| world.reached(Path::LeaderRemovedItself) > 0)?;
        assert!(world.ask(removed, "SET key 1")?.starts_with("(error) CLUSTERDOWN"));
        world.end_faults();
        world.converge()?;
        assert_eq!(world.ask(other, "SET key 2")?, "OK");
        Ok(())
    });
}

#[test]
fn a_survivor_secedes_with_its_data_and_keeps_the_others_out() {
    each_seed(|setup| {
        let (mut world, leader, [survivor, other]) = trio(setup)?;
        world.fill(leader, 0..50)?;
        world.converge()?;
        world.machines().for_each(|machine| world.crash(machine, Crash::PowerLoss, FOREVER));
        world.secede(survivor).unwrap();
        world.restart(survivor);
        world.converge()?;
        world.fill(survivor, 50..60)?;
        world.add_machine(false);
        world.converge()?;

        world.restart(other);
        world.run_for(millis(2000))?;
        assert!(world.ask(other, "SET key 1")?.starts_with("(error) CLUSTERDOWN"));
        assert_eq!(world.node(survivor).unwrap().view().membership.members.len(), 2);
        assert_eq!(world.ask(3, "DBSIZE")?, "60");
        Ok(())
    });
}

#[test]
fn wait_counts_only_followers_that_have_the_write_on_disk() {
    each_seed(|setup: Setup| {
        let (mut world, leader, [quick, slow]) = trio(setup)?;
        for machine in [leader, quick, slow] {
            world.stall(slow, Some(Part::Writer), millis(1000));
            let (client, stalled_at) = (world.begin(machine, "SET key 1"), world.now());
            assert_eq!(world.outcome(client)?, "OK");
            assert_eq!(world.call(client, "WAIT 2 500")?.integer(), Some(1));
            assert_eq!(world.call(client, "WAIT 2 0")?.integer(), Some(2));
            assert!(world.now() >= stalled_at + millis(1000));
        }
        Ok(())
    });
}
