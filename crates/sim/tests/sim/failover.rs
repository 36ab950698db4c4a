//! The faults that Jepsen found in RedisRaft, each as a scenario.

use consensus::Lane;
use holdfast_sim::{Crash, Event, Part, Path, Setup, World};

use crate::script::{FOREVER, Script, each_seed, millis, trio};

#[test]
fn a_failover_loses_no_acknowledged_write() {
    each_seed(|setup| {
        let (mut world, leader, [informed, ignorant]) = trio(setup)?;
        world.cut(leader, ignorant, &[Lane::Log], FOREVER);
        world.fill(leader, 0..10)?;
        world.crash(leader, Crash::PowerLoss, FOREVER);
        world.crash(informed, Crash::PowerLoss, millis(1000));
        assert_eq!(world.await_leader_other_than(leader)?, informed);
        assert_eq!(world.ask(informed, "DBSIZE")?, "10");
        Ok(())
    });
}

#[test]
fn a_forwarded_write_is_not_repeated_even_by_the_next_leader() {
    each_seed(|setup| {
        let (mut world, leader, [origin, _]) = trio(setup)?;
        world.cut(leader, origin, &[Lane::Requests], FOREVER);
        let client = world.begin(origin, "INCR count");
        world.run_for(millis(400))?;
        assert_eq!(world.reached(Path::RepeatAnsweredFromReceipt), 1);
        world.crash(leader, Crash::Kill, FOREVER);
        assert_eq!(world.outcome(client)?, "1");
        assert!(world.reached(Path::RepeatAnsweredFromReceipt) > 1);
        assert_eq!(world.ask(origin, "GET count")?, "1");
        Ok(())
    });
}

#[test]
fn a_late_answer_is_not_taken_for_another_requests() {
    each_seed(|setup| {
        let (mut world, leader, [origin, _]) = trio(setup)?;
        assert_eq!(world.ask(leader, "MSET first 1 second 2 third 3")?, "OK");
        world.delay(leader, origin, &[Lane::Requests], millis(2000));
        let ask_on_each_worker = |world: &mut World, request| {
            let clients = Vec::from_iter((0..12).map(|_| world.begin(origin, request)));
            world.run_for(millis(50)).map(|()| clients)
        };
        // The same slots are used again after a restart, and after clients hang up.
        ask_on_each_worker(&mut world, "GET first")?;
        world.crash(origin, Crash::Kill, millis(1));
        world.converge()?;
        for client in ask_on_each_worker(&mut world, "GET second")? {
            world.close(client);
        }
        for client in ask_on_each_worker(&mut world, "GET third")? {
            assert_eq!(world.outcome(client)?, "3");
        }
        Ok(())
    });
}

#[test]
fn a_cut_off_leader_cannot_shrink_the_group_to_itself() {
    each_seed(|setup| {
        let (mut world, old, followers) = trio(setup)?;
        world.partition(&[old], FOREVER);
        let removals =
            followers.map(|follower| format!("HOLDFAST REMOVE {}", world.address(follower)));
        assert_eq!(world.ask(old, &removals[0])?, "OK");
        assert!(world.ask(old, &removals[1])?.starts_with("(error) TRYAGAIN"));
        let minority = world.begin(old, "SET side minority");
        let new = world.await_leader_other_than(old)?;
        assert_eq!(world.ask(new, "SET side majority")?, "OK");
        assert_eq!(world.outcome(minority)?, "closed");
        world.mend_network();
        world.converge()?;
        assert_eq!(world.node(old).unwrap().view().membership.voters().count(), 3);
        assert_eq!(world.ask(old, "GET side")?, "majority");
        Ok(())
    });
}

#[test]
fn no_read_is_empty_after_a_restart() {
    each_seed(|setup| {
        let (mut world, leader, _) = trio(setup)?;
        assert_eq!(world.ask(leader, "SET key value")?, "OK");
        world.machines().for_each(|machine| world.crash(machine, Crash::PowerLoss, millis(1)));
        world.run_for(millis(2))?;
        let mut clients = Vec::new();
        for machine in world.machines() {
            world.stall(machine, Some(Part::Applier), millis(600));
            let local = world.begin(machine, "READONLY");
            world.send(local, "GET key");
            clients.push((local, world.begin(machine, "GET key")));
        }
        for (local, plain) in clients {
            assert_eq!(world.outcome(local)?, "OK");
            assert_eq!([world.outcome(local)?, world.outcome(plain)?], ["value"; 2]);
        }
        Ok(())
    });
}

