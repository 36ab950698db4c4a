//! Settings from a file, variables, flags and `CONFIG`; their page; and the admin port.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::{env, fs};

use node::settings::{ALIASES, Change, FIXED, IGNORED, SETTINGS, Setting};

use crate::fixture::{Server, assert_has, free_port};

#[test]
fn flags_override_variables_which_override_the_file() {
    let mut server = Server::new("my.conf --leader-wait 3");
    let file = "# it's a comment\r\n\r\nMaxClients 101\ncheckpoint-log-size 1mb\nleader-wait 1\n\
                sentinel-master-name \"main\"\nbind 127.0.0.1\npeer-secret 'two words'\n";
    fs::write(server.home.path().join("my.conf"), file).unwrap();
    let mut command = server.command();
    command.env("HOLDFAST_CHECKPOINT_LOG_SIZE", "2m").env("HOLDFAST_LEADER_WAIT", "2");
    server.spawn(command);
    server.wait_until_ready();
    assert_eq!(
        server.ask("CONFIG GET maxclients checkpoint-* LEADER-WAIT sentinel-* peer-secret"),
        "[peer-secret (hidden) sentinel-master-name main maxclients 101 leader-wait 3 \
         checkpoint-log-size 2000000]"
    );
}

#[test]
fn a_bad_setting_is_refused_by_name() {
    for (flags, why) in [
        ("--port 70000", "port \"70000\": expected a number"),
        ("--durability maybe", "expected one of sync, async, off"),
        ("--checkpoint-log-size 1xb", "expected a size"),
        ("--maxmemory-policy lru", "expected one of volatile-lru, "),
        ("--flash-size 1gb", "maxmemory"),
        ("--cluster-enabled yes --durability off", "cluster-enabled needs durability sync"),
        ("--zone a", "zone needs cluster-enabled yes"),
        ("--durability async --join 127.0.0.1:1", "is for a single node"),
        ("--join no-port", "expected HOST:PORT"),
        ("absent.conf", "cannot read the settings file"),
    ] {
        let mut server = Server::new(flags);
        assert_has(server.refusal(), why);
        assert!(!server.dir().exists(), "{flags}");
    }
}

#[test]
fn a_bad_line_of_the_file_is_refused_by_number() {
    let mut server = Server::new("my.conf");
    for (line, why) in [
        (&b"colour x"[..], "there is no setting \"colour\""),
        (b"port", "expected one value"),
        (b"port 1 # one", "expected one value"),
        (b"dir \"open", "unbalanced quotes"),
        (b"dir \xff", "not UTF-8"),
        (b"threads \"a\\nb\"", "expected a number"),
    ] {
        fs::write(server.home.path().join("my.conf"), [b"threads 1\n", line].concat()).unwrap();
        let refusal = server.refusal();
        assert_has(&refusal, "\"my.conf\", line 2");
        assert_has(&refusal, why);
    }
}

#[test]
fn config_set_changes_all_or_nothing() {
    let server = Server::running("--durability off");
    assert_eq!(server.ask("CONFIG SET maxclients 50 leader-wait 7"), "OK");
    for (rest, why) in [
        ("port 1", "can't set immutable config"),
        ("maxmemory lots", "expected a size"),
        ("MAXCLIENTS 5", "duplicate parameter"),
        ("nothing 1", "Unknown option"),
        ("leader-wait", "syntax error"),
    ] {
        assert_has(server.ask(&format!("CONFIG SET maxclients 60 {rest}")), why);
    }
    assert_eq!(server.ask("CONFIG GET maxclients leader-wait"), "[maxclients 50 leader-wait 7]");
    assert_eq!(server.ask("CONFIG GET appendonly nothing"), "[appendonly no]");
}

#[test]
fn a_setting_without_effect_is_taken_and_says_so() {
    let server = Server::running("--durability off");
    assert_eq!(server.ask("CONFIG SET zset-max-ziplist-entries 7"), "OK");
    assert_eq!(server.ask("CONFIG GET zset-max-listpack-entries"), "[zset-max-listpack-entries 7]");
    assert_has(server.log(), "zset-max-listpack-entries has no effect");
}

