//! What is refused where keys lie by slot.

use keyspace::Slot;

use crate::fixture::Fixture;

#[test]
fn scripts_reach_only_keys_that_the_group_owns() {
    let mut fixture = Fixture::in_cluster_without(Slot::of(b"away"));
    let both = "redis.call('SET', 'a', 1) return redis.call('SET', 'b', 1)";
    let (strict, lax) =
        (format!("#!lua\n{both}"), format!("#!lua flags=allow-cross-slot-keys\n{both}"));
    for (script, wanted) in [
        (both, "OK"),
        (&lax, "OK"),
        (&strict, "keys that do not hash to the same slot"),
        ("#!lua\nreturn redis.call('GET', 'b')", "keys that do not hash to the same slot"),
        ("return redis.call('MGET', 'a', 'b')", "Command 'mget' in script attempted"),
        ("return redis.call('GET', 'away')", "a non local key in a cluster node"),
        ("#!lua flags=no-cluster\nreturn 1", "Can not run script on cluster"),
        ("return redis.call('SELECT', 1)", "SELECT is not allowed in cluster mode"),
    ] {
        let reply = fixture.call(&["EVAL", script, "1", "a"]).to_string();
        assert!(reply.contains(wanted), "{script}: {reply}");
    }
}

#[test]
fn commands_reach_no_other_database_and_patterns_no_other_slot() {
    let mut fixture = Fixture::in_cluster_without(Slot::of(b"away"));
    for (request, wanted) in [
        ("MOVE a 1", "MOVE is not allowed in cluster mode"),
        ("SWAPDB 0 0", "SWAPDB is not allowed in cluster mode"),
        ("COPY a {a}b DB 1", "Copying to another database is not allowed"),
        ("SORT a BY {b}*", "BY option of SORT denied"),
        ("SORT a GET {a*}", "GET option of SORT denied"),
        ("SORT a GET a*", "GET option of SORT denied"),
    ] {
        let reply = fixture.call(&Vec::from_iter(request.split(' '))).to_string();
        assert!(reply.contains(wanted), "{request}: {reply}");
    }
    for request in ["COPY a {a}b DB 0", "SORT a BY nosort GET # GET w{a}*->f STORE {a}b"] {
        let reply = fixture.call(&Vec::from_iter(request.split(' ')));
        assert_eq!(reply.integer(), Some(0), "{request}: {reply}");
    }
}
