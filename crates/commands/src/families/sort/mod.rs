//! Sorting a collection by its elements, or by the values of keys that they name.

mod plain;

use std::ops::Range;

use keyspace::{Collection, Db, Edit, End, Hash, ItemBuffer, Key, Kind, Slot, Value, Walk};
use wire::Reply;

use crate::reply_limit::{self, ReplyLimit};
use crate::{Args, Command, Error, Flags as F, KeySpec, KeyUse as K, Result, score};

pub(super) const COMMANDS: &[Command] = &[
    <Command>::new(
        "sort",
        -2,
        with!(sort, true),
        "Gives or stores a collection's elements in order.",
    )
    .event("sortstore")
    .flags(&[F::WRITE, F::DENYOOM])
    .keys(&[
        KeySpec::at(1, &[K::RO, K::ACCESS]),
        KeySpec::after("STORE", 2, TEXTS, &[K::OW, K::UPDATE]),
    ])
    .whole_keyspace()
    .difference(DIFFERENCE),
    <Command>::new("sort_ro", -2, with!(sort, false), "Gives a collection's elements in order.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])])
        .whole_keyspace()
        .difference(DIFFERENCE),
];

const TEXTS: &[(&str, usize)] = &[("BY", 1), ("GET", 1), ("STORE", 1)];
const DIFFERENCE: &str = "ALPHA compares bytes, whatever the locale, so that all nodes agree. A \
    result over 1 GiB is refused. COMMAND lists no key specification for the keys of BY and GET.";

const STORES_TOO_MUCH: Error =
    Error::new("ERR the result would exceed 1 GiB; store less at a time");

/// What BY or GET makes of an element.
#[derive(Clone, Copy)]
enum Pattern<'a> {
    Element,
    Nothing,
    /// The string, or the hash's field, at the key that has the element between two texts.
    Lookup {
        before: &'a [u8],
        after: &'a [u8],
        field: Option<&'a [u8]>,
    },
}

impl<'a> Pattern<'a> {
    fn parse(text: &'a [u8]) -> Pattern<'a> {
        let Some(star) = text.iter().position(|&byte| byte == b'*') else {
            return Pattern::Nothing;
        };
        let (before, rest) = (&text[..star], &text[star + 1..]);
        match rest.windows(2).position(|pair| pair == b"->").filter(|at| at + 2 < rest.len()) {
            Some(at) => {
                Pattern::Lookup { before, after: &rest[..at], field: Some(&rest[at + 2..]) }
            }
            None => Pattern::Lookup { before, after: rest, field: None },
        }
    }

    /// In a cluster, all keys that it can name must be of the sorted key's `slot`.
    fn confined(self, slot: Option<Slot>, option: &str) -> Result<Pattern<'a>> {
        let (Pattern::Lookup { before, .. }, Some(slot)) = (self, slot) else { return Ok(self) };
        let mut from_brace = before.iter().skip_while(|&&byte| byte != b'{');
        let has_tag = from_brace.position(|&byte| byte == b'}').is_some_and(|at| at > 1);
        (has_tag && Slot::of(before) == slot).then_some(self).ok_or_else(|| {
            Error::from(format!(
                "ERR {option} option of SORT denied in Cluster mode when keys formed by the \
                pattern may be in different slots."
            ))
        })
    }

    /// Comes before [`Pattern::peek`], as [`Db::touch`] does before [`Db::peek`].
    fn touch(self, db: &mut Db, element: &[u8]) {
        if let Pattern::Lookup { before, after, .. } = self {
            db.touch(db.key(&[before, element, after].concat()));
        }
    }

    fn peek(self, db: &'a Db, element: &'a [u8]) -> Option<&'a [u8]> {
        match self {
            Pattern::Element => Some(element),
            Pattern::Nothing => None,
            Pattern::Lookup { before, after, field } => {
                let value = db.peek(db.key(&[before, element, after].concat()))?.value;
                field.map_or(value.as_string(), |field| Hash::of(value)?.value(field))
            }
        }
    }
}

struct Options<'a> {
    by: Pattern<'a>,
    gets: Vec<Pattern<'a>>,
    is_descending: bool,
    is_alphabetic: bool,
    offset: usize,
    count: usize,
    destination: Option<Key<'a>>,
}

