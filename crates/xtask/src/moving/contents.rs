//! All that a server holds, in a form that is the same whichever server it is.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use client::{Client, Frame};

use crate::server::{Server, demand};

/// What `XINFO STREAM FULL` says that a replica must agree on. The rest is of layout or of time.
const STREAM_FIELDS: [&str; 10] = [
    "length",
    "last-generated-id",
    "max-deleted-entry-id",
    "entries-added",
    "entries",
    "groups",
    "name",
    "last-delivered-id",
    "pending",
    "consumers",
];

/// Lines of text, by database and key.
pub struct Contents(BTreeMap<String, Vec<String>>);

impl Contents {
    /// Reading a key that has expired deletes it, so a source is read before its replica.
    pub fn of(server: &Server) -> Result<Contents> {
        let (client, mut all) = (&mut server.connect()?, BTreeMap::new());
        let libraries = demand(client, &["FUNCTION", "LIST", "WITHCODE"])?;
        all.insert("functions".to_owned(), sorted(items(&libraries).iter().map(Frame::to_string)));
        for database in 0..16 {
            demand(client, &["SELECT", &database.to_string()])?;
            for key in items(&demand(client, &["KEYS", "*"])?).iter().filter_map(Frame::text) {
                let mut lines = value(client, key)?;
                if !lines.is_empty() {
                    lines.push(format!("deadline {}", demand(client, &["PEXPIRETIME", key])?));
                    all.insert(format!("{key} in database {database}"), lines);
                }
            }
        }
        Ok(Contents(all))
    }

    /// `whose` says what `server` is, for the error.
    pub fn expect_in(&self, server: &Server, whose: &str) -> Result<()> {
        const LEAST_KEYS: usize = 100;
        ensure!(self.0.len() >= LEAST_KEYS, "only {} keys were written", self.0.len());
        let found = Contents::of(server)?;
        for key in self.0.keys().chain(found.0.keys()) {
            let [expected, found] =
                [self, &found].map(|all| all.0.get(key).map_or(&[][..], |it| it));
            if expected != found {
                let at = expected.iter().zip(found).take_while(|(a, b)| a == b).count();
                let [expected, found] =
                    [expected, found].map(|it| it.get(at).map_or("nothing", |it| it));
                bail!("{whose}: {key} has {found:.200} for {expected:.200}, in line {at}");
            }
        }
        Ok(())
    }
}

fn value(client: &mut Client, key: &str) -> Result<Vec<String>> {
    let kind = demand(client, &["TYPE", key])?;
    let mut ask = |words: &[&str]| demand(client, words);
    let lines = |reply: Frame| Vec::from_iter(items(&reply).iter().map(Frame::to_string));
    Ok(match kind.text().unwrap_or_default() {
        "none" => Vec::new(),
        // Each server has its own way to lay out the registers.
        "string" if key.starts_with("estimate") => vec![ask(&["PFCOUNT", key])?.to_string()],
        "string" => vec![ask(&["GET", key])?.to_string()],
        "list" => lines(ask(&["LRANGE", key, "0", "-1"])?),
        "set" => sorted(lines(ask(&["SMEMBERS", key])?)),
        "zset" => lines(ask(&["ZRANGE", key, "0", "-1", "WITHSCORES"])?),
        "hash" => {
            // A field whose life is brief may still be listed after it has expired.
            let names = ask(&["HKEYS", key])?;
            let mut names = Vec::from_iter(items(&names).iter().filter_map(Frame::text));
            names.retain(|&name| name != "brief");
            if names.is_empty() {
                return Ok(Vec::new());
            }
            let count = names.len().to_string();
            let values = lines(ask(&[&["HMGET", key], &names[..]].concat())?);
            let deadlines = ask(&[&["HPEXPIRETIME", key, "FIELDS", &count], &names[..]].concat())?;
            sorted(names.iter().zip(values).zip(lines(deadlines)).map(|field| format!("{field:?}")))
        }
        "stream" => {
            let mut lines = Vec::new();
            add_stream(&ask(&["XINFO", "STREAM", key, "FULL", "COUNT", "0"])?, &mut lines);
            lines
        }
        other => bail!("{key} has the type {other}"),
    })
}

fn add_stream(pairs: &Frame, lines: &mut Vec<String>) {
    for [name, value] in items(pairs).as_chunks().0 {
        match (name.text().filter(|name| STREAM_FIELDS.contains(name)), value.items()) {
            (None, _) => {}
            (Some("groups" | "consumers"), _) => {
                items(value).iter().for_each(|part| add_stream(part, lines));
            }
            (Some(name), Some(all)) => lines.extend(all.iter().map(|it| format!("{name} {it}"))),
            (Some(name), None) => lines.push(format!("{name} {value}")),
        }
    }
}

fn items(reply: &Frame) -> &[Frame] {
    reply.items().unwrap_or_default()
}

fn sorted(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines = Vec::from_iter(lines);
    lines.sort_unstable();
    lines
}
