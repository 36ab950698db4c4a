//! On tiny histories, the checker's shortcuts must agree with trying every order.

use fastrand::Rng;
use holdfast_history::{CheckError, History, Key, Op, Token};
use wire::Frame;

use crate::store::Store;

struct Call {
    client: u64,
    op: Op,
    invoked: u64,
    answered: Option<(Frame, u64)>,
}

/// Unlike the workload, it repeats tokens and keys, and counts on strings.
fn any_op(rng: &mut Rng, serial: u32) -> Op {
    let [key, other] = [rng.u32(..2), rng.u32(..2)].map(|member| Key { family: 0, member });
    let [value, second] = [0, 1].map(|n| Token(if rng.u8(..6) == 0 { 0 } else { 2 * serial + n }));
    match rng.u8(..16) {
        0..2 => Op::Get(key),
        2..4 => Op::MGet(vec![key, other]),
        4 => Op::Set(key, value),
        5 => Op::SetNx(key, value),
        6 => Op::SetIfEq { key, value, expected: Token(2 * rng.u32(..=serial)) },
        7 => Op::GetSet(key, value),
        8 => Op::Incr(key),
        9..11 => Op::Append(key, value),
        11 => Op::Del(vec![key, other]),
        12 => Op::MSet(vec![(key, value), (other, second)]),
        13 => Op::MSetNx(vec![(key, value), (other, second)]),
        14 => Op::Rename { from: key, to: other },
        _ => Op::Copy { from: key, to: other, replace: rng.bool() },
    }
}

/// Replies from a run in an order that may or may not respect the calls' times.
fn any_calls(rng: &mut Rng) -> Vec<Call> {
    let (mut calls, mut time) = (Vec::new(), 0);
    for serial in 0..7 {
        time += rng.u64(..3);
        let answered = (rng.u8(..4) > 0).then(|| (Frame::Null, time + rng.u64(..4)));
        // An unanswered call has a client of its own: its place in a pipeline is not fully checked.
        let client = if answered.is_some() { rng.u64(..3) } else { u64::from(10 + serial) };
        calls.push(Call { client, op: any_op(rng, serial), invoked: time, answered });
    }
    let both = Op::MGet([0, 1].map(|member| Key { family: 0, member }).to_vec());
    calls.push(Call { client: 0, op: both, invoked: time + 1, answered: Some((Frame::Null, 99)) });
    let mut order: Vec<usize> = (0..calls.len()).collect();
    order.sort_by_cached_key(|&at| at as u32 + rng.u32(..6));
    let mut store = Store::default();
    for at in order {
        let call = &mut calls[at];
        match &mut call.answered {
            Some((reply, _)) => *reply = store.run(&call.op.words()),
            None => (0..rng.u8(..5).div_ceil(3)).for_each(|_| drop(store.run(&call.op.words()))),
        }
    }
    calls
}

fn some_order_fits(left: &[&Call], store: &Store) -> bool {
    let fits_first = |(at, call): (usize, &&Call)| {
        let mut rest = left.to_vec();
        rest.remove(at);
        let must_wait = left[..at].iter().any(|earlier| earlier.client == call.client)
            || rest.iter().any(|it| it.answered.as_ref().is_some_and(|it| it.1 < call.invoked));
        if must_wait {
            return false;
        }
        let mut store = store.clone();
        let reply = store.run(&call.op.words());
        call.answered.as_ref().is_none_or(|it| it.0 == reply) && some_order_fits(&rest, &store)
    };
    left.iter().all(|call| call.answered.is_none()) || left.iter().enumerate().any(fits_first)
}

#[test]
fn the_verdict_is_that_of_trying_every_order() {
    const SEEDS: u64 = 10_000;
    let mut valid = 0;
    for seed in 0..SEEDS {
        let calls = any_calls(&mut Rng::with_seed(seed));
        let mut history = History::new();
        for call in &calls {
            let id = history.invoke(call.client, call.op.clone(), call.invoked);
            if let Some((reply, time)) = call.answered.clone() {
                history.complete(id, reply, time);
            }
        }
        match (some_order_fits(&Vec::from_iter(&calls), &Store::default()), history.check()) {
            (true, Ok(_)) => valid += 1,
            (false, Err(CheckError::Violation(_))) => {}
            (fits, verdict) => {
                panic!("seed {seed}: an order exists: {fits}; {verdict:?}\n{history:?}")
            }
        }
    }
    assert!((SEEDS / 5..SEEDS * 4 / 5).contains(&valid), "{valid} valid: too one-sided a test");
}
