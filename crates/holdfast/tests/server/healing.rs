//! Members that lose their data, and a group that loses its majority.

use std::fs;

use crate::fixture::{Server, assert_has, flip_bit, group, settle, wait_until};

/// Harms each member in turn, the founder included, so that in the end every copy is a healed one.
fn harm_each(needs_join: bool, harm: fn(&Server)) {
    let mut nodes = group("");
    nodes[0].write_keys(0..500);
    for port in Vec::from_iter(nodes.iter().map(|node| node.port)) {
        let at = nodes.iter().position(|node| node.port == port).unwrap();
        let join = format!("--join {}", nodes[(at + 1) % 3].address());
        let node = &mut nodes[at];
        let old_id = node.info("consensus", "node_id");
        node.assert_keys(0..500);
        assert_eq!(node.ask("SAVE"), "OK");
        node.write_keys(500..510);
        node.stop();
        harm(node);
        node.flags = if needs_join { join } else { String::new() };
        node.start();
        assert_ne!(node.info("consensus", "node_id"), old_id);
        settle(&mut nodes, 3);
        assert!(!nodes[0].ask("INFO consensus").contains(&old_id));
    }
    nodes.iter().for_each(|node| node.assert_keys(0..510));
}

#[test]
fn wiped_members_heal() {
    harm_each(true, |node| fs::remove_dir_all(node.dir()).unwrap());
}

#[test]
fn members_with_a_damaged_checkpoint_heal() {
    harm_each(false, |node| flip_bit(&node.file("checkpoint").unwrap(), 500));
}

#[test]
fn members_with_a_missing_log_heal() {
    harm_each(false, |node| fs::remove_file(node.file("log-").unwrap()).unwrap());
}

#[test]
fn members_with_a_damaged_manifest_heal_if_told_where_to_join() {
    harm_each(true, |node| flip_bit(&node.file("manifest").unwrap(), 20));
}

#[test]
fn a_member_that_was_rolled_back_heals() {
    let mut nodes = group("");
    let (old_id, copy) = (nodes[2].info("consensus", "node_id"), nodes[2].home.path().join("copy"));
    nodes[2].stop();
    fs::create_dir(&copy).unwrap();
    for name in nodes[2].files().keys() {
        fs::copy(nodes[2].dir().join(name), copy.join(name)).unwrap();
    }
    nodes[2].start();
    nodes[0].write_keys(0..100);
    assert_eq!(nodes[0].ask("WAIT 2 0"), "2");
    nodes[2].stop();
    fs::remove_dir_all(nodes[2].dir()).unwrap();
    fs::rename(copy, nodes[2].dir()).unwrap();
    let command = nodes[2].command();
    nodes[2].spawn(command);
    wait_until("it is replaced", || !nodes[0].ask("INFO consensus").contains(&old_id));
    nodes[2].wait_until_ready();
    settle(&mut nodes, 3);
    nodes.iter().for_each(|node| node.assert_keys(0..100));
}

#[test]
fn a_damaged_member_keeps_its_files_while_no_leader_can_heal_it() {
    let mut nodes = group("");
    nodes[1..].iter_mut().for_each(Server::stop);
    wait_until("it has stepped down", || nodes[0].info("consensus", "leader").is_empty());
    fs::remove_file(nodes[2].file("log-").unwrap()).unwrap();
    assert_has(nodes[2].refusal(), "no leader that could heal it");
}

#[test]
fn a_survivor_is_rebuilt_only_past_every_guard() {
    let mut nodes = group("");
    nodes[0].write_keys(0..500);
    assert_eq!(nodes[0].ask("WAIT 2 0"), "2");
    assert_has(nodes[1].offline("rebuild --accept-data-loss").unwrap_err(), "locked");
    nodes[1].kill();
    let before = nodes[1].files();
    assert_has(nodes[1].offline("rebuild --accept-data-loss").unwrap_err(), "is running");
    [0, 2].into_iter().for_each(|at| nodes[at].kill());
    assert_has(nodes[1].offline("rebuild").unwrap_err(), "nothing was changed");
    assert_eq!(nodes[1].files(), before);

    nodes[1].offline("rebuild --accept-data-loss").unwrap();
    assert_has(
        nodes[1].offline("rebuild --accept-data-loss").unwrap_err(),
        "already the only member",
    );
    nodes[1].start();
    nodes[1].assert_keys(0..500);
    nodes[1].write_keys(500..600);

    nodes[0].start();
    wait_until("a former member is refused", || nodes[1].log().contains("different groups"));
    fs::remove_dir_all(nodes[2].dir()).unwrap();
    nodes[2].flags = format!("--join {}", nodes[1].address());
    nodes[2].start();
    settle(&mut nodes[1..], 2);
    nodes[2].assert_keys(0..600);
}
