//! Clusters: seeded runs with moves, the bugs that they must catch, and what more nodes cost.

use std::time::Duration;

use holdfast_sim::{
    Bug, ClusterSetup, Coverage, Event, Failure, Fault, Form, MoveStep, Party, Path, Result, Setup,
    World, run_cluster,
};

use crate::script::{FOREVER, Script, millis};

#[test]
fn a_fixed_set_of_seeds_passes_and_crashes_each_party_at_each_step_of_a_move() {
    let mut coverage = Coverage::default();
    for seed in 0..40 {
        let report = run_cluster(seed, None, false);
        coverage.merge(&report.unwrap_or_else(|why| panic!("seed {seed}: {why}")).coverage);
    }
    let hits = MoveStep::ALL.map(|step| Party::ALL.map(|party| Event::MoveHit(step, party)));
    let load = [Event::Redirected, Event::OnceRetried, Event::OnceRecalled, Event::ElementTaken];
    let forms = [Form::Transaction, Form::KeyedScript, Form::Watched].map(Event::Answered);
    let changes = Fault::RESHAPING.map(Event::Fault).into_iter().chain([Event::BatchCompared]);
    for event in hits.into_iter().flatten().chain(load).chain(forms).chain(changes) {
        assert!(coverage.count(event) > 0, "no seed reached {event:?}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let play = || [1, 6].map(|seed| run_cluster(seed, None, false).unwrap());
    assert_eq!(play(), std::thread::spawn(play).join().unwrap());
}

fn catch(bug: Bug) -> Failure {
    (0..200).find_map(|seed| run_cluster(seed, Some(bug), false).err()).expect("no seed caught it")
}

#[test]
fn catches_a_move_that_drops_its_last_changes() {
    assert!(matches!(catch(Bug::MoveDropsLastChanges), Failure::BadMove(_)));
}

#[test]
fn catches_an_adoption_before_the_cession_has_committed() {
    assert!(matches!(catch(Bug::AdoptBeforeCessionCommits), Failure::TwoOwners { .. }));
}

/// It has more nodes than all probe each other.
fn crowd(nodes: usize) -> Result<World> {
    let cluster = Some(ClusterSetup { rebuild_seconds: 60, zones: 0 });
    let mut world = World::new(Setup { cluster, segment_bytes: 256 << 10, ..Setup::new(1) });
    (0..nodes).for_each(|_| _ = world.add_machine(false));
    world.converge()?;
    Ok(world)
}

/// The nodes with no vote in the directory, and no group in common with its leader.
fn strangers_to(leader: usize, world: &World) -> Vec<usize> {
    let (map, id) = (world.map(), |machine| world.node(machine).expect("all run").id());
    let is_stranger = |&other: &usize| {
        let mut hosts = map.data_groups().map(|(_, group)| &group.hosts);
        !map.nodes[&id(other)].votes
            && !hosts.any(|it| it.contains(&id(leader)) && it.contains(&id(other)))
    };
    world.machines().filter(is_stranger).collect()
}

#[test]
fn the_directory_spares_its_learners_and_still_finds_a_way_round_a_cut() -> Result {
    let mut world = crowd(14)?;
    let leader = world.leader().expect("the cluster is at rest");
    let strangers = strangers_to(leader, &world);
    world.run_for(Duration::from_secs(11))?;

    // Neighbours and the hosts of its groups get probes, at twenty a second. Others get none.
    let relayed = world.reached(Path::Relayed);
    let counted = |world: &World| {
        Vec::from_iter(strangers.iter().map(|&other| world.messages_between(leader, other)))
    };
    let before = counted(&world);
    world.run_for(Duration::from_secs(2))?;
    let counts = counted(&world).into_iter().zip(before).map(|(after, before)| after - before);
    let (count, &distant) = counts.zip(&strangers).min().expect("a node meets few others");
    assert!(count <= 20, "{count} messages in two seconds");
    assert_eq!(world.reached(Path::Relayed), relayed, "no link is down");

    for (from, to) in [(leader, distant), (distant, leader)] {
        world.cut(from, to, &consensus::Lane::ALL, FOREVER);
    }
    world.run_for(Duration::from_secs(3))?;
    let epoch = world.map().epoch;
    for _ in 0..40 {
        world.run_for(millis(100))?;
        assert!(world.node(distant).is_some_and(|node| node.view().leader.is_some()));
    }
    assert_eq!(world.map().epoch, epoch);
    assert!(world.map().nodes.values().all(|node| node.down_since.is_none()));
    Ok(())
}
