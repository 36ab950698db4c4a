//! Ways to send a judged command that must all mean the same.

use history::{Lists, Op};
use wire::Frame;

/// Runs each argument as a command. Like many real scripts, it declares none of its keys.
const SCRIPT: &str = "local replies = {} for i, line in ipairs(ARGV) do local words = {} \
    for word in line:gmatch('%S+') do words[#words + 1] = word end \
    replies[i] = redis.pcall(unpack(words)) end return replies";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    Plain,
    /// Taken apart into commands on single keys, which only MULTI makes atomic.
    Transaction,
    /// Likewise, in a script.
    Script,
    /// In one that declares its first key, as a cluster needs.
    KeyedScript,
    /// A compare-and-set as a plain SET in a transaction, after WATCH and a read.
    Watched,
    /// One of [`Lists`].
    Listed,
}

impl Form {
    /// The last request's reply is the one to judge.
    pub fn requests(self, op: &Op) -> Vec<String> {
        match (self, op) {
            (Form::Plain, _) => vec![op.to_string()],
            (Form::Watched, &Op::SetIfEq { key, value, .. }) => {
                transaction([Op::Set(key, value).to_string()])
            }
            (Form::Transaction | Form::Watched, _) => transaction(parts(op)),
            (Form::Listed, _) => vec![Lists::request(op)],
            (Form::Script, _) => vec![script("0", parts(op))],
            (Form::KeyedScript, _) => vec![script(&format!("1 {}", op.keys()[0]), parts(op))],
        }
    }

    /// What the plain command would have replied. Whatever fits no such reply is left as it is.
    pub fn plain_reply(self, op: &Op, reply: Frame) -> Frame {
        if self == Form::Listed {
            return Lists::plain_reply(op, reply);
        }
        let Some(replies) = reply.items().filter(|_| self != Form::Plain) else { return reply };
        let error = replies.iter().find(|reply| matches!(reply, Frame::Error(_)));
        let plain = match op {
            _ if error.is_some() => error.cloned(),
            Op::MGet(_) => None,
            Op::Del(_) => replies.iter().map(Frame::integer).sum::<Option<_>>().map(Frame::Integer),
            _ => replies.first().cloned(),
        };
        plain.unwrap_or(reply)
    }
}

pub(crate) fn transaction(commands: impl IntoIterator<Item = String>) -> Vec<String> {
    ["MULTI".to_owned()].into_iter().chain(commands).chain(["EXEC".to_owned()]).collect()
}

fn script(keys: &str, commands: Vec<String>) -> String {
    let arguments = String::from_iter(commands.iter().map(|command| format!(" \"{command}\"")));
    format!("EVAL \"{SCRIPT}\" {keys}{arguments}")
}

fn parts(op: &Op) -> Vec<String> {
    let parts = match *op {
        Op::MGet(ref keys) => keys.iter().map(|&key| Op::Get(key)).collect(),
        Op::MSet(ref pairs) => pairs.iter().map(|&(key, value)| Op::Set(key, value)).collect(),
        Op::Del(ref keys) => keys.iter().map(|&key| Op::Del(vec![key])).collect(),
        Op::GetSet(key, value) => vec![Op::Get(key), Op::Set(key, value)],
        _ => vec![op.clone()],
    };
    parts.iter().map(Op::to_string).collect()
}