impl<'a> Options<'a> {
    fn parse(may_store: bool, slot: Option<Slot>, args: &mut Args<'a>) -> Result<Options<'a>> {
        let mut options = Options {
            by: Pattern::Element,
            gets: Vec::new(),
            is_descending: false,
            is_alphabetic: false,
            offset: 0,
            count: usize::MAX,
            destination: None,
        };
        while args.has_more() {
            match () {
                _ if args.keyword("ASC") => options.is_descending = false,
                _ if args.keyword("DESC") => options.is_descending = true,
                _ if args.keyword("ALPHA") => options.is_alphabetic = true,
                _ if args.len() > 2 && args.keyword("LIMIT") => {
                    options.offset = args.integer()?.try_into().unwrap_or(0);
                    options.count = args.integer()?.try_into().unwrap_or(usize::MAX);
                }
                _ if may_store && args.keyword("STORE") => options.destination = Some(args.key()?),
                _ if args.keyword("BY") => match (options.by, Pattern::parse(args.bytes()?)) {
                    (Pattern::Nothing, _) => {}
                    (_, pattern) => options.by = pattern.confined(slot, "BY")?,
                },
                _ if args.keyword("GET") => options.gets.push(match args.bytes()? {
                    b"#" => Pattern::Element,
                    text => Pattern::parse(text).confined(slot, "GET")?,
                }),
                _ => return Err(Error::SYNTAX),
            }
        }
        if options.gets.is_empty() {
            options.gets.push(Pattern::Element);
        }
        Ok(options)
    }

    fn window(&self, len: usize) -> Range<usize> {
        self.offset.min(len)..self.offset.saturating_add(self.count).min(len)
    }

    /// The window in the collection's own order, or in its reverse, which a set lacks.
    fn own_order(&self, value: Value<'_>) -> Walk {
        let (len, window) = (value.elements(), self.window(value.elements()));
        match self.is_descending && value.kind() != Kind::Set {
            true => Walk { ranks: len - window.end..len - window.start, from: End::Back },
            false => Walk::forward(window),
        }
    }

    fn sorted<'v>(&self, db: &mut Db, value: Value<'v>) -> Result<Vec<&'v [u8]>> {
        let all = elements_of(value, Walk::over(value));
        all.iter().for_each(|element| self.by.touch(db, element));
        let weigh = |element: &'v [u8]| match self.by.peek(db, element) {
            text if self.is_alphabetic => Ok((0.0, text, element)),
            text => Ok((text.map_or(Ok(0.0), number)?, Some(element), element)),
        };
        let mut weighed = all.into_iter().map(weigh).collect::<Result<Vec<_>>>()?;
        weighed.sort_by(|a, b| {
            let order = a.0.total_cmp(&b.0).then_with(|| a.1.cmp(&b.1));
            if self.is_descending { order.reverse() } else { order }
        });
        Ok(weighed[self.window(weighed.len())].iter().map(|weighed| weighed.2).collect())
    }
}

fn elements_of(value: Value<'_>, mut walk: Walk) -> Vec<&[u8]> {
    let mut elements = Vec::with_capacity(walk.ranks.len());
    walk.advance(value, |element| {
        elements.push(element.name);
        true
    });
    elements
}

fn number(text: &[u8]) -> Result<f64> {
    // Adding zero makes the two zeros one.
    score::parse(text.trim_ascii_start())
        .map(|number| number + 0.0)
        .ok_or(Error::new("ERR One or more scores can't be converted into double"))
}

/// SORT key [BY pattern] [LIMIT offset count] [GET pattern ...] [ASC | DESC] [ALPHA]
/// [STORE destination], and SORT_RO
fn sort(may_store: bool, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let key = args.key()?;
    let mut options = Options::parse(may_store, db.is_by_slot().then(|| key.hash.slot()), args)?;
    let view = db.freeze(key, &[Kind::List, Kind::Set, Kind::SortedSet])?;
    let value = view.value();
    // A set has no order of its own to store, or for a script to depend on.
    if let (Kind::Set, Pattern::Nothing) = (value.kind(), options.by)
        && (options.destination.is_some() || args.is_in_script)
    {
        (options.by, options.is_alphabetic) = (Pattern::Element, true);
    }
    if let (Pattern::Element | Pattern::Nothing, [Pattern::Element]) = (options.by, &*options.gets)
    {
        return plain::sort(view, &options, db, args, out);
    }
    // The other keys must be of the same instant, so the rest is done under the locks.
    let elements = match options.by {
        Pattern::Nothing => elements_of(value, options.own_order(value)),
        _ => options.sorted(db, value)?,
    };
    let length = elements.len() * options.gets.len();
    let mut lookups =
        elements.iter().flat_map(|element| options.gets.iter().map(move |get| (get, element)));
    let Some(destination) = options.destination else {
        let limit = ReplyLimit::new(out);
        out.array(length);
        return lookups.try_for_each(|(get, element)| {
            get.touch(db, element);
            out.bulk_or_null(get.peek(db, element));
            limit.check(out)
        });
    };
    let mut stored = ItemBuffer::default();
    for (get, element) in lookups {
        get.touch(db, element);
        stored.push(get.peek(db, element).unwrap_or_default());
        if stored.bytes() > reply_limit::MAX_BYTES {
            return Err(STORES_TOO_MUCH);
        }
    }
    db.delete(destination);
    if length > 0 {
        db.edit(destination, Edit::Push { end: End::Back, elements: stored.items() });
    }
    out.count(length);
    Ok(())
}
