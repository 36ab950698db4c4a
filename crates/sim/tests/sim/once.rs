//! Clients that lose their connections, and repeat their requests under ONCE.

use std::time::Duration;

use holdfast_sim::{Crash, Result, World};

use crate::script::{Script, each_seed, millis, trio};

/// Sends one of three kinds of increment, and gives its reply if that comes within `patience`.
fn increment(
    world: &mut World,
    machine: usize,
    count: u64,
    patience: Duration,
) -> Result<Option<i64>> {
    let requests = match count % 3 {
        0 => vec![format!("ONCE {count} INCR n")],
        1 => vec![format!("ONCE {count} EVAL return(redis.call(ARGV[1],KEYS[1])) 1 n incr")],
        _ => vec!["MULTI".to_owned(), "INCR n".to_owned(), format!("ONCE {count} EXEC")],
    };
    let connection = world.connect(machine);
    requests.iter().for_each(|request| world.send(connection, request));
    world.run_for(patience)?;
    let reply = std::iter::from_fn(|| world.receive(connection)).nth(requests.len() - 1);
    world.close(connection);
    Ok(reply.and_then(|reply| reply.items().map_or(&reply, |items| &items[0]).integer()))
}

#[test]
fn retries_count_exactly_through_cut_connections_crashes_and_partitions() {
    each_seed(|setup| {
        let mut random = fastrand::Rng::with_seed(setup.seed);
        let (mut world, ..) = trio(setup)?;
        let mut retries = 0;
        for count in 1..=24 {
            for patience in (0..).map(|tries: u32| Duration::from_micros(200 << tries.min(10))) {
                let running = world.machines().filter(|&it| world.node(it).is_some());
                let machine = random.choice(Vec::from_iter(running)).expect("one at most is down");
                if let Some(reply) = increment(&mut world, machine, count, patience)? {
                    assert_eq!(reply, count as i64);
                    break;
                }
                retries += 1;
                match (random.u32(..12), world.leader().filter(|_| world.is_settled())) {
                    (0, Some(leader)) => world.crash(leader, Crash::PowerLoss, millis(100)),
                    (1, Some(leader)) => world.partition(&[leader], millis(700)),
                    _ => {}
                }
            }
        }
        world.converge()?;
        assert!(retries > 24);
        assert_eq!(world.ask(0, "GET n")?, "24");
        Ok(())
    });
}
