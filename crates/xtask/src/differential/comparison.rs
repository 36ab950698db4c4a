//! When two replies agree. They must be identical, unless a grammar declares otherwise.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use wire::Frame;

use super::script::Command;

#[derive(Clone, Debug, PartialEq)]
pub enum Comparison {
    Exact,
    /// The elements may come in any order.
    Unordered,
    /// The same for a map, or for an array of alternating names and values.
    UnorderedPairs,
    /// The cursor, which is the argument at `cursor`, is followed to its end, and the elements are
    /// compared as a set.
    Scan {
        cursor: usize,
    },
    /// Positive integers below `limit` come from the clock, and may differ by `slack`.
    Near {
        slack: u64,
        limit: i64,
    },
    /// The types must agree, and the lengths of aggregates.
    Shape,
    /// In a map or an array of pairs, only the types of these fields' values must agree.
    Masking(Vec<String>),
    /// After a reply that is no error, the server must close the connection.
    Closing,
}

/// By command name, which may include a subcommand.
#[derive(Default)]
pub struct Comparisons(BTreeMap<String, Comparison>);

impl Comparisons {
    /// Reads `NAME, NAME...: HOW`.
    pub fn declare(&mut self, declaration: &str) -> Result<()> {
        let (names, how) = declaration.split_once(':').context("a colon is missing")?;
        let comparison = match how.split_whitespace().collect::<Vec<_>>().as_slice() {
            ["unordered"] => Comparison::Unordered,
            ["unordered", "pairs"] => Comparison::UnorderedPairs,
            ["scan", cursor] => Comparison::Scan { cursor: cursor.parse()? },
            ["within", slack, "below", limit] => {
                Comparison::Near { slack: slack.parse()?, limit: limit.parse()? }
            }
            ["shape"] => Comparison::Shape,
            ["masking", fields @ ..] => {
                Comparison::Masking(fields.iter().map(|&field| field.to_owned()).collect())
            }
            ["closing"] => Comparison::Closing,
            _ => bail!("unknown comparison {:?}", how.trim()),
        };
        for name in names.split(',').map(str::trim) {
            let earlier = self.0.insert(name.to_owned(), comparison.clone());
            ensure!(earlier.is_none(), "{name} already has a comparison");
        }
        Ok(())
    }

    pub fn of(&self, command: &Command) -> &Comparison {
        let declared = [2, 1].into_iter().find_map(|words| self.0.get(&command.name(words)));
        declared.unwrap_or(&Comparison::Exact)
    }
}

impl Comparison {
    pub fn agree(&self, ours: &Frame, theirs: &Frame) -> bool {
        match *self {
            Comparison::Near { slack, limit } => near(ours, theirs, slack, limit),
            _ => ours == theirs || self.normal(ours.clone()) == self.normal(theirs.clone()),
        }
    }

    fn normal(&self, mut reply: Frame) -> Frame {
        match (self, &mut reply) {
            (Comparison::Unordered, Frame::Array(items) | Frame::Set(items)) => items.sort(),
            (Comparison::UnorderedPairs, Frame::Map(pairs)) => pairs.sort(),
            (Comparison::UnorderedPairs, Frame::Array(items)) => {
                items.as_chunks_mut::<2>().0.sort()
            }
            (Comparison::Shape, reply) => blank(reply),
            (Comparison::Masking(fields), reply) => mask(reply, fields),
            _ => {}
        }
        reply
    }
}

fn near(ours: &Frame, theirs: &Frame, slack: u64, limit: i64) -> bool {
    let from_clock = |value| (1..limit).contains(value);
    match (ours, theirs) {
        (Frame::Integer(a), Frame::Integer(b)) if from_clock(a) && from_clock(b) => {
            a.abs_diff(*b) <= slack
        }
        (Frame::Array(a), Frame::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| near(a, b, slack, limit))
        }
        _ => ours == theirs,
    }
}

fn blank(reply: &mut Frame) {
    match reply {
        Frame::Integer(value) => *value = 0,
        Frame::Bulk(bytes) | Frame::Verbatim(bytes) => bytes.clear(),
        Frame::Double(text) => text.clear(),
        Frame::Array(items) | Frame::Set(items) | Frame::Push(items) => {
            items.iter_mut().for_each(blank)
        }
        Frame::Map(pairs) => pairs.iter_mut().flat_map(|(k, v)| [k, v]).for_each(blank),
        _ => {}
    }
}

fn mask(reply: &mut Frame, fields: &[String]) {
    let masked = |name: &Frame| fields.iter().any(|field| name.text() == Some(field));
    let pair = |name: &Frame, value: &mut Frame| match value {
        _ if !masked(name) => mask(value, fields),
        Frame::Array(items) => items.clear(),
        _ => blank(value),
    };
    match reply {
        Frame::Map(pairs) => pairs.iter_mut().for_each(|(name, value)| pair(name, value)),
        Frame::Array(items) => {
            let mut previous = &Frame::Null;
            for item in items {
                pair(previous, item);
                previous = item;
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Spaces stand for line ends.
    fn agree(how: &str, ours: &str, theirs: &str) -> bool {
        let mut comparisons = Comparisons::default();
        comparisons.declare(&format!("X: {how}")).unwrap();
        let frame =
            |text| Frame::parse(format!("{text} ").replace(' ', "\r\n").as_bytes()).unwrap();
        comparisons.of(&Command::of(&[b"x", b"y"])).agree(&frame(ours).0, &frame(theirs).0)
    }

    #[test]
    fn order_is_forgiven_but_not_type_or_pairing() {
        assert!(agree("unordered", "*2 :1 :2", "*2 :2 :1"));
        assert!(!agree("unordered", "*2 :1 :2", "~2 :2 :1"));
        assert!(agree("unordered pairs", "*4 +a :1 +b :2", "*4 +b :2 +a :1"));
        assert!(!agree("unordered pairs", "*4 +a :1 +b :2", "*4 +a :2 +b :1"));
    }

    #[test]
    fn only_values_from_the_clock_get_slack() {
        assert!(agree("within 2 below 100", ":50", ":52"));
        assert!(!agree("within 2 below 100", ":50", ":53"));
        assert!(!agree("within 2 below 100", ":-1", ":-2"));
        assert!(!agree("within 2 below 100", ":100", ":101"));
    }

    #[test]
    fn shapes_and_masks_keep_errors_nulls_and_other_fields() {
        assert!(agree("shape", "$1 a", "$2 bc"));
        assert!(!agree("shape", "$1 a", "$-1"));
        assert!(!agree("shape", "-ERR", "-OOM"));
        assert!(agree("masking id", "*4 +id :1 +proto :2", "*4 +id :9 +proto :2"));
        assert!(!agree("masking id", "%2 +id :1 +proto :2", "%2 +id :1 +proto :3"));
    }
}
