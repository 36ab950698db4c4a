use crate::rig::{Client, Rig, WORK};

fn load(rig: &mut Rig, clients: &[Client], requests: &str, count: usize) {
    clients.iter().for_each(|&client| rig.send(client, &requests.repeat(count)));
}

/// The first's share of the replies in 50 ms.
fn share(rig: &mut Rig, first: &[Client], second: &[Client]) -> f64 {
    rig.run_for_millis(10);
    rig.count(&[first, second].concat());
    rig.run_for_millis(50);
    let (first, second) = (rig.count(first) as f64, rig.count(second) as f64);
    first / (first + second)
}

fn used(rig: &mut Rig, user: &str, field: &str) -> u64 {
    let operator = rig.connect();
    let info = rig.ask(operator, "INFO tenants\r\n");
    let line = info.lines().find(|line| line.contains(&format!(":user={user},"))).unwrap();
    line.split(',').find_map(|pair| pair.strip_prefix(field)?[1..].parse().ok()).unwrap()
}

#[test]
fn shares_follow_weights_and_not_connections() {
    for (rules, expected) in [("", 0.5), ("few:weight=3", 0.75), ("many:weight=4", 0.2)] {
        let mut rig = Rig::new(&[("tenants", rules)]);
        let (few, many) = (rig.log_in("few", 0, 2), rig.log_in("many", 0, 200));
        load(&mut rig, &few, WORK, 3000);
        load(&mut rig, &many, WORK, 50);
        let share = share(&mut rig, &few, &many);
        assert!((share - expected).abs() < 0.02, "{rules}: {share}");
    }
}

#[test]
fn a_tenant_alone_has_it_all_and_owes_nothing_for_that() {
    let mut rig = Rig::new(&[("tenants", "late:weight=2")]);
    let (early, late) = (rig.log_in("early", 0, 1), rig.log_in("late", 0, 1));
    load(&mut rig, &early, WORK, 15_000);
    rig.run_for_millis(100);
    assert!(rig.count(&early) > 7000);
    load(&mut rig, &late, WORK, 5000);
    let share = share(&mut rig, &early, &late);
    assert!((0.31..0.35).contains(&share), "{share}");
}

#[test]
fn a_tenant_is_measured_by_the_resource_that_it_has_most_of() {
    // A reply of 1000 bytes is then four times the share of the network that it is of the CPU.
    let mut rig = Rig::new(&[("network-bandwidth", "25m")]);
    let (bytes, time) = (rig.log_in("bytes", 0, 1), rig.log_in("time", 0, 1));
    rig.ask(bytes[0], &format!("RPUSH wide {}\r\n", "x".repeat(1000)));
    load(&mut rig, &bytes, "LINDEX wide 0\r\n", 3000);
    load(&mut rig, &time, WORK, 8000);
    rig.run_for_millis(20);
    rig.count(&[bytes[0], time[0]]);
    rig.run_for_millis(50);
    let network_micros = rig.read(bytes[0]).len() as f64 / 25.0;
    let cpu_micros = rig.count(&time) as f64 * 11.0;
    assert!((0.9..1.1).contains(&(network_micros / cpu_micros)), "{network_micros}, {cpu_micros}");
}

#[test]
fn what_a_tenant_gets_on_one_worker_counts_on_another_but_starves_no_connection() {
    let mut rig = Rig::new(&[("threads", "2")]);
    let (here, there) = (rig.log_in("wide", 0, 1), rig.log_in("wide", 1, 1));
    let narrow = rig.log_in("narrow", 0, 1);
    load(&mut rig, &[here[0], there[0], narrow[0]], WORK, 6000);
    rig.run_for_millis(100);
    let [here, there, narrow] = [here, there, narrow].map(|clients| rig.count(&clients) as f64);
    assert!((0.45..0.52).contains(&(narrow / (here + there + narrow))), "{here} {there} {narrow}");
    assert!(here > 50.0, "{here}");
}

#[test]
fn scripts_are_shared_out_and_charged_too() {
    let mut rig = Rig::new(&[]);
    let (few, many) = (rig.log_in("few", 0, 3), rig.log_in("many", 0, 30));
    load(&mut rig, &[&few[..], &many].concat(), "EVAL 'return 1' 0\r\n", 1000);
    let share = share(&mut rig, &few, &many);
    assert!((0.4..0.6).contains(&share), "{share}");
}

#[test]
fn a_cap_holds_without_contention_and_never_locks_an_operator_out() {
    let mut rig = Rig::new(&[("tenants", "default:cpu=10")]);
    let (client, operator) = (rig.connect(), rig.connect());
    rig.send(client, &WORK.repeat(10_000));
    rig.run_for_millis(400);
    // A tenth of 400 ms, and of the burst's 100.
    let micros = used(&mut rig, "default", "cpu_usec");
    assert!((48_000..52_000).contains(&micros), "{micros}");
    let early = rig.count(&[client]);
    assert!(early < 5000);
    assert_eq!(rig.ask(operator, "PING\r\nCONFIG SET tenants ''\r\n"), "+PONG\r\n+OK\r\n");
    rig.run_for_millis(100);
    assert_eq!(early + rig.count(&[client]), 10_000);
}

#[test]
fn usage_outlasts_a_change_of_rules_and_a_name_stays_text() {
    let mut rig = Rig::new(&[]);
    let (name, label) = (r#"'a,b="%}'"#, "a%2Cb%3D%22%25%7D");
    let client = rig.log_in(name, 0, 1)[0];
    rig.step();
    let before = used(&mut rig, label, "network_bytes");
    rig.ask(client, &format!("ACL SETUSER {name} -flushall\r\n"));
    rig.step();
    let after = used(&mut rig, label, "network_bytes");
    assert_eq!(after - before, 33 + 5);
    let sample = format!("holdfast_tenant_network_bytes_total{{user=\"{label}\"}} {after}\n");
    assert!(rig.node.metrics().contains(&sample));
}

#[test]
fn a_cap_holds_for_long_strings() {
    let mut rig = Rig::new(&[("tenants", "default:network=1mb")]);
    let client = rig.connect();
    let value = "x".repeat(600_000);
    rig.send(client, &format!("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$600000\r\n{value}\r\n"));
    rig.run_for_millis(200);
    assert_eq!(rig.read(client), "");
    rig.run_for_millis(400);
    assert_eq!(rig.read(client), "+OK\r\n");
}

#[test]
fn a_tenant_that_is_far_behind_still_gets_a_short_turn() {
    let mut rig = Rig::new(&[("tenants", "heavy:weight=1000")]);
    let (heavy, light) = (rig.log_in("heavy", 0, 1), rig.log_in("light", 0, 2));
    load(&mut rig, &heavy, WORK, 20_000);
    load(&mut rig, &light[..1], WORK, 1000);
    rig.run_for_millis(20);
    rig.send(light[1], "PING\r\n");
    rig.run_for_millis(12);
    assert_eq!(rig.read(light[1]), "+PONG\r\n");
}

#[test]
fn strangers_do_not_spend_the_default_users_cap() {
    let mut rig = Rig::new(&[("tenants", "default:network=10kb")]);
    let user = rig.connect();
    rig.ask(user, "ACL SETUSER default >secret\r\n");
    let stranger = rig.connect();
    for _ in 0..20 {
        assert!(rig.ask(stranger, &WORK.repeat(100)).starts_with("-NOAUTH"));
    }
    rig.send(user, WORK);
    rig.run_for_millis(5);
    assert_eq!(rig.count(&[user]), 1);
}
