//! What a cluster's size costs: its nodes' traffic, and the time to recover from a death.

use std::fmt;
use std::time::Duration;

use cluster::GroupId;
use consensus::Role;
use wire::Frame;

use crate::{ClusterSetup, Result, Setup, Traffic, World};

const REBUILD_AFTER: Duration = Duration::from_secs(5);
/// The links that were used to form the cluster are probed for a while longer.
const COOLING: Duration = Duration::from_secs(11);
const IDLE_SPAN: Duration = Duration::from_secs(4);
const LOOK_PERIOD: Duration = Duration::from_millis(5);

/// The figures of one cluster with no clients.
#[derive(Clone, Copy, Debug)]
pub struct Scale {
    pub nodes: usize,
    pub idle: Rates,
    /// After the death of a node that leads a data group.
    pub node: Recovery,
    /// After that of one that leads the directory too.
    pub directory: Recovery,
}

/// What a node sends and receives in a second.
#[derive(Clone, Copy, Debug)]
pub struct Rates {
    pub mean: Traffic,
    pub busiest: Traffic,
}

#[derive(Clone, Copy, Debug)]
pub struct Recovery {
    /// Until a client that asks a distant node can write to the dead one's slots, and the directory
    /// has a leader.
    pub service: Duration,
    /// From the end of `cluster-rebuild-after`, until every group has three voters again.
    pub rebuild: Duration,
    /// From the death until then.
    pub traffic: Rates,
}

impl Scale {
    pub const HEADER: &str = "\
        | nodes | state | messages/s: mean | busiest | kB/s: mean | busiest | served after | rebuilt after |\n\
        |---|---|---|---|---|---|---|---|";

    pub fn measure(nodes: usize, seed: u64, is_traced: bool) -> Result<Scale> {
        let cluster = ClusterSetup { rebuild_seconds: REBUILD_AFTER.as_secs() as u32, zones: 0 };
        let world = &mut World::new(Setup {
            cluster: Some(cluster),
            segment_bytes: 256 << 10,
            checkpoint_log_bytes: 4 << 20,
            is_traced,
            ..Setup::new(seed)
        });
        (0..nodes).for_each(|_| _ = world.add_machine(false));
        let patience = World::PATIENCE + Duration::from_secs(nodes as u64);
        wait(world, "the cluster to form", patience, 20 * LOOK_PERIOD, |it| it.unrest().is_none())?;
        world.run_for(COOLING)?;
        let meter = Meter::start(world);
        world.run_for(IDLE_SPAN)?;
        let idle = meter.read(world);
        let is_learner =
            |&it: &usize| world.node(it).is_some_and(|it| it.view().role == Role::Learner);
        let node = recover(world, world.machines().find(is_learner).expect("only three vote"))?;
        let directory = recover(world, world.leader().expect("the cluster is at rest"))?;
        Ok(Scale { nodes, idle, node, directory })
    }
}

fn recover(world: &mut World, victim: usize) -> Result<Recovery> {
    let map = world.map();
    let tags = map.data_groups().filter_map(|(id, it)| Some((id, it.slots.iter().next()?.tag())));
    let (group, key) = (tags.into_iter().find(|(_, key)| world.server_of(key) == Some(victim)))
        .ok_or_else(|| world.stuck("each node to lead slots"))?;
    let hosts = &map.groups[&group].hosts;
    let is_distant = |&it: &usize| world.node(it).is_some_and(|it| !hosts.contains(&it.id()));
    let asked = world.machines().find(is_distant).expect("a group is on three nodes");

    let (meter, died) = (Meter::start(world), world.now());
    world.switch_off(victim);
    while !(write(world, asked, &key)? && world.leader_of(GroupId::DIRECTORY).is_some()) {
        if world.now() > died + World::PATIENCE {
            return Err(world.stuck("service"));
        }
        world.run_for(LOOK_PERIOD)?;
    }
    let service = world.now() - died;
    wait(world, "a rebuild", World::PATIENCE, 10 * LOOK_PERIOD, |it| it.unrest().is_none())?;
    let rebuild = (world.now() - died).saturating_sub(REBUILD_AFTER);
    Ok(Recovery { service, rebuild, traffic: meter.read(world) })
}

/// Follows one redirection, and says whether the write was acknowledged.
fn write(world: &mut World, mut machine: usize, key: &str) -> Result<bool> {
    for _ in 0..2 {
        let connection = world.connect(machine);
        world.send(connection, &format!("SET {key} x"));
        let reply = world.await_reply(connection)?;
        world.close(connection);
        let Some(Frame::Error(text)) = &reply else { return Ok(reply.is_some()) };
        machine = text.rsplit(' ').next().and_then(|it| world.machine_at(it)).unwrap_or(machine);
    }
    Ok(false)
}

fn wait(
    world: &mut World,
    what: &str,
    patience: Duration,
    period: Duration,
    is_done: impl Fn(&World) -> bool,
) -> Result {
    let end = world.now() + patience;
    while !is_done(world) {
        if world.now() >= end {
            return Err(world.stuck(what));
        }
        world.run_for(period)?;
    }
    Ok(())
}

struct Meter {
    since: Duration,
    /// By machine.
    before: Vec<Traffic>,
}

impl Meter {
    fn start(world: &World) -> Meter {
        Meter { since: world.now(), before: world.machines().map(|it| world.traffic(it)).collect() }
    }

    fn read(&self, world: &World) -> Rates {
        let (millis, running) = ((world.now() - self.since).as_millis() as u64, world.staying());
        let [messages, bytes] = [|it: Traffic| it.messages, |it: Traffic| it.bytes].map(|of| {
            let rate = |&it: &usize| (of(world.traffic(it)) - of(self.before[it])) * 1000 / millis;
            let rates = running.iter().map(rate);
            (rates.clone().sum::<u64>() / running.len() as u64, rates.max().unwrap_or(0))
        });
        Rates {
            mean: Traffic { messages: messages.0, bytes: bytes.0 },
            busiest: Traffic { messages: messages.1, bytes: bytes.1 },
        }
    }
}

/// Rows under [`Scale::HEADER`].
impl fmt::Display for Scale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "| {} | idle | {} | | |", self.nodes, self.idle)?;
        for (what, it) in [("a node", self.node), ("the directory's leader", self.directory)] {
            let [service, rebuild] = [it.service, it.rebuild].map(|span| span.as_secs_f64());
            write!(f, "\n| | {what} dies | {} | {service:.2} s | {rebuild:.1} s |", it.traffic)?;
        }
        Ok(())
    }
}

impl fmt::Display for Rates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Rates { mean, busiest } = self;
        let [mean_kb, busiest_kb] = [mean.bytes, busiest.bytes].map(|bytes| bytes.div_ceil(1000));
        write!(f, "{} | {} | {mean_kb} | {busiest_kb}", mean.messages, busiest.messages)
    }
}
