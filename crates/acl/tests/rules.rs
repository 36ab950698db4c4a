//! Rules as text: what they make, and that a user's description makes the same user again.

use std::collections::BTreeSet;

use commands::{Table, data_commands};
use holdfast_acl::{Dialect, Fault, User, parse_file};
use keyspace::DbIndex;
use wire::Batch;

fn user(rules: &str) -> Result<User, Fault> {
    let names = BTreeSet::from_iter(data_commands().map(|command| command.spec.name));
    let dialect = Dialect { commands: Some(&names), starts_with_all_channels: false };
    User::new(dialect).with(rules.split(' ').map(str::as_bytes), dialect).map_err(|it| it.fault)
}

fn permits(user: &User, request: &str) -> bool {
    let (table, mut batch) = (Table::new(data_commands()), Batch::default());
    let request = batch.push(request.split(' '));
    user.check(&table.command(table.resolve(request).unwrap()).spec, request, DbIndex::FIRST)
        .is_ok()
}

#[test]
fn each_rule_permits_what_the_manual_says() {
    for (rules, yes, no) in [
        ("~* +@read -get", "STRLEN k", "GET k"),
        ("~* -get +@string -@write", "GET k", "SET k v"),
        ("~* +xgroup -xgroup|destroy", "XGROUP CREATE k g 0", "XGROUP DESTROY k g"),
        ("~* +get|a", "GET A", "GET b"),
        ("+@all %W~k", "SET k v", "SET k v GET"),
        ("+@all %W~k", "EXISTS k", "SET k v IFEQ old"),
        ("+@all %R~k", "BITFIELD k GET u8 0", "BITFIELD k SET u8 0 1"),
        ("+@all %R~a %W~b", "COPY a b", "COPY b a"),
        ("(+@all ~a) (+@all ~b)", "MGET b b", "MGET a b"),
        ("+@all %R~a %W~b", "SORT a STORE c STORE b", "SORT a STORE b STORE c"),
        ("+@all ~a", "SORT a BY nosort", "SORT a BY w*"),
        ("+@all %R~*", "SORT a GET w*", "SORT a STORE b"),
        ("+@all &n*", "PUBLISH news x", "PUBLISH old x"),
        ("+@all ~* db=0,1", "MOVE k 1", "COPY k j DB 1 DB 2"),
        ("+@all ~* &* db=1", "PUBLISH c x", "COPY k j DB 1"),
        ("+@all ~* db=0", "FLUSHDB", "FLUSHALL"),
        ("+@all ~* -debug -cluster|reset", "GET k", "PUBLISH c x"),
    ] {
        let user = user(rules).unwrap();
        assert!(permits(&user, yes) && !permits(&user, no), "{rules}");
    }
}

#[test]
fn a_bad_rule_is_named_for_its_fault() {
    for (rules, fault) in [
        ("+gte", Fault::UnknownCommand),
        ("+xgroup|nothing", Fault::UnknownCommand),
        ("+xgroup|create|k", Fault::ArgumentOfSubcommand),
        ("%~k", Fault::Syntax),
        ("(on)", Fault::Syntax),
        ("(+get", Fault::Unmatched),
        ("~* ~k", Fault::AfterAllKeys),
        ("#abc", Fault::BadHash),
        ("db=-1", Fault::Database),
        (&"on ".repeat(10_001), Fault::TooBig),
    ] {
        assert_eq!(user(rules).err(), Some(fault));
    }
}

#[test]
fn whatever_is_accepted_survives_being_stored_and_saved() {
    const PIECES: &str = "on off nopass reset > < ( ) ( ) ~ %R~ %W~ %RW~ & * * a \" \\ + - +get +@all \
        -@read +get| +xgroup|create -xgroup db=1 resetdbs resetkeys \t é";
    let (pieces, mut random) = (Vec::from_iter(PIECES.split(' ')), fastrand::Rng::with_seed(1));
    let mut accepted = 0;
    for _ in 0..6000 {
        let piece = |_| [pieces[random.usize(..pieces.len())], [" ", " ", ""][random.usize(..3)]];
        let rules = String::from_iter((0..5).flat_map(piece));
        let Ok(text) = user(&rules).map(|user| user.describe()) else { continue };
        assert_eq!(
            User::described(&text).map(|user| user.describe()).as_ref(),
            Ok(&text),
            "{rules}"
        );
        let saved = parse_file(&[b"user u ", &text[..]].concat(), Dialect::DESCRIBED).unwrap();
        assert_eq!(saved[&b"u"[..]].describe(), text, "{rules}");
        accepted += 1;
    }
    assert!(accepted > 200, "{accepted}");
}
