//! A leader's death, as the clients of a surviving node see it: a pause, and nothing else.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use history::{History, Op, OpId, Workload};
use holdfast_sim::{Connection, Crash, Form, Path, Result, Setup, World};
use wire::Frame;

use crate::script::{FOREVER, Script, each_seed, millis, trio};

/// The node that the clients are connected to.
const HOME: usize = 1;
const DEATHS: usize = 10;
/// As by default.
const LEADER_WAIT_MILLIS: u32 = 5000;

/// Only a form's last request is judged.
type Awaited = Option<(OpId, Op, Form)>;

/// Clients that never reconnect, and keep pipelines of commands, transactions and scripts in flight.
struct Judged {
    clients: Vec<(Connection, VecDeque<Awaited>)>,
    workload: Workload,
    history: History,
    events: u64,
    answered: u64,
}

impl Judged {
    fn new(world: &mut World, seed: u64) -> Result<Judged> {
        let clients = Vec::from_iter((0..3).map(|_| (world.connect(HOME), VecDeque::new())));
        assert_eq!(world.call(clients[0].0, "READONLY")?.text(), Some("OK"));
        let (workload, history) = (Workload::with_families(seed, 3), History::new());
        Ok(Judged { clients, workload, history, events: 0, answered: 0 })
    }

    fn send(&mut self, world: &mut World, rng: &mut Rng) {
        for (number, (connection, awaited)) in self.clients.iter_mut().enumerate() {
            for _ in 0..if awaited.is_empty() { rng.u8(..6) } else { 0 } {
                let form = [Form::Transaction, Form::Script, Form::Plain][rng.usize(..6).min(2)];
                let op = self.workload.next_op();
                self.events += 1;
                let id = self.history.invoke(number as u64, op.clone(), self.events);
                for request in form.requests(&op) {
                    world.send(*connection, &request);
                    awaited.push_back(None);
                }
                *awaited.back_mut().unwrap() = Some((id, op, form));
            }
        }
    }

    /// The checker takes any error for a violation. Says whether all has been answered.
    fn receive(&mut self, world: &mut World) -> bool {
        for (connection, awaited) in &mut self.clients {
            assert!(world.is_open(*connection));
            while let Some(reply) = world.receive(*connection) {
                match awaited.pop_front().expect("a reply has a request") {
                    Some((id, op, form)) => {
                        (self.events, self.answered) = (self.events + 1, self.answered + 1);
                        self.history.complete(id, form.plain_reply(&op, reply), self.events);
                    }
                    None => assert!(!matches!(reply, Frame::Error(_)), "{reply}"),
                }
            }
        }
        self.clients.iter().all(|(_, awaited)| awaited.is_empty())
    }
}

/// A script that was loaded once takes numbers, and hands each to a queue and to a channel.
struct Relay {
    request: String,
    /// The script's caller, a blocked consumer, and a subscriber. Each must see every number in turn.
    ends: [(Connection, u64); 3],
    sent: u64,
}

impl Relay {
    fn new(world: &mut World) -> Result<Relay> {
        let script = "local n = redis.call('incr', 'relayed') redis.call('rpush', 'queue', n) \
            redis.call('publish', 'channel', n) return n";
        let digest = world.ask(HOME, &format!("SCRIPT LOAD \"{script}\""))?;
        let ends = [(); 3].map(|()| (world.connect(HOME), 0));
        world.send(ends[1].0, "BLPOP queue 0");
        world.call(ends[2].0, "SUBSCRIBE channel")?;
        Ok(Relay { request: format!("EVALSHA {digest} 0"), ends, sent: 0 })
    }

    fn send(&mut self, world: &mut World) {
        if self.ends.iter().all(|&(_, seen)| self.sent < seen + 3) {
            world.send(self.ends[0].0, &self.request);
            self.sent += 1;
        }
    }

    fn receive(&mut self, world: &mut World) -> bool {
        let consumer = self.ends[1].0;
        for (connection, seen) in &mut self.ends {
            assert!(world.is_open(*connection));
            while let Some(reply) = world.receive(*connection) {
                let last = reply.items().and_then(<[_]>::last).unwrap_or(&reply);
                let number = last.integer().or_else(|| last.text()?.parse().ok());
                *seen += 1;
                assert_eq!(number, Some(*seen as i64), "{reply}");
                if *connection == consumer {
                    world.send(consumer, "BLPOP queue 0");
                }
            }
        }
        self.ends.iter().all(|&(_, seen)| seen == self.sent)
    }
}

struct Scene {
    world: World,
    judged: Judged,
    relay: Relay,
    rng: Rng,
}

impl Scene {
    /// Runs under load until `is_done`. Gives how long that took.
    fn play(&mut self, is_done: impl Fn(&Scene) -> bool) -> Result<Duration> {
        let began = self.world.now();
        while !is_done(self) {
            assert!(self.world.now() < began + World::PATIENCE);
            self.judged.send(&mut self.world, &mut self.rng);
            self.relay.send(&mut self.world);
            self.world.run_for(Duration::from_micros(self.rng.u64(..6000)))?;
            self.judged.receive(&mut self.world);
            self.relay.receive(&mut self.world);
        }
        Ok(self.world.now() - began)
    }

