//! Nodes that are alive, but slow.

use std::time::Duration;

use holdfast_sim::{Clients, ClusterSetup, Path, Result, Setup, World};

use crate::script::{FOREVER, Script, millis};
use crate::trial::Trial;

const EXTRA: Duration = Duration::from_millis(50);

type Handicap = fn(&mut World, usize, Duration);

const CPU: Handicap = |world, machine, span| world.throttle(machine, span);
const DISK: Handicap = |world, machine, span| world.slow_syncs(machine, EXTRA, span);
const NETWORK: Handicap = |world, machine, span| world.slow_links(machine, EXTRA, span);

fn others(size: usize, slow: usize) -> Vec<usize> {
    (0..size).filter(|&machine| machine != slow).collect()
}

#[test]
fn a_slow_disk_on_any_node_slows_no_write_and_loses_the_leadership() -> Result {
    for place in 0..3 {
        let mut trial = Trial::start(place as u64, 3)?;
        let (slow, term) = ((trial.leader() + place) % 3, trial.term());
        let healthy = trial.usual_write(&[0, 1, 2], 200)?;
        DISK(&mut trial.world, slow, FOREVER);
        let handicapped = trial.usual_write(&[0, 1, 2], 700)?;
        assert!(handicapped < 2 * healthy, "{handicapped:?} against {healthy:?}");
        assert_eq!(trial.term(), term + u64::from(place == 0));
        assert_ne!(trial.leader(), slow);
        trial.finish()?;
    }
    Ok(())
}

#[test]
fn a_leader_with_little_time_or_slow_links_hands_over_once_within_two_seconds() -> Result {
    let cases = [(CPU, 3), (NETWORK, 3), (CPU, 5), (NETWORK, 5)];
    for (seed, (handicap, size)) in cases.into_iter().enumerate() {
        let mut trial = Trial::start(seed as u64, size)?;
        let (slow, term) = (trial.leader(), trial.term());
        let healthy = trial.usual_write(&others(size, slow), 200)?;
        handicap(&mut trial.world, slow, FOREVER);
        trial.run_for(millis(2000))?;
        assert_ne!(trial.leader(), slow, "case {seed}");
        let afterwards = trial.usual_write(&others(size, slow), 200)?;
        assert!(afterwards < 2 * healthy, "case {seed}: {afterwards:?} against {healthy:?}");
        trial.run_for(millis(3000))?;
        assert_eq!((trial.term(), trial.world.reached(Path::SlowLeaderRelieved)), (term + 1, 1));
        trial.finish()?;
    }
    Ok(())
}

#[test]
fn a_leader_whose_entries_are_lost_while_its_heartbeats_pass_is_replaced_once() -> Result {
    let mut trial = Trial::start(0, 3)?;
    let (mute, term) = (trial.leader(), trial.term());
    for to in others(3, mute) {
        trial.world.cut(mute, to, &[consensus::Lane::Log], FOREVER);
    }
    assert!(trial.write_through(&others(3, mute))? < millis(3000));
    trial.run_for(millis(5000))?;
    assert_ne!(trial.leader(), mute);
    assert_eq!(trial.term(), term + 1);
    trial.finish()
}

#[test]
fn nodes_that_are_slow_alike_keep_their_leader() -> Result {
    for (seed, handicap) in [CPU, DISK, NETWORK].into_iter().enumerate() {
        let mut trial = Trial::start(seed as u64, 3)?;
        let term = trial.term();
        (0..3).for_each(|machine| handicap(&mut trial.world, machine, FOREVER));
        trial.run_for(millis(10_000))?;
        let times = (0..30).map(|_| trial.write_through(&[0, 1, 2])).collect::<Result<Vec<_>>>()?;
        assert!(times.iter().any(|&time| time >= EXTRA), "case {seed} slows nothing");
        assert_eq!(trial.term(), term, "case {seed}");
        trial.finish()?;
    }
    Ok(())
}

#[test]
fn a_quota_that_only_a_leader_exhausts_moves_the_leadership_once() -> Result {
    let mut trial = Trial::start(0, 3)?;
    let term = trial.term();
    for _ in 0..150 {
        trial.world.leader().into_iter().for_each(|it| CPU(&mut trial.world, it, millis(100)));
        trial.run_for(millis(100))?;
    }
    assert_eq!(trial.term(), term + 1);
    trial.finish()
}

#[test]
fn short_pauses_of_the_leader_change_nothing() -> Result {
    let mut trial = Trial::start(0, 3)?;
    let (leader, term) = (trial.leader(), trial.term());
    for round in 0..100 {
        trial.world.stall(leader, None, millis(if round % 10 == 0 { 90 } else { 15 }));
        trial.run_for(millis(110))?;
    }
    assert_eq!(trial.term(), term);
    trial.finish()
}

#[test]
fn leadership_stays_away_from_a_degrading_disk() -> Result {
    for seed in 0..4 {
        let mut trial = Trial::start(seed, 3)?;
        let leader = trial.leader();
        let (slow, sound) = ((leader + 1) % 3, (leader + 2) % 3);
        DISK(&mut trial.world, slow, FOREVER);
        trial.usual_write(&[leader], 1200)?;
        // It is mended just now, but has yet to show that.
        DISK(&mut trial.world, slow, Duration::ZERO);
        let request = format!("HOLDFAST TRANSFER {}", trial.world.address(slow));
        assert!(trial.world.ask(leader, &request)?.contains("that member is slow"));
        assert!(trial.world.ask(sound, "INFO consensus")?.contains(",slow=disk"));
        trial.world.run_for(millis(100))?;
        trial.world.crash(leader, holdfast_sim::Crash::Kill, FOREVER);
        assert_eq!(trial.world.await_leader_other_than(leader)?, sound);
        trial.finish()?;
    }
    Ok(())
}

/// Each group has a home, to which the planner offers it again after 2, 4, 8... seconds.
#[test]
fn a_cluster_gives_no_group_back_to_a_home_that_was_slow() -> Result {
    // The last is slow only from the work of leading, and so seems well once it has handed over.
    for (seed, handicap, is_lasting) in [(0, CPU, true), (1, NETWORK, true), (2, CPU, false)] {
        let cluster = Some(ClusterSetup { rebuild_seconds: 60, zones: 0 });
        let mut world = World::new(Setup { cluster, segment_bytes: 1 << 20, ..Setup::new(seed) });
        (0..3).for_each(|_| _ = world.add_machine(false));
        world.converge()?;
        world.run_for(millis(3000))?;
        let (slow, map) = (1, world.map());
        let home = world.node(slow).map(|node| node.id());
        let (group, _) = map.data_groups().find(|(_, it)| it.home() == home).expect("it has one");
        let leader = |world: &World| world.leader_of(group).map(|(at, it)| (at, it.view().term));
        let (first, term) = leader(&world).expect("the cluster is at rest");
        assert_eq!(first, slow);

        let (mut clients, mut was_offered) = (Clients::of_cluster(seed), false);
        for _ in 0..200 {
            if is_lasting || leader(&world).is_some_and(|(machine, _)| machine == slow) {
                handicap(&mut world, slow, millis(100));
            }
            clients.run_for(&mut world, millis(100))?;
            was_offered |= world.map().groups[&group].successor.is_some();
        }
        assert!(was_offered, "case {seed}");
        let (last, last_term) = leader(&world).expect("it has handed over");
        assert_eq!((last == slow, last_term), (false, term + 1), "case {seed}");
        world.end_faults();
        clients.finish(&mut world)?;
    }
    Ok(())
}
