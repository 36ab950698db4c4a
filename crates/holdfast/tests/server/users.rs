//! Permissions, wherever a command runs.

use crate::fixture::{Server, Talk, assert_has, group, on_each_kind_of_node, settle, wait_until};

const NO_KEY: &str = "-NOPERM No permissions to access a key";

#[track_caller]
fn set_user(server: &Server, rules: &str) {
    assert_eq!(server.ask(&format!("ACL SETUSER {rules}")), "OK");
}

#[test]
fn rules_hold_in_pipelines_transactions_scripts_and_waits() {
    on_each_kind_of_node(|node, other| {
        set_user(other, "app on >pw ~app:* &app:* +@all -flushall db=0,1");
        let mut app = node.log_in("app pw");
        ["app:1", "other", "app:2"].iter().for_each(|key| app.queue(&["INCR", key]));
        assert_eq!([app.next(), app.next(), app.next()], ["1", NO_KEY, "1"]);
        assert_has(app.ask("ACL LOG 1"), "reason key context toplevel object other username app");
        assert_eq!(app.ask("SELECT 2"), "-NOPERM No permissions to access database");

        let script = |body: &str| format!("EVAL \"return redis.{body}\" 0");
        assert_has(app.ask(&script("call('get', 'other')")), "-ERR ACL failure in script: No perm");
        assert_has(app.ask(&script("call('publish', 'news', 1)")), "access a channel");
        assert_eq!(app.ask(&script("acl_check_cmd('get', 'app:1')")), "1");
        assert_eq!(app.ask(&script("acl_check_cmd('get', 'other')")), "nil");

        assert_eq!(["MULTI", "GET other"].map(|it| app.ask(it)), ["OK", NO_KEY]);
        assert_has(app.ask("EXEC"), "-EXECABORT");
        assert_eq!(
            ["MULTI", "INCR app:1", "GET app:1"].map(|it| app.ask(it)),
            ["OK", "QUEUED", "QUEUED"]
        );
        set_user(other, "app -incr");
        let replies = app.ask("EXEC");
        assert!(
            replies.starts_with("[-NOPERM ACLs rules changed") && replies.ends_with(" 1]"),
            "{replies}"
        );

        app.send("BLPOP app:list 0\r\n");
        wait_until("it is blocked", || node.number("clients", "blocked_clients") == 1);
        set_user(other, "app resetkeys");
        assert_eq!(other.ask("RPUSH app:list kept"), "1");
        assert_eq!([app.next(), other.ask("LLEN app:list")], [NO_KEY, "1"]);

        // A grant, too, holds as soon as it has been answered.
        set_user(other, "app %R~*");
        assert_eq!(app.ask("LINDEX app:list 0"), "kept");
    });
}

#[test]
fn connections_close_when_their_user_or_their_channel_goes() {
    on_each_kind_of_node(|node, other| {
        for change in ["DELUSER app", "SETUSER app off", "SETUSER app resetchannels &old"] {
            set_user(other, "app reset on >pw ~* &news +@all");
            let (mut subscriber, mut blocked) = (node.log_in("app pw"), node.log_in("app pw"));
            assert_eq!(subscriber.ask("SUBSCRIBE news"), "[subscribe news 1]");
            blocked.send("BLPOP list 0\r\n");
            wait_until("it is blocked", || node.number("clients", "blocked_clients") == 1);
            other.ask(&format!("ACL {change}"));
            assert_eq!(subscriber.rest(), "");
            if change.ends_with("&old") {
                assert_eq!(node.ask("CLIENT KILL USER app"), "1");
            }
            assert_eq!(blocked.rest(), "");
        }
        let mut app = node.log_in("app pw");
        assert_eq!([app.ask("ACL DELUSER app"), app.rest()], ["1", ""]);
    });
}

#[test]
fn users_outlive_their_leader_and_reach_a_joiner_in_a_checkpoint() {
    let mut nodes = group("");
    set_user(&nodes[1], "app on >pw %R~a* +get (%W~b* +set)");
    let described = nodes[0].ask("ACL LIST");
    nodes
        .iter()
        .for_each(|node| assert_eq!([node.ask("FLUSHALL"), node.ask("SAVE")], ["OK", "OK"]));
    nodes.remove(0).kill();
    settle(&mut nodes, 3);
    nodes.push(Server::running(&format!("--learner yes --join {}", nodes[0].address())));
    nodes[1].crash_and_start();
    for node in &nodes {
        assert_eq!(node.ask("ACL LIST"), described);
        let mut app = node.log_in("app pw");
        assert_eq!(["GET a", "SET b 1", "GET b"].map(|it| app.ask(it)), ["nil", "OK", NO_KEY]);
    }
}
