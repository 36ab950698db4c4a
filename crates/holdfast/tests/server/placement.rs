//! `holdfast cluster`, and clusters for other tests.

use serde_json::Value;

use crate::fixture::{Server, assert_has, wait_until};

/// A node for each of `flags`, once they have shared out the slots.
pub fn cluster_with(flags: impl IntoIterator<Item = String>) -> Vec<Server> {
    let mut nodes = Vec::<Server>::new();
    for flags in flags {
        let join = nodes.first().map(|first| format!("--join {}", first.address()));
        let join = join.unwrap_or_default();
        nodes.push(Server::running(&format!("--cluster-enabled yes {join} {flags}")));
    }
    wait_for_rest(&nodes);
    nodes
}

pub fn status(node: &Server) -> Value {
    serde_json::from_str(&node.operate("cluster status --json").unwrap()).unwrap()
}

/// Until the cluster consists of `nodes`, every rule holds, and nothing is left to do.
pub fn wait_for_rest(nodes: &[Server]) {
    wait_until("the cluster is at rest", || {
        let status = status(&nodes[0]);
        let count = |list: &str| status[list].as_array().unwrap().len();
        status["at_rest"] == true && (count("nodes"), count("unmet")) == (nodes.len(), 0)
    });
}

#[test]
fn an_operator_plans_a_drain_sees_it_through_and_stops_nodes_one_at_a_time() {
    let mut nodes = cluster_with(["a", "b", "c", "c"].map(|zone| format!("--zone {zone}")));
    for node in &nodes {
        wait_until("it leads its share", || node.number("cluster", "cluster_slots_led") == 4096);
        assert_eq!(node.info("replication", "role"), "master");
        assert_has(node.ask("CLUSTER INFO"), "cluster_known_nodes:4");
    }
    let [first, second, third, last] = [0, 1, 2, 3].map(|at| nodes[at].address());
    assert_has(nodes[3].operate("cluster status").unwrap(), "Every rule holds.");
    assert_eq!(nodes[1].operate("cluster plan").unwrap(), "There is nothing to do.\n");
    let plan = |node| nodes[1].operate(&format!("cluster plan --drain {node}")).unwrap();
    assert_has(plan(&first), "unmet even then: zones: ");
    assert_has(plan(&last), &format!("remove {last} from the cluster"));
    assert_eq!(status(&nodes[0])["at_rest"], true);

    assert_has(nodes[0].ask(&format!("HOLDFAST REMOVE {last}")), "use holdfast cluster drain");
    let leaver = nodes.pop().unwrap();
    let told = leaver.operate(&format!("cluster drain {last} --wait")).unwrap();
    assert_has(told, &format!("{last} has left the cluster"));
    drop(leaver);
    wait_for_rest(&nodes);

    let ask = |nodes: &[Server], node| nodes[0].operate(&format!("cluster safe-to-stop {node}"));
    assert_has(ask(&nodes, &second).unwrap(), "every group keeps its majority");
    nodes[1].stop();
    wait_until("the stop is noticed", || ask(&nodes, &third).is_err());
    assert_has(ask(&nodes, &third).unwrap_err(), "should keep running");
    wait_until("clients are told", || nodes[2].ask("CLUSTER NODES").contains("master,fail"));
    nodes[1].start();
    wait_until("the next may be stopped", || ask(&nodes, &third).is_ok());
}
