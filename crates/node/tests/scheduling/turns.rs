use std::time::Duration;

use crate::rig::{Rig, WORK};

#[test]
fn a_deep_pipeline_yields_after_a_turn_whatever_it_holds() {
    for request in [WORK, "ECHO a\r\n"] {
        let mut rig = Rig::new(&[]);
        let client = rig.connect();
        let one = rig.ask(client, request);
        rig.send(client, &request.repeat(1000));
        let began = rig.now();
        rig.step_worker(0);
        assert!(rig.now().since(began) < Duration::from_micros(200), "{request}");
        rig.finish();
        assert_eq!(rig.read(client), one.repeat(1000));
    }
}

#[test]
fn a_small_request_goes_before_a_hundred_deep_pipelines() {
    let mut rig = Rig::new(&[]);
    let (small, deep) = (rig.connect(), Vec::from_iter((0..100).map(|_| rig.connect())));
    deep.iter().for_each(|&client| rig.send(client, &WORK.repeat(100)));
    rig.run_for_millis(20);
    for _ in 0..50 {
        rig.send(small, "GET key\r\n");
        rig.step_worker(0);
        assert_eq!(rig.read(small), "$-1\r\n");
    }
    assert!(rig.count(&deep) < 100 * 100, "they are still running");
}

#[test]
fn long_work_gets_a_fourth_of_the_time_however_much_short_work_there_is() {
    let mut rig = Rig::new(&[]);
    let (deep, small) = (rig.connect(), Vec::from_iter((0..200).map(|_| rig.connect())));
    rig.send(deep, &WORK.repeat(5000));
    rig.step_worker(0);
    small.iter().for_each(|&client| rig.send(client, WORK));
    let mut answered = 0;
    while answered < 3000 {
        rig.step_worker(0);
        for &client in &small {
            if rig.count(&[client]) == 1 {
                answered += 1;
                rig.send(client, WORK);
            }
        }
    }
    // A turn of its own costs a small request half as much again.
    let share = 1.0 / (1.0 + 1.5 * answered as f64 / rig.count(&[deep]) as f64);
    assert!((0.2..0.3).contains(&share), "{share}");
}

#[test]
fn a_pipeline_of_scripts_yields_to_another() {
    let mut rig = Rig::new(&[]);
    let (deep, small, script) = (rig.connect(), rig.connect(), "EVAL 'return 1' 0\r\n");
    rig.send(deep, &script.repeat(1000));
    rig.send(small, script);
    while rig.count(&[small]) == 0 {
        rig.step();
    }
    let early = rig.count(&[deep]);
    rig.finish();
    assert!(early < 250, "{early}");
    assert_eq!(early + rig.count(&[deep]), 1000);
}

#[test]
fn an_idle_worker_takes_slices_from_a_busy_one_and_the_replies_stay_whole() {
    let steps_needed = |threads| {
        let mut rig = Rig::new(&[("threads", threads), ("slice-time", "0")]);
        let (first, second) = (rig.connect(), rig.connect());
        let numbers = String::from_iter((0..2000).map(|number| format!(" {number}")));
        rig.ask(first, &format!("RPUSH list{numbers}\r\n"));
        let requests = "LRANGE list 0 -1\r\nPING\r\n";
        let whole = rig.ask(first, requests);
        [first, second].into_iter().for_each(|client| rig.send(client, requests));
        let steps = (0..).take_while(|_| rig.step()).count();
        assert_eq!([first, second].map(|client| rig.read(client)), [whole.clone(), whole]);
        (steps, rig.busy_steps(rig.node.workers() - 1))
    };
    let ((alone, _), (_, borrowed)) = (steps_needed("1"), steps_needed("2"));
    assert!(borrowed > alone / 2, "{borrowed} of {alone}");
}
