//! Every way to cut links that leaves a group connected.

use consensus::Lane;
use holdfast_sim::{Path, Result};

use crate::script::{FOREVER, Script, millis};
use crate::trial::Trial;

/// Directions of links, between places in a group. The leader has place 0.
type Cuts = Vec<(usize, usize)>;

fn directions(size: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..size).flat_map(move |from| (0..size).map(move |to| (from, to))).filter(|(a, b)| a != b)
}

fn is_connected(size: usize, cuts: &Cuts) -> bool {
    let mut reaches = Vec::from_iter((0..size).map(|place| 1u8 << place));
    for (from, to) in (0..size).flat_map(|_| directions(size)).filter(|it| !cuts.contains(it)) {
        reaches[from] |= reaches[to];
    }
    reaches.iter().all(|set| set.count_ones() as usize == size)
}

/// The same for all cuts that differ only in the order of the followers.
fn shape(size: usize, cuts: &Cuts) -> Cuts {
    let mut orders = vec![vec![0]];
    for place in 1..size {
        let insert = |order: &Vec<usize>, at| [&order[..at], &[place], &order[at..]].concat();
        let longer = orders.iter().flat_map(|order| (1..=place).map(move |at| insert(order, at)));
        orders = longer.collect();
    }
    let rename = |order: Vec<usize>| {
        let mut renamed = Vec::from_iter(cuts.iter().map(|&(from, to)| (order[from], order[to])));
        renamed.sort();
        renamed
    };
    orders.into_iter().map(rename).min().expect("there is an order")
}

/// Every shape that cutting some of the `parts` gives.
fn shapes(size: usize, parts: &[Cuts]) -> Vec<Cuts> {
    let chosen = |set: u32| {
        let cut = parts.iter().enumerate().filter(|(at, _)| set >> at & 1 == 1);
        Vec::from_iter(cut.flat_map(|(_, part)| part.clone()))
    };
    let connected = (1..1 << parts.len()).map(chosen).filter(|cuts| is_connected(size, cuts));
    let mut all = Vec::from_iter(connected.map(|cuts| shape(size, &cuts)));
    all.sort();
    all.dedup();
    all
}

/// One after another, with too little time between them for the routes to go back.
fn ride_out(size: usize, partitions: &[Cuts]) -> Result {
    for (seed, batch) in partitions.chunks(5).enumerate() {
        let mut trial = Trial::start(seed as u64, size)?;
        let everyone = Vec::from_iter(0..size);
        for cuts in batch {
            // Shown only if the test fails.
            println!("seed {seed}, cutting {cuts:?}");
            let (leader, started) = (trial.leader(), trial.world.now());
            for (from, to) in cuts {
                trial.world.cut((leader + from) % size, (leader + to) % size, &Lane::ALL, FOREVER);
            }
            let pause = trial.write_through(&everyone)?;
            assert!(pause <= millis(1000), "writes took {pause:?} to resume with {cuts:?} cut");
            trial.run_for((started + millis(1000)).saturating_sub(trial.world.now()))?;
            let term = trial.term();
            trial.run_for(millis(800))?;
            let time = trial.write_through(&everyone)?;
            assert!(time < millis(200), "writes still take {time:?} with {cuts:?} cut");
            trial.world.mend_network();
            trial.run_for(millis(300))?;
            assert_eq!(trial.term(), term, "an election with {cuts:?} cut");
        }
        // Followers have nothing to say to each other.
        let cuts_leader = batch.iter().flatten().any(|&(from, to)| from == 0 || to == 0);
        assert!(!cuts_leader || trial.world.reached(Path::Relayed) > 0);
        trial.finish()?;
    }
    Ok(())
}

#[test]
fn three_nodes_ride_out_every_partial_partition_one_way_cuts_included() {
    let all = shapes(3, &Vec::from_iter(directions(3).map(|one| vec![one])));
    assert_eq!(all.len(), 9);
    ride_out(3, &all).unwrap();
}

#[test]
fn five_nodes_ride_out_every_partial_partition() {
    let links = directions(5).filter(|(a, b)| a < b).map(|(a, b)| vec![(a, b), (b, a)]);
    let all = shapes(5, &Vec::from_iter(links));
    // There are 58 rooted connected graphs on five nodes, and one of them is complete.
    assert_eq!(all.len(), 57);
    ride_out(5, &all).unwrap();
}

/// There are tens of thousands of these, so it takes the longest way round and some by chance.
#[test]
fn five_nodes_ride_out_one_way_cuts() {
    let ring = directions(5).filter(|&(from, to)| to != (from + 1) % 5).collect();
    let mut rng = fastrand::Rng::with_seed(1);
    let drawn = std::iter::repeat_with(|| directions(5).filter(|_| rng.bool()).collect());
    let connected = drawn.filter(|cuts| is_connected(5, cuts)).take(14);
    ride_out(5, &Vec::from_iter([ring].into_iter().chain(connected))).unwrap();
}