#[test]
fn no_read_is_stale_after_a_pause() {
    each_seed(|setup| {
        let (mut world, old, _) = trio(setup)?;
        assert_eq!(world.ask(old, "SET key old")?, "OK");
        world.run_for(millis(50))?;
        // The workers wake first, while the node still takes itself for the leader.
        world.stall(old, None, millis(1500));
        world.stall(old, Some(Part::Sequencer), millis(1600));
        let new = world.await_leader_other_than(old)?;
        assert_eq!(world.ask(new, "SET key new")?, "OK");
        assert_eq!(world.ask(old, "GET key")?, "closed");
        assert_eq!(world.ask(old, "GET key")?, "new");
        Ok(())
    });
}

#[test]
fn a_write_that_got_an_error_never_becomes_visible() {
    each_seed(|setup| {
        let (mut world, leader, [origin, _]) = trio(setup)?;
        world.delay(origin, leader, &[Lane::Requests], millis(3000));
        let unsure = world.begin(origin, "SET unsure 1");
        world.run_for(millis(50))?;
        for other in world.machines() {
            world.cut(other, origin, &Lane::ALL, FOREVER);
        }
        // It is still on its way, so an error would be a lie.
        assert_eq!(world.outcome(unsure)?, "closed");
        assert!(world.ask(origin, "SET refused 1")?.starts_with("(error) CLUSTERDOWN"));
        world.mend_network();
        world.run_for(millis(3000))?;
        assert_eq!(world.ask(origin, "EXISTS unsure")?, "1");
        assert_eq!(world.ask(origin, "EXISTS refused")?, "0");
        Ok(())
    });
}

#[test]
fn checkpoint_and_log_agree_after_a_crash_at_any_step_of_an_install() {
    for step in 0.. {
        let installed_unharmed = (|| {
            let (mut world, old, _) = trio(Setup::new(step))?;
            // The old leader's log ends in entries that the checkpoint contradicts.
            world.partition(&[old], FOREVER);
            world.begin(old, "SET lost 1");
            let new = world.await_leader_other_than(old)?;
            world.fill(new, 0..50)?;
            assert_eq!(world.ask(new, "SAVE")?, "OK");
            world.crash_after(old, step, Crash::PowerLoss, millis(1));
            world.mend_network();
            world.converge()?;
            assert!(world.reached(Path::CheckpointInstalled) > 0);
            let is_unharmed = world.coverage().count(Event::CrashWithinStep) == 0;
            world.crash(old, Crash::PowerLoss, millis(1));
            world.converge()?;
            assert_eq!(world.ask(old, "DBSIZE")?, "50");
            holdfast_sim::Result::Ok(is_unharmed)
        })();
        if installed_unharmed.unwrap_or_else(|failure| panic!("step {step}: {failure}")) {
            return assert!(step > 20);
        }
    }
}

#[test]
fn a_leader_keeps_serving_when_its_checkpoint_overtakes_its_own_disk() {
    each_seed(|setup| {
        let (mut world, leader, _) = trio(Setup { checkpoint_log_bytes: 1 << 30, ..setup })?;
        let resumes_at = world.now() + millis(2000);
        world.stall(leader, Some(Part::Writer), millis(2000));
        // More than one batch takes, so that the first can be trimmed.
        for _ in 0..36 {
            assert_eq!(world.ask(leader, &format!("SET key {}", "x".repeat(250_000)))?, "OK");
        }
        let save = world.begin(leader, "SAVE");
        world.run_for(resumes_at - world.now())?;
        // It learns of the syncs and of the trimmed log in one step.
        world.stall(leader, Some(Part::Sequencer), millis(100));
        assert_eq!(world.outcome(save)?, "OK");
        world.converge()?;
        assert_eq!(world.reached(Path::Reloaded), 0);
        Ok(())
    });
}

#[test]
fn a_transfer_waits_for_the_successors_disk() {
    each_seed(|setup| {
        let (mut world, leader, [successor, _]) = trio(setup)?;
        // The batch that seals the idle log is still to be written when the call comes.
        world.fill(leader, 0..1)?;
        world.run_for(millis(60))?;
        world.stall(successor, Some(Part::Writer), millis(200));
        world.run_for(millis(100))?;
        let asked_at = world.now();
        assert_eq!(
            world.ask(leader, &format!("HOLDFAST TRANSFER {}", world.address(successor)))?,
            "OK"
        );
        assert_eq!(world.await_leader_other_than(leader)?, successor);
        assert!(world.now() < asked_at + millis(400));
        Ok(())
    });
}

#[test]
fn a_leader_whose_disk_stalls_hands_over_and_its_clients_go_on() {
    each_seed(|setup| {
        let (mut world, old, _) = trio(setup)?;
        world.stall(old, Some(Part::Writer), millis(60_000));
        assert_eq!(world.ask(old, "INCR count")?, "1");
        world.await_leader_other_than(old)?;
        assert_eq!(world.ask(old, "INCR count")?, "2");
        Ok(())
    });
}