#[test]
fn valkeys_promises_show_the_truth_and_are_never_weakened() {
    let server = Server::running("");
    assert_eq!(server.ask("CONFIG SET appendonly no save '60 1' databases 4"), "OK");
    assert_eq!(server.ask("CONFIG GET appendonly databases"), "[appendonly yes databases 16]");
    assert_has(server.log(), "appendonly has no effect");
    let cache = Server::running("--durability off");
    for (rest, why) in [
        ("appendonly yes", "asks for more than durability off keeps"),
        ("save '60 1'", "asks for more than durability off keeps"),
        ("databases 17", "expected at most 16"),
        ("min-slaves-to-write 1", "waits for a majority"),
    ] {
        assert_has(cache.ask(&format!("CONFIG SET {rest}")), why);
    }
}

#[test]
fn no_name_is_declared_twice() {
    let mut names = Vec::from_iter(Setting::all().map(|setting| setting.name));
    names.extend(ALIASES.iter().map(|(alias, _)| alias));
    names.sort_unstable();
    assert_eq!(names.windows(2).find(|pair| pair[0] == pair[1]), None);
    assert!(ALIASES.iter().all(|(alias, _)| Setting::named(alias).is_some()));
}

#[test]
fn the_admin_port_serves_health_checks() {
    let port = free_port();
    let _server = Server::running(&format!("--durability off --admin-port {port}"));
    for (request, start, end) in [
        ("GET /healthz?probe HTTP/1.1\r\nHost: a\r\n\r\n", "200 OK", "\r\n\r\nok\n"),
        ("HEAD /healthz HTTP/1.0\r\n\r\n", "200 OK", "\r\n\r\n"),
        ("GET /other HTTP/1.1\r\n\r\n", "404", "/healthz\n"),
        ("POST /healthz HTTP/1.1\r\n\r\n", "405", "served\n"),
        ("*1\r\n$4\r\nPING\r\n", "400", "bad request\n"),
    ] {
        let (mut stream, mut answer) =
            (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {start}")) && answer.ends_with(end),
            "{answer}"
        );
    }
}

fn valkeys_settings() -> String {
    let mut text = "\n## Valkey's promises\n\n`CONFIG GET` shows what Holdfast does. A value that asks for more \
        is refused.\n\n| setting | here |\n|---|---|\n".to_owned();
    text.extend(
        FIXED.iter().map(|setting| format!("| `{}` | {} |\n", setting.name, setting.doc())),
    );
    text += "\n## Settings without effect\n\nEach takes any value, and `CONFIG GET` gives it back.\n\n\
        | why | settings |\n|---|---|\n";
    for alike in IGNORED.chunk_by(|one, next| one.doc() == next.doc()) {
        let names = Vec::from_iter(alike.iter().map(|setting| format!("`{}`", setting.name)));
        text += &format!("| {} | {} |\n", alike[0].doc(), names.join(", "));
    }
    text += "\n## Other names\n\n| name | stands for |\n|---|---|\n";
    text.extend(ALIASES.iter().map(|(alias, name)| format!("| `{alias}` | `{name}` |\n")));
    text
}

/// The page's tables are generated; the text above them is not.
#[test]
fn the_configuration_page_lists_every_setting() {
    const HEAD: &str = "| setting | default | live | meaning |\n|---|---|---|---|\n";
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/configuration.md");
    let page = fs::read_to_string(path).unwrap();
    let rows = SETTINGS.iter().map(|setting| {
        let (name, value, doc) =
            (setting.name, setting.value_name.replace('|', "\\|"), setting.doc());
        let default = if setting.default.is_empty() {
            String::new()
        } else {
            format!("`{}`", setting.default)
        };
        let live = if setting.change == Change::Live { "yes" } else { "" };
        format!("| `{name} {value}` | {default} | {live} | {doc} |\n")
    });
    let current =
        [page.split(HEAD).next().unwrap(), HEAD, &String::from_iter(rows), &valkeys_settings()]
            .concat();
    if env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(path, current).unwrap();
    }
    assert!(page == current, "docs/configuration.md is stale; run this test with UPDATE_DOCS=1");
}
