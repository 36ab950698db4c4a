//! Files in the style of redis.conf: as people save them, checked, and rewritten.

use std::fs;

use crate::fixture::{Server, assert_has, run};

fn with_files(flags: &str, files: &[(&str, &str)]) -> Server {
    let server = Server::new(flags);
    for (name, text) in files {
        let path = server.home.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    server
}

#[test]
fn a_file_made_for_redis_starts_a_node_and_says_what_has_no_effect() {
    for end in ["\n", "\r\n", "\r"] {
        let main = "\u{feff}# made for Redis|Daemonize yes|save 900 1|save 60 10000|appendonly no|\
                    databases 16|logfile \"\"|\tslave-read-only\t'yes' |maxclients 7|\
                    client-output-buffer-limit pubsub 32mb 8mb 60|INCLUDE parts/*.conf|timeout 300";
        let files = [
            ("etc/main.conf", &*main.replace('|', end)),
            ("etc/parts/2.conf", "maxclients 9\ntimeout 1"),
            ("etc/parts/1.conf", "maxclients 8"),
            ("etc/parts/1.conf.old", "nonsense"),
        ];
        let mut server = with_files("etc/main.conf --hz 5", &files);
        server.start();
        assert_eq!(
            server.ask("CONFIG GET maxclients timeout appendonly hz"),
            "[maxclients 9 timeout 300 appendonly yes hz 5]"
        );
        server.stop();
        for name in ["daemonize", "save", "appendonly", "replica-read-only", "hz"] {
            assert_has(server.log(), &format!(" {name} has no effect"));
        }
        assert!(!server.log().contains("databases"));
    }
}

#[test]
fn a_slip_or_a_promise_that_would_be_broken_stops_the_start() {
    for (text, why) in [
        ("\nmaxmemroy 1gb", "line 2: there is no setting \"maxmemroy\"; did you mean maxmemory?"),
        ("require_pass x", "did you mean requirepass?"),
        ("colour blue", "see holdfast --help"),
        ("rename-command FLUSHALL \"\"", "ACL rule"),
        ("min-replicas-to-write 1", "waits for a majority"),
        ("slaveof 127.0.0.1 1", "send REPLICAOF"),
        ("loadmodule json.so", "no modules"),
        ("databases 64", "at most 16"),
        ("appendonly yes\ndurability off", "appendonly yes asks for more"),
        ("durability async\nappendfsync always", "appendfsync always asks for more"),
        ("include my.conf", "includes itself"),
        ("include absent.conf", "line 1: cannot read the settings file \"absent.conf\""),
        ("#\0 \0\n\0", "not UTF-8"),
        ("logfile no/such/folder", "logfile: cannot open"),
    ] {
        assert_has(with_files("my.conf", &[("my.conf", text)]).refusal(), why);
    }
}

#[test]
fn a_first_start_does_not_pass_over_data_that_valkey_would_load() {
    for (text, file) in
        [("dbfilename mine.rdb", "data/mine.rdb"), ("appendonly yes", "data/appendonlydir/part")]
    {
        let mut server = with_files("my.conf", &[("my.conf", text), (file, "x")]);
        server.spawn(server.command());
        assert!(!server.wait_for_exit().success());
        assert_has(server.log(), "would not be read");
    }
}

#[test]
fn a_check_gives_the_verdict_of_a_start() {
    let server = with_files("", &[("good", "hz 5\nmaxmemory 1gb"), ("bad", "maxmemory lots")]);
    let check = |name| run(&["config", "check", server.home.path().join(name).to_str().unwrap()]);
    assert_has(check("good").unwrap(), "hz has no effect");
    assert_has(check("bad").unwrap_err(), "line 1: maxmemory \"lots\": expected a size");
}

#[test]
fn what_was_set_and_rewritten_outlives_a_restart() {
    let text = "# mine\nmaxclients 7\ndurability off\n";
    let mut server = with_files("my.conf --peer-secret hidden", &[("my.conf", text)]);
    server.start();
    assert_eq!(server.ask("CONFIG SET maxclients 8 primaryuser 'a \"b\"'"), "OK");
    assert_eq!(server.ask("CONFIG REWRITE"), "OK");
    assert_eq!(
        fs::read_to_string(server.info("server", "config_file")).unwrap(),
        "# mine\nmaxclients 8\ndurability off\nprimaryuser \"a \\\"b\\\"\"\n"
    );
    server.crash_and_start();
    assert_eq!(
        server.ask("CONFIG GET maxclients primaryuser"),
        "[primaryuser a \"b\" maxclients 8]"
    );
    assert_has(Server::running("--durability off").ask("CONFIG REWRITE"), "without a config file");
}
