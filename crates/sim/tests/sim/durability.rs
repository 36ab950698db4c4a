//! What a single node answers, and when, as its disk stalls, fails or fills.

use holdfast_sim::{Crash, Event, Part, Setup, World};
use node::Durability;

use crate::script::{FOREVER, Script, each_seed, millis};

#[test]
fn nothing_that_depends_on_a_write_is_answered_before_its_commit() {
    each_seed(|setup| {
        let mut world = World::with_group(setup, 1)?;
        assert_eq!(world.ask(0, "MSET other old doomed old")?, "OK");
        world.stall(0, Some(Part::Writer), millis(1000));
        let writes = ["SET key new", "DEL doomed"].map(|request| world.begin(0, request));
        world.run_for(millis(50))?;
        let reads = ["GET key", "EXISTS doomed", "DBSIZE", "INCR key"].map(|it| world.begin(0, it));
        assert_eq!(world.ask(0, "GET other")?, "old");
        world.run_for(millis(800))?;
        let held = [&writes[..], &reads[..]].concat();
        assert!(held.iter().all(|&connection| world.receive(connection).is_none()));
        let not_a_number = "(error) ERR value is not an integer or out of range";
        for (connection, reply) in held.into_iter().zip(["OK", "1", "new", "0", "2", not_a_number])
        {
            assert_eq!(world.outcome(connection)?, reply);
        }
        Ok(())
    });
}

#[test]
fn a_failed_sync_stops_the_node_without_an_answer() {
    each_seed(|setup| {
        let mut world = World::with_group(setup, 1)?;
        assert_eq!(world.ask(0, "SET kept 1")?, "OK");
        world.fail_next_sync(0, Crash::Kill, FOREVER);
        assert_eq!(world.ask(0, "SET unsure 1")?, "closed");
        assert_eq!(world.coverage().count(Event::StopOnFailedSync), 1);
        world.restart(0);
        world.converge()?;
        assert_eq!(world.ask(0, "GET kept")?, "1");
        Ok(())
    });
}

#[test]
fn a_full_disk_refuses_writes_allows_reads_and_deletes_and_recovers() {
    each_seed(|setup| {
        let mut world = World::with_group(setup, 1)?;
        world.fill(0, 0..10)?;
        world.limit_disk(0, Some(1 << 20));
        world.run_for(millis(300))?;
        assert!(world.ask(0, "SET refused 1")?.starts_with("(error) MISCONF"));
        assert_eq!(world.ask(0, "STRLEN key:1")?, "100");
        assert_eq!(world.ask(0, "DEL key:1")?, "1");
        world.limit_disk(0, None);
        world.run_for(millis(300))?;
        assert_eq!(world.ask(0, "SET taken 1")?, "OK");
        world.crash(0, Crash::PowerLoss, millis(1));
        world.converge()?;
        assert_eq!(world.ask(0, "EXISTS refused key:1")?, "0");
        assert_eq!(world.ask(0, "DBSIZE")?, "10");
        Ok(())
    });
}

#[test]
fn a_write_that_finds_no_space_waits_for_it() {
    each_seed(|setup| {
        let mut world = World::with_group(setup, 1)?;
        assert_eq!(world.ask(0, "SET other old")?, "OK");
        world.stall(0, Some(Part::Checkpointer), millis(500));
        world.limit_disk(0, Some(0));
        let waiting = world.begin(0, "SET key new");
        world.run_for(millis(1000))?;
        assert_eq!(world.receive(waiting), None);
        assert_eq!(world.ask(0, "GET other")?, "old");
        world.limit_disk(0, None);
        assert_eq!(world.outcome(waiting)?, "OK");
        Ok(())
    });
}

#[test]
fn async_answers_before_the_sync_and_loses_at_most_a_second() {
    each_seed(|setup| {
        let mut world = World::with_group(Setup { durability: Durability::Async, ..setup }, 1)?;
        let (stalled_at, mut answered_at) = (world.now(), Vec::new());
        world.stall(0, Some(Part::Writer), millis(5000));
        while world.now() < stalled_at + millis(7000) {
            assert_eq!(world.ask(0, "INCR count")?, (answered_at.len() + 1).to_string());
            answered_at.push(world.now() - stalled_at);
            world.run_for(millis(10))?;
        }
        let early = answered_at.iter().filter(|&&at| at < millis(5000));
        assert!((millis(200)..millis(1000)).contains(early.max().expect("some need no sync")));

        world.crash(0, Crash::PowerLoss, millis(1));
        world.converge()?;
        let kept: usize = world.ask(0, "GET count")?.parse().unwrap();
        assert!(answered_at[kept..].iter().all(|&at| at > millis(6000)));
        Ok(())
    });
}

#[test]
fn async_loses_nothing_in_a_clean_stop() {
    each_seed(|setup| {
        let mut world = World::with_group(Setup { durability: Durability::Async, ..setup }, 1)?;
        world.fill(0, 0..20)?;
        world.stop(0, millis(1));
        world.run_until("the stop", |world| world.node(0).is_none())?;
        world.converge()?;
        assert_eq!(world.ask(0, "DBSIZE")?, "20");
        Ok(())
    });
}

#[test]
fn off_touches_no_disk() {
    each_seed(|setup| {
        let mut world = World::new(Setup { durability: Durability::Off, ..setup });
        world.add_machine(false);
        world.run_for(millis(1))?;
        world.fill(0, 0..20)?;
        assert!(world.ask(0, "SAVE")?.starts_with("(error) ERR nothing is saved"));
        world.run_for(millis(2000))?;
        assert_eq!(world.ask(0, "DBSIZE")?, "20");
        assert_eq!(world.disk(0).steps(), 0);
        Ok(())
    });
}

#[test]
fn expired_keys_are_freed_unread_on_every_member() {
    each_seed(|setup| {
        let mut world = World::with_group(setup, 3)?;
        for number in 0..50 {
            assert_eq!(world.ask(0, &format!("SET {number} {number:010000} PX 2000"))?, "OK");
        }
        world.converge()?;
        let full_bytes = used_bytes(&mut world, 0)?;
        world.run_for(millis(3000))?;
        for machine in world.machines() {
            assert!(used_bytes(&mut world, machine)? + 50 * 10_000 <= full_bytes);
        }
        Ok(())
    });
}

#[test]
fn a_flush_gives_back_all_memory_also_after_deletes() {
    each_seed(|setup| {
        let mut world = World::with_group(setup, 1)?;
        let empty_bytes = used_bytes(&mut world, 0)?;
        for number in 0..8 {
            assert_eq!(world.ask(0, &format!("SET long:{number} {}", "x".repeat(70_000)))?, "OK");
        }
        world.fill(0, 0..100)?;
        let keys = String::from_iter((0..100).map(|number| format!(" key:{number}")));
        assert_eq!(world.ask(0, &format!("DEL{keys}"))?, "100");
        assert_eq!(world.ask(0, "FLUSHALL")?, "OK");
        world.run_for(millis(500))?;
        assert_eq!(used_bytes(&mut world, 0)?, empty_bytes);
        Ok(())
    });
}

fn used_bytes(world: &mut World, machine: usize) -> holdfast_sim::Result<u64> {
    let info = world.ask(machine, "INFO memory")?;
    Ok(info.lines().find_map(|line| line.strip_prefix("used_memory_held:")?.parse().ok()).unwrap())
}
