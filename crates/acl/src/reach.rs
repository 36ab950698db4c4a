//! The keys, channels and databases that a request reaches, by the positions of its words.

use commands::{Categories, KeyUse, Spec};
use keyspace::{DATABASES, DbIndex};
use wire::{Request, parse_i64};

/// What is asked of a key, or granted. A command that only learns of its existence asks neither.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Rights {
    pub read: bool,
    pub write: bool,
}

impl Rights {
    pub const READ: Rights = Rights { read: true, write: false };
    pub const WRITE: Rights = Rights { read: false, write: true };
    pub const BOTH: Rights = Rights { read: true, write: true };

    pub fn cover(self, asked: Rights) -> bool {
        (self.read || !asked.read) && (self.write || !asked.write)
    }
}

fn is(word: &[u8], keyword: &str) -> bool {
    word.eq_ignore_ascii_case(keyword.as_bytes())
}

/// The first key that is not `permitted`.
pub(crate) fn find_key(
    spec: &Spec,
    request: Request<'_>,
    permitted: impl Fn(&[u8], Rights) -> bool,
) -> Option<usize> {
    spec.keys.iter().find_map(|keys| {
        let rights = rights(spec, keys.usage, request);
        keys.positions(request)
            .find(|&at| request.get(at).is_some_and(|key| !permitted(key, rights)))
    })
}

fn rights(spec: &Spec, usage: KeyUse, request: Request<'_>) -> Rights {
    let has = |from, keywords: [&str; 2]| {
        request.skip(from).iter().any(|word| keywords.iter().any(|keyword| is(word, keyword)))
    };
    match usage.contains(KeyUse::VARIABLE_FLAGS).then_some(spec.name) {
        Some("set") if !has(3, ["get", "ifeq"]) => Rights::WRITE,
        Some("bitfield") if !has(2, ["set", "incrby"]) => Rights::READ,
        _ => Rights {
            read: usage.contains(KeyUse::ACCESS),
            write: usage.intersects(KeyUse::INSERT | KeyUse::UPDATE | KeyUse::DELETE),
        },
    }
}

fn sort_options(request: Request<'_>) -> impl Iterator<Item = (usize, &[u8])> {
    let mut next = 2;
    std::iter::from_fn(move || {
        let (at, name) = (next, request.get(next)?);
        next += match name {
            _ if is(name, "limit") => 3,
            _ if is(name, "by") || is(name, "get") || is(name, "store") => 2,
            _ => 1,
        };
        Some((at, name))
    })
}

/// The first option by which a SORT reads keys that it does not name.
pub(crate) fn find_lookup(spec: &Spec, request: Request<'_>) -> Option<usize> {
    let looks_up = |&(at, name): &(usize, &[u8])| {
        let pattern = request.get(at + 1);
        pattern.is_some_and(|it| is(name, "get") || (is(name, "by") && it.contains(&b'*')))
    };
    matches!(spec.name, "sort" | "sort_ro")
        .then(|| sort_options(request).find(looks_up))?
        .map(|it| it.0)
}

/// The first channel that is not `permitted`, which is also told whether it is a pattern.
pub(crate) fn find_channel(
    spec: &Spec,
    request: Request<'_>,
    permitted: impl Fn(&[u8], bool) -> bool,
) -> Option<usize> {
    let end = match spec.name {
        "publish" | "spublish" => 2,
        "subscribe" | "ssubscribe" | "psubscribe" => request.len(),
        _ => return None,
    };
    (1..end).find(|&at| !permitted(request.get(at).unwrap_or_default(), spec.name == "psubscribe"))
}

/// The first database that is not `permitted`. The command's name stands for the selected one.
pub(crate) fn find_database(
    spec: &Spec,
    request: Request<'_>,
    selected: DbIndex,
    permitted: impl Fn(usize) -> bool,
) -> Option<usize> {
    // A word that is no database's number makes the command fail.
    let is_forbidden = |&at: &usize| {
        let db = request.get(at).and_then(parse_i64).and_then(DbIndex::numbered);
        db.and_then(DbIndex::number).is_some_and(|number| !permitted(number))
    };
    let named = match spec.name {
        "select" | "swapdb" => return (1..request.len()).find(is_forbidden),
        "flushall" | "cluster|cancelslotmigrations" | "cluster|migrateslots" => {
            return (!(0..DATABASES).all(&permitted)).then_some(0);
        }
        "move" => Some(2).filter(is_forbidden),
        "copy" => (4..request.len())
            .filter(|at| request.get(at - 1).is_some_and(|word| is(word, "db")))
            .find(is_forbidden),
        _ => None,
    };
    let on_data = Categories::KEYSPACE | Categories::READ | Categories::WRITE;
    let uses_selected = !spec.keys.is_empty() || spec.categories().intersects(on_data);
    named.or((uses_selected && !selected.number().is_some_and(permitted)).then_some(0))
}
