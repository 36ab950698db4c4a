//! The arguments and reply that `SCAN` shares with its forms for collections.

use keyspace::Kind;
use wire::Reply;

use crate::{Args, Error, Result, glob};

const DEFAULT_COUNT: usize = 10;

/// Takes a cursor, which may be spelled in any way that C's `strtoull` reads.
pub(crate) fn cursor(args: &mut Args<'_>) -> Result<u64> {
    let text = str::from_utf8(args.bytes()?.trim_ascii_start()).ok();
    text.and_then(|text| text.parse().ok()).ok_or(Error::new("ERR invalid cursor"))
}

pub(crate) struct ScanOptions<'a> {
    pub count: usize,
    pattern: Option<&'a [u8]>,
    /// The type of keys to give, for `SCAN` itself.
    type_name: Option<&'static str>,
    /// Whether to give only the names, without their values or scores.
    pub names_only: bool,
}

impl<'a> ScanOptions<'a> {
    pub fn parse(args: &mut Args<'a>) -> Result<ScanOptions<'a>> {
        let mut options =
            ScanOptions { count: DEFAULT_COUNT, pattern: None, type_name: None, names_only: false };
        while args.has_more() {
            if args.keyword("COUNT") {
                let count = usize::try_from(args.integer()?).ok();
                options.count = count.filter(|&count| count > 0).ok_or(Error::SYNTAX)?;
            } else if args.keyword("MATCH") {
                options.pattern = Some(args.bytes()?);
            } else if args.command() == "scan" && args.keyword("TYPE") {
                options.type_name = Some(type_name(args.bytes()?)?);
            } else if let Some((option, command)) = args
                .choice(&[("NOVALUES", ("NOVALUES", "HSCAN")), ("NOSCORES", ("NOSCORES", "ZSCAN"))])
            {
                if !command.eq_ignore_ascii_case(args.command()) {
                    return Err(format!("ERR {option} option can only be used in {command}").into());
                }
                options.names_only = true;
            } else {
                return Err(Error::SYNTAX);
            }
        }
        Ok(options)
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        self.pattern.is_none_or(|pattern| glob::matches(pattern, name))
    }

    pub fn wants(&self, kind: Kind) -> bool {
        self.type_name.is_none_or(|name| name == kind.name())
    }
}

fn type_name(word: &[u8]) -> Result<&'static str> {
    let names = ["string", "list", "set", "zset", "hash", "stream"];
    let known = names.into_iter().find(|name| word.eq_ignore_ascii_case(name.as_bytes()));
    known.ok_or_else(|| Error::quoting("ERR unknown type name '", word, "'"))
}

/// Writes one page. `elements` writes them, and gives the next cursor and their number.
pub(crate) fn reply(out: &mut Reply<'_>, elements: impl FnOnce(&mut Reply<'_>) -> (u64, usize)) {
    let start = out.defer();
    let (cursor, length) = elements(out);
    out.resolve(start, |out| {
        out.array(2);
        out.bulk_integer(cursor);
        out.array(length);
    });
}