    /// Gives the time until requests that were sent after the death have been answered.
    fn kill_leader(&mut self) -> Result<Duration> {
        self.play(|scene| scene.world.is_settled())?;
        while self.world.leader().is_none_or(|leader| leader == HOME) {
            self.world.begin(HOME, "HOLDFAST TRANSFER");
            let end = self.world.now() + millis(50);
            self.play(|scene| scene.world.now() > end && scene.world.is_settled())?;
        }
        let (leader, sent) = (self.world.leader().unwrap(), self.judged.history.len() as u64);
        let crash = if self.rng.bool() { Crash::Kill } else { Crash::PowerLoss };
        // Sometimes it is back before anyone has missed it.
        self.world.crash(leader, crash, millis(self.rng.u64(1..600)));
        self.play(|scene| scene.judged.answered > sent)
    }
}

#[test]
fn every_kind_of_work_goes_on_through_the_deaths_of_leaders() {
    each_seed(|setup| {
        let (seed, voters) = (setup.seed, if setup.seed % 4 == 3 { 5 } else { 3 });
        let mut world =
            World::with_group(Setup { leader_wait_millis: LEADER_WAIT_MILLIS, ..setup }, voters)?;
        let (judged, relay) = (Judged::new(&mut world, seed)?, Relay::new(&mut world)?);
        let mut scene = Scene { world, judged, relay, rng: Rng::with_seed(seed) };
        let mut pauses = (0..DEATHS).map(|_| scene.kill_leader()).collect::<Result<Vec<_>>>()?;
        pauses.sort();
        assert!(pauses[DEATHS / 2] <= millis(400), "{pauses:?}");

        let Scene { mut world, mut judged, mut relay, .. } = scene;
        world
            .run_until("the last replies", |world| judged.receive(world) & relay.receive(world))?;
        for op in judged.workload.final_reads() {
            judged.events += 2;
            let id = judged.history.invoke(0, op.clone(), judged.events - 1);
            let reply = world.call(judged.clients[0].0, &op.to_string())?;
            judged.history.complete(id, reply, judged.events);
        }
        assert_eq!(judged.history.check()?.answered, judged.history.len());
        assert_eq!(world.ask(HOME, "GET relayed")?, relay.sent.to_string());
        assert!(world.reached(Path::RepeatAnsweredFromReceipt) > 0);
        world.converge()
    });
}

#[test]
fn a_watched_exec_runs_once_or_gives_nil_whenever_the_leader_dies() {
    let mut outcomes = [0; 2];
    for step in 0..24 {
        let scenario = |outcomes: &mut [u32; 2]| -> Result {
            let (mut world, leader, [home, _]) = trio(Setup::new(step))?;
            let client = world.connect(home);
            for request in ["WATCH n", "MULTI", "INCR n"] {
                world.call(client, request)?;
            }
            world.send(client, "EXEC");
            world.run_for(Duration::from_micros(step * step * 20))?;
            world.crash(leader, Crash::PowerLoss, FOREVER);
            let has_run = match world.await_reply(client)?.expect("it stays open") {
                Frame::NullArray => false,
                reply => reply.items().expect("it is no error") == [Frame::Integer(1)],
            };
            assert_eq!(world.call(client, "INCR n")?.integer(), Some(1 + i64::from(has_run)));
            outcomes[usize::from(has_run)] += 1;
            Ok(())
        };
        scenario(&mut outcomes).unwrap_or_else(|failure| panic!("step {step}: {failure}"));
    }
    assert!(outcomes.iter().all(|&count| count > 0), "{outcomes:?}");
}

#[test]
fn requests_that_arrive_while_nobody_leads_only_wait() {
    each_seed(|setup| {
        let (mut world, leader, [home, _]) = trio(setup)?;
        let library = "#!lua name=library\\nredis.register_function('f', function() return 7 end)";
        assert_eq!(world.ask(home, &format!("FUNCTION LOAD \"{library}\""))?, "library");
        assert_eq!(world.ask(home, "EVAL return(8) 0")?, "8");
        let (open, blocked) = (world.begin(home, "MULTI"), world.begin(home, "BLPOP absent 2"));
        let deadline = world.now() + millis(2000);
        world.run_for(millis(500))?;
        world.crash(leader, Crash::Kill, FOREVER);
        let cases = [
            ("FCALL f 0", "7"),
            ("PUBLISH channel message", "0"),
            ("ONCE token INCR once", "1"),
            ("ACL SETUSER reader on", "OK"),
            ("EVALSHA ac755094c6f49e2db217979cda1c2f2456002853 0", "8"),
            ("SCARD absent", "0"),
            ("WATCH absent", "OK"),
        ];
        let clients = cases.map(|(request, _)| world.begin(home, request));
        for (client, (request, reply)) in clients.into_iter().zip(cases) {
            assert_eq!(world.outcome(client)?, reply, "{request}");
        }
        assert_eq!(world.outcome(open)?, "OK");
        assert_eq!(world.call(open, "INCR n")?.text(), Some("QUEUED"));
        assert_eq!(world.call(open, "EXEC")?.items().unwrap(), [Frame::Integer(1)]);
        assert_eq!(world.await_reply(blocked)?, Some(Frame::NullArray));
        assert!((deadline..deadline + millis(100)).contains(&world.now()));
        Ok(())
    });
}
