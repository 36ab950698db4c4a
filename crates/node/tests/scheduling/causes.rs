use std::time::Duration;

use holdfast_node::recorder::{Finding, Kind, Stage, TcpStatistics, compare};

use crate::rig::{Client, Rig, WORK};

fn named(rig: &mut Rig, name: &str) -> Client {
    let client = rig.connect();
    rig.ask(client, &format!("CLIENT SETNAME {name}\r\n"));
    client
}

fn causes(rig: &mut Rig) -> Vec<Finding> {
    rig.run_for_millis(300);
    rig.node.findings(60, 0).causes
}

fn ranking(rig: &mut Rig) -> Vec<(Kind, String)> {
    causes(rig).into_iter().map(|it| (it.kind, it.culprit.client.unwrap_or_default())).collect()
}

/// A request each millisecond.
fn trickle(rig: &mut Rig, client: Client, millis: u64) {
    for _ in 0..millis {
        rig.send(client, "GET key\r\n");
        rig.run_for_millis(1);
    }
}

#[test]
fn brief_pauses_and_waits_by_choice_are_no_causes() {
    let mut rig = Rig::new(&[]);
    let (client, blocked) = (rig.connect(), rig.connect());
    rig.send(blocked, "BLPOP jobs 1\r\n");
    for _ in 0..20 {
        trickle(&mut rig, client, 100);
        rig.send(blocked, "PING\r\n");
        rig.send(client, &WORK.repeat(50));
        rig.pass_millis(15);
    }
    rig.send(client, "WAIT 1 500\r\n");
    rig.run_for_millis(600);
    assert_eq!(ranking(&mut rig), []);
    assert_eq!(rig.node.findings(60, 0).requests, 20 * 151 + 2);
}

#[test]
fn those_who_wait_behind_a_script_blame_its_client() {
    let mut rig = Rig::new(&[]);
    let (culprit, victims) = (named(&mut rig, "report"), [0; 3].map(|_| named(&mut rig, "shop")));
    rig.send(culprit, "EVAL 'return 1' 0\r\n");
    victims.iter().for_each(|&victim| rig.send(victim, "EVAL 'return 2' 0\r\n"));
    rig.step_worker(0);
    rig.step_scripts_slowly(20);
    let [cause] = &causes(&mut rig)[..] else { panic!("{:#?}", causes(&mut rig)) };
    assert_eq!((cause.kind, cause.culprit.client.as_deref()), (Kind::LongScript, Some("report")));
    assert!(cause.waits == 4 && cause.delay_ms > 3.5 * cause.worst_ms, "{cause:#?}");
    let slowest = rig.node.findings(60, 0).slowest;
    let victim = slowest.iter().find(|it| it.sender.client.as_deref() == Some("shop")).unwrap();
    assert!(victim.stages_ms[&Stage::Lock] >= 60.0 && victim.behind.contains("report"));
}

#[test]
fn causes_rank_by_the_delay_of_all_who_waited_and_are_forgotten() {
    for (waiters, first) in [(1, Kind::PipelineFlood), (5, Kind::ClientPause)] {
        let mut rig = Rig::new(&[]);
        let (flooder, other) = (named(&mut rig, "loader"), rig.connect());
        rig.send(flooder, &WORK.repeat(30_000));
        trickle(&mut rig, other, 400);
        rig.ask(other, "CLIENT PAUSE 150\r\n");
        for _ in 0..waiters {
            let waiter = rig.connect();
            rig.send(waiter, "GET key\r\n");
        }
        let mut expected =
            [(Kind::PipelineFlood, "loader".into()), (Kind::ClientPause, String::new())];
        expected.sort_by_key(|(kind, _)| *kind != first);
        assert_eq!(ranking(&mut rig), expected);
        rig.run_for_millis(3000);
        assert!(rig.node.findings(2, 0).causes.is_empty());
        assert_eq!(rig.node.findings(10, 2).causes.len(), 2);
    }
}

#[test]
fn a_pool_of_one_name_is_one_culprit() {
    let mut rig = Rig::new(&[]);
    let pool = Vec::from_iter((0..40).map(|_| named(&mut rig, "pool")));
    pool.iter().for_each(|&client| rig.send(client, &WORK.repeat(500)));
    assert_eq!(ranking(&mut rig), [(Kind::PipelineFlood, "pool".into())]);
}

#[test]
fn a_stopped_process_blames_no_client() {
    let mut rig = Rig::new(&[]);
    let client = named(&mut rig, "shop");
    trickle(&mut rig, client, 10);
    rig.pass_millis(700);
    trickle(&mut rig, client, 10);
    assert_eq!(ranking(&mut rig), [(Kind::Stall, String::new())]);
    assert_eq!(causes(&mut rig)[0].stage, Stage::Socket);
}

#[test]
fn a_capped_tenant_is_told_from_a_slow_server() {
    let mut rig = Rig::new(&[("tenants", "batch:cpu=1")]);
    let client = rig.log_in("batch", 0, 1)[0];
    rig.send(client, &WORK.repeat(500));
    let cause = causes(&mut rig).remove(0);
    assert_eq!((cause.kind, cause.culprit.user.as_deref()), (Kind::TenantCap, Some("batch")));
}

#[test]
fn the_kernel_tells_a_slow_reader_from_a_lossy_path() {
    for (is_window_closed, kind) in [(true, Kind::SlowReader), (false, Kind::LossyPath)] {
        let mut rig = Rig::new(&[]);
        let client = named(&mut rig, "far");
        for tenths in 1..=5 {
            rig.set_tcp_statistics(TcpStatistics {
                busy: Duration::from_millis(100) * tenths,
                segments: 10 * tenths,
                lost_segments: if is_window_closed { 0 } else { tenths },
                timeout: Duration::from_millis(200),
                has_unacknowledged: tenths < 5,
                is_window_closed,
                ..TcpStatistics::default()
            });
            trickle(&mut rig, client, 100);
        }
        assert_eq!(ranking(&mut rig), [(kind, "far".into())]);
    }
}

#[test]
fn a_comparison_names_what_came_and_what_went() {
    let mut rig = Rig::new(&[]);
    let (client, flooder) = (rig.connect(), named(&mut rig, "loader"));
    rig.ask(client, "CLIENT PAUSE 150\r\n");
    trickle(&mut rig, client, 2900);
    rig.send(flooder, &WORK.repeat(30_000));
    trickle(&mut rig, client, 1000);
    let changes = compare(rig.node.findings(3, 3), rig.node.findings(3, 0)).changes;
    let causes = changes.iter().filter_map(|it| Some((it.kind?, it.delay_ms > 0.0)));
    assert_eq!(Vec::from_iter(causes), [(Kind::PipelineFlood, true), (Kind::ClientPause, false)]);
    assert!(compare(rig.node.findings(3, 0), rig.node.findings(3, 0)).changes.is_empty());
}
