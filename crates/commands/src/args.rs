//! A handler's cursor over its arguments.

use keyspace::{DbIndex, HashSeed, Key, KeyHash};
use wire::{Request, parse_i64};

use crate::{Block, Command, Error, Result, Slicer};

/// The arguments that a handler has yet to take. Asking for one too many is a syntax error.
#[derive(Clone)]
pub struct Args<'a> {
    name: &'static str,
    request: Request<'a>,
    next: usize,
    seed: &'a HashSeed,
    /// The position and hash of a key that was hashed already, to lock and prefetch it.
    pub(crate) hashed: Option<(usize, KeyHash)>,
    pub(crate) block: Option<Box<Block>>,
    pub(crate) is_in_script: bool,
    pub(crate) slicer: Option<&'a Slicer>,
}

impl<'a> Args<'a> {
    #[inline]
    pub fn new<H>(command: &Command<H>, request: Request<'a>, seed: &'a HashSeed) -> Args<'a> {
        Args {
            name: command.spec.name,
            request,
            next: command.name_words,
            seed,
            hashed: None,
            block: None,
            is_in_script: false,
            slicer: None,
        }
    }

    /// The command's declared name, for error texts.
    pub fn command(&self) -> &'static str {
        self.name
    }

    /// A word of the request as the client spelled it, for error texts.
    pub(crate) fn spelled(&self, position: usize) -> &'a [u8] {
        self.request.get(position).unwrap_or_default()
    }

    #[inline]
    pub fn peek(&self) -> Option<&'a [u8]> {
        self.request.get(self.next)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn has_more(&self) -> bool {
        self.next < self.request.len()
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        self.next().ok_or(Error::SYNTAX)
    }

    #[inline(always)]
    pub fn key(&mut self) -> Result<Key<'a>> {
        let position = self.next;
        let bytes = self.bytes()?;
        Ok(match self.hashed {
            Some((hashed, hash)) if hashed == position => Key { bytes, hash },
            _ => self.seed.key(bytes),
        })
    }

    #[inline]
    pub fn integer(&mut self) -> Result<i64> {
        parse_i64(self.bytes()?).ok_or(Error::NOT_AN_INTEGER)
    }

    /// An integer that Valkey keeps in 32 bits.
    pub fn small_integer(&mut self) -> Result<i32> {
        const OUT_OF_RANGE: Error =
            Error::new("ERR value is out of range, value must between -2147483648 and 2147483647");
        self.integer()?.try_into().or(Err(OUT_OF_RANGE))
    }

    /// An integer whose sign only gives a direction, so that it must have a magnitude.
    pub fn negatable_integer(&mut self) -> Result<i64> {
        const OUT_OF_RANGE: Error = Error::new(
            "ERR value is out of range, value must between -9223372036854775807 and \
            9223372036854775807",
        );
        Some(self.integer()?).filter(|&integer| integer != i64::MIN).ok_or(OUT_OF_RANGE)
    }

    /// An integer of `least` or more. Any other argument gives the error `otherwise`.
    pub fn at_least(&mut self, least: usize, otherwise: &'static str) -> Result<usize> {
        let number = parse_i64(self.bytes()?).and_then(|number| usize::try_from(number).ok());
        number.filter(|&number| number >= least).ok_or(Error::new(otherwise))
    }

    /// An upper limit, where zero means none. See [`Args::at_least`].
    pub fn limit(&mut self, otherwise: &'static str) -> Result<usize> {
        self.at_least(0, otherwise).map(|limit| if limit == 0 { usize::MAX } else { limit })
    }

    /// The count that may end a pop.
    #[inline]
    pub fn optional_count(&mut self) -> Result<Option<usize>> {
        match self.len() {
            0 => Ok(None),
            1 => self.at_least(0, "ERR value is out of range, must be positive").map(Some),
            _ => Err(Error::SYNTAX),
        }
    }

    /// SELECT's argument.
    pub fn selection(&mut self) -> Result<DbIndex> {
        self.database_for("ERR SELECT is not allowed in cluster mode")
    }

    /// A cluster has one database, and gives `refusal` for any other.
    pub(crate) fn database_for(&mut self, refusal: &'static str) -> Result<DbIndex> {
        match self.small_integer()? {
            number if number != 0 && self.seed.is_by_slot() => Err(Error::new(refusal)),
            number => DbIndex::numbered(number.into()).ok_or(Error::DB_OUT_OF_RANGE),
        }
    }

    pub fn database(&mut self) -> Result<DbIndex> {
        DbIndex::numbered(self.small_integer()?.into()).ok_or(Error::DB_OUT_OF_RANGE)
    }

    /// Takes the next argument if it is `keyword`, in any letter case.
    #[inline]
    pub fn keyword(&mut self, keyword: &str) -> bool {
        let found = self.peek().is_some_and(|word| word.eq_ignore_ascii_case(keyword.as_bytes()));
        self.next += usize::from(found);
        found
    }

    /// Takes the next argument if it is one of the `choices`, and gives what that stands for.
    #[inline]
    pub fn choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(keyword, _)| self.keyword(keyword)).map(|choice| choice.1)
    }

    /// Takes all the remaining arguments as keys.
    pub fn keys(&mut self) -> impl Iterator<Item = Key<'a>> {
        std::iter::from_fn(|| self.key().ok())
    }

    /// Says that the command would wait, and that its reply is only for where it cannot.
    pub fn block(&mut self, block: Block) {
        self.block = Some(Box::new(block));
    }

    /// Fails if any argument is left.
    pub fn end(&self) -> Result {
        if self.is_empty() { Ok(()) } else { Err(Error::SYNTAX) }
    }

    /// Fails unless the remaining arguments make pairs.
    #[inline]
    pub fn in_pairs(&self) -> Result {
        if self.len().is_multiple_of(2) { Ok(()) } else { Err(self.wrong_arity()) }
    }

    /// For a number of arguments that the declared arity cannot rule out.
    pub fn wrong_arity(&self) -> Error {
        Error::arity(self.name)
    }

    /// For a subcommand's options that make no sense.
    pub fn bad_subcommand(&self) -> Error {
        let container = String::from_utf8_lossy(self.spelled(0)).to_uppercase();
        let before = "ERR unknown subcommand or wrong number of arguments for '";
        Error::quoting(before, self.spelled(1), &format!("'. Try {container} HELP."))
    }
}

impl<'a> Iterator for Args<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.peek().inspect(|_| self.next += 1)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = self.request.len() - self.next;
        (left, Some(left))
    }
}

impl ExactSizeIterator for Args<'_> {}
