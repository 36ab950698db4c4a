//! Whole clusters backed up, restored, exported and imported.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::backups::Archive;
use crate::fixture::*;
use crate::slot_moves::*;

const KEYS: u32 = 3000;

fn founded() -> Server {
    let first = Server::running(CLUSTER);
    first.write_keys(0..KEYS);
    wait_until("the directory has given its slots away", || moved(&first, "slots") == 16384);
    first
}

#[test]
fn backups_and_exports_have_every_key_once_while_slots_move_and_become_clusters_again() {
    let first = founded();
    let library = "#!lua name=lib\\nredis.register_function('one', function() return 1 end)";
    assert_eq!(first.ask(&format!("FUNCTION LOAD \"{library}\"")), "lib");
    assert_eq!(first.ask("ACL SETUSER reader on >secret +get"), "OK");
    let nodes = [join(&first, ""), first];
    wait_until("keys are on their way", || moved(&nodes[1], "bytes") > u64::from(KEYS) * 125);
    let archive = Archive::new();
    assert_has(nodes[0].operate(&format!("backup {}", archive.location())).unwrap(), "verified");
    let file = nodes[0].home.path().join("all.rdb").display().to_string();
    assert_has(nodes[0].operate(&format!("export {file}")).unwrap(), "exported 3000 keys");
    assert_has(nodes[0].ask("HOLDFAST BACKUP"), "part of a cluster");
    assert_has(nodes[0].ask("HOLDFAST BACKUP OF 99"), "no replica of group 99");

    let [_, mut first] = nodes;
    first.stop();
    let refusal = first.offline("rebuild --accept-data-loss").unwrap_err();
    assert_has(refusal, "only part of a cluster's data");
    let mut copies =
        [format!("restore {}", archive.location()), format!("import {file}")].map(|it| {
            let mut copy = Server::new(CLUSTER);
            assert_has(copy.offline(&it).unwrap(), "3000 keys");
            copy.start();
            copy
        });
    for copy in &mut copies {
        wait_until("its keys have moved", || moved(copy, "keys") == u64::from(KEYS));
        copy.assert_keys(0..KEYS);
        assert_eq!(copy.ask("FCALL one 1 key"), "1");
    }
    copies[0].log_in("reader secret");
}

#[test]
fn a_cluster_that_grows_while_it_is_archived_can_be_restored_to_a_moment() {
    let (archive, mut first) = (Archive::new(), founded());
    let (mut moments, mut second) = (Vec::new(), None);
    let mut write_all = |first: &Server, value: &str| {
        let mut roamer = Roamer::new(first);
        (0..20).for_each(|n| assert_eq!(roamer.ask(&format!("SET mark:{n} {value}")), "OK"));
        let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis();
        let written = now();
        wait_until("the clock has moved on", || now() > written + 1);
        moments.push(format!("--at {}.{:03}", written / 1000, written % 1000));
    };
    archive.follow(&mut first, |first| {
        write_all(first, "before");
        second = Some(join(first, ""));
        wait_until("slots have moved", || moved(first, "slots") >= 16384 + 8000);
        wait_until("the new group is archived", || archive.objects("cluster-").len() > 1);
        write_all(first, "after");
        write_all(first, "last");
    });
    for (at, value) in [(&*moments[0], "before"), (&moments[1], "after"), ("", "last")] {
        let copy = archive.restore(at).unwrap();
        (0..20).for_each(|n| assert_eq!(copy.ask(&format!("GET mark:{n}")), value));
        assert_eq!(copy.ask("DBSIZE"), (KEYS + 20).to_string());
    }
}
