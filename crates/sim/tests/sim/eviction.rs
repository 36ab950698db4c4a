//! Eviction is the leader's, and is in the log.

use holdfast_sim::{Crash, EffectKind, Event, World};

use crate::script::{Script, each_seed, millis, trio};

/// Leaves room for a few values of 20 KB.
const LIMIT: &str = "CONFIG SET maxmemory 900kb maxmemory-policy allkeys-lru";

fn fill(world: &mut World, machine: usize, numbers: std::ops::Range<u32>) -> holdfast_sim::Result {
    for number in numbers {
        assert_eq!(world.ask(machine, &format!("SETRANGE key:{number} 20000 x"))?, "20001");
    }
    Ok(())
}

#[test]
fn members_lose_the_same_keys_through_a_failover() {
    each_seed(|setup| {
        let (mut world, leader, [follower, other]) = trio(setup)?;
        for machine in [leader, follower, other] {
            assert_eq!(world.ask(machine, LIMIT)?, "OK");
        }
        fill(&mut world, follower, 0..30)?;
        world.crash(leader, Crash::Kill, millis(2000));
        world.await_leader_other_than(leader)?;
        fill(&mut world, follower, 30..60)?;
        world.converge()?;
        let keys: u32 = world.ask(follower, "DBSIZE")?.parse().expect("it is a number");
        assert!((1..40).contains(&keys), "{keys}");
        assert!(world.coverage().count(Event::Replayed(EffectKind::Evict)) >= 20);
        Ok(())
    });
}

#[test]
fn a_follower_evicts_nothing_by_itself() {
    each_seed(|setup| {
        let (mut world, leader, [follower, _]) = trio(setup)?;
        assert_eq!(world.ask(follower, LIMIT)?, "OK");
        fill(&mut world, leader, 0..50)?;
        world.run_for(millis(300))?;
        world.converge()?;
        assert_eq!(world.ask(follower, "DBSIZE")?, "50");
        Ok(())
    });
}
