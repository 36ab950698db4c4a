//! Draws commands that contend, and whose history is cheap to judge.

use fastrand::Rng;

use crate::{Key, Op, Token};

/// A family is two strings, members 0 and 1, and this counter.
const COUNTER: u32 = 2;
/// After this many commands a family is only read, which bounds each search and each value.
const OPS_PER_FAMILY: u32 = 48;

/// One source of commands for all the clients of a history. Each value that it writes is new.
/// The keys must be absent at the start.
#[derive(Clone, Debug)]
pub struct Workload {
    rng: Rng,
    active: Vec<Family>,
    families_made: u32,
    tokens_made: u32,
}

#[derive(Clone, Debug)]
struct Family {
    number: u32,
    ops_left: u32,
    /// The last value drawn for each string, so that a comparison has a chance to hold.
    latest: [Token; 2],
}

impl Workload {
    pub fn new(seed: u64) -> Workload {
        Workload::with_families(seed, 8)
    }

    /// Writes to `active` families at a time. Fewer give more contention and a longer search.
    pub fn with_families(seed: u64, active: u32) -> Workload {
        assert!(active > 0, "a workload needs keys");
        let mut rng = Rng::with_seed(seed);
        // The first families retire at different times, and so all later ones do.
        let family = |number| Family::new(number, rng.u32(1..=OPS_PER_FAMILY));
        let families = (0..active).map(family).collect();
        Workload { rng, active: families, families_made: active, tokens_made: 0 }
    }

    pub fn next_op(&mut self) -> Op {
        // Old families are read now and then, to find writes that are lost long afterwards.
        if self.rng.u8(..16) == 0 {
            return audit(self.rng.u32(..self.families_made))[usize::from(self.rng.bool())].clone();
        }
        let position = self.rng.u32(..self.active.len() as u32) as usize;
        let family = &mut self.active[position];
        if family.ops_left == 0 {
            *family = Family::new(self.families_made, OPS_PER_FAMILY);
            self.families_made += 1;
        }
        family.ops_left -= 1;

        let member = self.rng.u32(..2);
        let [key, other, counter] =
            [member, 1 - member, COUNTER].map(|member| Key { family: family.number, member });
        let expected = family.latest[member as usize];
        let mut value = |key: Key| {
            self.tokens_made += 1;
            family.latest[key.member as usize] = Token(self.tokens_made);
            Token(self.tokens_made)
        };
        match self.rng.u8(..32) {
            0..6 => Op::Get(key),
            6..10 => Op::MGet(vec![key, other]),
            10..12 => Op::Get(counter),
            12..16 => Op::Incr(counter),
            16..19 => Op::Set(key, value(key)),
            19 => Op::SetNx(key, value(key)),
            20..22 => Op::SetIfEq { key, value: value(key), expected },
            22..24 => Op::GetSet(key, value(key)),
            24..26 => Op::Append(key, value(key)),
            26 if self.rng.bool() => Op::Del(vec![key]),
            26 => Op::Del(vec![key, other]),
            27..29 => Op::MSet(vec![(key, value(key)), (other, value(other))]),
            29 => Op::MSetNx(vec![(key, value(key)), (other, value(other))]),
            30 => Op::Rename { from: key, to: other },
            _ => Op::Copy { from: key, to: other, replace: self.rng.bool() },
        }
    }

    /// A value that no other command writes.
    pub fn new_token(&mut self) -> Token {
        self.tokens_made += 1;
        Token(self.tokens_made)
    }

    /// Reads of every key that has been used, to run once the faults are over.
    pub fn final_reads(&self) -> Vec<Op> {
        (0..self.families_made).flat_map(audit).collect()
    }
}

impl Family {
    fn new(number: u32, ops_left: u32) -> Family {
        Family { number, ops_left, latest: [Token(0); 2] }
    }
}

fn audit(family: u32) -> [Op; 2] {
    let key = |member| Key { family, member };
    [Op::MGet(vec![key(0), key(1)]), Op::Get(key(COUNTER))]
}
