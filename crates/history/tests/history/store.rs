//! A plain store that runs requests, and shares no code with the checker's model.

use std::collections::BTreeMap;

use wire::Frame;

#[derive(Clone, Default)]
pub struct Store(pub BTreeMap<String, String>);

impl Store {
    pub fn run(&mut self, words: &[String]) -> Frame {
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let error = |text: &str| Frame::Error(format!("ERR {text}"));
        match words[..] {
            ["GET", key] => self.get(key),
            ["MGET", ref keys @ ..] => Frame::Array(keys.iter().map(|key| self.get(key)).collect()),
            ["SET", key, _, "NX"] if self.has(key) => Frame::NullBulk,
            ["SET", key, _, "IFEQ", old] if self.get(key).text() != Some(old) => Frame::NullBulk,
            ["SET", key, value, ..] => self.set(&[key, value]),
            ["MSET", ref pairs @ ..] => self.set(pairs),
            ["MSETNX", ref pairs @ ..] if pairs.iter().step_by(2).any(|key| self.has(key)) => {
                Frame::Integer(0)
            }
            ["MSETNX", ref pairs @ ..] => {
                self.set(pairs);
                Frame::Integer(1)
            }
            ["GETSET", key, value] => {
                let old = self.get(key);
                self.set(&[key, value]);
                old
            }
            ["INCR", key] => match self.0.get(key).map_or(Ok(0), |text| text.parse::<i64>()) {
                Ok(number) => {
                    self.set(&[key, &(number + 1).to_string()]);
                    Frame::Integer(number + 1)
                }
                Err(_) => error("value is not an integer or out of range"),
            },
            ["APPEND", key, tail] => {
                let value = self.0.entry(key.to_owned()).or_default();
                value.push_str(tail);
                Frame::Integer(value.len() as i64)
            }
            ["DEL", ref keys @ ..] => {
                Frame::Integer(keys.iter().filter_map(|&key| self.0.remove(key)).count() as i64)
            }
            ["RENAME", from, to] => match self.0.remove(from) {
                Some(value) => self.set(&[to, &value]),
                None => error("no such key"),
            },
            ["COPY", from, to, ..] if from == to => {
                error("source and destination objects are the same")
            }
            ["COPY", _, to] if self.has(to) => Frame::Integer(0),
            ["COPY", from, to, ..] => {
                let copied = self.0.get(from).cloned().map(|value| self.set(&[to, &value]));
                Frame::Integer(copied.is_some().into())
            }
            _ => panic!("unknown request {words:?}"),
        }
    }

    fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    fn get(&self, key: &str) -> Frame {
        self.0.get(key).map_or(Frame::NullBulk, |value| Frame::Bulk(value.clone().into()))
    }

    fn set(&mut self, pairs: &[&str]) -> Frame {
        self.0.extend(pairs.chunks(2).map(|pair| (pair[0].to_owned(), pair[1].to_owned())));
        Frame::Status("OK".to_owned())
    }
}
