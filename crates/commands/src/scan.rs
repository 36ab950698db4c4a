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

struct ScanOptions<'a> {
    count: usize,
    pattern: Option<&'a [u8]>,
    /// The type of keys to give, for `SCAN` itself.
    type_name: Option<&'static str>,
    /// Whether to give only the names, without their values or scores.
    names_only: bool,
}

impl<'a> ScanOptions<'a> {
    fn parse(args: &mut Args<'a>) -> Result<ScanOptions<'a>> {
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
}

fn type_name(word: &[u8]) -> Result<&'static str> {
    let names = ["string", "list", "set", "zset", "hash", "stream"];
    let known = names.into_iter().find(|name| word.eq_ignore_ascii_case(name.as_bytes()));
    known.ok_or_else(|| Error::quoting("ERR unknown type name '", word, "'"))
}

/// The page of a scan that is being written.
pub(crate) struct Page<'a, 'r> {
    options: ScanOptions<'a>,
    out: &'a mut Reply<'r>,
    len: usize,
}

impl Page<'_, '_> {
    /// About how many elements to look at.
    pub fn count(&self) -> usize {
        self.options.count
    }

    pub fn key(&mut self, key: &[u8], kind: Kind) {
        if self.options.type_name.is_none_or(|name| name == kind.name()) {
            self.name(key);
        }
    }

    pub fn name(&mut self, name: &[u8]) {
        self.add(name, None);
    }

    /// A name with its value or score.
    pub fn pair(&mut self, name: &[u8], value: &[u8]) {
        self.add(name, (!self.options.names_only).then_some(value));
    }

    fn add(&mut self, name: &[u8], value: Option<&[u8]>) {
        if self.options.pattern.is_none_or(|pattern| glob::selects(pattern, name)) {
            for word in [name].into_iter().chain(value) {
                self.out.bulk(word);
                self.len += 1;
            }
        }
    }
}

/// Reads the options and writes one page. `fill` offers it elements, and gives the next cursor.
pub(crate) fn page(
    args: &mut Args,
    out: &mut Reply,
    fill: impl FnOnce(&mut Page) -> u64,
) -> Result {
    let (options, header) = (ScanOptions::parse(args)?, out.defer());
    let mut page = Page { options, out, len: 0 };
    let (cursor, len) = (fill(&mut page), page.len);
    out.resolve(header, |out| {
        out.array(2);
        out.bulk_integer(cursor);
        out.array(len);
    });
    Ok(())
}

/// As [`page`], but like Valkey it ignores the options if the collection is `absent`.
pub(crate) fn collection(
    absent: bool,
    args: &mut Args,
    out: &mut Reply,
    fill: impl FnOnce(&mut Page) -> u64,
) -> Result {
    if absent {
        args.for_each(drop);
    }
    page(args, out, fill)
}
