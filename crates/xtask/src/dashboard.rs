//! The dashboard in headless Chromium: `interop/dashboard/check.js`, on a node that has been busy.

use anyhow::{Context, Result};

use crate::group::Group;
use crate::peers;
use crate::server::Launch;
use crate::stock_clients::install_node;
use crate::workspace;

pub fn run(holdfast: &Launch, nodes: usize) -> Result<()> {
    let browser = peers::from_debian("chromium-headless-shell")?;
    let installed = workspace::target().join("interop/dashboard");
    let mut check = install_node(&workspace::root().join("interop/dashboard"), &installed)?;
    let launch = holdfast.clone().with_port("admin-port").flag("maxmemory", "64mb");
    // One run is of a cluster, and the others of plain groups.
    let launch = launch.flag("cluster-enabled", if nodes == 1 { "yes" } else { "no" });
    let mut group = Group::start(&launch, nodes)?;
    let leader = group.leader()?;
    let node = &group.nodes[leader];
    check
        .arg(browser)
        .arg(node.address.to_string())
        .arg(node.address_of("admin-port")?.to_string());
    workspace::run(check.arg(nodes.to_string()).arg(installed))
        .with_context(|| format!("the check failed{}", group.log_tails()))
}
