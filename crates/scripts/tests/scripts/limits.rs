//! What Valkey does not limit.

use crate::fixture::Fixture;

#[test]
fn a_loop_that_writes_ends_at_the_memory_limit() {
    let mut fixture = Fixture::new();
    let script = "local v = ('x'):rep(1e5) for i = 1, 1000 do redis.call('SET', 'k', v) end";
    let reply = fixture.call(&["EVAL", script, "0"]).to_string();
    assert!(reply.contains("writes exceed the memory limit"), "{reply}");
}
