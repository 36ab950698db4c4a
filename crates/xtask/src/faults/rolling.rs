//! A rolling restart under load, paced only by `/readyz`, as an orchestrator would do it.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

use super::counters::Load;
use crate::group::Group;
use crate::http;
use crate::process::wait_for;
use crate::server::{Launch, PATIENCE};

const LOAD: Load = Load { connections: 6, filler_keys: 10_000 };
const LOAD_BETWEEN: Duration = Duration::from_millis(300);
const POLL: Duration = Duration::from_millis(10);

pub fn run(holdfast: &Launch, nodes: usize) -> Result<()> {
    let mut group = Group::start(&holdfast.clone().with_port("admin-port"), nodes)?;
    let restart_each = |group: &mut Group, _: &dyn Fn() -> bool| {
        for node in &mut group.nodes {
            sleep(LOAD_BETWEEN);
            node.process.stop()?;
            node.respawn()?;
            let admin = node.address_of("admin-port")?;
            wait_for("/readyz", PATIENCE, POLL, || {
                node.process.ensure_running()?;
                Ok(http::get(admin, "/readyz").ok())
            })?;
        }
        sleep(LOAD_BETWEEN);
        Ok(())
    };
    let (tally, ()) = LOAD
        .run(&mut group, restart_each)
        .map_err(|error| anyhow!("{error:#}{}", group.log_tails()))?;
    ensure!(tally.acknowledged_writes > 0, "no write was acknowledged");
    // A single node says that it is loading.
    ensure!(
        nodes == 1 || tally.refused_writes == 0,
        "{} writes were refused",
        tally.refused_writes
    );
    Ok(())
}
