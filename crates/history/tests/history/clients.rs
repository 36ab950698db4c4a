//! Pipelining clients of one store, whose connections break and whose requests are refused.

use std::collections::VecDeque;

use fastrand::Rng;
use holdfast_history::{History, Op, OpId, Workload};
use wire::Frame;

use crate::store::Store;

#[derive(Clone, Copy)]
pub struct Shape {
    pub ops: usize,
    pub pipeline: usize,
    pub families: u32,
    /// All eight connections break together, about once in this many commands.
    pub crash_every_ops: u32,
    /// Whether a crash also takes the store back to an earlier state.
    pub forgetful: bool,
}

#[derive(Default)]
struct Connection {
    sent: VecDeque<(OpId, Op)>,
    /// `None` is a refusal.
    replies: VecDeque<(OpId, Option<Frame>)>,
}

pub fn run(seed: u64, shape: Shape) -> History {
    let (mut rng, mut workload) =
        (Rng::with_seed(!seed), Workload::with_families(seed, shape.families));
    let (mut history, mut store, mut saved) = (History::new(), Store::default(), Store::default());
    let mut connections: [Connection; 8] = Default::default();
    // Requests of broken connections, which may still run much later.
    let mut strays: Vec<Op> = Vec::new();
    let (mut time, mut next_crash) = (0, shape.crash_every_ops as usize);
    while history.len() < shape.ops {
        time += 1;
        let client = rng.u64(..8);
        let Connection { sent, replies } = &mut connections[client as usize];
        let burst = rng.u32(1..=shape.pipeline as u32) as usize;
        match rng.u8(..3) {
            0 => {
                for _ in 0..burst.min(shape.pipeline - sent.len() - replies.len()) {
                    let op = workload.next_op();
                    sent.push_back((history.invoke(client, op.clone(), time), op));
                }
            }
            1 => {
                for (id, op) in sent.drain(..burst.min(sent.len())) {
                    replies.push_back((id, (rng.u8(..50) > 0).then(|| store.run(&op.words()))));
                }
            }
            _ => {
                for (id, reply) in replies.drain(..) {
                    match reply {
                        Some(reply) => history.complete(id, reply, time),
                        None => history.refuse(id, time),
                    }
                }
            }
        }
        if history.len() >= next_crash {
            next_crash += rng.u32(1..2 * shape.crash_every_ops) as usize;
            let waiting = std::mem::take(&mut connections).into_iter().flat_map(|it| it.sent);
            strays.extend(waiting.map(|(_, op)| op).filter(|_| rng.u8(..4) == 0));
            if shape.forgetful {
                store = saved.clone();
            }
        }
        if shape.forgetful && time % 200 == 0 {
            saved = store.clone();
        }
        if rng.u8(..20) == 0
            && let Some(op) = strays.pop()
        {
            store.run(&op.words());
        }
    }
    for op in workload.final_reads() {
        time += 1;
        let reply = store.run(&op.words());
        let id = history.invoke(8, op, time);
        history.complete(id, reply, time);
    }
    history
}
