//! Judged commands on lists, so that the reads and stores of collections are checked too.
//!
//! A list of tokens stands for the string that they make together. One list of a family is only
//! added to, and the other is only stored from it. So the second is absent while the first is, and
//! `SORT ... STORE` does just what `COPY ... REPLACE` would.

use fastrand::Rng;
use wire::Frame;

use crate::{Key, Op, Token};

/// No [`crate::Workload`] gets this far.
const FIRST_FAMILY: u32 = 1 << 30;
const OPS_PER_FAMILY: u32 = 40;

/// One source of commands for all the clients of a history.
#[derive(Clone, Debug, Default)]
pub struct Lists {
    ops_made: u32,
}

impl Lists {
    /// `token` is one that no other command writes.
    pub fn next_op(&mut self, token: Token, rng: &mut Rng) -> Op {
        let family = FIRST_FAMILY + self.ops_made / OPS_PER_FAMILY;
        let [from, to] = [0, 1].map(|member| Key { family, member });
        self.ops_made += 1;
        match rng.u8(..8) {
            0..3 => Op::Append(from, token),
            3..5 => Op::Copy { from, to, replace: true },
            5 => Op::Get(from),
            _ => Op::Get(to),
        }
    }

    /// The request for one of these commands, inline.
    pub fn request(op: &Op) -> String {
        match op {
            Op::Append(key, token) => format!("RPUSH {key} {token}"),
            Op::Copy { from, to, .. } => format!("SORT {from} BY nosort STORE {to}"),
            Op::Get(key) => format!("LRANGE {key} 0 -1"),
            _ => panic!("{op} has no form for lists"),
        }
    }

    /// What the command would have replied for strings. Whatever fits no such reply is left as it is.
    pub fn plain_reply(op: &Op, reply: Frame) -> Frame {
        match (op, reply) {
            (Op::Append(..), Frame::Integer(len)) => Frame::Integer(len * Token::BYTES as i64),
            (Op::Copy { .. }, Frame::Integer(len)) => Frame::Integer(len.min(1)),
            (Op::Get(_), Frame::Array(tokens)) if tokens.is_empty() => Frame::NullBulk,
            (Op::Get(_), Frame::Array(tokens)) => {
                Frame::Bulk(Vec::from_iter(tokens.iter().filter_map(Frame::bytes)).concat())
            }
            (_, other) => other,
        }
    }
}
