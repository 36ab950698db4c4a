//! Clients whose connections are cut at random, and which repeat their requests under ONCE.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use history::{CheckError, History, Op, OpId, Workload};
use holdfast_sim::{Connection, Failure, Form, Nemesis, Result, Setup, World, is_refusal};
use wire::Frame;

use crate::script::{each_seed, millis};

const CLIENTS: usize = 4;
const MAX_PIPELINE: usize = 3;
const FAULTS: usize = 6;

/// One command of the history, however often it is sent.
struct Task {
    id: OpId,
    op: Op,
    form: Form,
    requests: Vec<String>,
}

#[derive(Default)]
struct Client {
    connection: Option<Connection>,
    tasks: VecDeque<Task>,
    /// To the first task's requests.
    replies: usize,
    cut_at: Duration,
}

struct Retriers {
    clients: [Client; CLIENTS],
    uses_once: bool,
    rng: Rng,
    workload: Workload,
    history: History,
    events: u64,
    repeats: usize,
}

impl Retriers {
    /// The tasks of a pipeline have a lane each, since one may be refused while the next runs.
    fn add_task(&mut self, number: usize, op: Op) {
        let tasks = &mut self.clients[number].tasks;
        let form = [Form::Transaction, Form::Script, Form::Plain][self.rng.usize(..4).min(2)];
        let mut requests = form.requests(&op);
        self.events += 1;
        if self.uses_once {
            requests.last_mut().unwrap().insert_str(0, &format!("ONCE {} ", self.events));
        }
        let lane = number * MAX_PIPELINE + tasks.len();
        let id = self.history.invoke(lane as u64, op.clone(), self.events);
        tasks.push_back(Task { id, op, form, requests });
    }

    fn attend(&mut self, number: usize, world: &mut World) {
        let client = &mut self.clients[number];
        let Some(connection) = client.connection else {
            let connection = world.connect(self.rng.usize(world.machines()));
            let requests = client.tasks.iter().flat_map(|task| &task.requests);
            requests.for_each(|request| world.send(connection, request));
            client.cut_at = world.now() + Duration::from_micros(500 << self.rng.u32(..10));
            (client.connection, client.replies) = (Some(connection), 0);
            return;
        };
        // What has arrived is lost with the connection.
        let mut is_over = world.now() >= client.cut_at || !world.is_open(connection);
        while !is_over && let Some(reply) = world.receive(connection) {
            let Task { id, op, form, requests } = &client.tasks[0];
            client.replies += 1;
            is_over = is_refusal(&reply);
            if !is_over && client.replies == requests.len() {
                self.events += 1;
                self.history.complete(*id, form.plain_reply(op, reply), self.events);
                client.replies = 0;
                client.tasks.pop_front();
            } else if !is_over {
                assert!(!matches!(reply, Frame::Error(_)), "{reply}");
            }
        }
        if is_over || client.tasks.is_empty() {
            self.repeats += client.tasks.len();
            client.connection.take().into_iter().for_each(|it| world.close(it));
        }
    }

    /// Runs until `supply` gives no more, and all that it gave has been answered.
    fn work(
        &mut self,
        world: &mut World,
        mut supply: impl FnMut(&mut Workload, &mut World) -> Option<Op>,
    ) -> Result {
        let mut supplied_at = world.now();
        loop {
            for number in 0..CLIENTS {
                let is_idle = self.clients[number].tasks.is_empty();
                for _ in 0..if is_idle { self.rng.usize(1..=MAX_PIPELINE) } else { 0 } {
                    let Some(op) = supply(&mut self.workload, world) else { break };
                    self.add_task(number, op);
                    supplied_at = world.now();
                }
            }
            if self.clients.iter().all(|client| client.tasks.is_empty()) {
                return Ok(());
            }
            assert!(world.now() < supplied_at + World::PATIENCE, "nothing is answered");
            (0..CLIENTS).for_each(|number| self.attend(number, world));
            world.run_for(Duration::from_micros(self.rng.u64(..6000)))?;
        }
    }
}

/// Every command must be answered in the end, and the replies must fit one run of each.
fn retry_through_faults(setup: Setup, uses_once: bool) -> Result {
    let mut retriers = Retriers {
        clients: Default::default(),
        uses_once,
        rng: Rng::with_seed(setup.seed),
        workload: Workload::with_families(setup.seed, 4),
        history: History::new(),
        events: 0,
        repeats: 0,
    };
    let mut world = World::with_group(setup, 3)?;
    let (mut nemesis, mut ops) = (Nemesis::new(&mut world), 0..);
    retriers.work(&mut world, |workload, world| {
        let op = ops.next()?;
        match op / 60 {
            ..FAULTS if op % 60 == 0 => {
                // A full disk would last until the next strike, which waits for these commands.
                nemesis.strike(world);
                world.machines().for_each(|machine| world.limit_disk(machine, None));
            }
            ..FAULTS => {}
            _ => return None,
        }
        Some(workload.next_op())
    })?;
    world.end_faults();
    world.run_for(millis(10))?;
    let mut reads = retriers.workload.final_reads();
    retriers.work(&mut world, |_, _| reads.pop())?;
    assert_eq!(retriers.history.check()?.answered, retriers.history.len());
    assert!(retriers.repeats > 100, "only {} repeats", retriers.repeats);
    world.converge()
}

#[test]
fn each_command_takes_effect_once_through_cut_connections_and_every_fault() {
    each_seed(|setup| retry_through_faults(setup, true));
}

#[test]
fn the_same_retries_without_once_are_caught() {
    let failure = retry_through_faults(Setup::new(0), false).unwrap_err();
    assert!(matches!(failure, Failure::History(CheckError::Violation(_))), "{failure}");
}
