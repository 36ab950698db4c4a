//! No command reaches a key that its user may not.
//!
//! The transcripts have well-formed requests of every command. Each word of each is replaced in turn
//! by a forbidden key, so nothing here relies on where a declaration says that the keys are.

use std::collections::BTreeSet;
use std::fs;

use client::{Client, Frame};
use commands::Flags;

use crate::fixture::{Server, Talk};

const CANARY: &str = "canary";
const FORBIDDEN: [&str; 7] = [
    "SET !string canary",
    "RPUSH !list canary",
    "SADD !set canary",
    "HSET !hash f canary",
    "GEOADD !zset 13.5 38 canary",
    "XADD !stream 9-9 f canary",
    "EXISTS !absent",
];
/// What the transcripts lack, and ways to name a key where its declaration does not look.
const MORE: &str = "
> RPUSH l string
> SORT l BY nosort GET !*
> SORT_RO l BY nosort GET !*
> SORT l ALPHA BY !* STORE d
> SORT l ALPHA STORE d STORE d
> SORT l BY store STORE d
> SORT l ALPHA LIMIT 0 1 STORE d
> GEOADD g 13.5 38 store
> GEORADIUS g 13.5 38 9 km STORE d STORE d
> GEORADIUS g 13.5 38 9 km STORE store STOREDIST d
> GEORADIUSBYMEMBER g store 9 km STOREDIST store STORE d
> XGROUP CREATE streams streams 0 MKSTREAM
> XREAD COUNT 1 STREAMS streams streams 0 0
> XREADGROUP GROUP streams streams STREAMS streams >
> XREADGROUP COUNT 1 GROUP streams streams STREAMS streams >
> BLPOP l l 1
> BRPOP l l 1
> BRPOPLPUSH l l 1
> BLMOVE l l LEFT LEFT 1
> BLMPOP 1 2 l l LEFT
> BZPOPMIN g g 1
> BZPOPMAX g g 1
> BZMPOP 1 2 g g MIN
> MEMORY USAGE l
> EXPIREAT l 1
> HEXPIREAT h 1 FIELDS 1 f
> HPTTL h FIELDS 1 f
> SUNION s s
> EVAL \"return redis.call('get', KEYS[1])\" 1 k
> EVAL_RO \"return redis.call('get', KEYS[1])\" 1 k
> EVALSHA 0 1 k
> EVALSHA_RO 0 1 k
> FCALL f 1 k
> FCALL_RO f 1 k
> WATCH k k
";

fn corpus() -> Vec<Vec<Vec<u8>>> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../commands/tests/transcripts");
    let paths = BTreeSet::from_iter(fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()));
    let texts = paths.iter().map(|path| fs::read_to_string(path).unwrap());
    let text = String::from_iter([MORE.to_owned()].into_iter().chain(texts));
    let requests = text.lines().filter_map(|line| line.strip_prefix("> "));
    let requests = requests.map(|line| wire::split_words(line.as_bytes()).unwrap());
    // A huge offset or count would only take time.
    let is_huge = |word: &Vec<u8>| {
        wire::parse_i64(word).is_some_and(|it| (1 << 20..=1 << 32).contains(&it.unsigned_abs()))
    };
    requests.filter(|words| !words.iter().any(is_huge)).collect()
}

fn forbidden_state(admin: &mut Client) -> Vec<Frame> {
    let mut state = Vec::new();
    for db in (0..keyspace::DATABASES).rev() {
        admin.ask(&format!("SELECT {db}"));
        let keys = admin.call(&["KEYS", "!*"]).unwrap();
        for key in keys.items().unwrap().iter().map(|key| key.text().unwrap()) {
            state.extend(["DUMP", "PEXPIRETIME"].map(|ask| admin.call(&[ask, key]).unwrap()));
        }
    }
    state
}

#[test]
fn no_command_reads_or_changes_a_forbidden_key() {
    let server = Server::running("--durability off");
    let (mut admin, specs) = (server.connect(), node::command_specs());
    FORBIDDEN.iter().for_each(|request| drop(admin.ask(request)));
    admin.ask("XGROUP CREATE !stream streams 0");
    // These three name no key, and are withheld as commands.
    assert_eq!(
        admin.ask("ACL SETUSER app on nopass ~[^!]* +@all -flushall -flushdb -swapdb -select"),
        "OK"
    );
    let (before, mut app) = (forbidden_state(&mut admin), server.log_in("app any"));
    let script = app.ask("SCRIPT LOAD 'return redis.pcall(unpack(ARGV))'");
    let with_keys = specs.iter().filter(|spec| !spec.keys.is_empty());
    let mut never_refused = BTreeSet::from_iter(with_keys.map(|spec| spec.name));

    for words in corpus() {
        let is_named = |name: &str| {
            name.split('|').zip(&words).all(|(a, b)| a.as_bytes().eq_ignore_ascii_case(b))
        };
        let Some(spec) = specs.iter().find(|spec| is_named(spec.name)) else { continue };
        let mut variants = vec![words.clone()];
        for (at, setup) in (1..words.len()).flat_map(|at| FORBIDDEN.map(|setup| (at, setup))) {
            variants.push(words.clone());
            variants.last_mut().unwrap()[at] = setup.split(' ').nth(1).unwrap().into();
        }
        // Nothing waits in a transaction.
        let frame = if spec.flags.contains(Flags::BLOCKING) { &["MULTI", "EXEC"][..] } else { &[] };
        for variant in &variants {
            frame.iter().take(1).for_each(|word| app.queue(&[word]));
            app.queue(variant);
            frame.iter().skip(1).for_each(|word| app.queue(&[word]));
            app.queue(
                &[&["EVALSHA".into(), script.clone().into(), "0".into()], &variant[..]].concat(),
            );
        }
        app.queue(&["UNWATCH"]);
        for _ in 0..=variants.len() * (frame.len() + 2) {
            let reply = app.receive().unwrap().to_string();
            assert!(!reply.contains(CANARY), "{}: {reply}", words.join(&b' ').escape_ascii());
            if reply.contains("NOPERM No permissions to access a key") {
                never_refused.remove(spec.name);
            }
        }
    }
    assert_eq!(never_refused, BTreeSet::new(), "these need a request in a transcript");
    assert_eq!(forbidden_state(&mut admin), before);
}
