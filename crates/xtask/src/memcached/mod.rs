//! Generated requests in memcached's three protocols, sent to both Holdfast and memcached.

mod requests;
mod twin;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use self::requests::{EDGES, Step};
use self::twin::Twin;
use crate::group::Group;
use crate::server::Launch;

const STEPS: usize = 4000;
/// Each write waits for several disks.
const GROUP_STEPS: usize = 600;
const HISTORY_SHOWN: usize = 8;

/// In a group, the requests go to a follower.
pub fn run(holdfast: &Launch, memcached: &Launch, nodes: usize) -> Result<()> {
    let mut group = Group::start(&holdfast.clone().with_port("memcached-port"), nodes)?;
    let (follower, reference) = ((group.leader()? + 1) % nodes, memcached.start()?);
    let mut ours = Twin::connect(group.nodes[follower].address_of("memcached-port")?)?;
    let mut theirs = Twin::connect(reference.address)?;
    let (mut rng, steps) =
        (Rng::with_seed(nodes as u64), if nodes == 1 { STEPS } else { GROUP_STEPS });
    let edges = EDGES.iter().map(|line| Step::text("edge", line));
    let steps = Vec::from_iter(edges.chain((0..steps).map(|_| Step::random(&mut rng))));
    for (at, step) in steps.iter().enumerate() {
        let got = ours.ask(step).with_context(|| format!("{step:?}{}", group.log_tails()))?;
        let expected = theirs.ask(step).with_context(|| format!("memcached, {step:?}"))?;
        let earlier = steps[..at].iter().rev().filter(|earlier| earlier.key == step.key);
        ensure!(
            got == expected,
            "{step:?}\n  Holdfast:  {got:?}\n  memcached: {expected:?}\nbefore it, latest first:{}",
            String::from_iter(earlier.take(HISTORY_SHOWN).map(|step| format!("\n  {step:?}")))
        );
    }
    group.ensure_running()
}
